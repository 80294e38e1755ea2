//! Exactly once: blobs and the lane's progress go to Kafka in one transaction, and the cursor,
//! frozen meanwhile, moves only on its commit.
//!
//! A transaction takes an unbroken sequence of the lane's records, in whatever order the partitions
//! allow. Nothing here recovers from a failure: the producer ends, the next one commits or aborts the
//! transaction one way or the other, and the progress topic then says which.

use std::fmt::Display;
use std::time::{Duration, Instant};

use super::backoff::Backoff;
use super::ports::{Delivery, Mailbox, Producer, ProducerId, ProducerState, Role, Spec};

/// A transaction takes blobs for this many round trips. About three of its own move nothing, and it
/// ends with a batch for each partition that is not full.
const ROUND_TRIPS: u32 = 100;
const SHORTEST: Duration = Duration::from_millis(500);
pub(super) const LONGEST: Duration = Duration::from_secs(10);
/// With nothing more to send, one that is this old does not wait to see whether more comes.
const LINGER: Duration = Duration::from_millis(100);
/// The link's rate is unknown at first, so the first is small. Each partition costs a request
/// however little it gets, and so earns it some more.
const FIRST_BYTES: usize = 256 << 10;
const FIRST_BYTES_A_PARTITION: usize = 128 << 10;
const MOST_FIRST_BYTES: usize = 16 << 20;
const GROWTH: f64 = 8.0;
/// How long a producer may take to resume or to commit. Resuming gets more each time that it fails.
const CALL_TIMEOUT: Duration = Duration::from_secs(25);
const LONGEST_RESUME: Duration = Duration::from_secs(200);

pub(super) struct Transactions<P, Bookmark> {
    id: String,
    ring: Ring,
    /// After this long the brokers abort a transaction, and all of it is sent again.
    pub timeout: Duration,
    most_bytes: Option<usize>,
    is_link_slow: bool,
    resume_timeout: Duration,
    pub backoff: Option<Backoff>,
    /// Another try would fence the gateway of which this log is a copy.
    pub is_held: bool,
    session: Option<Session<P, Bookmark>>,
}

/// The ring is freed only by a commit, so a large transaction must end before vehicles lack room.
struct Ring {
    capacity: usize,
    free: usize,
    /// When the transaction began.
    free_before: usize,
}

impl Ring {
    fn wants_back(&self, bytes: usize) -> bool {
        bytes >= self.capacity / 4 && self.free < (self.free_before / 2).max(self.capacity / 16)
    }
}

/// The life of one producer.
struct Session<P, Bookmark> {
    id: ProducerId,
    producer: P,
    spec: Spec,
    phase: Phase,
    open: Option<Open<Bookmark>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Resuming {
        deadline: Instant,
    },
    Filling,
    /// The progress is sent, and the transaction takes no more blobs.
    Sealed,
    Committing {
        deadline: Instant,
    },
}

struct Open<Bookmark> {
    since: Instant,
    bytes: usize,
    last: Bookmark,
    /// What the broker has confirmed, which counts only on the commit.
    deliveries: Vec<Delivery>,
}

impl<P: Producer, Bookmark: Display> Transactions<P, Bookmark> {
    pub(super) fn new(id: String, ring_capacity: usize, timeout: Duration) -> Self {
        Self {
            id,
            ring: Ring { capacity: ring_capacity, free: 0, free_before: 0 },
            timeout,
            most_bytes: None,
            is_link_slow: false,
            resume_timeout: CALL_TIMEOUT,
            backoff: None,
            is_held: false,
            session: None,
        }
    }

    /// The producer to open, if one is needed now.
    pub(super) fn wanted(&self, batch_size: usize, generation: u64, now: Instant) -> Option<Spec> {
        let role = Role::Transactional { id: self.id.clone(), is_link_slow: self.is_link_slow };
        let is_time = self.backoff.is_none_or(|backoff| backoff.is_over(now));
        let spec = Spec { role, batch_size, redirected_lane: None, generation };
        (self.session.is_none() && !self.is_held && is_time).then_some(spec)
    }

    pub(super) fn resume(
        &mut self,
        (id, producer): (ProducerId, P),
        spec: Spec,
        mailbox: &Mailbox,
        now: Instant,
    ) {
        producer.resume(mailbox);
        let phase = Phase::Resuming { deadline: now + self.resume_timeout };
        self.session = Some(Session { id, producer, spec, phase, open: None });
    }

    pub(super) fn note_resumed(&mut self) {
        self.resume_timeout = CALL_TIMEOUT;
        self.session.iter_mut().for_each(|session| session.phase = Phase::Filling);
    }

    pub(super) fn producer(&self) -> Option<ProducerId> {
        self.session.as_ref().map(|session| session.id)
    }

    /// The producer's specification, while it takes batches.
    pub(super) fn spec(&self) -> Option<&Spec> {
        let session = self.session.as_ref()?;
        matches!(session.phase, Phase::Filling | Phase::Sealed).then_some(&session.spec)
    }

    pub(super) fn open_since(&self) -> Option<Instant> {
        Some(self.session.as_ref()?.open.as_ref()?.since)
    }

    pub(super) fn is_sealed(&self) -> bool {
        self.session.as_ref().is_some_and(|session| session.phase == Phase::Sealed)
    }

    pub(super) fn is_committing(&self) -> bool {
        self.session.as_ref().is_some_and(|it| matches!(it.phase, Phase::Committing { .. }))
    }

    pub(super) fn note_ring(&mut self, free: usize) {
        self.ring.free = free;
        if self.open_since().is_none() {
            self.ring.free_before = free;
        }
    }

    /// Whether the transaction takes another blob. If it has had enough, this seals it.
    pub(super) fn has_room(&mut self, partitions: usize, delay: Duration, now: Instant) -> bool {
        let first = (FIRST_BYTES + partitions * FIRST_BYTES_A_PARTITION).min(MOST_FIRST_BYTES);
        let most_bytes = *self.most_bytes.get_or_insert(first);
        let longest = (delay * ROUND_TRIPS).max(SHORTEST).min(self.longest());
        let open = self.session.as_ref().and_then(|session| session.open.as_ref());
        let is_large = |bytes| bytes >= most_bytes || self.ring.wants_back(bytes);
        if open.is_some_and(|open| is_large(open.bytes) || now - open.since >= longest) {
            self.seal();
        }
        self.session.as_ref().is_some_and(|session| session.phase == Phase::Filling)
    }

    pub(super) fn add(&mut self, last: Bookmark, bytes: usize, now: Instant) {
        let Some(session) = &mut self.session else { return };
        session.open = Some(match session.open.take() {
            Some(open) => Open { bytes: open.bytes + bytes, last, ..open },
            None => Open { since: now, bytes, last, deliveries: Vec::new() },
        });
    }

    pub(super) fn note_delivery(&mut self, delivery: Delivery) {
        if let Some(open) = self.session.as_mut().and_then(|session| session.open.as_mut()) {
            open.deliveries.push(delivery);
        }
    }

    /// The lane has sent all that it has.
    pub(super) fn note_dry(&mut self, has_flights: bool, now: Instant) {
        if self.open_since().is_some_and(|since| !has_flights || now - since >= LINGER) {
            self.seal();
        }
    }

    pub(super) fn seal(&mut self) {
        if let Some(Session { producer, phase: phase @ Phase::Filling, open: Some(open), .. }) =
            &mut self.session
        {
            producer.send_progress(open.last.to_string());
            *phase = Phase::Sealed;
        }
    }

    pub(super) fn commit(&mut self, mailbox: &Mailbox, now: Instant) {
        if let Some(session) = &mut self.session {
            session.producer.commit(mailbox);
            session.phase = Phase::Committing { deadline: now + CALL_TIMEOUT };
        }
    }

    /// Returns what the transaction has delivered.
    pub(super) fn note_committed(&mut self, now: Instant) -> Vec<Delivery> {
        let longest = self.longest();
        let Some(session) = &mut self.session else { return Vec::new() };
        let Some(Open { since, bytes, deliveries, .. }) = session.open.take() else {
            return Vec::new();
        };
        session.phase = Phase::Filling;
        let factor = longest.div_duration_f64(now - since).min(GROWTH);
        let fitting = ((bytes as f64 * factor) as usize).max(FIRST_BYTES);
        let least = self.most_bytes.filter(|_| factor >= 1.0);
        self.most_bytes = Some(fitting.max(least.unwrap_or(0)));
        self.backoff = None;
        deliveries
    }

    /// Why the producer is of no more use, if so.
    pub(super) fn find_failure(&mut self, now: Instant) -> Option<String> {
        let Session { producer, phase, .. } = self.session.as_mut()?;
        let throttled_until = producer.throttled_until().unwrap_or(now).min(now);
        let vague = match (producer.state(), *phase) {
            (ProducerState::Ended(Some(reason)), _) => {
                return Some(format!("no producer: {reason}"));
            }
            (ProducerState::Stopping | ProducerState::Ended(None), _) => "the producer has failed",
            (_, Phase::Resuming { deadline }) if now > deadline => {
                self.resume_timeout = (self.resume_timeout * 2).min(LONGEST_RESUME);
                "the brokers have not let the lane resume its transactions"
            }
            (_, Phase::Committing { deadline })
                if now > deadline
                    && (producer.throttled_until().is_none()
                        || now > throttled_until + CALL_TIMEOUT) =>
            {
                "the brokers have not answered a commit"
            }
            _ => return None,
        };
        Some(producer.last_error().unwrap_or_else(|| vague.to_owned()))
    }

    pub(super) fn note_failure(&mut self, now: Instant) {
        self.backoff = Some(Backoff::after(self.backoff, now));
        // One that fails this late has probably met its timeout.
        if self.open_since().is_some_and(|since| now - since > self.timeout * 3 / 4) {
            self.is_link_slow = true;
            self.most_bytes = Some(FIRST_BYTES);
        } else if self.session.as_ref().is_some_and(|it| matches!(it.phase, Phase::Resuming { .. }))
        {
            // The longer timeout may be over the brokers' `transaction.max.timeout.ms`.
            self.is_link_slow = false;
        }
        // So that the lane does not wait for the answer to a commit.
        self.session.iter_mut().for_each(|session| session.phase = Phase::Sealed);
    }

    fn longest(&self) -> Duration {
        LONGEST.min(self.timeout / 6)
    }

    /// Ends the session, and returns its producer if that has a transaction to abort.
    pub(super) fn close(&mut self) -> Option<P> {
        self.session.take().filter(|session| session.open.is_some()).map(|it| it.producer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quarter_of_the_ring_is_wanted_back_only_when_room_runs_short() {
        let ring = |free_before, free| Ring { capacity: 1600, free, free_before };
        assert!(!ring(800, 500).wants_back(800), "the room lasts");
        assert!(ring(800, 399).wants_back(400), "half of the room has gone");
        assert!(ring(0, 0).wants_back(400), "vehicles are being refused");
        assert!(!ring(0, 0).wants_back(399), "smaller transactions would only drain more slowly");
    }
}
