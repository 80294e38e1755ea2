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
