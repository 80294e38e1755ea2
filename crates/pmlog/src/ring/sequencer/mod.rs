//! Hands out room in the ring, and decides what is durable and whom to wake.
//!
//! The sequencer touches no record: copies, fences and syncs happen outside its one lock. Claims
//! queue in the order of their positions, and the durable end passes a claim only after every
//! earlier claim.

mod claims;
mod groups;
mod lanes;
mod spilling;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::PoisonError;
use std::sync::atomic::{AtomicU64, Ordering, fence};
use std::task::Waker;
use std::time::Duration;

use super::sync::{Condvar, Mutex, MutexGuard};
use crate::error::MediaFailure;
use crate::position::{Account, Position, Tally};

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub capacity: u64,
    /// No claim is granted while more than this is claimed and not durable.
    pub window: u64,
    /// A checkpoint is due when the durable end or a cursor has moved this far.
    pub checkpoint_interval: u64,
    /// The spill takes the oldest records while the ring holds more than this.
    pub high_water: u64,
    /// Whether written claims still need a group commit to be durable.
    pub grouped: bool,
}

pub(crate) struct Sequencer {
    limits: Limits,
    state: Mutex<State>,
    /// The end of the latest claim, for readers that take no lock.
    claimed: AtomicU64,
    committer: Condvar,
    keeper: Condvar,
    spiller: Condvar,
}

struct State {
    tail: Position,
    durable: Position,
    head: Position,
    /// Every claim from the durable end to the head.
    claims: VecDeque<Claimed>,
    /// The number of the first of those claims.
    first_number: u64,
    /// The group that new claims join.
    open_group: Stage,
    lanes: Vec<LaneState>,
    /// Appends that wait for the window to move or for space to be freed.
    stalled: Vec<Waker>,
    /// Whether any of them waits for space.
    starved: bool,
    /// Whether the spill is taking what it is offered.
    relief: bool,
    /// The ring is not reused from here on, whatever the checkpoints say.
    spiller_pin: Option<Position>,
    spiller_waits: bool,
    /// How far the durable end and the cursors have moved since the last checkpoint.
    appended_since_checkpoint: u64,
    released_since_checkpoint: u64,
    checkpoint_due: bool,
    committer_waits: bool,
    closing: bool,
    failure: Option<MediaFailure>,
}

struct Claimed {
    start: Position,
    end: Position,
    lane: usize,
    /// The lane's tally with this record.
    tally: Tally,
    written: bool,
    waker: Option<Waker>,
}

struct LaneState {
    account: Account,
    /// `account.appended` and the records in flight.
    claimed: Tally,
    reader: Option<Waker>,
    /// The ring is not reused from here on, because the reader uses those bytes in place.
    reader_pin: Option<Position>,
    /// Woken when records of the lane have moved to the spill.
    recall: Option<Waker>,
    leased: bool,
}

/// Where a group's records are put together: which of the two buffers, and the position of its
/// first byte.
#[derive(Clone, Copy)]
pub(crate) struct Stage {
    pub buffer: usize,
    pub start: Position,
}

/// What one record asks for.
#[derive(Clone, Copy)]
pub(crate) struct Need {
    pub lane: usize,
    /// Its bytes in the ring.
    pub span: u64,
    /// Those of its payload.
    pub bytes: u64,
    /// What must be free of the ring after it.
    pub leave_free: u64,
}

/// Room for one record.
pub(crate) struct Grant {
    /// Counts the claims of this run.
    pub number: u64,
    /// The rest of a lap that the record did not fit in, ending where the record starts.
    pub padding: Range<Position>,
    pub durable: Position,
    pub before: Tally,
    pub stage: Stage,
}

/// Claims that one sync will make durable.
pub(crate) struct Group {
    pub stage: Stage,
    /// From the end of its last record to the end of the block.
    pub padding: Range<Position>,
}

pub(crate) struct Snapshot {
    pub durable: Position,
    pub accounts: Vec<Account>,
}

impl Sequencer {
    pub(crate) fn new(limits: Limits, tail: Position, from: Snapshot) -> Self {
        let state = State {
            tail: tail.block_start(),
            durable: from.durable,
            head: from.durable,
            claims: VecDeque::new(),
            first_number: 0,
            open_group: Stage { buffer: 0, start: from.durable },
            lanes: from.accounts.into_iter().map(LaneState::new).collect(),
            stalled: Vec::new(),
            starved: false,
            relief: limits.high_water < limits.capacity,
            spiller_pin: None,
            spiller_waits: false,
            appended_since_checkpoint: 0,
            released_since_checkpoint: 0,
            checkpoint_due: false,
            committer_waits: false,
            closing: false,
            failure: None,
        };
        Self {
            limits,
            claimed: AtomicU64::new(state.head.0),
            state: Mutex::new(state),
            committer: Condvar::new(),
            keeper: Condvar::new(),
            spiller: Condvar::new(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn window(&self) -> u64 {
        self.limits.window
    }

    /// Covers every claim whose bytes this thread may have read before the call.
    pub(crate) fn head_after_reading(&self) -> Position {
        fence(Ordering::Acquire);
        Position(self.claimed.load(Ordering::Relaxed))
    }

    // Checkpoints.

    fn request_checkpoint(&self, state: &mut State) {
        if !std::mem::replace(&mut state.checkpoint_due, true) {
            self.keeper.notify_one();
        }
    }

    /// Waits until a checkpoint is due, or for `timeout`. Returns false when the log closes.
    pub(crate) fn wait_for_checkpoint(&self, timeout: Duration) -> bool {
        let mut state = self.lock();
        if !state.checkpoint_due && !state.closing {
            let waited = self.keeper.wait_timeout(state, timeout);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        state.checkpoint_due = false;
        state.appended_since_checkpoint = 0;
        state.released_since_checkpoint = 0;
        !state.closing
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let state = self.lock();
        Snapshot { durable: state.durable, accounts: state.accounts().collect() }
    }

    /// The bytes that are claimed and not durable, and those that checkpoints alone would free.
    pub(crate) fn unsynced_and_free(&self) -> (u64, u64) {
        let state = self.lock();
        let needed = state.head - state.behind_pins(state.oldest_in_ring());
        (state.head - state.durable, self.limits.capacity.saturating_sub(needed))
    }

    /// The part of the ring that appends may not yet overwrite.
    #[cfg(test)]
    pub(crate) fn in_use(&self) -> Range<Position> {
        let state = self.lock();
        state.tail..state.head
    }

    /// Lets appends reuse what lies before `tail`, and has the stalled ones try again.
    pub(crate) fn free_until(&self, tail: Position) {
        let mut state = self.lock();
        // A lane that has just moved back is behind the checkpoints.
        state.tail = state.behind_pins(tail.min(state.oldest_in_ring())).block_start();
        Self::wake_stalled(state);
    }

    fn wake_stalled(mut state: MutexGuard<'_, State>) {
        state.starved = false;
        let woken = std::mem::take(&mut state.stalled);
        drop(state);
        woken.into_iter().for_each(Waker::wake);
    }

    // Ending.

    /// Stops the durable end, and tells everyone who waits for it. Returns whether it was moving.
    pub(crate) fn fail(&self, failure: MediaFailure) -> bool {
        let mut state = self.lock();
        let was_moving = state.failure.is_none();
        state.failure.get_or_insert(failure);
        let mut woken = std::mem::take(&mut state.stalled);
        woken.extend(state.claims.iter_mut().filter_map(|claim| claim.waker.take()));
        drop(state);
        woken.into_iter().for_each(Waker::wake);
        was_moving
    }

    pub(crate) fn failure(&self) -> Option<MediaFailure> {
        self.lock().failure.clone()
    }

    pub(crate) fn close(&self) {
        self.lock().closing = true;
        self.committer.notify_one();
        self.keeper.notify_one();
        self.spiller.notify_one();
    }
}

impl State {
    fn check(&self) -> Result<(), MediaFailure> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn accounts(&self) -> impl Iterator<Item = Account> {
        self.lanes.iter().map(|lane| lane.account.at(self.durable))
    }

    /// What two checkpoints would now free the ring up to.
    fn oldest_in_ring(&self) -> Position {
        self.accounts().map(|account| account.ring.position).fold(self.durable, Position::min)
    }

    fn behind_pins(&self, position: Position) -> Position {
        let pins = self.lanes.iter().filter_map(|lane| lane.reader_pin);
        pins.chain(self.spiller_pin).fold(position, Position::min)
    }
}

impl LaneState {
    fn new(account: Account) -> Self {
        Self {
            account,
            claimed: account.appended,
            reader: None,
            reader_pin: None,
            recall: None,
            leased: false,
        }
    }
}
