//! The readers' side: accounts, leases and pins.

use std::task::{Poll, Waker};

use super::{LaneState, Sequencer, State};
use crate::position::{Account, Mark, Position};

impl Sequencer {
    /// A lane whose name could not be saved may be there already, and is as good as new.
    pub(crate) fn ensure_lanes(&self, count: usize) {
        self.lock().lanes.resize_with(count, || LaneState::new(Account::default()));
    }

    pub(crate) fn account(&self, lane: usize) -> Account {
        let state = self.lock();
        state.lanes[lane].account.at(state.durable)
    }

    /// Takes or returns the right to move a lane's cursor, and says whether it was taken before.
    pub(crate) fn set_leased(&self, lane: usize, leased: bool) -> bool {
        let mut state = self.lock();
        if !leased {
            self.set_reader_pin(&mut state, lane, None);
        }
        std::mem::replace(&mut state.lanes[lane].leased, leased)
    }

    /// The lane's account and the durable end, for a reader at `next`. If the reader's next
    /// record is in the ring, the record is pinned. If there is no such record yet, `waker` is woken
    /// when one is durable.
    pub(crate) fn watch(
        &self,
        lane: usize,
        next: Mark,
        waker: Option<&Waker>,
    ) -> (Account, Position) {
        let mut state = self.lock();
        let end = state.durable;
        let lane = &mut state.lanes[lane];
        let account = lane.account.at(end);
        if next.tally.records >= account.appended.records {
            lane.reader = waker.cloned();
        } else if next.tally.records >= account.ring.tally.records {
            let position = next.position.max(account.ring.position);
            lane.reader_pin = Some(lane.reader_pin.map_or(position, |pin| pin.min(position)));
        }
        (account, end)
    }

    /// `pin` is the oldest position that the reader still uses in the ring.
    pub(crate) fn move_cursor(&self, lane: usize, to: Mark, damaged: u64, pin: Option<Position>) {
        let mut state = self.lock();
        let account = &mut state.lanes[lane].account;
        let from = account.cursor.position;
        account.cursor.advance(to);
        account.ring.advance(to);
        account.damaged = damaged;
        let moved = account.cursor.position - from;
        state.released_since_checkpoint += moved;
        if state.released_since_checkpoint >= self.limits.checkpoint_interval {
            self.request_checkpoint(&mut state);
        }
        self.set_reader_pin(&mut state, lane, pin);
    }

    /// Makes the lane's records from `to` on its backlog again, and keeps appends away from them.
    /// False if `to` is not released, or is not `leave_free` bytes clear of being overwritten.
    pub(crate) fn move_back(&self, lane: usize, to: Mark, leave_free: u64) -> bool {
        let mut state = self.lock();
        let is_intact = self.fits(state.head + leave_free, to.position);
        let account = &mut state.lanes[lane].account;
        let moves = is_intact && to.tally.records < account.cursor.tally.records;
        if moves {
            account.cursor = to;
            account.ring = to;
            state.tail = state.tail.min(to.position.block_start());
        }
        moves
    }

    fn set_reader_pin(&self, state: &mut State, lane: usize, pin: Option<Position>) {
        let before = std::mem::replace(&mut state.lanes[lane].reader_pin, pin);
        if before != pin && state.starved {
            self.request_checkpoint(state);
        }
    }

    /// Ready while the reader's pin is on records that have moved to the spill.
    pub(crate) fn poll_recalled(&self, lane: usize, waker: &Waker) -> Poll<()> {
        let lane = &mut self.lock().lanes[lane];
        if lane.reader_pin.is_some_and(|pin| pin < lane.account.ring.position) {
            return Poll::Ready(());
        }
        lane.recall = Some(waker.clone());
        Poll::Pending
    }
}
