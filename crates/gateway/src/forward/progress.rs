//! The progress topic, by which exactly-once closes the gap between Kafka's commit and the cursor.
//!
//! Each transaction ends with the lane's bookmark, under the lane's transactional id as its key.

use std::time::{Duration, Instant};

use pmlog::Bookmark;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};

use super::producer::partition_of;
use super::properties::client_config;
use crate::settings::Kafka;

const VERSION: u32 = 1;
/// Several, because an open transaction holds up every reader of its partition.
const PARTITIONS: i32 = 16;
const PATIENCE: Duration = Duration::from_secs(15);
/// Each step of [`read`] may use up that patience.
pub(super) const LONGEST_READ: Duration = Duration::from_secs(180);

type Error = Box<dyn std::error::Error>;

#[derive(Serialize, Deserialize)]
struct Progress {
    version: u32,
    bookmark: String,
}

pub(super) fn encode(bookmark: &Bookmark) -> String {
    serde_json::json!(Progress { version: VERSION, bookmark: bookmark.to_string() }).to_string()
}

/// `None` if it is not one that this version wrote.
pub(super) fn decode(value: &[u8]) -> Option<Bookmark> {
    let progress: Progress = serde_json::from_slice(value).ok()?;
    Bookmark::parse(&progress.bookmark).filter(|_| progress.version == VERSION)
}

/// Where one lane's progress is.
#[derive(Clone)]
pub(super) struct Place {
    pub topic: String,
    pub partition: i32,
    pub key: String,
}

/// Finds the place and the last committed value of `key`, and makes the topic if there is none.
/// The lane's own last transaction must have been settled.
pub(super) fn read(
    kafka: &Kafka,
    topic: &str,
    key: &str,
) -> Result<(Place, Option<Vec<u8>>), Error> {
    let consumer = |isolation| -> Result<BaseConsumer, KafkaError> {
        let mut config = client_config(kafka);
        config
            .set("group.id", key)
            .set("enable.auto.commit", "false")
            .set("isolation.level", isolation);
        // A topic that a broker made by itself would not be compacted.
        config.set("allow.auto.create.topics", "false").set("auto.offset.reset", "earliest");
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10").create()
    };
    let (everything, committed) = (consumer("read_uncommitted")?, consumer("read_committed")?);
    let metadata = everything.fetch_metadata(Some(topic), PATIENCE)?;
    let found = metadata.topics().first().ok_or("the brokers did not answer for it")?;
    match found.error().map(RDKafkaErrorCode::from) {
        None => {}
        Some(RDKafkaErrorCode::UnknownTopicOrPartition) => {
            create(&client_config(kafka), topic)?;
            return Err("it was just made".into());
        }
        Some(error) => return Err(error.into()),
    }
    let place = Place {
        topic: topic.to_owned(),
        partition: partition_of(key.as_bytes(), found.partitions().len()),
        key: key.to_owned(),
    };

    // Another gateway's open transaction hides all that follows its start, ours included.
    let (start, end) = everything.fetch_watermarks(topic, place.partition, PATIENCE)?;
    let deadline = Instant::now() + PATIENCE;
    while committed.fetch_watermarks(topic, place.partition, PATIENCE)?.1 < end {
        if Instant::now() > deadline {
            return Err("another gateway's transaction there is still open".into());
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    // From the end back, in growing steps, since the latest is seldom far.
    let (mut until, mut step) = (end, 256);
    while until > start {
        let from = (until - step).max(start);
        if let Some(value) = last_value(&committed, &place, from, until)? {
            return Ok((place, Some(value)));
        }
        (until, step) = (from, step * 16);
    }
    Ok((place, None))
}

fn last_value(
    consumer: &BaseConsumer,
    place: &Place,
    from: i64,
    until: i64,
) -> Result<Option<Vec<u8>>, Error> {
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_offset(&place.topic, place.partition, Offset::Offset(from))?;
    consumer.assign(&partitions)?;
    let (mut last, mut heard_at, mut trouble) = (None, Instant::now(), None);
    while heard_at.elapsed() < PATIENCE {
        match consumer.poll(Duration::from_secs(1)) {
            Some(Err(KafkaError::PartitionEOF(_))) => return Ok(last),
            Some(Ok(message)) if message.offset() >= until => return Ok(last),
            Some(Ok(message)) => {
                heard_at = Instant::now();
                if message.key() == Some(place.key.as_bytes()) {
                    last = message.payload().map(<[u8]>::to_vec);
                }
            }
            Some(Err(error)) => trouble = Some(error),
            None => {}
        }
    }
    Err(trouble.map_or("reading it timed out".into(), Error::from))
}

fn create(config: &ClientConfig, topic: &str) -> Result<(), Error> {
    let admin: AdminClient<DefaultClientContext> = config.create()?;
    // Only closed segments are compacted, so they are kept small.
    let new = NewTopic::new(topic, PARTITIONS, TopicReplication::Fixed(-1))
        .set("cleanup.policy", "compact")
        .set("segment.bytes", "16777216");
    let options =
        AdminOptions::new().request_timeout(Some(PATIENCE)).operation_timeout(Some(PATIENCE));
    match pollster::block_on(admin.create_topics([&new], &options))?.pop() {
        Some(Err((_, error))) if error != RDKafkaErrorCode::TopicAlreadyExists => {
            Err(format!("cannot make it: {error}").into())
        }
        _ => Ok(()),
    }
}
