//! Reads a whole backlog and checks it, moving no cursor.

use std::borrow::Cow;
use std::fmt;
use std::io::{self, Write};
use std::iter::{from_fn, once};
use std::ops::Range;

use super::Survey;
use super::damage::copy_readable;
use super::scanner::Scanner;
use crate::format::Kind;
use crate::spare::Buffer;
use crate::spill::{Item, SegmentReader, Spill};
use crate::{Lane, Position, RecordId};

/// One item of [`Inspection::backlog`](crate::Inspection::backlog).
#[derive(Debug)]
#[non_exhaustive]
pub enum Entry<'a> {
    /// A record whose checksums are right.
    #[non_exhaustive]
    Record {
        /// The id that its append returned.
        id: RecordId,
        /// The name of its lane.
        lane: Cow<'a, str>,
        /// Its metadata.
        meta: Cow<'a, [u8]>,
        /// Its payload.
        payload: Cow<'a, [u8]>,
    },
    /// Bytes that are not what was written.
    Damage(Damage<'a>),
    /// Records that should be in the spill, and are not.
    #[non_exhaustive]
    Missing {
        /// The name of their lane.
        lane: Cow<'a, str>,
        /// How many.
        records: u64,
    },
}

/// Consecutive bytes that are damaged.
pub struct Damage<'a> {
    /// Where they were in the ring. In the spill, without a header, it is the end of the record
    /// before.
    pub position: Position,
    /// How many.
    pub len: u64,
    /// The record that they were, if its header is whole. If not, they may have been several.
    pub id: Option<RecordId>,
    source: Source<'a>,
}

enum Source<'a> {
    Ring(&'a Survey),
    Spill(Buffer),
}

impl Damage<'_> {
    /// Writes the bytes as they are, with zeroes where the media has lost them.
    ///
    /// # Errors
    /// If the log cannot be read, or `out` fails.
    pub fn write_to(&self, out: &mut dyn Write) -> io::Result<()> {
        match &self.source {
            Source::Ring(survey) => copy_readable(&mut survey.scanner(), self.range(), out),
            Source::Spill(bytes) => out.write_all(bytes),
        }
    }

    pub(super) fn range(&self) -> Range<Position> {
        self.position..self.position + self.len
    }
}

impl fmt::Debug for Damage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Damage")
            .field("position", &self.position)
            .field("len", &self.len)
            .field("id", &self.id)
            .finish_non_exhaustive()
    }
}

pub(crate) type Entries<'a> = Box<dyn Iterator<Item = io::Result<Entry<'a>>> + 'a>;

/// Calls `read` until it has no more, or fails once.
fn entries<'a>(mut read: impl FnMut() -> io::Result<Option<Entry<'a>>> + 'a) -> Entries<'a> {
    let mut failed = false;
    Box::new(from_fn(move || {
        if failed {
            return None;
        }
        let entry = read();
        failed = entry.is_err();
        entry.transpose()
    }))
}

impl Survey {
    /// The backlog in the ring.
    pub(crate) fn walk(&self) -> Entries<'_> {
        let mut scanner = self.scanner();
        let mut left = self.state.tail()..self.state.end;
        entries(move || self.next_entry(&mut scanner, &mut left))
    }

    fn next_entry<'a>(
        &'a self,
        scanner: &mut Scanner<'a>,
        left: &mut Range<Position>,
    ) -> io::Result<Option<Entry<'a>>> {
        while !left.is_empty() {
            let position = left.start;
            let damage = |end: Position, id| {
                Entry::Damage(Damage {
                    position,
                    len: end - position,
                    id,
                    source: Source::Ring(self),
                })
            };
            let Some(header) = scanner.header(position)? else {
                left.start = scanner.unreadable(position)?.end;
                return Ok(Some(damage(left.start, None)));
            };
            left.start = header.end();
            let lane = self.state.lanes.get(header.lane.index());
            if let Some(lane) = lane
                .filter(|it| header.kind == Kind::Record && position >= it.account.ring.position)
            {
                let id = header.id();
                let lane = Cow::from(&lane.label.name);
                return Ok(Some(match scanner.content(&header)? {
                    Some(it) => {
                        Entry::Record { id, lane, meta: it.meta.into(), payload: it.payload.into() }
                    }
                    None => damage(header.end(), Some(id)),
                }));
            }
        }
        Ok(None)
    }

    /// The backlog in the spill, lane by lane.
    pub(crate) fn walk_spill<'a>(&'a self, spill: &'a Spill) -> Entries<'a> {
        Box::new((0..).map(Lane).zip(&self.state.lanes).flat_map(move |(lane, entry)| {
            let name = &entry.label.name;
            let mut from = entry.account.cursor.tally.records;
            spill.contents(lane, entry.account).flat_map(move |found| match found {
                Ok((segment, len)) => {
                    match (spill.open(segment, len), std::mem::replace(&mut from, segment.end)) {
                        (Ok(reader), from) => walk_segment(reader, name.clone(), from),
                        (Err(error), _) => Box::new(once(Err(error))),
                    }
                }
                Err(gap) => Box::new(once(Ok(Entry::Missing {
                    lane: name.into(),
                    records: gap.end - gap.start,
                }))),
            })
        }))
    }
}

/// The records of a segment from the ordinal `from` on.
pub(crate) fn walk_segment<'a>(mut reader: SegmentReader, lane: String, from: u64) -> Entries<'a> {
    let mut position = Position(0);
    let mut ordinal = from.max(reader.segment.first);
    let mut explained = false;
    entries(move || {
        loop {
            let Some(item) = reader.read(from)? else {
                // The file is cut off between two records, or they were damaged before they left
                // the ring.
                let records =
                    reader.segment.end.saturating_sub(std::mem::replace(&mut ordinal, u64::MAX));
                return Ok((records > 0 && !explained)
                    .then(|| Entry::Missing { lane: lane.clone().into(), records }));
            };
            explained = matches!(item, Item::Damage(None, _));
            if let Item::Record(header, _)
            | Item::Abandoned(header)
            | Item::Damage(Some(header), _) = &item
            {
                position = header.end();
                ordinal = header.mark_after().tally.records;
            }
            return Ok(Some(match item {
                Item::Abandoned(_) => continue,
                Item::Record(header, body) => {
                    let content = header.split(&body);
                    let meta = content.meta.to_vec().into();
                    let payload = content.payload.to_vec().into();
                    Entry::Record { id: header.id(), lane: lane.clone().into(), meta, payload }
                }
                Item::Damage(header, bytes) => Entry::Damage(Damage {
                    position: header.map_or(position, |header| header.position),
                    len: bytes.len() as u64,
                    id: header.map(|header| header.id()),
                    source: Source::Spill(bytes),
                }),
            }));
        }
    })
}
