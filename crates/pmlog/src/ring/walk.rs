//! Reads a whole backlog and checks it, moving no cursor.

use std::io;
use std::ops::Range;

use super::scanner::Scanner;
use crate::format::{Kind, LaneEntry};
use crate::{Lane, Position, RecordId};

/// One thing in a backlog.
#[derive(Debug)]
#[non_exhaustive]
pub enum Entry<'a> {
    /// A record whose checksums are right.
    #[non_exhaustive]
    Record {
        /// The id that its append returned.
        id: RecordId,
        /// Its lane.
        lane: Lane,
        /// Its metadata.
        meta: &'a [u8],
        /// Its payload.
        payload: &'a [u8],
    },
    /// Bytes that are not what was written.
    Damage(Damage),
}

/// A run of damaged bytes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Damage {
    /// Where they are.
    pub range: Range<Position>,
    /// The record that they were, if its header is whole. If not, they may have been several.
    pub record: Option<(RecordId, Lane)>,
}

pub(crate) struct Walk<'a> {
    pub scanner: Scanner<'a>,
    pub lanes: &'a [LaneEntry],
    pub left: Range<Position>,
}

impl<'a> Iterator for Walk<'a> {
    type Item = io::Result<Entry<'a>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().inspect_err(|_| self.left.start = self.left.end).transpose()
    }
}

impl<'a> Walk<'a> {
    fn read(&mut self) -> io::Result<Option<Entry<'a>>> {
        while !self.left.is_empty() {
            let position = self.left.start;
            let Some(header) = self.scanner.header(position)? else {
                let range = self.scanner.unreadable(position)?;
                self.left.start = range.end;
                return Ok(Some(Entry::Damage(Damage { range, record: None })));
            };
            self.left.start = header.end();
            let lane = self.lanes.get(header.lane.index());
            if header.kind != Kind::Record
                || lane.is_none_or(|it| position < it.account.cursor.position)
            {
                continue;
            }
            let (id, lane) = (header.id(), header.lane);
            return Ok(Some(match self.scanner.content(&header)? {
                Some((meta, payload)) => Entry::Record { id, lane, meta, payload },
                None => Entry::Damage(Damage {
                    range: position..header.end(),
                    record: Some((id, lane)),
                }),
            }));
        }
        Ok(None)
    }
}
