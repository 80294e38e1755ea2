//! Reads records out of the ring and checks them. Recovery, cursors and inspection all use this.
//!
//! `None` means that the bytes are invalid or lost. An error says nothing about the bytes, and the
//! same call may succeed later.

use std::io;
use std::ops::Range;

use super::Area;
use crate::Position;
use crate::format::{ALIGN, Content, HEADER_LEN, Header, Runs};
use crate::position::BLOCK;

/// Loaded at once, so that small records do not cost a system call each.
const READ_AHEAD: u64 = 1 << 20;

pub(crate) struct Scanner<'a> {
    area: &'a Area,
    runs: &'a Runs,
    limit: Position,
    pub loaded: Loaded,
}

/// What the media was last asked to load. A failing read can take seconds, so none is repeated.
#[derive(Clone, Default)]
pub(crate) struct Loaded {
    range: Range<Position>,
    no_read_ahead_before: Position,
    lost_block: Option<Position>,
}

impl<'a> Scanner<'a> {
    /// A scanner that reads nothing at or past `limit`.
    ///
    /// # Safety
    /// From the first position that the scanner is asked about up to `limit`, nothing is written
    /// while the scanner or a slice from it is in use.
    pub(crate) unsafe fn new(area: &'a Area, runs: &'a Runs, limit: Position) -> Self {
        Self { area, runs, limit, loaded: Loaded::default() }
    }

    /// `None` if the range passes the limit or the end of its lap, or the media has lost it.
    pub(crate) fn bytes(&mut self, start: Position, len: u64) -> io::Result<Option<&'a [u8]>> {
        let end = start + len;
        let most = self.limit.min(self.area.lap_end(start));
        if end > most {
            return Ok(None);
        }
        let offset = self.area.offset(start);
        if (start < self.loaded.range.start || self.loaded.range.end < end)
            && !self.load(start..end, most)?
        {
            return Ok(None);
        }
        // SAFETY: the range is loaded, and whoever made the scanner rules out writes.
        Ok(Some(unsafe { self.area.media.bytes(offset..offset + len) }))
    }

    fn load(&mut self, Range { start, end }: Range<Position>, most: Position) -> io::Result<bool> {
        let media = &self.area.media;
        let offset = self.area.offset(start);
        let load = |end: Position| {
            fail::fail_point!("ring-load", |_| Err(io::ErrorKind::OutOfMemory.into()));
            let extent = offset..offset + (end - start);
            // Only an inspection opens a file that is cut off.
            if extent.end <= media.len() { media.load(extent) } else { Ok(false) }
        };
        let loaded = &mut self.loaded;
        let ahead = (end + READ_AHEAD).min(most);
        if start >= loaded.no_read_ahead_before {
            if load(ahead).unwrap_or(false) {
                loaded.range = start..ahead;
                return Ok(true);
            }
            loaded.no_read_ahead_before = ahead;
        }
        if loaded.lost_block != Some(start.block_start()) && load(end)? {
            loaded.range = start..end;
            return Ok(true);
        }
        if end <= start.block_start() + BLOCK {
            loaded.lost_block = Some(start.block_start());
        }
        Ok(false)
    }

    /// The header at `position`, if it is whole and was written for this place by its own run.
    pub(crate) fn header(&mut self, position: Position) -> io::Result<Option<Header>> {
        let bytes = self.bytes(position, HEADER_LEN as u64)?;
        Ok(bytes.and_then(|bytes| self.area.header_in(bytes, position, self.runs, self.limit)))
    }

    /// The first header that starts within `range`.
    pub(crate) fn first_header(&mut self, range: Range<Position>) -> io::Result<Option<Header>> {
        let places = (range.start.0..range.end.min(self.limit).0).step_by(ALIGN as usize);
        places.map(Position).find_map(|place| self.header(place).transpose()).transpose()
    }

    /// From the bad header at `position` to the next good one, or to the limit.
    pub(crate) fn unreadable(&mut self, position: Position) -> io::Result<Range<Position>> {
        let next = self.first_header(position + ALIGN..self.limit)?;
        Ok(position..next.map_or(self.limit, |next| next.position))
    }

    /// A record's body, if it passes its checksum.
    pub(crate) fn content(&mut self, header: &Header) -> io::Result<Option<Content<'a>>> {
        let body = self.bytes(header.position + HEADER_LEN as u64, header.body_len())?;
        Ok(body.and_then(|body| header.content(body, self.area.seed())))
    }
}
