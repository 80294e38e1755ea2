//! A model of what brokers store: topics, each producer's sequence numbers, and transactions.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::record::Record;
use crate::forward::dispatch::ports::{BrokerId, Fault, ProducerId};

/// A partition forgets a producer that has been idle for this long. Brokers take a day by default.
pub(super) const PRODUCER_MEMORY: Duration = Duration::from_secs(40);
/// The topics' `max.message.bytes`.
pub(super) const BATCH_LIMIT: usize = 600_000;

/// A topic and a partition's number.
pub(super) type Address = (String, usize);

#[derive(Clone)]
pub(super) struct Request {
    pub address: Address,
    pub broker: BrokerId,
    pub producer: ProducerId,
    /// A client that has given up on a record starts its sequence numbers again in a new epoch.
    pub epoch: u32,
    pub first_sequence: usize,
    pub records: Vec<Record>,
    pub transactional_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    Stored,
    TryAgain,
    Refused(Fault),
}

pub(super) struct Partition {
    pub leader: Option<BrokerId>,
    producers: BTreeMap<ProducerId, Sequence>,
}

impl Partition {
    pub(super) fn led_by(leader: BrokerId) -> Self {
        Self { leader: Some(leader), producers: BTreeMap::new() }
    }
}

struct Sequence {
    epoch: u32,
    next: usize,
    /// The first numbers of the batches that were stored.
    stored: BTreeSet<usize>,
    written_at: Instant,
}

#[derive(Default)]
struct Transaction {
    producer: Option<ProducerId>,
    open: Vec<Record>,
    bookmark: Option<String>,
}

#[derive(Default)]
pub(super) struct Brokers {
    pub topics: BTreeMap<String, Vec<Partition>>,
    /// All that a consumer could ever have read, in order, even from topics that are gone.
    pub history: Vec<Record>,
    transactions: BTreeMap<String, Transaction>,
}

impl Brokers {
    pub(super) fn leader_of(&self, (topic, number): &Address) -> Option<Option<BrokerId>> {
        Some(self.topics.get(topic)?.get(*number)?.leader)
    }

    pub(super) fn produce(&mut self, request: &Request, now: Instant) -> Answer {
        let Request { address: (topic, number), epoch, first_sequence, records, .. } = request;
        let Some(partition) = self.topics.get_mut(topic).and_then(|it| it.get_mut(*number)) else {
            return Answer::Refused(Fault::NoTopic);
        };
        let transaction =
            request.transactional_id.as_ref().and_then(|id| self.transactions.get_mut(id));
        if partition.leader != Some(request.broker) {
            return Answer::TryAgain;
        } else if transaction.as_ref().is_some_and(|it| it.producer != Some(request.producer)) {
            return Answer::Refused(Fault::Cluster);
        } else if records.iter().map(|record| record.size).sum::<usize>() > BATCH_LIMIT {
            return Answer::Refused(Fault::TooLarge);
        } else if records.iter().any(|record| record.is_invalid) {
            return Answer::Refused(Fault::Invalid);
        }

        partition.producers.retain(|_, sequence| now - sequence.written_at < PRODUCER_MEMORY);
        // With no state for the producer, any first number is taken.
        let new = |next| Sequence { epoch: *epoch, next, stored: BTreeSet::new(), written_at: now };
        let sequence = partition.producers.entry(request.producer).or_insert(new(*first_sequence));
        if *epoch > sequence.epoch {
            *sequence = new(0);
        }
        if *epoch == sequence.epoch && sequence.stored.contains(first_sequence) {
            return Answer::Stored;
        } else if *epoch < sequence.epoch || *first_sequence < sequence.next {
            return Answer::Refused(Fault::Cluster);
        } else if *first_sequence > sequence.next {
            return Answer::TryAgain;
        }
        sequence.stored.insert(*first_sequence);
        sequence.next = first_sequence + records.len();
        sequence.written_at = now;
        transaction.map_or(&mut self.history, |it| &mut it.open).extend(records);
        Answer::Stored
    }

    pub(super) fn has_open_transaction(&self) -> bool {
        self.transactions.values().any(|transaction| !transaction.open.is_empty())
    }

    /// Fences the id's earlier producers, aborts their transaction, and returns the last bookmark.
    pub(super) fn resume(&mut self, id: &str, producer: ProducerId) -> Option<String> {
        let transaction = self.transactions.entry(id.to_owned()).or_default();
        transaction.producer = Some(producer);
        transaction.open = Vec::new();
        transaction.bookmark.clone()
    }

    pub(super) fn commit(&mut self, id: &str, producer: ProducerId, bookmark: String) -> bool {
        let transaction = self.transactions.get_mut(id).filter(|it| it.producer == Some(producer));
        let Some(transaction) = transaction else { return false };
        self.history.append(&mut transaction.open);
        transaction.bookmark = Some(bookmark);
        true
    }
}
