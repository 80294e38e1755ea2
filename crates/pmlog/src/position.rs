//! Places in the log, and counts of what lies before them.

use std::fmt;
use std::ops::{Add, Sub};

/// The unit in which files are written and space is freed. A write cut off by a power failure
/// may leave garbage in any block that it touches.
pub(crate) const BLOCK: u64 = 4096;

/// A place in the log: the bytes appended before it since the log was made. It never wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position(pub(crate) u64);

impl Position {
    /// The position as a number.
    pub fn get(self) -> u64 {
        self.0
    }

    pub(crate) fn block_start(self) -> Self {
        Self(self.0 - self.0 % BLOCK)
    }

    pub(crate) fn next_block_boundary(self) -> Self {
        Self(self.0.next_multiple_of(BLOCK))
    }
}

impl Add<u64> for Position {
    type Output = Self;

    fn add(self, bytes: u64) -> Self {
        Self(self.0 + bytes)
    }
}

impl Sub for Position {
    type Output = u64;

    fn sub(self, earlier: Self) -> u64 {
        self.0 - earlier.0
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A number of records and the bytes of their payloads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// How many records.
    pub records: u64,
    /// Their payload bytes, without metadata and headers.
    pub bytes: u64,
}

impl Tally {
    pub(crate) fn with_record(self, bytes: u64) -> Self {
        self + Self { records: 1, bytes }
    }

    /// The difference, or zero where that would be negative.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            records: self.records.saturating_sub(earlier.records),
            bytes: self.bytes.saturating_sub(earlier.bytes),
        }
    }
}

impl Add for Tally {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            records: self.records.saturating_add(other.records),
            bytes: self.bytes.saturating_add(other.bytes),
        }
    }
}

/// A position as one lane sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Mark {
    pub position: Position,
    /// The lane's records before the position. A backlog is the difference of two of these.
    pub tally: Tally,
}

/// What a lane was given and how far it has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Account {
    /// Every record of the lane before this is released or damaged.
    pub cursor: Mark,
    /// How many of those were damaged.
    pub damaged: u64,
    /// The lane's records from the cursor to here are in the spill, and the rest in the ring.
    pub ring: Mark,
    /// The lane's durable records.
    pub appended: Tally,
}

impl Account {
    pub(crate) fn backlog(&self) -> Tally {
        self.appended.since(self.cursor.tally)
    }

    pub(crate) fn spilled(&self) -> Tally {
        self.ring.tally.since(self.cursor.tally)
    }

    /// The account with the log's durable end at `end`. A lane with nothing in the ring is there
    /// too, so it needs no reader to pass the records of others.
    pub(crate) fn at(mut self, end: Position) -> Self {
        for mark in [&mut self.cursor, &mut self.ring] {
            if mark.tally.records >= self.appended.records {
                mark.position = end;
            }
        }
        self
    }
}

impl Mark {
    /// Moves on to `to`, unless that has fewer of the lane's records before it.
    pub(crate) fn advance(&mut self, to: Self) {
        if to.tally.records >= self.tally.records {
            *self = Self { position: self.position.max(to.position), tally: to.tally };
        }
    }
}
