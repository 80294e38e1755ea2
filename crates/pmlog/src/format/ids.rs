//! The names of logs, runs, lanes and records.

use std::fmt;

use crate::Position;

/// A log's identity, drawn at random when it is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LogId(pub(crate) u128);

impl fmt::Display for LogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// Drawn at random by each open.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RunId(pub u64);

/// A lane of one log: a named share of its records, with a cursor of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lane(pub(crate) u16);

impl Lane {
    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

/// Names a record among those of all logs, and prints as 32 hexadecimal digits.
///
/// A position alone would recur after a crash or in a copy of the log; the run does not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RecordId {
    pub(crate) run: RunId,
    pub(crate) position: Position,
}

impl RecordId {
    /// Where the record lies in its log.
    pub fn position(self) -> Position {
        self.position
    }
}

impl fmt::Display for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}{:016x}", self.run.0, self.position.0)
    }
}

/// A record, and the run of the log that pointed at it. Kept outside the log as text, it lets a
/// later run find its place, or find that it is a copy which has gone another way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bookmark {
    pub(crate) epoch: u32,
    pub(crate) run: RunId,
    pub(crate) record: RecordId,
}

impl fmt::Display for Bookmark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}-{:016x}-{}", self.epoch, self.run.0, self.record)
    }
}

impl Bookmark {
    /// What it points at. Only [`Log::locate`](crate::Log::locate) says whether a log has that.
    pub fn record(&self) -> RecordId {
        self.record
    }

    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.split('-').map(|hex| u128::from_str_radix(hex, 16).ok());
        let epoch = fields.next()??;
        let run = fields.next()??;
        let record = fields.next()??;
        let record =
            RecordId { run: RunId((record >> 64) as u64), position: Position(record as u64) };
        Some(Self { epoch: epoch.try_into().ok()?, run: RunId(run.try_into().ok()?), record })
    }
}
