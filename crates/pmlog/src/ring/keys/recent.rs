//! The keys that are in memory only, and when they are to be entered in the table.
//!
//! Each key changes a random block, so a disk enters many at once for little more than a few. The
//! indexer therefore rests between its passes. How many keys may wait follows the disk's measured
//! speed, and beyond that number keyed appends wait too.
//!
//! The one lock here is never held over a read or a write.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Condvar, Mutex, PoisonError};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use crate::Position;
use crate::format::KeyEntry;
use crate::mutex::lock;

/// The most keys that wait, on any media. They take about 40 MiB.
const MOST_KEYS: usize = 1 << 18;
const LEAST_LIMIT: usize = 64;
/// The limit until a pass has shown what the disk can do.
const FIRST_LIMIT: usize = 1024;
/// No more keys wait than one pass enters in this time. It is long enough to rewrite a whole index
/// of a usual size, after which more keys cost nothing more, and too short to look like a hang.
const LONGEST_PASS: Duration = Duration::from_secs(8);
/// Unless it is urged, the indexer rests this many times as long as its last pass took.
const REST_FACTOR: u32 = 19;
const LONGEST_REST: Duration = Duration::from_secs(10);

pub(super) struct Recent {
    state: Mutex<State>,
    changed: Condvar,
    is_on_disk: bool,
}

struct State {
    /// `None` while the record is not yet written.
    keys: HashMap<u128, Option<KeyEntry>>,
    /// How many have their record written, and the position of the oldest.
    written: usize,
    oldest: Option<Position>,
    limit: usize,
    /// Appends that wait because of the limit.
    stalled: Vec<Waker>,
    demand: Demand,
    rested_at: Instant,
    closing: bool,
    /// The time of the newest key that has given way, or 0. `None` if there never was a key.
    forgotten_until: Option<u64>,
}

/// How soon the indexer is to make a pass.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Demand {
    None,
    AfterRest,
    Now,
}

/// A key whose append has begun. Dropped before it is filled, the key is free again.
pub(crate) struct Reservation<'a> {
    recent: &'a Recent,
    hash: u128,
}

impl Reservation<'_> {
    /// Must come before the record's commit, or a checkpoint could pass the record without its key.
    pub(in crate::ring) fn fill(self, entry: KeyEntry) {
        self.recent.add(entry);
        std::mem::forget(self);
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        lock(&self.recent.state).keys.remove(&self.hash);
    }
}

impl State {
    /// The last quarter of the limit is for the keys that come during the pass.
    fn demand_by_count(&self) -> Demand {
        if self.written >= self.limit / 4 * 3 { Demand::Now } else { Demand::None }
    }

    fn raise_demand(&mut self, demand: Demand, changed: &Condvar) {
        if self.demand < demand {
            self.demand = demand;
            changed.notify_all();
        }
    }
}

impl Recent {
    pub(super) fn new(is_on_disk: bool, forgotten_until: Option<u64>) -> Self {
        let state = State {
            keys: HashMap::new(),
            written: 0,
            oldest: None,
            limit: if is_on_disk { FIRST_LIMIT } else { MOST_KEYS },
            stalled: Vec::new(),
            demand: Demand::None,
            rested_at: Instant::now(),
            closing: false,
            forgotten_until,
        };
        Self { state: Mutex::new(state), changed: Condvar::new(), is_on_disk }
    }

    /// Keeps the keys that a start has found from holding up new ones.
    pub(super) fn make_room(&self) {
        let mut state = lock(&self.state);
        state.limit = MOST_KEYS.min(state.limit + state.written);
    }

    // The appends' side.

    /// Fails if an append with this key has begun, with its entry if the record is written.
    pub(super) fn reserve(&self, hash: u128) -> Result<Reservation<'_>, Option<KeyEntry>> {
        match lock(&self.state).keys.entry(hash) {
            Entry::Occupied(earlier) => Err(*earlier.get()),
            Entry::Vacant(place) => {
                place.insert(None);
                Ok(Reservation { recent: self, hash })
            }
        }
    }

    pub(super) fn add(&self, entry: KeyEntry) {
        let mut state = lock(&self.state);
        if state.keys.insert(entry.key.hash, Some(entry)).flatten().is_none() {
            state.written += 1;
        }
        let position = entry.id.position;
        state.oldest = Some(state.oldest.map_or(position, |oldest| oldest.min(position)));
        state.forgotten_until.get_or_insert(0);
        let demand = state.demand_by_count();
        state.raise_demand(demand, &self.changed);
    }

    /// Ready while there is room for another key.
    pub(super) fn poll_room(&self, waker: &Waker) -> Poll<()> {
        let mut state = lock(&self.state);
        if state.written < state.limit {
            return Poll::Ready(());
        }
        state.stalled.push(waker.clone());
        state.raise_demand(Demand::Now, &self.changed);
        Poll::Pending
    }

    pub(super) fn wake_stalled(&self) {
        let stalled = std::mem::take(&mut lock(&self.state).stalled);
        stalled.into_iter().for_each(Waker::wake);
    }

    // The side of checkpoints and of the indexer.

    pub(super) fn forgotten_until(&self) -> Option<u64> {
        lock(&self.state).forgotten_until
    }

    /// The position of the oldest key, if that is before `end`.
    pub(super) fn oldest_before(&self, end: Position) -> Option<Position> {
        lock(&self.state).oldest.filter(|&oldest| oldest < end)
    }

    /// Whether entering them all would take a small part of a second.
    pub(super) fn are_few(&self) -> bool {
        let state = lock(&self.state);
        !self.is_on_disk || state.written <= (state.limit / 32).min(FIRST_LIMIT)
    }

    pub(super) fn before(&self, end: Position) -> Vec<KeyEntry> {
        let state = lock(&self.state);
        state.keys.values().flatten().filter(|entry| entry.id.position < end).copied().collect()
    }

    /// The keys before `end` are durable in the table, after a pass that took `time`.
    pub(super) fn remove_before(&self, end: Position, forgotten_until: u64, time: Duration) {
        let mut state = lock(&self.state);
        let before = state.keys.len();
        state.keys.retain(|_, entry| entry.is_none_or(|entry| entry.id.position >= end));
        let entered = before - state.keys.len();
        // Or a burst would leave its memory taken, and every later pass slow.
        state.keys.shrink_to(2 * before);
        state.written -= entered;
        state.oldest = state.keys.values().flatten().map(|entry| entry.id.position).min();
        state.forgotten_until = state.forgotten_until.max(Some(forgotten_until));

        if self.is_on_disk {
            // More keys cost less each, so this errs on the safe side.
            let possible = (entered as f64 * LONGEST_PASS.div_duration_f64(time)) as usize;
            let limit = if time > LONGEST_PASS { possible } else { possible.max(state.limit) };
            state.limit = limit.clamp(LEAST_LIMIT, MOST_KEYS);
        }
        state.rested_at = Instant::now() + (time * REST_FACTOR).min(LONGEST_REST);
        state.demand = state.demand_by_count();
        drop(state);
        self.changed.notify_all();
        self.wake_stalled();
    }

    pub(super) fn ask_for_pass(&self, demand: Demand) {
        let mut state = lock(&self.state);
        let demand = demand.max(state.demand_by_count());
        state.raise_demand(demand, &self.changed);
    }

    /// Waits until a pass is due. Returns false when the log closes.
    pub(super) fn wait_for_demand(&self) -> bool {
        let mut state = lock(&self.state);
        while !state.closing {
            let wait = match state.demand {
                Demand::None => Duration::MAX,
                Demand::AfterRest => state.rested_at.saturating_duration_since(Instant::now()),
                Demand::Now => Duration::ZERO,
            };
            if wait.is_zero() {
                state.demand = Demand::None;
                return true;
            }
            state =
                self.changed.wait_timeout(state, wait).unwrap_or_else(PoisonError::into_inner).0;
        }
        false
    }

    /// Urges the indexer to enter the keys before `end`, and waits for that up to `timeout`.
    pub(super) fn wait_until_entered(&self, end: Position, timeout: Duration) {
        let is_behind = |state: &mut State| {
            let is_behind = state.oldest.is_some_and(|oldest| oldest < end) && !state.closing;
            if is_behind {
                state.raise_demand(Demand::Now, &self.changed);
            }
            is_behind
        };
        drop(self.changed.wait_timeout_while(lock(&self.state), timeout, is_behind));
    }

    pub(super) fn close(&self) {
        lock(&self.state).closing = true;
        self.changed.notify_all();
    }

    pub(super) fn is_closing(&self) -> bool {
        lock(&self.state).closing
    }
}
