//! The checks of a topic's own settings.

use std::collections::HashMap;

use rdkafka::admin::{AdminOptions, ResourceSpecifier};
use rdkafka::metadata::MetadataTopic;

use super::{Admin, TIMEOUT};
use crate::doctor::Findings;
use crate::doctor::Level::{Fail, Warn};
use crate::envelope;
use crate::settings::Settings;

const DAY_MS: i64 = 86_400_000;

pub(super) fn examine(
    admin: &Admin,
    topic: &MetadataTopic,
    settings: &Settings,
    is_progress: bool,
    findings: &mut Findings,
) {
    let name = topic.name();
    let replicas = topic.partitions().iter().map(|it| it.replicas().len()).min().unwrap_or(0);
    let in_sync = topic.partitions().iter().map(|it| it.isr().len()).min().unwrap_or(0);
    match properties(admin, name) {
        Ok(properties) => {
            Topic { name, replicas, in_sync, properties }.examine(settings, is_progress, findings);
        }
        Err(cause) => {
            let found = format!("cannot read the settings of {name}: {cause}");
            findings.flag(Warn, "topic", found, "Give this client the right DescribeConfigs.");
        }
    }
}

fn properties(
    admin: &Admin,
    topic: &str,
) -> Result<HashMap<String, String>, Box<dyn std::error::Error>> {
    let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
    let wanted = ResourceSpecifier::Topic(topic);
    let found =
        pollster::block_on(admin.describe_configs([&wanted], &options))?.pop().transpose()?;
    let entries =
        found.into_iter().flat_map(|it| it.entries).filter_map(|it| Some((it.name, it.value?)));
    Some(HashMap::from_iter(entries))
        .filter(|it| !it.is_empty())
        .ok_or("the brokers show none".into())
}

struct Topic<'a> {
    name: &'a str,
    replicas: usize,
    /// The fewest replicas in sync that any partition has.
    in_sync: usize,
    properties: HashMap<String, String>,
}

impl Topic<'_> {
    fn examine(&self, settings: &Settings, is_progress: bool, findings: &mut Findings) {
        let Self { name, replicas, in_sync, .. } = *self;
        let text = |key: &str| self.properties.get(key).map_or("", String::as_str);
        let number = |key| text(key).parse::<i64>().unwrap_or(0);
        let has = |key| format!("{name} has {key}={}", text(key));

        let found = format!("{}, of {replicas} replicas", has("min.insync.replicas"));
        let least = number("min.insync.replicas");
        let (level, risk) = if least > replicas as i64 {
            (Fail, "That is more than there are, so brokers may refuse every blob.")
        } else {
            (Warn, "One broker's loss can lose blobs.")
        };
        let remedy = format!("{risk} Use 3 replicas and min.insync.replicas=2.");
        findings.expect(
            (2..=replicas as i64).contains(&least),
            level,
            "replication",
            found,
            remedy,
        );
        if in_sync < replicas.min(least as usize) {
            let found = format!("{}, and a partition has {in_sync}", has("min.insync.replicas"));
            let remedy = "That partition takes no blob. Bring its other replicas back.";
            findings.flag(Fail, "replication", found, remedy);
        }
        let key = "unclean.leader.election.enable";
        let remedy = "A replica that is behind can take over and lose blobs. Set it to false.";
        findings.expect(text(key) != "true", Fail, "elections", has(key), remedy);

        let policy = text("cleanup.policy");
        if is_progress {
            let remedy = "Progress that expires lets blobs repeat. Set it to compact.";
            return findings.expect(
                policy == "compact",
                Fail,
                "compaction",
                has("cleanup.policy"),
                remedy,
            );
        }
        let remedy = "Compaction keeps only the last blob of each vehicle. Set it to delete.";
        findings.expect(
            !policy.contains("compact"),
            Fail,
            "compaction",
            has("cleanup.policy"),
            remedy,
        );

        let max_body = settings.limits.max_inline;
        let limit = number("max.message.bytes");
        let flag = settings.limits.inline_flag();
        let needed = max_body + envelope::MAX_HEADERS as u64 + 1024;
        let found = format!("{}, and {flag} is {max_body}", has("max.message.bytes"));
        let (level, fate) = match settings.limits.has_store {
            true => (Warn, "may be refused before they go to the store"),
            false if settings.kafka().compresses() => {
                (Warn, "would be parked, for want of --blob-store")
            }
            false => (Fail, "would be parked, for want of --blob-store"),
        };
        let remedy = format!("The largest blobs {fate}. Raise it to {needed}, or lower {flag}.");
        findings.expect(limit >= needed as i64, level, "size limit", found, remedy);

        let is_brief = (0..DAY_MS).contains(&number("retention.ms"))
            && text("message.timestamp.type") != "LogAppendTime";
        let remedy =
            "A backlog older than that expires on arrival. Raise it, or use LogAppendTime.";
        findings.expect(!is_brief, Warn, "retention", has("retention.ms"), remedy);
    }
}
