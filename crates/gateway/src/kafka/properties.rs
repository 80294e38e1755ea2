//! librdkafka's properties: those that the promises rest on, and those that an operator may set.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;
use thiserror::Error;

use super::{Kafka, is_for_tokens};

/// Each property that we read or that has two names: ours, and the other. A topic's property has
/// a second name even without an alias, since it may begin with `topic.`.
const ALIASES: &[(&str, &str)] = &[
    ("acks", "request.required.acks"),
    ("bootstrap.servers", "metadata.broker.list"),
    ("compression.level", "compression.level"),
    ("compression.type", "compression.codec"),
    ("linger.ms", "queue.buffering.max.ms"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("message.timeout.ms", "delivery.timeout.ms"),
    ("request.timeout.ms", "request.timeout.ms"),
    ("retries", "message.send.max.retries"),
    ("sasl.mechanism", "sasl.mechanisms"),
    ("sasl.oauthbearer.client.id", "sasl.oauthbearer.client.credentials.client.id"),
    ("sasl.oauthbearer.client.secret", "sasl.oauthbearer.client.credentials.client.secret"),
];

/// A property with the spellings of the one value that it may have, and the reason. The first
/// spelling is set; with none, the gateway sets the property elsewhere or leaves it alone.
type Fixed = (&'static str, &'static [&'static str], &'static str);

#[rustfmt::skip]
const FIXED: &[Fixed] = &[
    ("acks", &["all", "-1"], "a blob leaves the log only once every replica in sync has it"),
    ("enable.idempotence", &["true", "1"], "without it, retries repeat and reorder blobs"),
    ("enable.gapless.guarantee", &["true", "1"], "without it, later blobs overtake one that failed"),
    ("delivery.report.only.error", &["false", "0"], "the cursor moves on reports of success"),
    ("queuing.strategy", &["fifo"], "each vehicle's blobs keep their order"),
    ("partitioner", &["murmur2_random", "murmur2"], "a vehicle lands where the Java client would put it"),
    // Far above the largest record of any run, so that only a broker ever calls one too large.
    ("message.max.bytes", &["100000000"], "the client must take every blob that the gateway did; batch.size bounds a batch"),
    // No limit: nothing would wake a lane that found the client's queue full.
    ("queue.buffering.max.kbytes", &["2147483647", "1048576"], "the gateway bounds the bytes in flight itself"),
    ("queue.buffering.max.messages", &["0", "100000"], "the gateway bounds the records in flight itself"),
    ("retries", &["2147483647"], "a batch that runs out of retries can be overtaken"),
    ("bootstrap.servers", &[], "the brokers are set by --brokers"),
    ("transactional.id", &[], "the gateway names its own transactions"),
];

const DEFAULTS: &[(&str, &str)] = &[
    ("client.id", "pmgate"),
    // The drain starts within a second of the brokers' return.
    ("reconnect.backoff.max.ms", "1000"),
    ("socket.keepalive.enable", "true"),
    ("socket.nagle.disable", "true"),
];

const PROPAGATION: &str = "topic.metadata.propagation.max.ms";
/// A batch is handed over a record at a time, and would be sent in pieces without this.
const LEAST_LINGER: Duration = Duration::from_millis(1);

/// One name for each property, or which of two settings wins would be left to chance.
pub(crate) fn property_name(name: &str) -> &str {
    // librdkafka takes a topic's property with this prefix too.
    let plain = name.strip_prefix("topic.").unwrap_or(name);
    let mut known = ALIASES.iter().copied().chain(FIXED.iter().map(|&(name, ..)| (name, name)));
    known.find(|&(ours, other)| plain == ours || plain == other).map_or(name, |(ours, _)| ours)
}

/// Whether a client reads the file that this property names when it is made.
pub(crate) fn names_a_file(name: &str) -> bool {
    (name.starts_with("ssl.") && name.ends_with(".location")) || name == "https.ca.location"
}

/// Whether the value of this property must never be shown.
pub(crate) fn is_secret(name: &str) -> bool {
    ["password", "secret", "passphrase", "key.pem", "jaas", "oauthbearer.config", "assertion"]
        .iter()
        .any(|word| name.contains(word))
}

/// Whether a message of librdkafka is about a property that the gateway has set itself.
pub(crate) fn is_about_ours(message: &str) -> bool {
    FIXED.iter().any(|(name, ..)| message.contains(&format!("property {name} ")))
}

/// Why a property of librdkafka cannot be used. The message shows no value that may be a secret.
#[derive(Debug, Error)]
#[error("{0}")]
pub(crate) struct InvalidProperty(pub String);

/// Refuses a property that librdkafka does not take, or that would break a promise.
pub(crate) fn check_property(name: &str, value: &str) -> Result<(), InvalidProperty> {
    if name.starts_with("test.") {
        fail::fail_point!("allow-mock-broker", |_| Ok(()));
        return Err(InvalidProperty(format!(
            "{name} is for librdkafka's own tests, and would throw blobs away"
        )));
    }
    if !name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_')) {
        // It is not shown, since it may be a part of a password.
        return Err(InvalidProperty("expected KEY=VALUE, with a key in lower case".to_owned()));
    }
    if let Some((_, allowed, reason)) = FIXED.iter().find(|(fixed, ..)| *fixed == name)
        && !allowed.contains(&&value.trim().to_lowercase()[..])
    {
        return Err(InvalidProperty(format!("{name} cannot be {value}: {reason}")));
    }
    if is_for_tokens(name) {
        return Ok(());
    }
    if name.starts_with("sasl.oauthbearer.assertion.") {
        return Err(InvalidProperty(format!(
            "{name} is not supported; the gateway signs in with a client secret"
        )));
    }
    ClientConfig::new().set(name, value).create_native_config().map(drop).map_err(|error| {
        InvalidProperty(match error {
            // Its own message would repeat the value, which may be a password.
            KafkaError::ClientConfig(_, problem, ..) if problem.contains(name) => problem,
            KafkaError::ClientConfig(_, problem, ..) => format!("{name}: {problem}"),
            other => format!("{name}: {other}"),
        })
    })
}

/// What any client needs to reach the brokers: their addresses and the operator's properties.
pub(crate) fn client_config(kafka: &Kafka) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.extend(DEFAULTS.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
    config.extend(kafka.properties.clone().into_iter().filter(|(name, _)| !is_for_tokens(name)));
    if kafka.token_source.is_some() {
        // MSK takes its own tokens by this mechanism too.
        config.set("sasl.mechanism", "OAUTHBEARER").remove("enable.sasl.oauthbearer.unsecure.jwt");
    }
    config.set("bootstrap.servers", &kafka.brokers);
    config
}

/// The properties of a producer of blobs.
pub(crate) fn producer_config(kafka: &Kafka) -> ClientConfig {
    let mut config = client_config(kafka);
    // A batch for a topic that is gone then fails, instead of being retried in silence.
    if kafka.given(PROPAGATION).is_none() {
        config.set(PROPAGATION, "0");
    }
    for (name, values, _) in FIXED {
        if let Some(value) = values.first() {
            config.set(*name, *value);
        }
    }
    config
}

impl Kafka {
    pub(crate) fn given(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(|value| value.trim())
    }

    /// A whole number, in any base that librdkafka reads.
    fn number(&self, name: &str) -> Option<usize> {
        let mut config = ClientConfig::new();
        let native = config.set(name, self.given(name)?).create_native_config().ok()?;
        native.get(name).ok()?.parse().ok()
    }

    /// Whether the client may give up on a record while later ones go on.
    pub(crate) fn records_expire(&self) -> bool {
        self.given("message.timeout.ms").is_some_and(|millis| millis != "0")
    }

    /// How long the client waits for the rest of a batch after its first record.
    pub(crate) fn linger(&self) -> Duration {
        let millis = self.given("linger.ms").and_then(|millis| millis.parse::<f64>().ok());
        Duration::from_secs_f64(millis.unwrap_or(0.0).max(0.0) / 1000.0).max(LEAST_LINGER)
    }

    pub(crate) fn transaction_timeout(&self) -> Duration {
        Duration::from_millis(self.number("transaction.timeout.ms").unwrap_or(60_000) as u64)
    }

    /// The most bytes of a batch, unless the topic takes less.
    pub(crate) fn batch_size(&self) -> usize {
        self.number("batch.size").unwrap_or(1_000_000)
    }

    pub(crate) fn batch_records(&self) -> usize {
        self.number("batch.num.messages").unwrap_or(10_000)
    }

    /// Whether a record's size in Kafka may differ from its size here.
    pub(crate) fn compresses(&self) -> bool {
        self.given("compression.type").is_some_and(|codec| codec != "none")
    }

    /// What the operator has said about making topics on demand, if anything.
    pub(crate) fn may_make_topics(&self) -> Option<bool> {
        let value = self.given("allow.auto.create.topics")?.to_lowercase();
        Some(["true", "t", "1"].contains(&&value[..]))
    }
}
