//! The progress topic, by which exactly-once closes the gap between Kafka's commit and the cursor.
//!
//! Each transaction ends with the lane's bookmark, under the lane's transactional id as its key.

use std::ffi::CStr;
use std::time::{Duration, Instant};

use pmlog::Bookmark;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::{Message, Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use crate::kafka::admin::make_topic;
use crate::kafka::{Connector, Supplied, hash_of};

const VERSION: u32 = 1;
/// Several, because an open transaction holds up every reader of its partition.
const PARTITIONS: i32 = 16;
const TIMEOUT: Duration = Duration::from_secs(15);
const NEW_TOPIC_RETRY: Duration = Duration::from_millis(200);
/// Only closed segments are compacted, so they are kept as small as Confluent Cloud allows.
const CONFIG: &[(&CStr, &CStr)] =
    &[(c"cleanup.policy", c"compact"), (c"segment.bytes", c"52428800")];

type Error = Box<dyn std::error::Error>;

#[derive(Serialize, Deserialize)]
struct Progress {
    version: u32,
    bookmark: String,
}

pub(super) fn encode(bookmark: String) -> String {
    serde_json::json!(Progress { version: VERSION, bookmark }).to_string()
}

/// `None` if it is not one that this version wrote.
pub(super) fn decode(value: &[u8]) -> Option<String> {
    let progress: Progress = serde_json::from_slice(value).ok()?;
    (progress.version == VERSION && Bookmark::parse(&progress.bookmark).is_some())
        .then_some(progress.bookmark)
}

/// Where one lane's progress is.
pub(super) struct ProgressAddress {
    pub topic: String,
    pub partition: usize,
    pub key: String,
}

/// Finds the address and the last committed value of `key`. If there is no such topic, it makes it and
/// calls `when_made` once that answers. The lane's own last transaction must have been committed or
/// aborted.
pub(super) fn read(
    connector: &Connector,
    topic: &str,
    key: &str,
    when_made: impl FnOnce(),
) -> Result<(ProgressAddress, Option<Vec<u8>>), Error> {
    let consumer = |isolation| -> KafkaResult<Supplied<BaseConsumer>> {
        let mut config = connector.config.clone();
        config
            .set("group.id", key)
            .set("enable.auto.commit", "false")
            .set("isolation.level", isolation);
        // Or it would warn that it ignores each of the operator's properties for producers.
        config.set("log_level", "3");
        // A topic that a broker made by itself would not be compacted.
        config.set("allow.auto.create.topics", "false").set("auto.offset.reset", "earliest");
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
        connector.with(config).create()
    };
    let everything = consumer("read_uncommitted")?;
    let committed = consumer("read_committed")?;
    let read = || read_with(&everything, &committed, topic, key);
    match read() {
        Err(error) if error.downcast_ref() == Some(&RDKafkaErrorCode::UnknownTopicOrPartition) => {}
        result => return result,
    }
    let make = |config| make_topic(everything.client(), topic, PARTITIONS, config, TIMEOUT);
    // MSK Serverless lets no topic choose the size of its segments.
    make(CONFIG)
        .or_else(|reason| make(&CONFIG[..1]).map_err(|_| reason))
        .map_err(|reason| format!("cannot make it: {reason}"))?;
    // A new topic takes a moment to get its leaders.
    let deadline = Instant::now() + TIMEOUT;
    loop {
        std::thread::sleep(NEW_TOPIC_RETRY);
        match read() {
            Err(_) if Instant::now() < deadline => {}
            Err(error) => return Err(error),
            Ok(found) => {
                when_made();
                return Ok(found);
            }
        }
    }
}

fn read_with(
    everything: &BaseConsumer,
    committed: &BaseConsumer,
    topic: &str,
    key: &str,
) -> Result<(ProgressAddress, Option<Vec<u8>>), Error> {
    let metadata = everything.fetch_metadata(Some(topic), TIMEOUT)?;
    let found = metadata.topics().first().ok_or("the brokers did not answer for it")?;
    if let Some(error) = found.error() {
        return Err(RDKafkaErrorCode::from(error).into());
    }
    let address = ProgressAddress {
        topic: topic.to_owned(),
        partition: hash_of(key.as_bytes()) as usize % found.partitions().len().max(1),
        key: key.to_owned(),
    };

    // Another gateway's open transaction hides all that follows its start, ours included.
    let (start, end) = everything.fetch_watermarks(topic, address.partition as i32, TIMEOUT)?;
    let deadline = Instant::now() + TIMEOUT;
    while committed.fetch_watermarks(topic, address.partition as i32, TIMEOUT)?.1 < end {
        if Instant::now() > deadline {
            return Err("another gateway's transaction there is still open".into());
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    // From the end back, in growing steps, since the latest is seldom far.
    let mut until = end;
    let mut step = 256;
    while until > start {
        let from = (until - step).max(start);
        if let Some(value) = last_value(committed, &address, from, until)? {
            return Ok((address, Some(value)));
        }
        until = from;
        step *= 16;
    }
    Ok((address, None))
}

fn last_value(
    consumer: &BaseConsumer,
    address: &ProgressAddress,
    from: i64,
    until: i64,
) -> Result<Option<Vec<u8>>, Error> {
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_offset(
        &address.topic,
        address.partition as i32,
        Offset::Offset(from),
    )?;
    consumer.assign(&partitions)?;
    let mut last = None;
    let mut heard_at = Instant::now();
    let mut trouble = None;
    while heard_at.elapsed() < TIMEOUT {
        match consumer.poll(Duration::from_secs(1)) {
            Some(Err(KafkaError::PartitionEOF(_))) => return Ok(last),
            Some(Ok(message)) if message.offset() >= until => return Ok(last),
            Some(Ok(message)) => {
                heard_at = Instant::now();
                if message.key() == Some(address.key.as_bytes()) {
                    last = message.payload().map(<[u8]>::to_vec);
                }
            }
            Some(Err(error)) => trouble = Some(error),
            None => {}
        }
    }
    Err(trouble.map_or("reading it timed out".into(), Error::from))
}
