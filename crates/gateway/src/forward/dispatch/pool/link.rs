//! The traffic of all lanes to one broker.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::window::Window;

/// A batch is overdue after this long without a sign of life, or after a few times the usual.
const OVERDUE: Duration = Duration::from_secs(1);
const LONGEST_OVERDUE: Duration = Duration::from_secs(10);
/// What waits in a client reaches the broker all at once when it returns. So under a pace, only
/// this much time's worth is in flight beyond two round trips.
const PACED_RESERVE: Duration = Duration::from_millis(60);
/// A lookup that was quicker than this may only have waited for a core.
const PLAINLY_FAR: Duration = Duration::from_millis(15);

pub(crate) type LaneId = usize;

#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    pub batches: usize,
    pub bytes: usize,
}

pub(super) struct Link {
    pub window: Window,
    /// What each lane has in flight, without what is overdue.
    lanes: BTreeMap<LaneId, Usage>,
    total: Usage,
    pub confirmed_at: Option<Instant>,
    /// A batch is overdue, and nothing was confirmed since it was sent. One blob at a time then
    /// finds out whether the broker still serves other partitions.
    pub is_silent: bool,
    /// Whether a producer was given up for its silence since the last confirmation.
    pub has_timed_out: bool,
    pub throttled_until: Option<Instant>,
}

impl Link {
    pub(super) fn new(lookup_time: Duration, now: Instant) -> Self {
        Self {
            window: Window::new(Some(lookup_time).filter(|&time| time >= PLAINLY_FAR), now),
            lanes: BTreeMap::new(),
            total: Usage::default(),
            confirmed_at: None,
            is_silent: false,
            has_timed_out: false,
            throttled_until: None,
        }
    }

    pub(super) fn overdue_after(&self) -> Duration {
        let usual = self.window.latency().or(self.window.delay()).unwrap_or(OVERDUE / 4);
        (usual * 8).clamp(OVERDUE, LONGEST_OVERDUE)
    }

    pub(super) fn is_throttled(&self, now: Instant) -> bool {
        self.throttled_until.is_some_and(|until| now < until + 2 * OVERDUE)
    }

    /// Each lane is owed an equal share of the window, and may use what the others leave. So a lane
    /// that must wait has a batch of its own in flight, whose report wakes it.
    pub(super) fn has_room(&self, lane: LaneId, pace: Option<u64>) -> bool {
        let Some(own) = self.lanes.get(&lane) else { return true };
        let time = PACED_RESERVE + 2 * self.window.delay().unwrap_or_default();
        let paced = pace.map_or(usize::MAX, |rate| (rate as f64 * time.as_secs_f64()) as usize);
        let window = self.window.bytes().min(paced);
        !self.is_silent && (self.total.bytes < window || own.bytes < window / self.lanes.len())
    }

    /// Whether the lane has less than its share of `slots`, the batches that may be in flight.
    pub(super) fn is_owed_a_slot(&self, lane: LaneId, slots: usize) -> bool {
        let has_few = |own: &Usage| self.lanes.len() > 1 && own.batches < slots / self.lanes.len();
        self.lanes.get(&lane).is_none_or(has_few)
    }

    pub(super) fn enter(&mut self, lane: LaneId, bytes: usize, now: Instant) {
        if self.lanes.is_empty() {
            self.window.note_idle(now);
        }
        for usage in [self.lanes.entry(lane).or_default(), &mut self.total] {
            *usage = Usage { batches: usage.batches + 1, bytes: usage.bytes + bytes };
        }
    }

    pub(super) fn leave(&mut self, lane: LaneId, bytes: usize) {
        for usage in [self.lanes.entry(lane).or_default(), &mut self.total] {
            *usage = Usage { batches: usage.batches - 1, bytes: usage.bytes - bytes };
        }
        if self.lanes[&lane].batches == 0 {
            self.lanes.remove(&lane);
        }
    }
}
