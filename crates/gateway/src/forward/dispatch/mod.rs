//! Decides which blobs go to Kafka, when, and with which producer.
//!
//! ```text
//! log ──passes──▶ a queue for each partition ──batches──▶ pool of producers ──▶ brokers
//!  ▲                        ▲                                     │
//!  └──────── released ──────┴──────── put back ────── reports ────┘
//! ```
//!
//! A dispatcher does no I/O, never waits, and is given the time. It reaches the log and Kafka
//! through [`ports`], so the simulation runs this same code.
//!
//! Invariants, which [`rules`] spells out:
//! - A blob is released only when a broker has given its offset, or it is parked.
//! - A vehicle's blobs in flight are its oldest unconfirmed ones, and are all with one producer.
//! - A large blob's record is sent only once the store has the blob.
//! - A failure or a silence ends the producer that met it, and its blobs go again.

mod backoff;
mod delivered;
mod egress;
mod output;
mod pacer;
mod parking;
mod partition;
mod passes;
mod pool;
pub(super) mod ports;
mod queue;
mod reading;
mod refusals;
mod reports;
mod rules;
mod sending;
#[cfg(test)]
mod simulation;
mod sorter;
mod storing;
mod timestamps;
mod topic;
mod transactions;
mod turn;
mod watching;

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use crate::util::lock;
use backoff::Backoff;
pub(crate) use delivered::Delivered;
pub(super) use egress::{Egress, Tuning};
use output::Holdups;
pub use output::Limit;
pub(crate) use output::SendStatus;
pub(super) use output::{Notice, Output};
pub(super) use pacer::{Pacer, Share};
use partition::Partition;
use pool::LaneId;
use ports::{Backlog, Blob, Cluster, Mailbox, Position, Producer, ProducerId, ProducerState};
use ports::{BatchId, Reach, Role, Spec, Trouble};
use refusals::Refusals;
use rules::Rule;
use sorter::Sorter;
use storing::Storing;
pub(crate) use timestamps::EARLIEST_PLAUSIBLE;
pub(super) use timestamps::NO_TIMESTAMP;
use timestamps::Timestamps;
pub(super) use topic::Destination;
use topic::Topic;
use transactions::Transactions;

/// The longest between two steps of a lane that has blobs, and of one that has none.
const BUSY_WAIT: Duration = Duration::from_millis(250);
const IDLE_WAIT: Duration = Duration::from_secs(1);
/// Until a blob has been held for this long, the cursor is record enough of what Kafka has.
const CURSOR_LAG: Duration = Duration::from_millis(500);

/// What a dispatcher is told at each step.
#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    pub now: Instant,
    pub unix_millis: u64,
    pub destination: Destination<'a>,
    pub is_paused: bool,
    pub is_priority: bool,
    pub is_stopping: bool,
}

pub(super) struct ExactlyOnce {
    pub transactional_id: String,
    pub ring_capacity: usize,
}

impl ExactlyOnce {
    /// An origin and its rescuers have the same id, so Kafka lets only one of them commit.
    pub(super) fn of(log: &str, lane: &str, ring_capacity: usize) -> Self {
        Self { transactional_id: format!("pmgate-{log}-{lane}"), ring_capacity }
    }
}

pub(super) struct Dispatcher<'a, B: Backlog, C: Cluster> {
    pub backlog: B,
    egress: &'a Egress<C>,
    tuning: Tuning,
    lane: LaneId,
    mailbox: Mailbox,
    share: Share,
    topic: Topic,
    /// `None` until the topic's partitions are known.
    sorter: Option<Sorter<B>>,
    /// Read from the log, and not sorted yet. There are several only while transactions wait for the store.
    unsorted: VecDeque<Blob<B::Record>>,
    storing: Storing,
    delivered: Delivered,
    refusals: Refusals,
    timestamps: Timestamps,
    transactions: Option<Transactions<C::Producer, B::Bookmark>>,
    /// Nothing is sent, and once every report is in, the lane starts again from its cursor.
    must_rewind: bool,
    /// A producer that may still be aborting its transaction.
    aborting: Option<C::Producer>,
    /// Set from a failure until the next confirmation, so that a lane which fails on every partition
    /// does not cost a producer for each.
    failing: Option<Backoff>,
    failed_producer: Option<ProducerId>,
    /// A blob that Kafka refuses and that cannot be parked, with the reason.
    cannot_park: Option<(Position, String)>,
    /// Whether the latest step failed to read.
    is_unreadable: bool,
    /// A partition that has kept the others from being read, and since when.
    hog: Option<(usize, Instant)>,
    /// The partition of each batch in flight.
    flights: BTreeMap<BatchId, usize>,
    in_flight_bytes: usize,
    holdups: Holdups,
    confirmed_at: Option<Instant>,
    watched_at: Option<Instant>,
    warned_at: Option<Instant>,
    steps: usize,
    /// The time of the step, and what it has to tell.
    now: Instant,
    unix_millis: u64,
    output: Output,
}

impl<'a, B: Backlog, C: Cluster<Producer: Producer<Record = B::Record>>> Dispatcher<'a, B, C> {
    /// `delivered` is what an earlier run [saved](Self::progress).
    pub(super) fn new(
        backlog: B,
        egress: &'a Egress<C>,
        lane: LaneId,
        mailbox: Mailbox,
        delivered: Delivered,
        exactly_once: Option<ExactlyOnce>,
        now: Instant,
    ) -> Self {
        let tuning = egress.tuning();
        Self {
            backlog,
            egress,
            tuning,
            lane,
            mailbox,
            share: Share::new(),
            topic: Topic::default(),
            sorter: None,
            unsorted: VecDeque::new(),
            storing: Storing::default(),
            delivered,
            refusals: tuning.refusals(),
            timestamps: Timestamps::default(),
            transactions: exactly_once.map(|it| {
                Transactions::new(it.transactional_id, it.ring_capacity, tuning.transaction_timeout)
            }),
            must_rewind: false,
            aborting: None,
            failing: None,
            failed_producer: None,
            cannot_park: None,
            is_unreadable: false,
            hog: None,
            flights: BTreeMap::new(),
            in_flight_bytes: 0,
            holdups: Holdups::default(),
            confirmed_at: None,
            watched_at: None,
            warned_at: None,
            steps: 0,
            now,
            unix_millis: 0,
            output: Output::default(),
        }
    }

    /// Takes in what has happened, and sends what can be sent.
    pub(super) fn step(&mut self, input: Input<'_>) -> Output {
        self.now = input.now;
        self.unix_millis = input.unix_millis;
        self.output.wait = IDLE_WAIT;
        self.steps += 1;
        self.share.set_priority(input.is_priority);
        for event in self.mailbox.take() {
            self.handle(event, input.destination);
        }
        if let Some(transactions) = &mut self.transactions {
            transactions.note_ring(self.backlog.free_bytes());
        }
        self.watch(input);
        self.must_rewind |= input.is_stopping || self.is_outdated(input.destination);
        if self.must_rewind {
            self.rewind_when_quiet(input);
        }
        if !self.must_rewind && !input.is_stopping {
            self.forward(input);
        }
        if self.has_blobs() {
            self.wake_in(BUSY_WAIT);
        }
        std::mem::take(&mut self.output)
    }

    /// The topic to which the deliveries of the latest step went.
    pub(super) fn topic(&self) -> &str {
        &self.topic.name
    }

    /// Whether a lane that is told to stop has nothing more to wait for.
    pub(super) fn has_stopped(&self) -> bool {
        let has_ended = |it: &C::Producer| matches!(it.state(), ProducerState::Ended(_));
        !self.must_rewind && self.aborting.as_ref().is_none_or(has_ended)
    }

    /// For a lane that [has stopped](Self::has_stopped), and whose cursor has moved back since.
    pub(super) fn forget_progress(&mut self) {
        self.delivered = Delivered::default();
    }

    /// Whether the operator has changed the topic or the properties.
    fn is_outdated(&self, destination: Destination<'_>) -> bool {
        *self.topic.name != *destination.topic
            || self.tuning.generation != self.egress.tuning().generation
    }

    /// Whether a partition holds the cursor back, so that Kafka may have much that is beyond it.
    pub(super) fn is_far_ahead_of_cursor(&self) -> bool {
        let holds_back = |it: &Partition<_>| {
            it.is_stuck(self.now) || it.held_since().is_some_and(|at| self.now - at > CURSOR_LAG)
        };
        self.sorter.as_ref().is_some_and(|sorter| {
            sorter.passes.count() > 1 || sorter.partitions.iter().any(holds_back)
        })
    }

    /// What Kafka has beyond the cursor. Exactly once, the progress topic has that instead.
    pub(super) fn progress(&self) -> Option<Delivered> {
        let mut delivered = self.transactions.is_none().then(|| self.delivered.clone())?;
        if let Some(sorter) = &self.sorter {
            delivered.add(sorter.frontier());
        }
        Some(delivered)
    }

    /// Calls `visit` with the log and each record that no producer has.
    pub(super) fn visit_waiting(&mut self, mut visit: impl FnMut(&mut B, &mut B::Record)) {
        let partitions = self.sorter.iter_mut().flat_map(|sorter| &mut sorter.partitions);
        let waiting = partitions.flat_map(|partition| partition.queue.records_mut());
        for record in waiting.chain(self.unsorted.iter_mut().map(|blob| &mut blob.record)) {
            visit(&mut self.backlog, record);
        }
    }

    /// Severs each producer that has a record for which `is_wanted` holds. The next step has them back.
    pub(super) fn recall(&mut self, is_wanted: impl Fn(&B::Record) -> bool) {
        let partitions = self.sorter.iter().flat_map(|sorter| &sorter.partitions);
        for flight in partitions.flat_map(|partition| &partition.flights) {
            if flight.blobs.iter().any(|blob| is_wanted(&blob.record)) {
                lock(&self.egress.pool).sever(flight.producer);
            }
        }
    }

    fn forward(&mut self, input: Input<'_>) {
        if self.sorter.is_none() {
            self.sorter = self.topic.metadata.as_ref().map(|it| Sorter::new(&it.leaders));
        }
        self.is_unreadable = false;
        let is_ready = self.sorter.is_some() && self.prepare_producer();
        if is_ready {
            self.read_and_send(input.is_paused);
        } else if !self.has_blobs() {
            self.look_at_oldest();
        }
        self.look_up_if_due(input.destination);
    }

    /// Returns whether batches can be sent.
    fn prepare_producer(&mut self) -> bool {
        let batch_size = self.batch_size();
        let now = self.now;
        let Some(transactions) = &mut self.transactions else { return true };
        if let Some(spec) = transactions.wanted(batch_size, self.tuning.generation, now)
            && self.egress.cluster.reach() == Reach::Up
        {
            let producer =
                lock(&self.egress.pool).open(&self.egress.cluster, &spec, &self.topic.name, now);
            transactions.resume(producer, spec, &self.mailbox, now);
        }
        let is_between = transactions.open_since().is_none();
        let is_outdated =
            transactions.spec().map(|spec| is_between && spec.batch_size != batch_size);
        let backoff = transactions.backoff;
        self.wake_after(backoff);
        if is_outdated == Some(true) {
            self.must_rewind = true;
            self.wake_in(Duration::ZERO);
        }
        is_outdated == Some(false)
    }

    fn look_up_if_due(&mut self, destination: Destination<'_>) {
        let is_urgent = self.sorter.as_ref().map_or(!self.unsorted.is_empty(), |sorter| {
            let is_in_trouble = |it: &Partition<_>| it.is_stuck(self.now) && !it.awaits_store;
            sorter.partitions.iter().any(is_in_trouble)
        });
        match self.topic.due(is_urgent, self.now) {
            Some(due) if due <= self.now => {
                // Nothing is in flight while a topic is made, so nothing can overtake in it.
                let makes_topic = destination.may_be_made && self.sorter.is_none() && is_urgent;
                self.egress.cluster.look_up(self.topic.ask(makes_topic, self.now), &self.mailbox);
            }
            Some(due) => self.wake_in(due - self.now),
            None => {}
        }
    }

    /// For a new topic, new properties, a new number of partitions, a failed transaction, and the end.
    fn rewind_when_quiet(&mut self, input: Input<'_>) {
        let is_committing = self.transactions.as_ref().is_some_and(Transactions::is_committing);
        if let Some(producer) = self.transactions.as_ref().and_then(Transactions::producer)
            && !is_committing
        {
            lock(&self.egress.pool).stop(producer, self.now);
        }
        let partitions = self.sorter.iter().flat_map(|sorter| &sorter.partitions);
        let mut flights = partitions.flat_map(|partition| &partition.flights).peekable();
        if flights.peek().is_some() || is_committing {
            if self.topic.metadata.is_none() || flights.all(|flight| flight.is_overdue) {
                self.recall(|_| true);
            }
            return;
        }
        if let Some(delivered) = self.progress() {
            self.delivered = delivered;
        }
        if let Some(aborting) = self.transactions.as_mut().and_then(Transactions::close) {
            self.aborting = Some(aborting);
        }
        self.sorter = None;
        self.unsorted.clear();
        self.hog = None;
        self.must_rewind = false;
        self.backlog.rewind();
        self.egress.pacer.leave(&self.share);
        // The deliveries of this step went to the old topic, so the next step makes the change.
        if self.is_outdated(input.destination) && !self.output.deliveries.is_empty() {
            self.must_rewind = true;
            self.wake_in(Duration::ZERO);
        } else if self.is_outdated(input.destination) {
            self.tuning = self.egress.tuning();
            if let Some(transactions) = &mut self.transactions {
                transactions.timeout = self.tuning.transaction_timeout;
                transactions.backoff = None;
            }
            self.topic = Topic::new(input.destination);
            self.refusals = self.tuning.refusals();
            self.timestamps = Timestamps::default();
            self.failing = None;
            self.cannot_park = None;
        }
    }

    fn sorter(&self) -> &Sorter<B> {
        self.sorter.as_ref().expect("blobs are read and sent only for known partitions")
    }

    fn partition(&mut self, number: usize) -> &mut Partition<B::Record> {
        &mut self.sorter.as_mut().expect("as in `sorter`").partitions[number]
    }

    fn set_frozen(&mut self, frozen: bool) {
        self.backlog.set_frozen(frozen && Rule::CursorWaitsForCommit.holds());
    }

    /// The most bytes of a request to the topic.
    fn batch_size(&self) -> usize {
        self.tuning.batch_size.min(self.refusals.batch_limit(self.now)).max(1)
    }

    fn spec(&self, role: Role) -> Spec {
        let redirected_lane = self.topic.is_redirect.then_some(self.lane);
        let generation = self.tuning.generation;
        Spec { role, batch_size: self.batch_size(), redirected_lane, generation }
    }

    /// Whether the lane holds a blob, or has left one behind.
    fn has_blobs(&self) -> bool {
        let has_blobs = |it: &Sorter<B>| it.has_waiting() || it.passes.count() > 1;
        !self.unsorted.is_empty()
            || self.in_flight_bytes > 0
            || self.is_unreadable
            || self.sorter.as_ref().is_some_and(has_blobs)
            || self.transactions.as_ref().is_some_and(|it| it.open_since().is_some())
    }

    fn wake_in(&mut self, time: Duration) {
        self.output.wait = self.output.wait.min(time);
    }

    fn wake_after(&mut self, backoff: Option<Backoff>) {
        if let Some(backoff) = backoff.filter(|backoff| !backoff.is_over(self.now)) {
            self.wake_in(backoff.until - self.now);
        }
    }

    fn note_trouble(&mut self, reason: String) {
        let trouble = match &self.cannot_park {
            Some((_, why)) => Trouble::NeedsOperator(why.clone()),
            None => Trouble::Passing(reason),
        };
        if !self.is_unreadable && !self.transactions.as_ref().is_some_and(|it| it.is_held) {
            self.output.notices.push(Notice::Trouble(trouble));
        }
    }

    fn note_progress(&mut self) {
        let is_held = self.transactions.as_ref().is_some_and(|it| it.is_held);
        if self.cannot_park.is_none() && !self.is_unreadable && !is_held {
            self.output.notices.push(Notice::Progress);
        }
    }
}
