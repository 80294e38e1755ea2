//! Reads records out of the ring and checks them. Recovery, cursors and inspection all use this.

use std::ops::Range;

use super::Area;
use crate::Position;
use crate::checksum::checksum;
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

    /// `None` if the range passes the limit or the end of its lap, or the media cannot read it.
    pub(crate) fn bytes(&mut self, start: Position, len: u64) -> Option<&'a [u8]> {
        let (end, most) = (start + len, self.limit.min(self.area.lap_end(start)));
        if end > most {
            return None;
        }
        let offset = self.area.offset(start);
        if start < self.loaded.start || self.loaded.end < end {
            let load =
                |end: &Position| self.area.media.load(offset..offset + (*end - start)).is_ok();
            let ahead = (end + READ_AHEAD).min(most);
            self.loaded = start..[ahead, end].into_iter().find(load)?;
        }
        // SAFETY: the range is loaded, and whoever made the scanner rules out writes.
        Some(unsafe { self.area.media.bytes(offset..offset + len) })
    }

    /// The header at `position`, if it is whole and was written for this place by its own run.
    pub(crate) fn header(&mut self, position: Position) -> Option<Header> {
        let bytes = self.bytes(position, HEADER_LEN as u64)?;
        if Header::claimed_position(bytes) != position {
            return None;
        }
        Header::decode(bytes, self.area.seed()).filter(|header| {
            self.runs.own(header) && header.end() <= self.limit.min(self.area.lap_end(position))
        })
    }

    /// The first header after the unreadable one at `position` and before `until`.
    pub(crate) fn next_header(&mut self, position: Position, until: Position) -> Option<Header> {
        let places = (position.0 + ALIGN..until.min(self.limit).0).step_by(ALIGN as usize);
        places.map(Position).find_map(|place| self.header(place))
    }

    /// The unreadable bytes from `position` to the next header, or to the limit.
    pub(crate) fn unreadable(&mut self, position: Position) -> Range<Position> {
        position..self.next_header(position, self.limit).map_or(self.limit, |next| next.position)
    }

    /// A record's metadata and payload, if they pass their checksum.
    pub(crate) fn content(&mut self, header: &Header) -> Option<(&'a [u8], &'a [u8])> {
        let body = self.bytes(header.position + HEADER_LEN as u64, header.body_len())?;
        let (meta, rest) = body.split_at(header.meta_len as usize);
        (checksum(self.area.seed(), body) == header.body_checksum)
            .then_some((meta, &rest[..header.payload_len as usize]))
    }

    /// Whether all that was written for `header` is there.
    pub(crate) fn is_sound(&mut self, header: &Header) -> bool {
        header.kind != Kind::Record || self.content(header).is_some()
    }
}
