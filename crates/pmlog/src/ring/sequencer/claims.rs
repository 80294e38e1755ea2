//! The writers' side: claims, commits, and the moving of the durable end.

use std::ops::Range;
use std::sync::atomic::{Ordering, fence};
use std::task::{Poll, Waker};

use super::{Claimed, Grant, MutexGuard, Need, Sequencer, State};
use crate::error::{AppendError, MediaFailure};
use crate::position::{Account, Position};

impl Sequencer {
    /// Claims room for one record.
    pub(crate) fn claim(&self, need: Need, waker: &Waker) -> Poll<Result<Grant, AppendError>> {
        self.grant_or_stall(&mut self.lock(), need, waker)
    }

    /// Claims room for the first record, and for as many of the others as have it now. They follow
    /// each other in the ring. Each passes the checks of a lone claim, so the same bounds hold.
    pub(crate) fn claim_batch(
        &self,
        first: Need,
        others: impl Iterator<Item = Need>,
        waker: &Waker,
    ) -> Poll<Result<Vec<Grant>, AppendError>> {
        let mut grants = Vec::with_capacity(1 + others.size_hint().1.unwrap_or(0));
        let mut state = self.lock();
        self.grant_or_stall(&mut state, first, waker).map_ok(|first| {
            grants.push(first);
            for need in others {
                let Some(grant) = self.grant(&mut state, need) else { break };
                grants.push(grant);
            }
            grants
        })
    }

    fn grant_or_stall(
        &self,
        state: &mut State,
        need: Need,
        waker: &Waker,
    ) -> Poll<Result<Grant, AppendError>> {
        state.check()?;
        if let Some(grant) = self.grant(state, need) {
            return Poll::Ready(Ok(grant));
        }
        let end = self.start_for(state.head, need.span) + need.span + need.leave_free;
        if !self.fits(end, state.tail) {
            if self.fits(end, state.behind_pins(state.oldest_in_ring())) {
                self.request_checkpoint(state);
            } else if !state.relief {
                return Poll::Ready(Err(AppendError::Full));
            }
            state.starved = true;
        }
        state.stalled.push(waker.clone());
        Poll::Pending
    }

    /// `None` while the ring has no room or the window is full.
    // Returning a `Grant` through memory would stall the CPU for each record of a batch.
    #[inline(always)]
    fn grant(&self, state: &mut State, need: Need) -> Option<Grant> {
        let Need { lane, span, bytes, leave_free } = need;
        let start = self.start_for(state.head, span);
        if !self.fits(start + span + leave_free, state.tail)
            || state.head - state.durable > self.limits.window
        {
            return None;
        }
        let before = state.lanes[lane].claimed;
        let grant = Grant {
            number: state.first_number + state.claims.len() as u64,
            padding: state.head..start,
            durable: state.durable,
            before,
            stage: state.open_group,
        };
        let end = start + span;
        let tally = before.with_record(bytes);
        state.claims.push_back(Claimed { start, end, lane, tally, written: false, waker: None });
        state.lanes[lane].claimed = tally;
        state.head = end;
        // Before the record's first byte, as `head_after_reading` needs.
        self.claimed.store(end.0, Ordering::Relaxed);
        fence(Ordering::Release);
        Some(grant)
    }

    /// Whether a claim of `span` bytes would be granted, now or after a short wait.
    pub(crate) fn has_room(&self, span: u64, leave_free: u64) -> Result<(), AppendError> {
        let state = self.lock();
        state.check()?;
        let end = self.start_for(state.head, span) + span + leave_free;
        let fits = self.fits(end, state.tail)
            || state.relief
            || self.fits(end, state.behind_pins(state.oldest_in_ring()));
        if fits { Ok(()) } else { Err(AppendError::Full) }
    }

    /// Records are contiguous, so one that does not fit in this lap starts the next.
    fn start_for(&self, head: Position, span: u64) -> Position {
        let left = self.limits.capacity - head.0 % self.limits.capacity;
        if span <= left { head } else { head + left }
    }

    pub(super) fn fits(&self, end: Position, tail: Position) -> bool {
        end - tail.block_start() <= self.limits.capacity
    }

    /// Notes that claims are written and fenced. Returns whether all are durable already.
    pub(crate) fn commit(&self, numbers: Range<u64>) -> bool {
        let mut state = self.lock();
        let index = |number| (number - state.first_number) as usize;
        let indices = index(numbers.start)..index(numbers.end);
        state.claims.range_mut(indices).for_each(|claim| claim.written = true);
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
            Some(end) if state.failure.is_none() => self.advance(state, end) >= numbers.end,
            _ => false,
        }
    }

    pub(crate) fn poll_durable(
        &self,
        number: u64,
        waker: &Waker,
    ) -> Poll<Result<(), MediaFailure>> {
        let mut state = self.lock();
        let Some(index) = number.checked_sub(state.first_number) else {
            return Poll::Ready(Ok(()));
        };
        state.check()?;
        state.claims[index as usize].waker = Some(waker.clone());
        Poll::Pending
    }

    /// Moves the durable end, and returns the number of the first claim still in flight.
    pub(super) fn advance(&self, mut state: MutexGuard<'_, State>, end: Position) -> u64 {
        let mut woken = std::mem::take(&mut state.stalled);
        while let Some(claim) = state.claims.pop_front_if(|claim| claim.end <= end) {
            state.first_number += 1;
            let lane = &mut state.lanes[claim.lane];
            lane.account = Account { appended: claim.tally, ..lane.account.at(claim.start) };
            if let Some(writer) = claim.waker {
                woken.push(writer);
            }
            if let Some(reader) = lane.reader.take() {
                woken.push(reader);
            }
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
        let first_number = state.first_number;
        drop(state);
        woken.into_iter().for_each(Waker::wake);
        first_number
    }
}
