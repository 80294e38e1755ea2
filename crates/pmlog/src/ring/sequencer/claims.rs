//! The writers' side: claims, commits, and the moving of the durable end.

use std::task::{Poll, Waker};

use super::{Claimed, Grant, MutexGuard, Sequencer, State};
use crate::error::{AppendError, MediaFailure};
use crate::position::{Account, Position};

impl Sequencer {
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
            if self.fits(start + span, state.behind_pins(state.oldest_in_ring())) {
                self.request_checkpoint(&mut state);
            } else if !state.relief {
                return Poll::Ready(Err(AppendError::Full));
            }
            state.starved = true;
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
        let fits = self.fits(end, state.tail)
            || state.relief
            || self.fits(end, state.behind_pins(state.oldest_in_ring()));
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
    pub(super) fn advance(&self, mut state: MutexGuard<'_, State>, end: Position) -> u64 {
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
        // The tail is no later than the oldest record, and far cheaper to find.
        if state.spiller_waits
            && end - state.tail > self.limits.high_water
            && self.is_pressed(&state)
        {
            state.spiller_waits = false;
            self.spiller.notify_one();
        }
        let first_serial = state.first_serial;
        drop(state);
        woken.into_iter().for_each(Waker::wake);
        first_serial
    }
}
