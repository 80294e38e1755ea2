//! Whether a lane lends blobs where they lie in the ring, and when it must take them back.
//!
//! A loan saves a copy, but holds its place in the ring even once the spill has the blob. Accepting
//! must not wait for Kafka, so with a spill a lane lends only while the ring has plenty of room.

use std::time::{Duration, Instant};

use pmlog::{Log, Status};

/// Half of a smaller ring fills before a far broker has answered.
const ROOMY_RING: u64 = 512 << 20;
const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
/// After the ring has wanted a loan back, blobs are copied for this long.
const NO_LENDING: Duration = Duration::from_secs(30);
/// How long loans may take to end by themselves, while the ring has room.
const RECALL_GRACE: Duration = Duration::from_millis(400);

#[derive(Clone, Copy)]
pub(super) enum Policy {
    /// With no spill, the ring frees nothing that Kafka lacks.
    Always,
    WhileRoomy,
    /// A compressor must not see its input change, and lent bytes can change after a recall.
    Never,
}

impl Policy {
    pub(super) fn new(log: &Status, has_spill: bool, compresses: bool) -> Self {
        fail::fail_point!("always-lend", |_| Self::Always);
        match has_spill {
            false => Self::Always,
            true if compresses || log.capacity < ROOMY_RING => Self::Never,
            true => Self::WhileRoomy,
        }
    }

    /// For producers that compress from now on. Nothing undoes it, since some of them may live on.
    pub(super) fn with_compression(self) -> Self {
        if let Self::Always = self { self } else { Self::Never }
    }
}

#[derive(Default)]
pub(super) struct Lending {
    /// Whether the ring had plenty of room, and when that was.
    review: Option<(bool, Instant)>,
    last_recall: Option<Instant>,
    recalled_since: Option<Instant>,
}

impl Lending {
    pub(super) fn may_lend(&mut self, policy: Policy, log: &Log, now: Instant) -> bool {
        match policy {
            _ if self.last_recall.is_some_and(|at| now - at < NO_LENDING) => false,
            Policy::Always => true,
            Policy::Never => false,
            Policy::WhileRoomy => {
                self.review.take_if(|(_, at)| now - *at > REVIEW_INTERVAL);
                let is_roomy = |status: Status| status.used < status.capacity / 4;
                self.review.get_or_insert_with(|| (is_roomy(log.status()), now)).0
            }
        }
    }

    pub(super) fn note_no_recall(&mut self) {
        self.recalled_since = None;
    }

    /// The ring wants loans back. Returns whether their producers must be ended for that now.
    pub(super) fn note_recall(&mut self, log: &Log, now: Instant) -> bool {
        self.last_recall = Some(now);
        let since = *self.recalled_since.get_or_insert(now);
        let status = log.status();
        now - since > RECALL_GRACE || status.free < status.capacity / 4
    }
}
