//! What a log holds.

use crate::format::Superblock;
use crate::position::Account;
use crate::{Lane, LogId, MediaFailure, Position, Tally};

/// The state of a log at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// The log's identity.
    pub id: LogId,
    /// Bytes of the whole log.
    pub size: u64,
    /// Bytes of its ring.
    pub capacity: u64,
    /// Bytes of the ring from the oldest cursor on.
    pub used: u64,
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
    /// Why the log stores nothing more, if so.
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
        lanes: impl Iterator<Item = (String, Account)>,
        failure: Option<MediaFailure>,
    ) -> Self {
        let mut status = Self {
            id: superblock.id,
            size: superblock.size(),
            capacity: superblock.capacity(),
            used: 0,
            damaged_records: findings.damaged_records,
            damaged_slots: findings.damaged_slots,
            unsafe_shutdown: findings.unsafe_shutdown,
            lanes: Vec::new(),
            failure,
        };
        for (number, (name, account)) in (0..).zip(lanes) {
            status.used = status.used.max(end - account.cursor.position);
            status.damaged_records = status.damaged_records.saturating_add(account.damaged);
            status.lanes.push(LaneStatus {
                lane: Lane(number),
                name,
                backlog: account.backlog(),
                passed: account.cursor.tally,
                damaged_records: account.damaged,
            });
        }
        status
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
    /// Its durable records that the cursor has not passed.
    pub backlog: Tally,
    /// Its records that the cursor has passed since the log was made, damaged ones included.
    pub passed: Tally,
    /// Its records lost to damage since the log was made.
    pub damaged_records: u64,
}
