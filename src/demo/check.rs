//! Reads the demo's topic back, and compares every blob with the one that was posted.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use bytes::Buf;
use gateway::Connector;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::cluster::Cluster;
use crate::fleet::Plan;

const TIMEOUT: Duration = Duration::from_secs(15);

/// Fails unless the topic has each of the first `count` blobs and nothing else, with each
/// vehicle's in order. Returns how many it has more than once.
pub(super) fn read_back(
    connector: &Connector,
    cluster: &Cluster,
    plan: &Plan,
    count: u64,
) -> anyhow::Result<u64> {
    let mut connector = connector.clone();
    let config = &mut connector.config;
    config.set("group.id", &cluster.topic).set("enable.auto.commit", "false");
    config.set("enable.partition.eof", "true").set("fetch.wait.max.ms", "10");
    config.set("fetch.queue.backoff.ms", "10");
    let consumer = connector.create::<BaseConsumer>()?;
    let mut partitions = TopicPartitionList::new();
    for partition in 0..cluster.partitions() {
        partitions.add_partition_offset(&cluster.topic, partition, Offset::Beginning)?;
    }
    consumer.assign(&partitions)?;

    let mut check = Check::new(plan, count);
    let mut ended = HashSet::new();
    let deadline = Instant::now() + TIMEOUT;
    while ended.len() < partitions.count() {
        ensure!(Instant::now() < deadline, "reading the topic took over {TIMEOUT:?}");
        match consumer.poll(Duration::from_millis(100)) {
            Some(Err(KafkaError::PartitionEOF(partition))) => drop(ended.insert(partition)),
            Some(message) => {
                let message = message.context("cannot read the topic")?;
                check.message(
                    message.key().unwrap_or_default(),
                    message.payload().unwrap_or_default(),
                )?;
            }
            None => {}
        }
    }
    check.finish()
}

struct Check<'a> {
    plan: &'a Plan,
    count: u64,
    seen: HashSet<u64>,
    latest: HashMap<String, u64>,
    repeats: u64,
}

impl<'a> Check<'a> {
    fn new(plan: &'a Plan, count: u64) -> Self {
        Self { plan, count, seen: HashSet::new(), latest: HashMap::new(), repeats: 0 }
    }

    fn message(&mut self, key: &[u8], value: &[u8]) -> anyhow::Result<()> {
        let blob = (&mut &*value).try_get_u64_le().ok().filter(|&blob| blob < self.count);
        let blob = blob.context("Kafka has a blob that was never posted")?;
        let vehicle = self.plan.vehicle(blob);
        let (stamp, rest) = self.plan.payload(blob).into_inner();
        ensure!(value.strip_prefix(&stamp[..]) == Some(&rest), "blob {blob} has changed");
        ensure!(key == vehicle.as_bytes(), "blob {blob} is not under the key {vehicle}");
        if self.seen.insert(blob) {
            ensure!(self.latest.insert(vehicle, blob) < Some(blob), "blob {blob} was overtaken");
        } else {
            self.repeats += 1;
        }
        Ok(())
    }

    fn finish(self) -> anyhow::Result<u64> {
        let missing = self.count - self.seen.len() as u64;
        ensure!(missing == 0, "{missing} of {} blobs are missing from Kafka", self.count);
        Ok(self.repeats)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_demo_notices_a_missing_changed_misplaced_or_overtaken_blob() {
        let target = "localhost".parse().unwrap();
        let content = Plan::random_content(20);
        let plan = Plan {
            target,
            vehicles: 1,
            connections: 1,
            in_flight: 1,
            rate: None,
            count: None,
            content,
            stamped: true,
            key_prefix: None,
            access: Default::default(),
        };
        let verdict = |blobs: &[u64], key: &str, len: usize| {
            let mut check = Check::new(&plan, 2);
            let mut values = blobs.iter().map(|&blob| plan.payload(blob).copy_to_bytes(len));
            let result = values.try_for_each(|value| check.message(key.as_bytes(), &value));
            result.and_then(|()| check.finish()).map_err(|error| error.to_string())
        };
        assert_eq!(verdict(&[0, 1, 0], "car-000000", 20), Ok(1));
        assert!(verdict(&[0], "car-000000", 20).unwrap_err().contains("missing"));
        assert!(verdict(&[0, 1], "car-000000", 19).unwrap_err().contains("changed"));
        assert!(verdict(&[0, 1], "bus", 20).unwrap_err().contains("key"));
        assert!(verdict(&[1, 0], "car-000000", 20).unwrap_err().contains("overtaken"));
        assert!(verdict(&[0, 1, 2], "car-000000", 20).unwrap_err().contains("never posted"));
    }
}
