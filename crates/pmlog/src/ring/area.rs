//! Where positions lie on the media.

use std::ops::Range;

use crate::Position;
use crate::format::{Header, Runs, Superblock};
use crate::media::Media;

pub(crate) struct Area {
    pub media: Box<dyn Media>,
    pub superblock: Superblock,
}

impl Area {
    pub(crate) fn capacity(&self) -> u64 {
        self.superblock.capacity()
    }

    pub(crate) fn seed(&self) -> u32 {
        self.superblock.seed
    }

    /// Whether appends share a write and a sync, rather than each making itself durable.
    pub(crate) fn commits_in_groups(&self) -> bool {
        self.media.streaming().is_none()
    }

    pub(crate) fn offset(&self, position: Position) -> u64 {
        self.superblock.ring.start + position.0 % self.capacity()
    }

    pub(crate) fn lap_end(&self, position: Position) -> Position {
        position + (self.capacity() - position.0 % self.capacity())
    }

    /// The header in `bytes`, which are from `position`, if it is whole, was written for this place
    /// by its own run, and its record ends by `limit`.
    pub(super) fn header_in(
        &self,
        bytes: &[u8],
        position: Position,
        runs: &Runs,
        limit: Position,
    ) -> Option<Header> {
        if Header::claimed_position(bytes) != position {
            return None;
        }
        Header::decode(bytes, self.seed())
            .filter(|header| runs.own(header) && header.end() <= limit.min(self.lap_end(position)))
    }

    /// The offsets of `range`, which is at most a lap long: two extents if it wraps.
    pub(crate) fn extents(&self, range: Range<Position>) -> impl Iterator<Item = Range<u64>> {
        let wrap = self.lap_end(range.start).min(range.end);
        [range.start..wrap, wrap..range.end].into_iter().filter(|part| !part.is_empty()).map(
            |part| {
                let start = self.offset(part.start);
                start..start + (part.end - part.start)
            },
        )
    }
}
