//! A topic, and reading all that it holds.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::Headers;
use rdkafka::{Message as _, Offset, TopicPartitionList};

use super::{client, tool};
use crate::support::{Acked, TIMEOUT, run, wait_for, wait_until};

/// After this long it is worth starting Java, to ask whether a transaction will end at all.
const USUAL_COMMIT: Duration = Duration::from_secs(2);

pub struct Topic {
    pub brokers: String,
    pub name: String,
    pub partitions: i32,
}

pub struct Message {
    pub key: String,
    pub value: Vec<u8>,
    pub headers: BTreeMap<String, String>,
    pub partition: i32,
    pub offset: i64,
    pub timestamp: Option<i64>,
}

impl Message {
    pub fn id(&self) -> &str {
        &self.headers["pmgate-id"]
    }
}

impl Topic {
    pub fn new_name() -> String {
        format!("topic-{:016x}", fastrand::u64(..))
    }

    /// The flags that send a gateway's blobs here.
    pub fn flags(&self) -> String {
        format!("--brokers {} --topic {}", self.brokers, self.name)
    }

    /// Every committed message, each partition's in order. As for any consumer, a transaction that
    /// is still open hides what follows its start.
    pub fn read(&self) -> Vec<Message> {
        let consumer = self.consumer("read_committed");
        self.wait_for_markers(&consumer);
        self.assign_to(&consumer);

        let (mut messages, mut ended) = (Vec::new(), HashSet::new());
        while ended.len() < self.partitions as usize {
            match consumer.poll(TIMEOUT).expect("the topic has an end") {
                Err(KafkaError::PartitionEOF(partition)) => drop(ended.insert(partition)),
                Err(error) => eprintln!("while reading {}: {error}", self.name),
                Ok(message) => {
                    let text =
                        |bytes: Option<&[u8]>| String::from_utf8(bytes.unwrap().to_vec()).unwrap();
                    let headers = message.headers().into_iter().flat_map(Headers::iter);
                    messages.push(Message {
                        key: text(message.key()),
                        value: message.payload().expect("no tombstone").to_vec(),
                        headers: headers.map(|it| (it.key.to_owned(), text(it.value))).collect(),
                        partition: message.partition(),
                        offset: message.offset(),
                        timestamp: message.timestamp().to_millis(),
                    });
                }
            }
        }
        messages
    }

    /// Waits until the topic has these blobs, for a lane whose backlog cannot drain.
    #[track_caller]
    pub fn wait_for(&self, acked: &[Acked]) {
        let consumer = self.consumer("read_committed");
        self.assign_to(&consumer);
        let mut missing = HashSet::<_>::from_iter(acked.iter().map(|blob| blob.id.as_bytes()));
        let deadline = Instant::now() + TIMEOUT;
        while !missing.is_empty() {
            let count = missing.len();
            assert!(Instant::now() < deadline, "{count} of {} blobs did not come", acked.len());
            if let Some(Ok(message)) = consumer.poll(Duration::from_secs(1)) {
                let id = message.headers().unwrap().iter().find(|it| it.key == "pmgate-id");
                let id = id.unwrap().value.unwrap();
                missing.retain(|&other| other != id);
            }
        }
    }

    pub(super) fn wait_for_leaders(&self) {
        let consumer = self.consumer("read_uncommitted");
        wait_for("the topic's leaders", || self.ends(&consumer));
    }

    fn assign_to(&self, consumer: &BaseConsumer) {
        let mut partitions = TopicPartitionList::new();
        for partition in 0..self.partitions {
            partitions.add_partition_offset(&self.name, partition, Offset::Beginning).unwrap();
        }
        consumer.assign(&partitions).unwrap();
    }

    /// A commit returns before the broker has written its markers, and until then a partition
    /// seems to end where the transaction began.
    fn wait_for_markers(&self, committed: &BaseConsumer) {
        let everything = self.consumer("read_uncommitted");
        // A client gives up on a partition that the broker does not know yet.
        let written = wait_for("the topic's leaders", || self.ends(&everything));
        let start = Instant::now();
        wait_until("the markers of ended transactions", || {
            let is_stable = |ends: Vec<i64>| ends.iter().zip(&written).all(|(end, it)| end >= it);
            self.ends(committed).is_some_and(is_stable)
                || (start.elapsed() > USUAL_COMMIT && self.no_marker_is_due())
        });
    }

    /// Where each partition ends, as `consumer` sees it.
    fn ends(&self, consumer: &BaseConsumer) -> Option<Vec<i64>> {
        let offsets = |at| consumer.fetch_watermarks(&self.name, at, Duration::from_secs(2));
        (0..self.partitions).map(|at| offsets(at).ok().map(|(_, end)| end)).collect()
    }

    /// Whether every transaction is either complete or open, as one of a killed gateway stays.
    fn no_marker_is_due(&self) -> bool {
        let mut list = tool("org.apache.kafka.tools.TransactionsCommand", &self.brokers);
        let (status, transactions, _) = run(list.arg("list"));
        status == 0 && !transactions.contains("Prepare")
    }

    fn consumer(&self, isolation: &str) -> BaseConsumer {
        let mut config = client(&self.brokers);
        config.set("group.id", "tests").set("enable.auto.commit", "false");
        config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
        config.set("fetch.queue.backoff.ms", "10").set("isolation.level", isolation);
        config.create().unwrap()
    }
}
