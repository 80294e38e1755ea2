//! Moves a lane's cursor back over records that it has released, and that the ring still has.
//!
//! The order is:
//! 1. Stop the spiller, whose segment would otherwise join the lane at a place where it no longer is.
//! 2. Under the sequencer's lock, check that no append has reached the record, and move the cursor,
//!    the lane's start in the ring and the tail to it. No append reaches the record from then on.
//! 3. Write both checkpoints. Either slot describes a whole log, so a crash may keep either.
//! 4. Delete the lane's segments, since the ring has all of its backlog again.

use super::Ring;
use crate::MediaFailure;
use crate::format::Header;
use crate::mutex::lock;
use crate::position::Mark;

impl Ring {
    /// Returns whether the cursor has moved. The caller has the lane's lease, and no loans.
    pub(super) fn move_back(&self, to: &Header, leave_free: u64) -> Result<bool, MediaFailure> {
        let _no_spilling = self.take_spill_turn();
        self.sequencer.failure().map_or(Ok(()), Err)?;
        let mark = Mark { position: to.position, tally: to.before };
        if !self.sequencer.move_back(to.lane.index(), mark, leave_free) {
            return Ok(false);
        }
        (0..2).try_for_each(|_| self.checkpoint())?;
        // A segment that stays holds only true copies, and goes once the cursor has passed it.
        let _ = self.spill.iter().try_for_each(|it| it.retain(|it| it.lane != to.lane.0));
        Ok(true)
    }

    /// Held for a step of the spiller, and for a rewind. Whoever waits for it holds the turnstile,
    /// so a busy spiller cannot take one turn after another.
    pub(super) fn take_spill_turn(&self) -> impl Sized {
        let _turnstile = lock(&self.spill_turnstile);
        lock(&self.spill_turn)
    }
}
