//! The ring: appending, reading, checkpoints and recovery, with no threads of its own.
//!
//! ```text
//!        tail          oldest cursor             durable end      head
//!   free  |  released   |        backlog          |   in flight    |  free
//! ```
//!
//! Invariants:
//! - A record is acknowledged, and shown to readers, only below the durable end. All before that
//!   is durable, so recovery, which stops at the first gap, finds every acknowledged record.
//! - The bytes from the durable end to the head stay within the checkpoint's bound.
//! - The tail is the oldest position that either checkpoint slot needs, and the head stays within
//!   a lap of it. So the log can be recovered from either slot alone, and a record on loan, which
//!   no cursor has passed, is never overwritten.
//! - On a file the durable end and the tail are block boundaries, so no write touches a block
//!   that holds an acknowledged record.
#![allow(unsafe_code)]

mod append;
mod area;
mod checkpoints;
mod cursor;
mod damage;
mod group;
mod open;
mod salvage;
mod scanner;
mod sequencer;
mod survey;
mod walk;

use std::sync::Mutex;

pub use append::Pending;
pub(crate) use area::Area;
pub use cursor::{Cursor, Record};
pub(crate) use damage::copy_readable;
pub(crate) use open::{Plan, format};
pub(crate) use survey::Survey;
pub use walk::{Damage, Entry};
#[cfg(test)]
pub(crate) use {append::Claim, sequencer::Group};

use crate::Status;
use crate::format::{Run, Runs};
use crate::media::Staging;
use crate::status::Findings;
use checkpoints::Checkpoints;
use damage::DamageDir;
use sequencer::Sequencer;

/// What the sequencer synchronises with. Its model check puts loom's types in their place.
mod sync {
    pub(super) use std::sync::{Condvar, Mutex, MutexGuard};
}

pub(crate) struct Ring {
    pub area: Area,
    pub sequencer: Sequencer,
    pub max_record: u64,
    run: Run,
    runs: Runs,
    /// On media without streaming stores: one buffer for the group that fills, and one for the
    /// group being written.
    staging: Option<[Staging; 2]>,
    checkpoints: Mutex<Checkpoints>,
    /// Kept apart from the checkpoints, so that a status never waits for a sync.
    lane_names: Mutex<Vec<String>>,
    findings: Findings,
    damage_dir: DamageDir,
}

impl Ring {
    pub(crate) fn status(&self) -> Status {
        let snapshot = self.sequencer.snapshot();
        let names = lock(&self.lane_names).clone();
        let lanes = names.into_iter().zip(snapshot.accounts);
        let end = snapshot.durable;
        Status::new(&self.area.superblock, end, self.findings, lanes, self.sequencer.failure())
    }
}

/// No code here leaves shared state half changed where it can panic, so poison means nothing.
fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
