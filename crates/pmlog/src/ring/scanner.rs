//! Reads records out of the ring and checks them. Recovery, cursors and inspection all use this.
//!
//! `None` is a verdict on the bytes. An error is none: the same call may succeed later.

use std::io;
use std::ops::Range;

use super::Area;
use crate::Position;
use crate::format::{ALIGN, HEADER_LEN, Header, Kind, Runs};

/// Loaded at once, so that small records do not cost a system call each.
const READ_AHEAD: u64 = 1 << 20;

pub(crate) struct Scanner<'a> {
    area: &'a Area,
    runs: &'a Runs,
    limit: Position,
    /// What the media was last asked to load.
    pub loaded: Range<Position>,
}

impl<'a> Scanner<'a> {
    /// A scanner that reads nothing at or past `limit`.
    ///
    /// # Safety
    /// From the first position that it is asked about up to `limit`, nothing is written while the
    /// scanner or a slice from it is in use.
    pub(crate) unsafe fn new(area: &'a Area, runs: &'a Runs, limit: Position) -> Self {
        Self { area, runs, limit, loaded: limit..limit }
    }

    /// `None` if the range passes the limit or the end of its lap, or the media has lost it.
    pub(crate) fn bytes(&mut self, start: Position, len: u64) -> io::Result<Option<&'a [u8]>> {
        let (end, most) = (start + len, self.limit.min(self.area.lap_end(start)));
        if end > most {
            return Ok(None);
        }
        let offset = self.area.offset(start);
        if start < self.loaded.start || self.loaded.end < end {
            let load = |end: Position| {
                fail::fail_point!("ring-load", |_| Err(io::ErrorKind::OutOfMemory.into()));
                self.area.media.load(offset..offset + (end - start))
            };
            self.loaded = match (end + READ_AHEAD).min(most) {
                ahead if load(ahead).unwrap_or(false) => start..ahead,
                _ if load(end)? => start..end,
                _ => return Ok(None),
            };
        }
        // SAFETY: the range is loaded, and whoever made the scanner rules out writes.
        Ok(Some(unsafe { self.area.media.bytes(offset..offset + len) }))
    }

    /// The header at `position`, if it is whole and was written for this place by its own run.
    pub(crate) fn header(&mut self, position: Position) -> io::Result<Option<Header>> {
        let bytes = self.bytes(position, HEADER_LEN as u64)?;
        let bytes = bytes.filter(|bytes| Header::claimed_position(bytes) == position);
        Ok(bytes.and_then(|bytes| Header::decode(bytes, self.area.seed())).filter(|header| {
            self.runs.own(header) && header.end() <= self.limit.min(self.area.lap_end(position))
        }))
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

    /// A record's metadata and payload, if they pass their checksum.
    pub(crate) fn content(&mut self, header: &Header) -> io::Result<Option<(&'a [u8], &'a [u8])>> {
        let body = self.bytes(header.position + HEADER_LEN as u64, header.body_len())?;
        Ok(body.and_then(|body| header.content(body, self.area.seed())))
    }

    /// Whether all that was written for `header` is there.
    pub(crate) fn is_sound(&mut self, header: &Header) -> io::Result<bool> {
        Ok(header.kind != Kind::Record || self.content(header)?.is_some())
    }
}
