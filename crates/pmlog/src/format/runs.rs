//! The history of a log's opens, by which each position belongs to exactly one run.

use std::ops::Range;

use super::{Bookmark, HEADER_LEN, Header, Kind, Lane, RunId};
use crate::{Position, Tally};

pub(super) const MAX_RUNS: usize = 256;

/// The time from one open to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Run {
    pub id: RunId,
    /// Counts the opens.
    pub epoch: u32,
    pub start: Position,
}

impl Run {
    /// The header of this run's padding over `range`. `None` if the range is empty.
    pub(crate) fn padding(self, range: Range<Position>, durable: Position) -> Option<Header> {
        (!range.is_empty()).then(|| Header {
            position: range.start,
            run: self.id,
            epoch: self.epoch,
            durable,
            meta_len: 0,
            payload_len: (range.end - range.start) as u32 - HEADER_LEN as u32,
            lane: Lane(0),
            kind: Kind::Padding,
            keyed: false,
            before: Tally::default(),
            body_checksum: 0,
        })
    }
}

/// The latest runs, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Runs(pub(super) Vec<Run>);

impl Runs {
    /// Takes the records of any run before `end`.
    pub(crate) fn unknown_before(end: Position) -> Self {
        Self(vec![Run { id: RunId(0), epoch: u32::MAX, start: end }])
    }

    pub(crate) fn begin(&mut self, id: RunId, start: Position) -> Run {
        let epoch = self.0.last().map_or(1, |run| run.epoch.saturating_add(1));
        if self.0.len() >= MAX_RUNS {
            // One that appended nothing is missed least.
            let idle = self.0.windows(2).position(|pair| pair[0].start == pair[1].start);
            self.0.remove(idle.unwrap_or(0));
        }
        let run = Run { id, epoch, start };
        self.0.push(run);
        run
    }

    /// The run that holds `position`, unless that is too long ago.
    pub(crate) fn at(&self, position: Position) -> Option<&Run> {
        self.0.iter().rev().find(|run| run.start <= position)
    }

    /// Whether nothing speaks against `run` having written at `position`.
    pub(crate) fn wrote(&self, run: RunId, position: Position) -> bool {
        self.at(position).is_none_or(|holder| holder.id == run)
    }

    /// Whether nothing speaks against `bookmark` coming from one of these runs.
    pub(crate) fn made(&self, bookmark: &Bookmark) -> bool {
        self.had(bookmark.epoch, bookmark.run)
            && self.wrote(bookmark.record.run, bookmark.record.position)
    }

    /// Whether nothing speaks against `id` having been the run with this epoch.
    pub(crate) fn had(&self, epoch: u32, id: RunId) -> bool {
        let next = self.0.iter().find(|run| run.epoch >= epoch);
        next.is_some_and(|run| run.epoch > epoch || run.id == id)
    }

    /// Whether the run that wrote `header` is the one that holds its position. If not, the
    /// record lay beyond a gap at some crash and was given up, and must never come back.
    pub(crate) fn own(&self, header: &Header) -> bool {
        match self.at(header.position) {
            Some(run) => (run.id, run.epoch) == (header.run, header.epoch),
            None => self.0.first().is_some_and(|oldest| header.epoch < oldest.epoch),
        }
    }
}
