//! What the origin knows of its objects. Its lock is never held over a request or a disk.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::task::Waker;
use std::time::{Duration, Instant};

use pmlog::{ExcerptName, Fetched, LaneStatus, Overflow, Tally};
use tokio::sync::Notify;

use super::lag::Lag;
use super::stored::StoredObjects;
use crate::replica::store::{Fetch, Fetcher, Folder, Object};
use crate::util::log_throttle::LogThrottle;
use crate::util::{lock, unix_millis};

pub(in crate::replica) struct Inventory {
    folder: Folder,
    pub(super) state: Mutex<InventoryState>,
    /// Wakes the reconciler.
    pub(super) wake_reconciler: Notify,
}

#[derive(Default)]
pub(super) struct InventoryState {
    lanes: Vec<LaneInventory>,
    /// Whether a survey has found nothing in the folder that another log has written.
    pub is_own: bool,
    /// Surveys are asked for and answered by number, so that one which began earlier does not count.
    pub surveys_asked: u64,
    pub surveys_answered: u64,
    /// The survey that will explain the latest object that was not found.
    awaited_survey: u64,
    /// What has been put since the survey that is under way began.
    pub added: Option<Vec<(Object, u64)>>,
    /// For each lane that a heartbeat has named, the ordinal that it has called released.
    pub announced: Vec<u64>,
    pub parked_bytes: BTreeMap<String, u64>,
    pub written_bytes: u64,
    troubles: BTreeMap<Task, String>,
    log_throttle: LogThrottle,
}

#[derive(Default)]
pub(super) struct LaneInventory {
    pub stored: StoredObjects,
    pub lag: Lag,
    pub fetcher: Fetcher,
    pub next: Option<Uncopied>,
}

/// The first record of the latest segment that had no other before it on its way. After a start,
/// nothing else says how old the exposure is, or at which byte it begins.
#[derive(Clone, Copy)]
pub(super) struct Uncopied {
    pub before: Tally,
    /// In Unix milliseconds.
    pub accepted: Option<u64>,
}

/// In the order in which their troubles explain each other's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Task {
    Reconciler,
    Heartbeat,
    Copier(usize),
}

/// How far the store has a lane's backlog.
pub(in crate::replica) struct Copied {
    pub last: ExcerptName,
    /// The lane's payload bytes up to there, or fewer.
    pub bytes: u64,
    pub age_of_next: Duration,
}

#[derive(Default)]
pub(crate) struct Usage {
    /// What the log has in the store.
    pub bytes: u64,
    /// Since the gateway started.
    pub written_bytes: u64,
    pub trouble: Option<String>,
}

impl InventoryState {
    pub(super) fn lane(&mut self, number: usize) -> &mut LaneInventory {
        if self.lanes.len() <= number {
            self.lanes.resize_with(number + 1, LaneInventory::default);
        }
        &mut self.lanes[number]
    }

    pub(super) fn lanes(&mut self) -> impl Iterator<Item = (usize, &mut LaneInventory)> {
        self.lanes.iter_mut().enumerate()
    }

    /// Whether the lane's objects would be found and understood by a rescuer.
    pub(super) fn may_copy(&self, lane: usize) -> bool {
        self.is_own && lane < self.announced.len()
    }
}

impl Inventory {
    pub(super) fn new(folder: Folder) -> Self {
        let state =
            InventoryState { surveys_asked: 1, awaited_survey: 1, ..InventoryState::default() };
        Self { folder, state: state.into(), wake_reconciler: Notify::new() }
    }

    pub(in crate::replica) fn usage(&self) -> Usage {
        let state = lock(&self.state);
        let of_lanes: u64 = state.lanes.iter().map(|lane| lane.stored.bytes).sum();
        Usage {
            bytes: of_lanes + state.parked_bytes.values().sum::<u64>(),
            written_bytes: state.written_bytes,
            trouble: state.troubles.values().next().cloned(),
        }
    }

    /// `None` if the store has nothing that the lane's cursor is at.
    pub(in crate::replica) fn copied(&self, number: usize, lane: &LaneStatus) -> Option<Copied> {
        let mut state = lock(&self.state);
        let LaneInventory { stored, lag, next, .. } = state.lane(number);
        let last = stored.last_copied(lane.passed.records)?;
        let end = last.ordinals().end;
        let next = next.filter(|next| next.before.records == end);
        let known = [stored.tally, lane.passed].into_iter().chain(next.map(|it| it.before));
        let bytes = known.filter(|tally| tally.records <= end).map(|tally| tally.bytes).max();
        let since_accepted =
            next.and_then(|it| it.accepted).map(|time| unix_millis().saturating_sub(time));
        let age =
            lag.age_of(end, Instant::now()).max(Duration::from_millis(since_accepted.unwrap_or(0)));
        Some(Copied { last, bytes: bytes.unwrap_or(0), age_of_next: age })
    }

    /// The store has confirmed a segment or a staged blob. `tally` is the lane's after a segment.
    pub(super) fn note_put(&self, lane: usize, object: Object, size: u64, tally: Option<Tally>) {
        let mut state = lock(&self.state);
        state.written_bytes += size;
        if let Some(added) = &mut state.added {
            added.push((object.clone(), size));
        }
        let stored = &mut state.lane(lane).stored;
        stored.insert(object, size);
        stored.tally = tally.unwrap_or(stored.tally);
    }

    /// Whether there is no use in waiting for a copy.
    pub(super) fn is_store_failing(&self) -> bool {
        let state = lock(&self.state);
        state.troubles.keys().any(|&task| task != Task::Reconciler || !state.is_own)
    }

    pub(in crate::replica) fn ask_for_survey(&self) {
        lock(&self.state).surveys_asked += 1;
        self.wake_reconciler.notify_one();
    }

    pub(super) fn set_trouble(&self, task: Task, trouble: Option<String>) {
        let mut state = lock(&self.state);
        let Some(trouble) = trouble else {
            state.troubles.remove(&task);
            let has_ended = state.troubles.is_empty() && state.log_throttle.reset();
            drop(state);
            if has_ended {
                tracing::info!("the replica store takes second copies again");
            }
            return;
        };
        state.troubles.insert(task, trouble.clone());
        if state.log_throttle.allow() {
            drop(state);
            tracing::warn!("what Kafka lacks may have no second copy: {trouble}");
        }
    }
}

impl Overflow for Inventory {
    fn has(&self, lane: usize, ordinals: Range<u64>) -> bool {
        lock(&self.state).lane(lane).stored.covers(ordinals)
    }

    fn fetch(&self, lane: usize, ordinal: u64, waker: &Waker) -> Fetched {
        let mut state = lock(&self.state);
        let is_surveyed = state.surveys_answered >= state.awaited_survey;
        let trouble = state.troubles.get(&Task::Reconciler).cloned();
        let LaneInventory { stored, fetcher, .. } = state.lane(lane);
        let Some(name) = stored.segments.with(ordinal) else {
            return match stored.segments.at_or_after(ordinal) {
                _ if ordinal < stored.rescued_until() => Fetched::Released(stored.rescued_until()),
                _ if !is_surveyed => Fetched::Later(trouble),
                next => Fetched::Missing(next.map_or(u64::MAX, |name| name.ordinals().start)),
            };
        };
        match fetcher.poll(&self.folder, &stored.segments, name, waker) {
            Fetch::Done(excerpt) => Fetched::Excerpt(excerpt),
            Fetch::UnderWay(trouble) => Fetched::Later(trouble),
            // A rescuer may have delivered it, and then its claim says so by now.
            Fetch::NotFound => {
                stored.remove(Object::Segment(name));
                state.surveys_asked += 1;
                state.awaited_survey = state.surveys_asked;
                self.wake_reconciler.notify_one();
                Fetched::Later(None)
            }
        }
    }
}
