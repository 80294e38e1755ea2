//! Reads all that the ring and the spill still hold, released or not, while appends go on.
//!
//! Invariants:
//! - A history pins nothing and takes no lock that an append needs. Its [`Window`] copies bytes out
//!   of the ring, and only then asks whether an append may have reached them.
//! - Each record comes once, and each lane's records come in order. What the ring has lost, before
//!   the history began or since, is looked for in the spill.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::{fmt, io};

use super::window::Window;
use crate::format::{ALIGN, HEADER_LEN, Header, Kind, Runs};
use crate::spill::{Segment, SegmentReader, Spill};
use crate::{Lane, Position, RecordId};

/// A reader of the records that a log had when the reader was made.
pub struct History<'a> {
    window: Window<'a>,
    runs: &'a Runs,
    spill: Option<&'a Spill>,
    /// It has yet to read the records that start here.
    left: Range<Position>,
    unbroken: Range<Position>,
    detour: Option<Detour>,
    /// For each lane, how far the spill has been read.
    spilled_until: HashMap<Lane, Position>,
    /// The record that was returned last, and for one from the spill the offset of its body.
    latest: Option<(Header, Option<u64>)>,
}

/// A visit to the spill, for the part of the log that the ring has lost.
struct Detour {
    lost: Range<Position>,
    segments: VecDeque<(Segment, u64)>,
    reader: Option<SegmentReader>,
}

/// A record in a [`History`]. Its header is valid. Its metadata is as the log has it, and is
/// checked only with its [payload](History::payload).
#[derive(Clone, Debug)]
pub struct Past {
    pub(super) header: Header,
    meta: Vec<u8>,
}

impl Past {
    fn new(header: Header, front: &[u8]) -> Self {
        Self { header, meta: header.meta_in(front).to_vec() }
    }

    /// The id that its append returned.
    pub fn id(&self) -> RecordId {
        self.header.id()
    }

    /// Its lane.
    pub fn lane(&self) -> Lane {
        self.header.lane
    }

    /// The record's number in its lane, counted from 0.
    pub fn ordinal(&self) -> u64 {
        self.header.before.records
    }

    /// Its metadata.
    pub fn meta(&self) -> &[u8] {
        &self.meta
    }

    /// The bytes of its payload.
    pub fn payload_len(&self) -> u64 {
        self.header.payload_len.into()
    }
}

impl<'a> History<'a> {
    pub(crate) fn new(window: Window<'a>, runs: &'a Runs, spill: Option<&'a Spill>) -> Self {
        Self {
            left: Position(0)..window.end,
            window,
            runs,
            spill,
            unbroken: Range::default(),
            detour: None,
            spilled_until: HashMap::new(),
            latest: None,
        }
    }

    /// Leaves out the records before `position`.
    #[must_use]
    pub fn starting_at(mut self, position: Position) -> Self {
        self.left.start = self.left.start.max(position);
        self
    }

    /// Leaves out the records that the ring has lost by now.
    #[must_use]
    pub fn in_ring(self) -> Self {
        let oldest = self.window.oldest_intact();
        self.starting_at(oldest)
    }

    /// Cuts what is left into `count` histories, oldest first. Each header says where the next one
    /// lies, so only several readers can keep a disk busy.
    pub fn split(self, count: usize) -> Vec<Self> {
        let Range { start, end } = self.left;
        let spilled = self.spill.into_iter().flat_map(Spill::segments).map(|(it, _)| it.until);
        let oldest = spilled.fold(self.window.oldest_intact(), Position::min).max(start).min(end);
        let step = (end - oldest).div_ceil(count.max(1) as u64).next_multiple_of(ALIGN);
        let cut = |part: u64| if part == 0 { start } else { (oldest + part * step).min(end) };
        let part = |part| Self {
            left: cut(part)..cut(part + 1),
            ..Self::new(self.window.another(), self.runs, self.spill)
        };
        (0..count.max(1) as u64).map(part).collect()
    }

    /// The part of the ring that it has read since the last place where records were missing:
    /// overwritten, damaged or moved by a resizing. It is empty before the first header.
    pub fn unbroken(&self) -> Range<Position> {
        self.unbroken.clone()
    }

    /// The next record. This may wait for a disk.
    ///
    /// # Errors
    /// If the ring or a file of the spill cannot be read.
    pub fn read(&mut self) -> io::Result<Option<Past>> {
        loop {
            if let Some(past) = self.read_spill()? {
                return Ok(Some(past));
            }
            if self.left.is_empty() {
                return Ok(None);
            }
            if let Some(past) = self.read_ring()? {
                return Ok(Some(past));
            }
        }
    }

    /// The payload of the record that [`read`](Self::read) returned last. `None` if the record has
    /// been overwritten since, or fails its checksum.
    ///
    /// # Errors
    /// As for `read`.
    pub fn payload(&mut self) -> io::Result<Option<Vec<u8>>> {
        let Some((header, in_spill)) = self.latest else { return Ok(None) };
        let seed = self.window.area.seed();
        let checked = |body: &[u8]| Some(header.content(body, seed)?.payload.to_vec());
        Ok(match in_spill.zip(self.detour.as_ref().and_then(|it| it.reader.as_ref())) {
            Some((offset, reader)) => checked(&reader.bytes(offset..offset + header.body_len())?),
            None => {
                let record = self.window.bytes(header.position, header.stored_len())?;
                record.and_then(|record| checked(&record[HEADER_LEN..]))
            }
        })
    }

    /// Whether a record that [`read`](Self::read) returned last has not been overwritten by now.
    pub fn still_has(&self, past: &Past) -> bool {
        self.detour.is_some() || past.header.position >= self.window.oldest_intact()
    }

    /// Passes one header, or one place that has none.
    fn read_ring(&mut self) -> io::Result<Option<Past>> {
        let position = self.left.start;
        let Window { area, end, .. } = self.window;
        let Some(bytes) = self.window.bytes(position, HEADER_LEN as u64)? else {
            self.catch_up();
            return Ok(None);
        };
        let Some(header) = area.header_in(bytes, position, self.runs, end) else {
            self.left.start = position + ALIGN;
            return Ok(None);
        };
        let is_known = self.spilled_until.get(&header.lane).is_some_and(|&until| position < until);
        let mut past = None;
        if header.kind == Kind::Record && !is_known {
            let len = HEADER_LEN as u64 + header.payload_offset();
            let Some(front) = self.window.bytes(position, len)? else {
                self.catch_up();
                return Ok(None);
            };
            past = Some(Past::new(header, &front[HEADER_LEN..]));
            self.latest = Some((header, None));
        }
        if self.unbroken.end != position {
            self.unbroken.start = position;
        }
        self.unbroken.end = header.end();
        self.left.start = header.end();
        Ok(past)
    }

    /// Goes on at the oldest place that the ring still has, by way of the spill.
    fn catch_up(&mut self) {
        let lost = self.left.start..self.window.oldest_intact().min(self.left.end);
        self.left.start = lost.end;
        let segments = self.spill.into_iter().flat_map(Spill::segments).collect();
        self.detour = Some(Detour { lost, segments, reader: None });
    }

    /// Reads each segment that has a lost record, to its end, since the ring may lose the rest too.
    fn read_spill(&mut self) -> io::Result<Option<Past>> {
        let (Some(detour), Some(spill)) = (&mut self.detour, self.spill) else { return Ok(None) };
        loop {
            let Some(reader) = &mut detour.reader else {
                let Some((segment, len)) = detour.segments.pop_front() else { break };
                let read = self.spilled_until.get(&Lane(segment.lane)).copied().unwrap_or_default();
                if segment.until > detour.lost.start.max(read) {
                    detour.reader = match spill.open(segment, len) {
                        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                        opened => Some(opened?),
                    };
                }
                continue;
            };
            let lane = Lane(reader.segment.lane);
            let is_first = reader.is_at_start();
            let read = self.spilled_until.entry(lane).or_default();
            match reader.next_header()? {
                Some((header, _)) if is_first && header.position >= detour.lost.end => {
                    detour.segments.retain(|(segment, _)| segment.lane != lane.0);
                    detour.reader = None;
                }
                Some((header, body)) if header.position < self.left.end => {
                    if header.kind == Kind::Record
                        && header.position >= detour.lost.start.max(*read)
                    {
                        let front = reader.bytes(body..body + header.payload_offset())?;
                        *read = header.end();
                        self.latest = Some((header, Some(body)));
                        return Ok(Some(Past::new(header, &front)));
                    }
                }
                _ => detour.reader = None,
            }
        }
        self.detour = None;
        self.latest = None;
        Ok(None)
    }
}

impl fmt::Debug for History<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("History").field("left", &self.left).finish_non_exhaustive()
    }
}
