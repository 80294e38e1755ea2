//! Writing checkpoints, which saves the cursors and frees what both slots have passed.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Ring;
use crate::format::{Checkpoint, Label, LaneEntry, MAX_LANES, Slots, span_of};
use crate::mutex::lock;
use crate::position::BLOCK;
use crate::{AppendError, Lane, LaneError, MediaFailure};

/// The longest time that a moved cursor or a new record goes without a checkpoint.
const LONGEST_GAP: Duration = Duration::from_millis(500);

/// What the two slots durably hold.
pub(super) struct Checkpoints {
    pub slots: Slots,
    pub newest: Checkpoint,
    pub older: Checkpoint,
    /// Whether the older slot is known to hold `older`. A failed write leaves the slot torn.
    pub is_older_intact: bool,
    /// What the next checkpoint is to say of the bytes in flight.
    pub bound: u64,
}

/// The most bytes in flight. The claim that crosses the window may pad a lap, and its group a block.
pub(super) fn bound_for(window: u64, max_record: u64) -> u64 {
    window + 2 * span_of(max_record) + BLOCK
}

impl Ring {
    /// Writes checkpoints as they fall due, until the log closes.
    pub(crate) fn keeper_loop(&self) {
        fail::fail_point!("log-keeper");
        while self.sequencer.wait_for_checkpoint(LONGEST_GAP) {
            // A failure has been logged, and shows in the status.
            let _ = self.checkpoint();
        }
    }

    /// Writes the present state over the older slot, unless both slots have it already.
    pub(crate) fn checkpoint(&self) -> Result<(), MediaFailure> {
        let mut checkpoints = lock(&self.checkpoints);
        self.sequencer.failure().map_or(Ok(()), Err)?;
        let labels = lock(&self.labels).clone();
        self.checkpointing.time(|| self.write_checkpoint(&mut checkpoints, labels))
    }

    /// Writes both slots after a failure.
    pub(super) fn rewrite_checkpoints(
        &self,
        checkpoints: &mut Checkpoints,
    ) -> Result<(), MediaFailure> {
        let labels = lock(&self.labels).clone();
        // Also if nothing has changed, since only a write shows that the media takes one.
        checkpoints.is_older_intact = false;
        self.write_checkpoint(checkpoints, labels.clone())?;
        self.write_checkpoint(checkpoints, labels)
    }

    fn write_checkpoint(
        &self,
        checkpoints: &mut Checkpoints,
        labels: Vec<Label>,
    ) -> Result<(), MediaFailure> {
        let snapshot = self.sequencer.snapshot();
        let watermark = self.keys.prepare_checkpoint(&self.area, snapshot.durable, self.entering);
        let watermark = watermark.map_err(|error| self.fail(error))?;
        let lanes = labels
            .into_iter()
            .zip(snapshot.accounts)
            .map(|(label, account)| LaneEntry { label, account });
        let present = Checkpoint {
            end: snapshot.durable,
            bound: checkpoints.bound as u32,
            keys_forgotten_until: self.keys.forgotten_until(),
            lanes: lanes.collect(),
            ..checkpoints.newest.clone()
        };

        // A cursor that has moved back can equal the older slot, while the newer one is ahead.
        let is_saved = present == checkpoints.older && present == checkpoints.newest;
        if !is_saved || !checkpoints.is_older_intact {
            let written = checkpoints.slots.write(&*self.area.media, &present.encode());
            written.map_err(|error| self.fail(error))?;
            checkpoints.older = std::mem::replace(&mut checkpoints.newest, present);
            checkpoints.is_older_intact = true;
        }
        let cursors = checkpoints.older.lanes.iter().map(|lane| lane.account.cursor.tally.records);
        *lock(&self.saved_cursors) = cursors.collect();
        let tail = checkpoints.older.tail();
        self.sequencer.free_until(watermark.map_or(tail, |watermark| watermark.min(tail)));
        Ok(())
    }

    /// Both slots have the wider bound before an append can use it.
    pub(crate) fn raise_max_record(&self, size: u64) -> Result<(), AppendError> {
        if size > self.record_ceiling {
            return Err(AppendError::TooLarge { size, limit: self.record_ceiling });
        }
        if size > self.max_record.load(Ordering::Relaxed) {
            let mut checkpoints = lock(&self.checkpoints);
            checkpoints.bound = checkpoints.bound.max(bound_for(self.sequencer.window(), size));
            drop(checkpoints);
            (0..2).try_for_each(|_| self.checkpoint())?;
            self.max_record.fetch_max(size, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Finds the lane of this name, or adds it.
    pub(crate) fn lane(&self, name: &str) -> Result<Lane, LaneError> {
        if name.is_empty() || name.len() > usize::from(u8::MAX) {
            return Err(LaneError::BadName);
        }
        self.relabel(|labels| {
            let index = labels.iter().position(|label| label.name == name).unwrap_or(labels.len());
            if index == labels.len() {
                if index >= MAX_LANES {
                    return Err(LaneError::TooMany(MAX_LANES));
                }
                self.sequencer.ensure_lanes(index + 1);
                labels.push(Label { name: name.to_owned(), note: String::new() });
            }
            Ok(Lane(index as u16))
        })
    }

    pub(crate) fn set_note(&self, lane: Lane, note: &str) -> Result<(), LaneError> {
        if note.len() > usize::from(u8::MAX) {
            return Err(LaneError::BadName);
        }
        self.relabel(|labels| {
            labels[lane.index()].note = note.to_owned();
            Ok(())
        })
    }

    /// Writes a change of labels to both slots before publishing it, so that either slot knows the
    /// lane of every record.
    fn relabel<T>(
        &self,
        change: impl FnOnce(&mut Vec<Label>) -> Result<T, LaneError>,
    ) -> Result<T, LaneError> {
        let mut checkpoints = lock(&self.checkpoints);
        let before = lock(&self.labels).clone();
        let mut labels = before.clone();
        let result = change(&mut labels)?;
        if labels != before {
            self.sequencer.failure().map_or(Ok(()), Err)?;
            self.write_checkpoint(&mut checkpoints, labels.clone())?;
            self.write_checkpoint(&mut checkpoints, labels.clone())?;
            *lock(&self.labels) = labels;
        }
        Ok(result)
    }
}
