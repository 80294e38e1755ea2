//! The dispatchers' [ports](super::dispatch::ports) to Kafka, made of librdkafka clients.

mod directory;
mod ledger;
mod lookup;
mod native;
mod producer;
mod progress;
mod records;
mod sockets;
mod worker;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use arc_swap::ArcSwap;
use rdkafka::ClientConfig;
use rdkafka::error::KafkaResult;

use super::dispatch::Tuning;
use super::dispatch::ports::{Cluster, Lookup, Mailbox, ProducerId, Reach, Role, Spec};
use crate::kafka::{Connector, Kafka, Tokens, client_config, producer_config};
use crate::settings::Limits;
use directory::Directory;
use lookup::IgnoreErrors;
use native::Native;
use producer::{Producer, Shared};
use worker::{Transactional, Worker};

/// The longest timeout that librdkafka takes for a request. It runs even while bytes move, so the
/// pool watches for silence instead.
const LONGEST_TIMEOUT: &str = "300000";
/// A commit waits for the last record, and the transaction's timeout runs meanwhile.
const TRANSACTION_LINGER: Duration = Duration::from_millis(100);

pub(super) struct Brokers {
    settings: ArcSwap<(Kafka, Connector)>,
    progress_topic: Option<String>,
    directory: Directory,
    opened: AtomicU64,
}

impl Brokers {
    pub(super) fn new(kafka: Kafka, progress_topic: Option<String>) -> io::Result<Self> {
        let connector = Connector::start(&kafka);
        Ok(Self {
            directory: Directory::start(for_lookups(&connector))?,
            settings: ArcSwap::from_pointee((kafka, connector)),
            progress_topic,
            opened: AtomicU64::new(0),
        })
    }

    /// For the lookups and the producers that begin from now on.
    pub(super) fn set_properties(&self, kafka: Kafka) {
        let (_, before) = &**self.settings.load();
        // The token stays if it can, since its issuer may be away.
        let connector = if before.tokens.source() == kafka.token_source.as_ref() {
            before.with(client_config(&kafka))
        } else {
            before.tokens.stop();
            Connector::start(&kafka)
        };
        self.directory.set_connector(for_lookups(&connector));
        self.settings.store((kafka, connector).into());
    }

    pub(super) fn tokens(&self) -> Tokens {
        self.settings.load().1.tokens.clone()
    }

    /// Whether a producer can be made at all. Only then does librdkafka read its certificates and
    /// check its properties against each other.
    pub(super) fn check(kafka: &Kafka, is_exactly_once: bool) -> KafkaResult<()> {
        let transactional = Role::Transactional { id: "pmgate".to_owned(), is_link_slow: false };
        let role = if is_exactly_once { transactional } else { Role::Shared };
        let spec =
            Spec { role, batch_size: kafka.batch_size(), redirected_lane: None, generation: 0 };
        let mut config = config_for(kafka, &spec, kafka.linger());
        config.remove("bootstrap.servers");
        let connector = Connector { config, tokens: Tokens::default() };
        Native::new(&connector, Arc::<IgnoreErrors>::default()).map(drop)
    }

    pub(super) fn tuning(&self, limits: &Limits) -> Tuning {
        let longest = self.progress_topic.as_ref().map_or(Duration::MAX, |_| TRANSACTION_LINGER);
        let (kafka, _) = &**self.settings.load();
        Tuning {
            generation: 0,
            batch_size: kafka.batch_size(),
            batch_records: kafka.batch_records(),
            linger: kafka.linger().min(longest),
            transaction_timeout: kafka.transaction_timeout(),
            records_expire: kafka.records_expire(),
            compresses: kafka.compresses(),
            max_inline: limits.max_inline as usize,
            has_store: limits.has_store,
        }
    }
}

/// Only a lookup has a topic made, while nothing is in flight to it. But each client has a mock
/// broker of its own.
fn makes_topics() -> &'static str {
    fail::fail_point!("allow-mock-broker", |_| "true");
    "false"
}

fn for_lookups(connector: &Connector) -> Connector {
    let mut config = connector.config.clone();
    config.set("enable.idempotence", "false").remove("enable.gapless.guarantee");
    config.set("allow.auto.create.topics", makes_topics());
    connector.with(config)
}

fn config_for(kafka: &Kafka, spec: &Spec, linger: Duration) -> ClientConfig {
    let mut config = producer_config(kafka);
    config.set("linger.ms", (linger.as_secs_f64() * 1000.0).to_string());
    config.set("batch.size", spec.batch_size.to_string());
    config.set("allow.auto.create.topics", makes_topics());
    let defaults: &[_] = match &spec.role {
        Role::Shared | Role::Probation => {
            &[("message.timeout.ms", "0"), ("socket.timeout.ms", LONGEST_TIMEOUT)]
        }
        Role::Transactional { id, is_link_slow } => {
            config.set("transactional.id", id);
            // The other two timeouts follow this one.
            if *is_link_slow { &[("transaction.timeout.ms", LONGEST_TIMEOUT)] } else { &[] }
        }
    };
    for (name, value) in defaults.iter().filter(|(name, _)| kafka.given(name).is_none()) {
        config.set(*name, *value);
    }
    config
}

impl Cluster for Brokers {
    type Producer = Producer;

    fn open(&self, spec: &Spec, topic: &str, linger: Duration) -> (ProducerId, Producer) {
        let (kafka, connector) = &**self.settings.load();
        let id = ProducerId(self.opened.fetch_add(1, Ordering::Relaxed));
        let transactional = match (&spec.role, self.progress_topic.clone()) {
            (Role::Transactional { id, .. }, Some(progress_topic)) => {
                Some(Transactional { readers: connector.clone(), progress_topic, id: id.clone() })
            }
            _ => None,
        };
        let shared = Arc::new(Shared::new(linger));
        let connector = connector.with(config_for(kafka, spec, linger));
        let topic = topic.to_owned();
        let records_expire = kafka.records_expire();
        let worker = Worker {
            id,
            shared: Arc::clone(&shared),
            connector,
            topic,
            records_expire,
            transactional,
        };
        if let Err(error) = thread::Builder::new().name("producer".into()).spawn(|| worker.run()) {
            shared.end(Some(error.to_string()));
        }
        (id, Producer(shared))
    }

    fn look_up(&self, lookup: Lookup, mailbox: &Mailbox) {
        self.directory.look_up(lookup, mailbox);
    }

    fn reach(&self) -> Reach {
        match self.directory.reach() {
            // Connections that are open may outlive their token.
            Reach::Up => Reach::Up,
            other => self.settings.load().1.tokens.shortage().map_or(other, Reach::Down),
        }
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::producer::{BaseProducer, BaseRecord};

    use super::*;

    #[test]
    fn a_producer_takes_as_many_tiny_blobs_as_a_window_holds() {
        let properties = [("queue.buffering.max.messages".into(), "100000".into())].into();
        let kafka = Kafka { brokers: String::new(), properties, token_source: None };
        let spec = Spec {
            role: Role::Shared,
            batch_size: 1_000_000,
            redirected_lane: None,
            generation: 0,
        };
        let producer: BaseProducer = config_for(&kafka, &spec, kafka.linger()).create().unwrap();
        let send = |_: &_| producer.send(BaseRecord::<(), _>::to("topic").payload("")).is_ok();
        assert_eq!((0..300_000).take_while(send).count(), 300_000);
    }
}
