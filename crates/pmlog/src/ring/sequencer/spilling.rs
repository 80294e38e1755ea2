//! The spiller's side.

use std::sync::PoisonError;
use std::time::Duration;

use super::{Sequencer, State};
use crate::position::{Account, Mark, Position};

impl Sequencer {
    /// Waits until the ring passes its high-water mark, or for `timeout`. Returns false when the
    /// log closes.
    pub(crate) fn wait_for_pressure(&self, timeout: Duration) -> bool {
        let mut state = self.lock();
        let has_work = state.relief && self.is_pressed(&state);
        if !has_work && !state.closing {
            state.spiller_waits = state.relief;
            state =
                self.spiller.wait_timeout(state, timeout).unwrap_or_else(PoisonError::into_inner).0;
        }
        !state.closing
    }

    pub(super) fn is_pressed(&self, state: &State) -> bool {
        state.durable - state.oldest_in_ring() > self.limits.high_water
    }

    /// Past the high-water mark: the lane that holds the ring's tail, now pinned there, with its
    /// account and the durable end.
    pub(crate) fn pin_oldest(&self) -> Option<(usize, Account, Position)> {
        let mut state = self.lock();
        if state.closing || !self.is_pressed(&state) {
            return None;
        }
        let (lane, account) =
            state.accounts().enumerate().min_by_key(|(_, it)| it.ring.position)?;
        state.spiller_pin = Some(account.ring.position);
        Some((lane, account, state.durable))
    }

    /// Ends the spiller's pin, and notes how far the lane's records are now durable in the spill.
    pub(crate) fn unpin_spilled(&self, lane: usize, spilled: Option<Mark>) {
        let mut state = self.lock();
        state.spiller_pin = None;
        let lane = &mut state.lanes[lane];
        if let Some(mark) = spilled {
            lane.account.ring.advance(mark);
        }
        let recall = lane.recall.take();
        drop(state);
        if let Some(waker) = recall {
            waker.wake();
        }
    }

    /// Says whether a full ring can count on the spill, and so is worth waiting for.
    pub(crate) fn set_relief(&self, relief: bool) {
        let mut state = self.lock();
        if std::mem::replace(&mut state.relief, relief) != relief {
            Self::wake_stalled(state);
        }
    }
}
