//! The checks of the brokers and the topics.

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{ClientConfig, ClientContext};

use super::Findings;
use super::Level::{Fail, Warn};
use crate::forward::{client_config, compresses};
use crate::settings::Settings;
use crate::{envelope, lock};

const PATIENCE: Duration = Duration::from_secs(8);
const DAY_MS: i64 = 86_400_000;

/// Keeps the client's own account of why it cannot connect.
#[derive(Default)]
struct Complaint(Mutex<Option<String>>);

impl ClientContext for Complaint {
    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *lock(&self.0) = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for Complaint {}

pub(super) fn examine(settings: &Settings, findings: &mut Findings) {
    let mut config = client_config(settings.kafka());
    config.set("allow.auto.create.topics", "false");
    let client: KafkaResult<BaseConsumer<Complaint>> =
        config.create_with_context(Complaint::default());
    let examined = client.map_err(|error| error.to_string()).and_then(|client| {
        topics(settings, &config, &client, findings).map_err(|error| {
            while client.poll(Duration::ZERO).is_some() {}
            lock(&client.context().0).take().unwrap_or(error.to_string())
        })
    });
    if let Err(cause) = examined {
        let found = format!("cannot ask {}: {cause}", settings.kafka().brokers);
        findings.flag(
            Fail,
            "brokers",
            found,
            "Check --brokers and -X. Until they answer, blobs wait in the log.",
        );
    }
}

fn topics(
    settings: &Settings,
    config: &ClientConfig,
    client: &BaseConsumer<Complaint>,
    findings: &mut Findings,
) -> KafkaResult<()> {
    let progress = settings.forwarding.progress_topic.as_ref();
    let names = BTreeSet::from_iter(settings.routes.values().chain(progress));
    for (index, name) in names.into_iter().enumerate() {
        let (metadata, is_progress) =
            (client.fetch_metadata(Some(name), PATIENCE)?, Some(name) == progress);
        if index == 0 {
            findings.ok("brokers", format!("{} in the cluster", metadata.brokers().len()));
        }
        let Some(topic) = metadata.topics().first() else { continue };
        match topic.error().map(RDKafkaErrorCode::from) {
            None => {
                findings.ok("topic", format!("{name} has {} partitions", topic.partitions().len()))
            }
            Some(RDKafkaErrorCode::UnknownTopicOrPartition) => {
                let remedy = "Make it, with the partitions and replicas that you want, unless the brokers make topics on demand.";
                findings.expect(
                    is_progress,
                    Fail,
                    "topic",
                    format!("{name} does not exist yet"),
                    remedy,
                );
                continue;
            }
            Some(error) => {
                findings.flag(
                    Fail,
                    "topic",
                    format!("{name}: {error}"),
                    "Give this client the rights to describe and to write it.",
                );
                continue;
            }
        }
        let replicas = topic.partitions().iter().map(|it| it.replicas().len()).min().unwrap_or(0);
        match properties(config, name) {
            Ok(properties) => {
                Topic { name, replicas, properties }.examine(settings, is_progress, findings)
            }
            Err(cause) => {
                let found = format!("cannot read the settings of {name}: {cause}");
                findings.flag(Warn, "topic", found, "Give this client the right DescribeConfigs.");
            }
        }
    }
    Ok(())
}

fn properties(
    config: &ClientConfig,
    topic: &str,
) -> Result<HashMap<String, String>, Box<dyn std::error::Error>> {
    let admin: AdminClient<DefaultClientContext> = config.create()?;
    let (options, wanted) =
        (AdminOptions::new().request_timeout(Some(PATIENCE)), ResourceSpecifier::Topic(topic));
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
    properties: HashMap<String, String>,
}

impl Topic<'_> {
    fn examine(&self, settings: &Settings, is_progress: bool, findings: &mut Findings) {
        let Self { name, replicas, .. } = *self;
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

        let (max_body, limit) = (settings.limits.max_body, number("max.message.bytes"));
        let needed = max_body + envelope::MAX_HEADERS as u64 + 1024;
        let found = format!("{}, and --max-body is {max_body}", has("max.message.bytes"));
        let remedy = format!(
            "The largest blobs would be parked. Raise it to {needed}, or lower --max-body."
        );
        let level = if compresses(settings.kafka()) { Warn } else { Fail };
        findings.expect(limit >= needed as i64, level, "size limit", found, remedy);

        let is_brief = (0..DAY_MS).contains(&number("retention.ms"))
            && text("message.timestamp.type") != "LogAppendTime";
        let remedy =
            "A backlog older than that expires on arrival. Raise it, or use LogAppendTime.";
        findings.expect(!is_brief, Warn, "retention", has("retention.ms"), remedy);
    }
}
