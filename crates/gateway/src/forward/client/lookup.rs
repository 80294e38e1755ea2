//! One question to the brokers about a topic. It waits, so it runs on a thread of its own.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode as Code;

use super::native::{Listener, Native};
use super::sockets::Sockets;
use crate::forward::dispatch::ports::{BrokerId, Fault, Lookup, Metadata, TopicLimits};
use crate::kafka::Connector;
use crate::kafka::admin::config_of;

/// The limits only save a refusal, so they are not worth a long wait.
const LIMITS_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) type Answer = Result<Metadata, (Fault, String)>;

/// `None` if no broker has answered. `maker` is for a client that has brokers make topics.
pub(super) fn ask(
    native: &Native<impl Listener>,
    lookup: &Lookup,
    maker: &Connector,
    timeout: Duration,
) -> Option<Answer> {
    let deadline = Instant::now() + timeout;
    // An answer that came too late would be thrown away, for ever if each is as slow.
    let spare_time = || deadline.saturating_duration_since(Instant::now()) / 2;
    let mut answer = describe(native, &lookup.topic, timeout)?;
    if lookup.makes_topic && matches!(answer, Err((Fault::NoTopic, _))) {
        // A client that lived on would have the topic made again whenever it is deleted.
        if let Ok(maker) = Native::new(maker, Arc::<IgnoreErrors>::default())
            && let Some(Err(refusal)) = describe(&maker, &lookup.topic, spare_time())
        {
            answer = Err(refusal);
        }
    }
    if let (Ok(metadata), true) = (&mut answer, lookup.wants_limits) {
        let timeout = LIMITS_TIMEOUT.max(8 * metadata.round_trip).min(spare_time());
        let leader = metadata.leaders.iter().find_map(|it| *it);
        metadata.limits = limits_of(native, &lookup.topic, leader, timeout);
    }
    Some(answer)
}

fn describe(native: &Native<impl Listener>, topic: &str, timeout: Duration) -> Option<Answer> {
    let asked_at = Instant::now();
    let answer = native.client.fetch_metadata(Some(topic), timeout).ok()?;
    let round_trip = asked_at.elapsed();
    let found = answer.topics().first()?;
    let code = match found.error().map(Code::from) {
        None if found.partitions().is_empty() => Code::UnknownTopicOrPartition,
        Some(code) => code,
        None => {
            let mut partitions = Vec::from_iter(found.partitions());
            partitions.sort_by_key(|partition| partition.id());
            let leaders =
                partitions.iter().map(|it| Some(it.leader()).filter(|&id| id >= 0)).collect();
            return Some(Ok(Metadata {
                leaders,
                brokers: answer.brokers().len(),
                round_trip,
                limits: None,
            }));
        }
    };
    let fault = if code == Code::UnknownTopicOrPartition { Fault::NoTopic } else { Fault::Cluster };
    Some(Err((fault, code.to_string())))
}

fn limits_of(
    native: &Native<impl Listener>,
    topic: &str,
    broker: Option<BrokerId>,
    timeout: Duration,
) -> Option<TopicLimits> {
    let config = config_of(&native.client, topic, broker, timeout).ok()?;
    let number = |name| config.get(name).and_then(|value: &String| value.parse::<u64>().ok());
    let is_checked = config.get("message.timestamp.type").is_some_and(|it| it == "CreateTime");
    // Brokers before 3.6 have one limit for the past and the future.
    let age = ["message.timestamp.before.max.ms", "message.timestamp.difference.max.ms"];
    let age = age.into_iter().filter_map(number).min();
    Some(TopicLimits {
        batch_bytes: number("max.message.bytes").map(|bytes| bytes as usize),
        timestamp_age: age.filter(|_| is_checked),
    })
}

/// Listens to a client whose errors show in its answers.
#[derive(Default)]
pub(super) struct IgnoreErrors(Sockets);

impl Listener for IgnoreErrors {
    fn sockets(&self) -> &Sockets {
        &self.0
    }

    fn on_error(&self, _reason: String) {}
}
