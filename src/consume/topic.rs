//! Reads a topic's committed records, without a consumer group.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use gateway::{Connector, Supplied};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};

const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(100);
/// How often a reader that follows looks for new partitions.
const REFRESH: Duration = Duration::from_secs(30);

pub(super) struct Topic {
    consumer: Supplied<BaseConsumer>,
    name: String,
    follows: bool,
    partitions: i32,
    /// Unless it follows: the partitions that have more, each with its end at the start.
    ends: BTreeMap<i32, i64>,
    heard: Instant,
    refreshed: Instant,
}

pub(crate) fn consumer(mut connector: Connector) -> anyhow::Result<Supplied<BaseConsumer>> {
    connector.tokens.wait()?;
    let config = &mut connector.config;
    // librdkafka wants a group's name, though it neither joins nor commits.
    let defaults = [
        ("group.id", "pmgate-consume"),
        ("queued.max.messages.kbytes", "16384"),
        ("fetch.queue.backoff.ms", "10"),
    ];
    for (name, value) in defaults {
        if config.get(name).is_none() {
            config.set(name, value);
        }
    }
    config.set("enable.auto.commit", "false").set("enable.partition.eof", "true");
    config.set("auto.offset.reset", "earliest").set("isolation.level", "read_committed");
    config.set("allow.auto.create.topics", "false");
    Ok(connector.create()?)
}

impl Topic {
    /// `since` is in Unix milliseconds.
    pub(super) fn open(
        connector: Connector,
        name: &str,
        since: Option<u64>,
        follows: bool,
    ) -> anyhow::Result<Self> {
        let brokers = connector.config.get("bootstrap.servers").unwrap_or_default().to_owned();
        let mut topic = Self {
            consumer: consumer(connector)?,
            name: name.to_owned(),
            follows,
            partitions: 0,
            ends: BTreeMap::new(),
            heard: Instant::now(),
            refreshed: Instant::now(),
        };
        topic.add_partitions(since).with_context(|| format!("cannot read {name} on {brokers}"))?;
        Ok(topic)
    }

    fn add_partitions(&mut self, since: Option<u64>) -> anyhow::Result<()> {
        let metadata = self.consumer.fetch_metadata(Some(&self.name), TIMEOUT)?;
        let topic = metadata.topics().first().context("the brokers do not know the topic")?;
        topic.error().map_or(Ok(()), |code| Err(anyhow!(RDKafkaErrorCode::from(code))))?;
        let new = self.partitions..topic.partitions().len() as i32;
        if new.is_empty() {
            return Ok(());
        }
        let at = |offset| {
            let mut list = TopicPartitionList::new();
            new.clone()
                .try_for_each(|it| list.add_partition_offset(&self.name, it, offset))
                .map(|()| list)
        };
        let look_up = |offset| {
            let found = self.consumer.offsets_for_times(at(offset)?, TIMEOUT)?;
            found.elements().iter().try_for_each(|it| it.error())?;
            anyhow::Ok(found)
        };
        if !self.follows {
            let ends = look_up(Offset::End)?;
            self.ends.extend(
                ends.elements()
                    .iter()
                    .map(|it| (it.partition(), it.offset().to_raw().unwrap_or(0))),
            );
        }
        let starts = match since {
            Some(time) => look_up(Offset::Offset(time as i64))?,
            None => at(Offset::Beginning)?,
        };
        self.consumer.incremental_assign(&starts)?;
        self.partitions = new.end;
        Ok(())
    }

    pub(super) fn has_ended(&self) -> bool {
        !self.follows && self.ends.is_empty()
    }

    /// Waits a moment for a record.
    pub(super) fn poll(&mut self) -> anyhow::Result<Option<BorrowedMessage<'_>>> {
        if self.follows && self.refreshed.elapsed() > REFRESH {
            if let Err(error) = self.add_partitions(None) {
                tracing::warn!("cannot look up {}: {error}", self.name);
            }
            self.refreshed = Instant::now();
        }
        match self.consumer.poll(POLL) {
            Some(Ok(record)) => {
                self.heard = Instant::now();
                let end = self.ends.get(&record.partition()).copied();
                if end.is_some_and(|end| record.offset() + 1 >= end) {
                    self.ends.remove(&record.partition());
                }
                return Ok((self.follows || end.is_some()).then_some(record));
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => _ = self.ends.remove(&partition),
            Some(Err(error))
                if error.rdkafka_error_code()
                    == Some(RDKafkaErrorCode::TopicAuthorizationFailed) =>
            {
                return Err(error).with_context(|| format!("cannot read {}", self.name));
            }
            Some(Err(error)) => {
                if error.rdkafka_error_code() == Some(RDKafkaErrorCode::Authentication) {
                    self.consumer.tokens().note_refusal();
                }
                tracing::warn!("reading {}: {error}", self.name);
            }
            None => {}
        }
        Ok(None)
    }

    /// After a poll without a record. `since` is when the caller was last busy with one.
    pub(super) fn check_silence(&self, since: Instant) -> anyhow::Result<()> {
        let is_waiting = !self.follows && !self.ends.is_empty();
        let silence = self.heard.max(since).elapsed();
        ensure!(
            !is_waiting || silence < LONGEST_SILENCE,
            "the brokers have sent nothing of {} for {} s",
            self.name,
            silence.as_secs()
        );
        Ok(())
    }
}
