//! The checks of the brokers and the topics. None writes to a topic, or makes one.

mod rights;
mod topic;

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use rdkafka::ClientContext;
use rdkafka::admin::AdminClient;
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::metadata::{Metadata, MetadataTopic};

use super::Findings;
use super::Level::Fail;
use crate::kafka::{Connector, Supplied};
use crate::settings::Settings;
use crate::util::lock;

const TIMEOUT: Duration = Duration::from_secs(8);

type Admin = AdminClient<DefaultClientContext>;

/// Keeps the client's own account of why it cannot connect.
#[derive(Default)]
struct LastError(Mutex<Option<String>>);

impl ClientContext for LastError {
    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *lock(&self.0) = Some(reason.to_owned());
        }
    }
}

impl ConsumerContext for LastError {}

pub(super) fn examine(settings: &Settings, findings: &mut Findings) {
    let mut connector = Connector::start(settings.kafka());
    connector.config.set("allow.auto.create.topics", "false");
    if let Err(problem) = connector.tokens.wait() {
        let remedy =
            "Check the issuer and the gateway's credentials. Until then, blobs wait in the log.";
        return findings.flag(Fail, "token", problem, remedy);
    }
    if let Some(source) = connector.tokens.source() {
        findings.ok("token", format!("got one for Kafka from {source}"));
    }
    let examined = Cluster::new(connector)
        .map_err(|error| error.to_string())
        .and_then(|mut it| it.examine(settings, findings).map_err(|error| it.cause_of(&error)));
    if let Err(cause) = examined {
        let found = format!("cannot ask {}: {cause}", settings.kafka().brokers);
        let remedy = "Check --brokers and -X. Until they answer, blobs wait in the log.";
        findings.flag(Fail, "brokers", found, remedy);
    }
}

struct Cluster {
    connector: Connector,
    client: Supplied<BaseConsumer<LastError>>,
    admin: Supplied<Admin>,
    /// Whether each leader that has been asked has answered.
    leaders: HashMap<i32, bool>,
}

impl Cluster {
    fn new(connector: Connector) -> KafkaResult<Self> {
        let client =
            connector.tokens.attach(connector.config.create_with_context(LastError::default())?);
        Ok(Self { client, admin: connector.create()?, connector, leaders: HashMap::new() })
    }

    /// A call only times out. The client's events say why.
    fn cause_of(&self, error: &KafkaError) -> String {
        // With no time to spend, a poll ends at the first log event as if there were no more.
        let deadline = Instant::now() + TIMEOUT / 40;
        while let Some(left) = deadline.checked_duration_since(Instant::now()) {
            self.client.poll(left);
        }
        lock(&self.client.context().0).take().unwrap_or_else(|| error.to_string())
    }

    fn examine(&mut self, settings: &Settings, findings: &mut Findings) -> KafkaResult<()> {
        let progress = settings.forwarding.progress_topic.as_ref();
        let names = BTreeSet::from_iter(settings.routes.values().chain(progress));
        for (index, name) in names.into_iter().enumerate() {
            let metadata = self.client.fetch_metadata(Some(name), TIMEOUT)?;
            if index == 0 {
                findings.ok("brokers", format!("{} in the cluster", metadata.brokers().len()));
            }
            let Some(topic) = metadata.topics().first() else {
                let found = format!("the brokers say nothing of {name}");
                findings.flag(Fail, "topic", found, "Check -X topic.blacklist.");
                continue;
            };
            let is_progress = Some(name) == progress;
            match topic.error().map(RDKafkaErrorCode::from) {
                None => {
                    let partitions = topic.partitions().len();
                    findings.ok("topic", format!("{name} has {partitions} partitions"));
                    if self.reaches_leaders(&metadata, topic, findings) {
                        rights::on_topic(&self.admin, name, is_progress, findings);
                        topic::examine(&self.admin, topic, settings, is_progress, findings);
                    }
                }
                Some(RDKafkaErrorCode::UnknownTopicOrPartition) if is_progress => {
                    rights::to_create(&self.admin, name, findings);
                }
                Some(RDKafkaErrorCode::UnknownTopicOrPartition) => {
                    let remedy = "Make it, with the partitions and replicas that you want, unless the brokers make topics on demand.";
                    findings.flag(Fail, "topic", format!("{name} does not exist yet"), remedy);
                }
                Some(error) => {
                    let remedy = "Give this client the rights to describe and to write it.";
                    findings.flag(Fail, "topic", format!("{name}: {error}"), remedy);
                }
            }
        }
        if progress.is_some() {
            rights::to_transact(&self.connector, findings);
        }
        Ok(())
    }

    /// Blobs go to the address that a leader advertises, which need not be one of `--brokers`.
    fn reaches_leaders(
        &mut self,
        metadata: &Metadata,
        topic: &MetadataTopic,
        findings: &mut Findings,
    ) -> bool {
        let name = topic.name();
        for partition in topic.partitions() {
            let Some(leader) = metadata.brokers().iter().find(|it| it.id() == partition.leader())
            else {
                let found = format!("partition {} of {name} has no leader", partition.id());
                findings.flag(Fail, "leaders", found, "Start a broker that has a replica of it.");
                return false;
            };
            if !self.leaders.contains_key(&leader.id()) {
                let asked = self.ask_leader(name, partition.id());
                self.leaders.insert(leader.id(), asked.is_ok());
                if let Err(error) = asked {
                    let address = format!("{}:{}", leader.host(), leader.port());
                    let cause = self.cause_of(&error);
                    let found = format!("cannot ask {address}, a leader of {name}: {cause}");
                    let remedy = "Check that broker's advertised.listeners, and the route to it.";
                    findings.flag(Fail, "leaders", found, remedy);
                }
            }
            if !self.leaders[&leader.id()] {
                return false;
            }
        }
        true
    }

    /// It tries again, since the leader of a new partition refuses for a moment.
    fn ask_leader(&self, topic: &str, partition: i32) -> KafkaResult<()> {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            match self.client.fetch_watermarks(topic, partition, TIMEOUT) {
                Err(_) if Instant::now() < deadline => std::thread::sleep(TIMEOUT / 40),
                answer => return answer.map(drop),
            }
        }
    }
}
