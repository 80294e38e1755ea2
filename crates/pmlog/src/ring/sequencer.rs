//! Hands out room in the ring, and decides what is durable and whom to wake.
//!
//! It touches no record: copies, fences and syncs all happen outside its one lock. Claims queue
//! in the order of their positions, and the durable end passes one only after all before it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::PoisonError;
use std::task::{Poll, Waker};
use std::time::Duration;

use super::sync::{Condvar, Mutex, MutexGuard};
use crate::error::{AppendError, MediaFailure};
use crate::position::{Account, Mark, Position, Tally};

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub capacity: u64,
    /// No claim is granted while more than this is claimed and not durable.
    pub window: u64,
    /// A checkpoint is due when the durable end or a cursor has moved this far.
    pub checkpoint_interval: u64,
    /// Whether written claims still need a group commit to be durable.
    pub grouped: bool,
}

pub(crate) struct Sequencer {
    limits: Limits,
    state: Mutex<State>,
    committer: Condvar,
    keeper: Condvar,
}

struct State {
    tail: Position,
    durable: Position,
    head: Position,
    /// Every claim from the durable end to the head.
    claims: VecDeque<Claimed>,
    /// The serial of the first of them.
    first_serial: u64,
    /// The group that new claims join.
    open_group: Stage,
    lanes: Vec<LaneState>,
    /// Appends that wait for the window to move or for a checkpoint to free space.
    stalled: Vec<Waker>,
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
    leased: bool,
}

/// Where a group's records are put together: which of the two buffers, and the position of its
/// first byte.
#[derive(Clone, Copy)]
pub(crate) struct Stage {
    pub buffer: usize,
    pub start: Position,
}

/// Room for one record.
pub(crate) struct Grant {
    pub serial: u64,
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
            first_serial: 0,
            open_group: Stage { buffer: 0, start: from.durable },
            lanes: from.accounts.into_iter().map(LaneState::new).collect(),
            stalled: Vec::new(),
            appended_since_checkpoint: 0,
            released_since_checkpoint: 0,
            checkpoint_due: false,
            committer_waits: false,
            closing: false,
            failure: None,
        };
        Self { limits, state: Mutex::new(state), committer: Condvar::new(), keeper: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    // Appending.

    /// Claims `span` bytes for a record with `bytes` of payload.
    pub(crate) fn claim(
        &self,
        lane: usize,
        span: u64,
        bytes: u64,
        waker: &Waker,
    ) -> Poll<Result<Grant, AppendError>> {
        let mut state = self.lock();
        state.check()?;
        let start = self.place(state.head, span);
        let has_room = self.fits(start + span, state.tail);
        if !has_room {
            if !self.fits(start + span, state.oldest_cursor()) {
                return Poll::Ready(Err(AppendError::Full));
            }
            self.request_checkpoint(&mut state);
        }
        if !has_room || state.head - state.durable > self.limits.window {
            state.stalled.push(waker.clone());
            return Poll::Pending;
        }

        let before = state.lanes[lane].claimed;
        let grant = Grant {
            serial: state.first_serial + state.claims.len() as u64,
            padding: state.head..start,
            durable: state.durable,
            before,
            stage: state.open_group,
        };
        let (end, tally) = (start + span, before.with_record(bytes));
        state.claims.push_back(Claimed { start, end, lane, tally, written: false, waker: None });
        state.lanes[lane].claimed = tally;
        state.head = end;
        Poll::Ready(Ok(grant))
    }

    /// Whether a claim of `span` bytes would be granted, now or after a short wait.
    pub(crate) fn has_room(&self, span: u64) -> Result<(), AppendError> {
        let state = self.lock();
        state.check()?;
        let end = self.place(state.head, span) + span;
        let fits = self.fits(end, state.tail) || self.fits(end, state.oldest_cursor());
        if fits { Ok(()) } else { Err(AppendError::Full) }
    }

    /// Records are contiguous, so one that does not fit in this lap starts the next.
    fn place(&self, head: Position, span: u64) -> Position {
        let left = self.limits.capacity - head.0 % self.limits.capacity;
        if span <= left { head } else { head + left }
    }

    fn fits(&self, end: Position, tail: Position) -> bool {
        end - tail.block_start() <= self.limits.capacity
    }

    /// Notes that a claim is written and fenced. Returns whether it is durable already.
    pub(crate) fn commit(&self, serial: u64) -> bool {
        let mut state = self.lock();
        let index = (serial - state.first_serial) as usize;
        state.claims[index].written = true;
        if self.limits.grouped {
            let wake = std::mem::take(&mut state.committer_waits);
            drop(state);
            if wake {
                self.committer.notify_one();
            }
            return false;
        }
        let unbroken = state.claims.iter().take_while(|claim| claim.written).last();
        match unbroken.map(|claim| claim.end) {
            Some(end) if state.failure.is_none() => self.advance(state, end) > serial,
            _ => false,
        }
    }

    pub(crate) fn poll_durable(
        &self,
        serial: u64,
        waker: &Waker,
    ) -> Poll<Result<(), MediaFailure>> {
        let mut state = self.lock();
        let Some(index) = serial.checked_sub(state.first_serial) else {
            return Poll::Ready(Ok(()));
        };
        state.check()?;
        state.claims[index as usize].waker = Some(waker.clone());
        Poll::Pending
    }

    /// Moves the durable end, and returns the serial of the first claim still in flight.
    fn advance(&self, mut state: MutexGuard<'_, State>, end: Position) -> u64 {
        let mut woken = std::mem::take(&mut state.stalled);
        while let Some(claim) = state.claims.pop_front_if(|claim| claim.end <= end) {
            state.first_serial += 1;
            let lane = &mut state.lanes[claim.lane];
            lane.account = Account { appended: claim.tally, ..lane.account.at(claim.start) };
            woken.extend(claim.waker.into_iter().chain(lane.reader.take()));
        }
        state.appended_since_checkpoint += end - state.durable;
        state.durable = end;
        if state.appended_since_checkpoint >= self.limits.checkpoint_interval {
            self.request_checkpoint(&mut state);
        }
        let first_serial = state.first_serial;
        drop(state);
        woken.into_iter().for_each(Waker::wake);
        first_serial
    }

    // Group commit. One thread seals a group, waits for its writers, syncs it and publishes it.

    /// Waits for something to commit. Returns false once there never will be.
    pub(crate) fn wait_for_claims(&self) -> bool {
        let state = self.wait_as_committer(|state| {
            state.head > state.open_group.start || state.closing || state.failure.is_some()
        });
        state.head > state.open_group.start && state.failure.is_none()
    }

    /// Ends the open group at a block boundary. The last group must have been published, since
    /// the next one takes its buffer.
    pub(crate) fn seal(&self) -> Group {
        let mut state = self.lock();
        assert!(state.open_group.start == state.durable, "one group is committed at a time");
        // There is room, because the tail and the capacity are whole blocks.
        let padding = state.head..state.head.next_block_boundary();
        let stage = state.open_group;
        state.head = padding.end;
        state.open_group = Stage { buffer: 1 - stage.buffer, start: padding.end };
        Group { stage, padding }
    }

    pub(crate) fn wait_until_written(&self, group: &Group) {
        drop(self.wait_as_committer(|state| {
            let mut members =
                state.claims.iter().take_while(|claim| claim.end <= group.padding.end);
            members.all(|claim| claim.written)
        }));
    }

    fn wait_as_committer(&self, ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let mut state = self.lock();
        while !ready(&state) {
            state.committer_waits = true;
            state = self.committer.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
        state
    }

    pub(crate) fn publish(&self, group: Group) {
        let state = self.lock();
        if state.failure.is_none() {
            self.advance(state, group.padding.end);
        }
    }

    // Reading.

    pub(crate) fn add_lane(&self) {
        self.lock().lanes.push(LaneState::new(Account::default()));
    }

    /// Takes or returns the right to move a lane's cursor, and says whether it was taken before.
    pub(crate) fn set_leased(&self, lane: usize, leased: bool) -> bool {
        std::mem::replace(&mut self.lock().lanes[lane].leased, leased)
    }

    /// The lane's account and the durable end. If the lane has no record past the `seen` first,
    /// `waker` is woken when it gets one.
    pub(crate) fn watch(
        &self,
        lane: usize,
        seen: u64,
        waker: Option<&Waker>,
    ) -> (Account, Position) {
        let mut state = self.lock();
        let end = state.durable;
        let lane = &mut state.lanes[lane];
        if lane.account.appended.records <= seen {
            lane.reader = waker.cloned();
        }
        (lane.account.at(end), end)
    }

    pub(crate) fn move_cursor(&self, lane: usize, to: Mark, damaged: u64) {
        let mut state = self.lock();
        let account = &mut state.lanes[lane].account;
        let from = account.cursor.position;
        account.cursor = Mark { position: to.position.max(from), tally: to.tally };
        account.damaged = damaged;
        state.released_since_checkpoint += to.position.max(from) - from;
        if state.released_since_checkpoint >= self.limits.checkpoint_interval {
            self.request_checkpoint(&mut state);
        }
    }

    // Checkpoints.

    fn request_checkpoint(&self, state: &mut State) {
        if !std::mem::replace(&mut state.checkpoint_due, true) {
            self.keeper.notify_one();
        }
    }

    /// Waits until a checkpoint is due, or for `patience`. Returns false when the log closes.
    pub(crate) fn wait_for_checkpoint(&self, patience: Duration) -> bool {
        let mut state = self.lock();
        if !state.checkpoint_due && !state.closing {
            let waited = self.keeper.wait_timeout(state, patience);
            state = waited.unwrap_or_else(PoisonError::into_inner).0;
        }
        state.checkpoint_due = false;
        (state.appended_since_checkpoint, state.released_since_checkpoint) = (0, 0);
        !state.closing
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        let state = self.lock();
        Snapshot { durable: state.durable, accounts: state.accounts().collect() }
    }

    /// Lets appends reuse what lies before `tail`, and has the stalled ones try again.
    pub(crate) fn free_until(&self, tail: Position) {
        let mut state = self.lock();
        state.tail = tail.block_start();
        let woken = std::mem::take(&mut state.stalled);
        drop(state);
        woken.into_iter().for_each(Waker::wake);
    }

    // Ending.

    /// Stops the durable end for good, and tells everyone who waits for it.
    pub(crate) fn fail(&self, failure: MediaFailure) {
        let mut state = self.lock();
        state.failure.get_or_insert(failure);
        let mut woken = std::mem::take(&mut state.stalled);
        woken.extend(state.claims.iter_mut().filter_map(|claim| claim.waker.take()));
        drop(state);
        woken.into_iter().for_each(Waker::wake);
    }

    pub(crate) fn failure(&self) -> Option<MediaFailure> {
        self.lock().failure.clone()
    }

    pub(crate) fn close(&self) {
        self.lock().closing = true;
        self.committer.notify_one();
        self.keeper.notify_one();
    }
}

impl State {
    fn check(&self) -> Result<(), MediaFailure> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn accounts(&self) -> impl Iterator<Item = Account> {
        self.lanes.iter().map(|lane| lane.account.at(self.durable))
    }

    /// Where the tail will be after two checkpoints.
    fn oldest_cursor(&self) -> Position {
        self.accounts().map(|account| account.cursor.position).fold(self.durable, Position::min)
    }
}

impl LaneState {
    fn new(account: Account) -> Self {
        Self { account, claimed: account.appended, reader: None, leased: false }
    }
}
