//! What a log holds.

use std::time::Duration;

use crate::format::{KEYS_PER_BLOCK, LaneEntry, Superblock};
use crate::position::BLOCK;
use crate::{Lane, LogId, MediaFailure, Position, Tally};

/// The state of a log at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The log's identity.
    pub id: LogId,
    /// The identity with which it was made, which [`reidentify`](crate::Log::reidentify) keeps.
    pub origin: LogId,
    /// Bytes of the whole log.
    pub size: u64,
    /// Bytes of its ring.
    pub capacity: u64,
    /// Every durable record lies before this.
    pub end: Position,
    /// Bytes of the ring from its oldest unreleased record on.
    pub used: u64,
    /// Bytes of the ring that appends can take before a cursor or the spill has to free more.
    pub free: u64,
    /// Bytes of the ring that appends have taken, and that are not durable yet.
    pub unsynced: u64,
    /// The most that one record can have in a ring of this size, metadata included.
    pub largest_record: u64,
    /// Bytes of the spill's files.
    pub spill_used: u64,
    /// Why the spill takes nothing more just now, if so.
    pub spill_trouble: Option<String>,
    /// How many keys the index is sized for. It remembers up to twice as many.
    pub keys: u64,
    /// Every key since this time, in milliseconds since 1970, is remembered. `None` if all are.
    pub keys_forgotten_until: Option<u64>,
    /// Records lost to damage since the log was made.
    pub damaged_records: u64,
    /// Copies of the superblock or the checkpoint that were torn or damaged when the log was
    /// opened. Opening it for writing restores them.
    pub damaged_slots: u64,
    /// Whether the hardware has reported, since the open before this one, that it failed to save
    /// its caches at a power cut.
    pub unsafe_shutdown: bool,
    /// Every lane, in the order of creation.
    pub lanes: Vec<LaneStatus>,
    /// How long the oldest write to the media or the spill that is under way has taken. It grows if
    /// that hangs.
    pub writing_for: Duration,
    /// Why the log stores nothing until it [recovers](crate::Log::recover), if so.
    pub failure: Option<MediaFailure>,
}

/// What opening a log found.
#[derive(Clone, Copy)]
pub(crate) struct Findings {
    /// Those that no lane counts.
    pub damaged_records: u64,
    pub damaged_slots: u64,
    pub unsafe_shutdown: bool,
}

impl Status {
    pub(crate) fn new(
        superblock: &Superblock,
        end: Position,
        findings: Findings,
        lanes: Vec<LaneEntry>,
    ) -> Self {
        let mut status = Self {
            id: superblock.id,
            origin: superblock.origin,
            size: superblock.size(),
            capacity: superblock.capacity(),
            end,
            used: 0,
            free: 0,
            unsynced: 0,
            largest_record: superblock.largest_record(),
            spill_used: 0,
            spill_trouble: None,
            keys: (superblock.keys.end - superblock.keys.start) / BLOCK * KEYS_PER_BLOCK,
            keys_forgotten_until: None,
            damaged_records: findings.damaged_records,
            damaged_slots: findings.damaged_slots,
            unsafe_shutdown: findings.unsafe_shutdown,
            lanes: Vec::new(),
            writing_for: Duration::ZERO,
            failure: None,
        };
        for (number, LaneEntry { label, account }) in (0..).zip(lanes) {
            status.used = status.used.max(end - account.ring.position);
            status.damaged_records = status.damaged_records.saturating_add(account.damaged);
            status.lanes.push(LaneStatus {
                lane: Lane(number),
                name: label.name,
                note: label.note,
                backlog: account.backlog(),
                spilled: account.spilled(),
                cursor: account.cursor.position,
                passed: account.cursor.tally,
                damaged_records: account.damaged,
            });
        }
        status.free = status.capacity.saturating_sub(status.used);
        status
    }

    /// The part of the backlog that is in the spill.
    pub fn spilled(&self) -> Tally {
        self.lanes.iter().fold(Tally::default(), |sum, lane| sum + lane.spilled)
    }

    /// The backlog of all lanes.
    pub fn backlog(&self) -> Tally {
        self.lanes.iter().fold(Tally::default(), |sum, lane| sum + lane.backlog)
    }
}

/// The state of one lane.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LaneStatus {
    /// The lane.
    pub lane: Lane,
    /// Its name.
    pub name: String,
    /// What [`set_note`](crate::Log::set_note) was last given.
    pub note: String,
    /// Its durable records that the cursor has not passed.
    pub backlog: Tally,
    /// The part of that which is in the spill.
    pub spilled: Tally,
    /// Each of its records before this is released or damaged. A crash can move it back, but not
    /// behind where it was before a [`checkpoint`](crate::Log::checkpoint). Only
    /// [`move_back`](crate::Cursor::move_back) does that.
    pub cursor: Position,
    /// Its records that the cursor has passed since the log was made, damaged ones included.
    pub passed: Tally,
    /// Its records lost to damage since the log was made.
    pub damaged_records: u64,
}
