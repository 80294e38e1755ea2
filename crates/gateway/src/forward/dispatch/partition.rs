//! One partition of a lane's topic: what waits for it, what is in flight, and which producer may
//! take what.

use std::time::{Duration, Instant};

use super::backoff::Backoff;
use super::ports::{BatchId, Blob, BrokerId, ProducerId, RECORDS_IN_FLIGHT};
use super::queue::{Load, Queue};
use super::rules::Rule;

/// How long an offset shows that the broker knows a producer, beyond the time that it took.
const PROOF_LIFETIME: Duration = Duration::from_secs(2);

pub(super) struct Partition<R> {
    pub leader: Option<BrokerId>,
    pub queue: Queue<R>,
    pub flights: Vec<Flight<R>>,
    /// Set from a failure until the next confirmation. Blobs then go one at a time.
    pub probation: Option<Backoff>,
    /// Set while it has been left behind because too much of it waits for the store.
    pub awaits_store: bool,
    /// The producers that have had an offset from it, each with when that stops counting.
    proofs: Vec<(ProducerId, Instant)>,
}

/// A batch that a producer has.
pub(super) struct Flight<R> {
    pub id: BatchId,
    pub producer: ProducerId,
    pub blobs: Vec<Blob<R>>,
    pub sent_at: Instant,
    /// Whether the producer had no other for the partition meanwhile, with which to join it.
    pub is_sole: bool,
    /// Whether each of its timestamps was the present time.
    pub is_stamped_now: bool,
    pub is_overdue: bool,
}

/// What a batch for one producer may hold.
#[derive(Default)]
pub(super) struct Shape {
    /// Whether a vehicle may have several blobs in flight.
    pub is_deep: bool,
    /// The vehicles in flight with this producer, whose next blobs it may take.
    pub busy: Vec<u32>,
    /// What the producer already has for the partition: its records, and the payload of its one batch.
    ahead: Option<(usize, Option<usize>)>,
}

impl Shape {
    pub(super) fn is_behind_another(&self) -> bool {
        self.ahead.is_some()
    }

    /// Behind another batch, the client must be able to start all of this batch. The client can do
    /// so if it could send the records one by one, or if none of them fits into the batch ahead.
    pub(super) fn most_records(&self, first_payload: usize, limit: Load) -> usize {
        match self.ahead {
            None => limit.records,
            Some((_, Some(payload))) if payload + first_payload > limit.bytes => limit.records,
            Some((records, _)) => limit.records.min(RECORDS_IN_FLIGHT - records),
        }
    }
}

impl<R> Partition<R> {
    pub(super) fn new(leader: Option<BrokerId>) -> Self {
        Self {
            leader,
            queue: Queue::new(),
            flights: Vec::new(),
            probation: None,
            awaits_store: false,
            proofs: Vec::new(),
        }
    }

    /// Whether it can send nothing until a broker or the store answers, or time passes.
    pub(super) fn is_stuck(&self, now: Instant) -> bool {
        self.leader.is_none()
            || self.awaits_store
            || self.flights.iter().any(|flight| flight.is_overdue)
            || self.probation.is_some_and(|it| !self.flights.is_empty() || !it.is_over(now))
    }

    pub(super) fn note_offset(&mut self, producer: ProducerId, latency: Duration, now: Instant) {
        self.proofs.retain(|&(other, until)| other != producer && now < until);
        self.proofs.push((producer, now + PROOF_LIFETIME + latency.min(PROOF_LIFETIME)));
        self.probation = None;
    }

    pub(super) fn is_proven(&self, producer: ProducerId, now: Instant) -> bool {
        let is_valid = |until| now < until || !Rule::ProofExpires.holds();
        self.proofs.iter().any(|&(other, until)| other == producer && is_valid(until))
            || !Rule::ProofBeforeDepth.holds()
    }

    /// `None` if `producer` can take nothing more for the partition.
    pub(super) fn shape_for(&self, producer: ProducerId, is_deep: bool) -> Option<Shape> {
        let ahead = self.flights.iter().filter(|flight| flight.producer == producer);
        let records: usize = ahead.clone().map(|flight| flight.blobs.len()).sum();
        if records == 0 {
            return Some(Shape { is_deep, ..Shape::default() });
        }
        if !is_deep || records >= RECORDS_IN_FLIGHT {
            return None;
        }
        let blobs = ahead.clone().flat_map(|flight| &flight.blobs);
        let payload = blobs.clone().map(|blob| blob.payload_len).sum();
        let mut busy = Vec::from_iter(blobs.map(|blob| blob.vehicle));
        busy.sort_unstable();
        busy.dedup();
        Some(Shape {
            is_deep,
            busy,
            ahead: Some((records, (ahead.count() == 1).then_some(payload))),
        })
    }

    pub(super) fn add_flight(&mut self, mut new: Flight<R>) {
        for other in self.flights.iter_mut().filter(|other| other.producer == new.producer) {
            other.is_sole = false;
            new.is_sole = false;
        }
        self.flights.push(new);
    }

    /// When the first blob that waits or is in flight was read, or last checked.
    pub(super) fn held_since(&self) -> Option<Instant> {
        let in_flight = self.flights.iter().filter_map(|flight| flight.blobs.first());
        let waiting = self.queue.available(&[]).map(|(_, since)| since);
        in_flight.chain(self.queue.oldest_held()).map(|blob| blob.checked_at).chain(waiting).min()
    }

    /// Every blob that waits or is in flight.
    pub(super) fn held(&self) -> impl Iterator<Item = &Blob<R>> {
        self.flights.iter().flat_map(|flight| &flight.blobs).chain(self.queue.blobs())
    }
}
