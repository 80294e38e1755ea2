//! A copy of a part of the ring, for a reader that holds no pin.
//!
//! An append moves the head before it writes. So a copy is valid if, after the copy was made, the
//! head is still less than a lap ahead of the copied range. This is a sequence lock, with the head
//! as the sequence.

use std::io;
use std::ops::Range;

use super::Area;
use super::sequencer::Sequencer;
use crate::Position;
use crate::format::ALIGN;
use crate::media::Blocks;
use crate::position::BLOCK;

/// Reads that follow each other closely double in size, up to this.
const WIDEST: u64 = 256 << 10;
/// A read that begins within this distance of the last one's end follows it closely.
const CLOSE: u64 = 16 << 10;

pub(crate) struct Window<'a> {
    pub(super) area: &'a Area,
    /// The durable end when the window was made. It reads no record beyond.
    pub(super) end: Position,
    /// `None` for a log that nothing writes to.
    sequencer: Option<&'a Sequencer>,
    blocks: Blocks,
    /// What the blocks truly hold.
    copied: Range<Position>,
}

impl<'a> Window<'a> {
    pub(crate) fn new(area: &'a Area, end: Position, sequencer: Option<&'a Sequencer>) -> Self {
        Self { area, end, sequencer, blocks: Blocks::zeroed(0), copied: Range::default() }
    }

    pub(super) fn another(&self) -> Self {
        Self::new(self.area, self.end, self.sequencer)
    }

    /// No append has touched the bytes from here on. A file is written in whole blocks.
    pub(super) fn oldest_intact(&self) -> Position {
        let head = self.sequencer.map_or(self.end, Sequencer::head_after_reading);
        Position(head.next_block_boundary().0.saturating_sub(self.area.capacity()))
    }

    /// `len` bytes from `start`, which lie within one lap. `None` if an append may have reached them.
    pub(super) fn bytes(&mut self, start: Position, len: u64) -> io::Result<Option<&[u8]>> {
        if start < self.copied.start || self.copied.end < start + len {
            if start < self.oldest_intact() {
                return Ok(None);
            }
            let unit = if self.area.media.is_disk() { BLOCK } else { ALIGN };
            let end = (start + len).0.next_multiple_of(unit);
            self.copy(Position(start.0 - start.0 % unit)..Position(end))?;
            if start < self.oldest_intact() {
                self.copied = Range::default();
                return Ok(None);
            }
        }
        Ok(Some(&self.blocks[(start - self.copied.start) as usize..][..len as usize]))
    }

    fn copy(&mut self, Range { start, end }: Range<Position>) -> io::Result<()> {
        let last = std::mem::take(&mut self.copied);
        let ahead = if start < last.end + CLOSE { 2 * (last.end - last.start) } else { 0 };
        let limit = self.area.lap_end(start).min(self.end.next_block_boundary());
        let end = end.max((start + ahead.min(WIDEST)).min(limit));
        self.blocks.set_len((end - start) as usize);
        self.area.media.copy_out(self.area.offset(start), &mut self.blocks)?;
        self.copied = start..end;
        Ok(())
    }
}
