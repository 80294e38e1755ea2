//! Writing checkpoints, which saves the cursors and frees what both slots have passed.

use std::time::Duration;

use super::{Ring, lock};
use crate::format::{Checkpoint, LaneEntry, MAX_LANES, Slots};
use crate::{Lane, LaneError, MediaFailure};

/// The longest time that a moved cursor or a new record goes without a checkpoint.
const PATIENCE: Duration = Duration::from_millis(500);

/// What the two slots durably hold.
pub(super) struct Checkpoints {
    pub slots: Slots,
    pub newest: Checkpoint,
    pub older: Checkpoint,
}

impl Ring {
    /// Writes checkpoints as they fall due, until the log closes or fails.
    pub(crate) fn run_keeper(&self) {
        fail::fail_point!("log-keeper");
        while self.sequencer.wait_for_checkpoint(PATIENCE) && self.checkpoint().is_ok() {}
    }

    /// Writes the present state over the older slot, unless that has it already.
    pub(crate) fn checkpoint(&self) -> Result<(), MediaFailure> {
        self.write_checkpoint(&mut lock(&self.checkpoints), None)
    }

    fn write_checkpoint(
        &self,
        checkpoints: &mut Checkpoints,
        new_lane: Option<&str>,
    ) -> Result<(), MediaFailure> {
        self.sequencer.failure().map_or(Ok(()), Err)?;
        let snapshot = self.sequencer.snapshot();
        let names = lock(&self.lane_names).clone().into_iter().chain(new_lane.map(str::to_owned));
        let lanes = names.zip(snapshot.accounts).map(|(name, account)| LaneEntry { name, account });
        let present = Checkpoint {
            end: snapshot.durable,
            lanes: lanes.collect(),
            ..checkpoints.newest.clone()
        };

        if present != checkpoints.older {
            let written = checkpoints.slots.write(&*self.area.media, &present.encode());
            written.map_err(|error| self.fail(error))?;
            checkpoints.older = std::mem::replace(&mut checkpoints.newest, present);
        }
        self.sequencer.free_until(checkpoints.older.tail());
        Ok(())
    }

    /// Finds the lane of this name, or adds it.
    pub(crate) fn lane(&self, name: &str) -> Result<Lane, LaneError> {
        if name.is_empty() || name.len() > usize::from(u8::MAX) {
            return Err(LaneError::BadName);
        }
        let mut checkpoints = lock(&self.checkpoints);
        let known = lock(&self.lane_names).clone();
        if let Some(index) = known.iter().position(|known| known == name) {
            return Ok(Lane(index as u16));
        }
        if known.len() >= MAX_LANES {
            return Err(LaneError::TooMany(MAX_LANES));
        }
        self.sequencer.add_lane();
        // Both slots know the lane before anyone else does, so that either explains its records.
        self.write_checkpoint(&mut checkpoints, Some(name))?;
        self.write_checkpoint(&mut checkpoints, Some(name))?;
        lock(&self.lane_names).push(name.to_owned());
        Ok(Lane(known.len() as u16))
    }
}
