//! The ring: appending, reading, checkpoints and recovery, with no threads of its own.
//!
//! ```text
//!        tail          oldest record             durable end      head
//!   free  | passed, or  |        backlog          |   in flight    |  free
//!         | in the spill|
//! ```
//!
//! Invariants:
//! - A record is acknowledged, and shown to readers, only below the durable end. Every byte before
//!   the durable end is durable, so recovery, which stops at the first gap, finds every
//!   acknowledged record.
//! - The bytes from the durable end to the head stay within the checkpoint's bound.
//! - The tail is the oldest position that a checkpoint slot, a lane, the index or a pin needs. The
//!   head stays within a lap of the tail. So the log can be recovered from either slot alone, and
//!   what a reader or the spiller has pinned is never overwritten.
//! - On a file the durable end and the tail are block boundaries, so no write touches a block
//!   that holds an acknowledged record.
#![allow(unsafe_code)]

mod append;
mod area;
mod checkpoints;
mod cursor;
mod damage;
mod excerpts;
mod failure;
mod group;
mod history;
mod indexer;
mod keyed;
mod keys;
mod open;
mod pending;
mod plan;
mod record;
mod report;
mod resize;
mod rewind;
mod salvage;
mod scanner;
mod sequencer;
mod spiller;
mod stopwatch;
mod survey;
mod walk;
mod window;

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

pub(crate) use append::{Claim, Shape};
pub(crate) use area::Area;
pub use cursor::{Branch, Cursor};
pub use history::{History, Past};
pub use keyed::Keyed;
pub(crate) use keys::Entering;
#[cfg(test)]
pub(crate) use keys::Reservation;
pub use pending::Pending;
pub(crate) use plan::Plan;
pub use record::Record;
pub(crate) use sequencer::Group;
pub(crate) use survey::Survey;
pub(crate) use walk::walk_segment;
pub use walk::{Damage, Entry};
pub(crate) use window::Window;

use crate::format::{Label, LaneEntry, Run, RunId, Runs};
use crate::media::Staging;
use crate::mutex::lock;
use crate::spill::Spill;
use crate::status::Findings;
use crate::{Bookmark, Overflow, Position, RecordId, Status};
use checkpoints::Checkpoints;
use damage::DamageDir;
use keys::Keys;
use sequencer::Sequencer;
use stopwatch::Stopwatch;

/// Bounds both the scan at recovery and what a reader is given twice after a crash.
pub(crate) const CHECKPOINT_INTERVAL: u64 = 32 << 20;

/// What the sequencer synchronises with. Its model check puts loom's types in their place.
mod sync {
    pub(super) use std::sync::{Condvar, Mutex, MutexGuard};
}

pub(crate) struct Ring {
    pub area: Area,
    pub sequencer: Sequencer,
    max_record: AtomicU64,
    /// What `max_record` can be raised to.
    record_ceiling: u64,
    run: Run,
    runs: Runs,
    /// On media without streaming stores: one buffer for the group that fills, and one for the
    /// group being written.
    staging: Option<[Staging; 2]>,
    /// Held while a group is written. After a failure, holds the group that was under way.
    unpublished: Mutex<Option<Group>>,
    checkpoints: Mutex<Checkpoints>,
    /// Kept apart from the checkpoints, so that a status never waits for a sync.
    labels: Mutex<Vec<Label>>,
    /// Likewise: each lane's cursor in the older slot, as an ordinal.
    saved_cursors: Mutex<Vec<u64>>,
    checkpointing: Stopwatch,
    committing: Stopwatch,
    spilling: Stopwatch,
    keys: Keys,
    entering: Entering,
    spill: Option<Spill>,
    spill_size: u64,
    spill_turn: Mutex<()>,
    spill_turnstile: Mutex<()>,
    spill_trouble: Mutex<Option<String>>,
    findings: Findings,
    damage_dir: DamageDir,
}

impl Ring {
    pub(crate) fn status(&self) -> Status {
        let snapshot = self.sequencer.snapshot();
        let labels = lock(&self.labels).clone().into_iter();
        let lanes =
            labels.zip(snapshot.accounts).map(|(label, account)| LaneEntry { label, account });
        let mut status =
            Status::new(&self.area.superblock, snapshot.durable, self.findings, lanes.collect());
        status.spill_used = self.spill.as_ref().map_or(0, Spill::size);
        status.spill_trouble = lock(&self.spill_trouble).clone();
        status.keys_forgotten_until = self.keys.forgotten_until().filter(|&time| time > 0);
        let stopwatches =
            [&self.checkpointing, &self.committing, &self.spilling, &self.keys.writing];
        status.writing_for =
            stopwatches.map(Stopwatch::elapsed).into_iter().max().unwrap_or_default();
        (status.unsynced, status.free) = self.sequencer.unsynced_and_free();
        status.failure = self.sequencer.failure();
        status
    }

    pub(crate) fn history(&self) -> History<'_> {
        let end = self.sequencer.snapshot().durable;
        let window = Window::new(&self.area, end, Some(&self.sequencer));
        History::new(window, &self.runs, self.spill.as_ref())
    }

    /// How much of the ring the spiller or a searching cursor covers before it saves its place.
    fn stretch(&self) -> u64 {
        (self.area.capacity() / 8).min(64 << 20)
    }

    /// Ends the threads that serve the ring.
    pub(crate) fn close(&self) {
        self.sequencer.close();
        self.keys.close();
    }

    pub(crate) fn bookmark(&self, record: RecordId) -> Bookmark {
        Bookmark { epoch: self.run.epoch, run: self.run.id, record }
    }

    pub(crate) fn locate(&self, bookmark: &Bookmark) -> Option<Position> {
        let position = bookmark.record.position;
        (self.runs.made(bookmark) && position < self.sequencer.snapshot().durable)
            .then_some(position)
    }

    pub(crate) fn bookmark_end(&self) -> Bookmark {
        let end = self.sequencer.snapshot().durable;
        let position = Position(end.0.saturating_sub(1));
        self.bookmark(RecordId { run: RunId(self.run_before(end)), position })
    }

    pub(crate) fn has_passed(&self, end: &Bookmark) -> bool {
        // A log without records has no position that a run has written.
        let was_empty = end.record.position == Position(0);
        if was_empty { self.runs.had(end.epoch, end.run) } else { self.locate(end).is_some() }
    }

    pub(crate) fn has_overflow(&self) -> bool {
        self.spill.as_ref().is_some_and(|spill| spill.overflow.get().is_some())
    }

    pub(crate) fn set_overflow(&self, overflow: Arc<dyn Overflow>) {
        if let Some(spill) = &self.spill {
            assert!(spill.overflow.set(overflow).is_ok(), "a log has one overflow");
        }
    }
}
