//! A value that is rewritten in place safely, by alternating between two slots.
//!
//! ```text
//! | magic, 8 | version, 4 | body length, 4 | sequence, 8 | 0, 4 | checksum, 4 | body |
//! ```
//!
//! Invariant: a slot is written only while the other is valid and durable. The frame is the same
//! in every version of the format, so that a later version is known for what it is.

use std::io;
use std::ops::Range;

use bytes::{Buf, BufMut};

use super::VERSION;
use crate::OpenError;
use crate::checksum::checksum;
use crate::error::while_trying_to;
use crate::media::Media;
use crate::position::BLOCK;

const FRAME_LEN: usize = 32;
const CHECKED_LEN: usize = FRAME_LEN - 4;

pub(crate) struct Slots {
    region: Range<u64>,
    magic: [u8; 8],
    seed: u32,
    next: usize,
    sequence: u64,
}

/// The content of a valid slot.
pub(crate) struct Slot {
    pub version: u32,
    pub body: Vec<u8>,
    sequence: u64,
}

/// What two slots hold.
pub(crate) struct Found {
    pub newest: Option<Slot>,
    pub older: Option<Slot>,
    /// The highest version beside the magic in either slot, whatever its checksum says.
    pub claimed_version: Option<u32>,
}

impl Slots {
    /// The two halves of `region`.
    pub(crate) fn new(region: Range<u64>, magic: [u8; 8], seed: u32) -> Self {
        Self { region, magic, seed, next: 0, sequence: 0 }
    }

    pub(crate) fn region(&self) -> Range<u64> {
        self.region.clone()
    }

    fn slot(&self, index: usize) -> Range<u64> {
        let len = (self.region.end - self.region.start) / 2;
        let start = self.region.start + index as u64 * len;
        start..start + len
    }

    /// Reads both slots, and picks the one to write next.
    pub(crate) fn read(&mut self, media: &dyn Media) -> Result<Found, OpenError> {
        let mut claimed_version = None;
        let mut read = |index| {
            self.read_slot(media, index, &mut claimed_version).map_err(while_trying_to("read it"))
        };
        let mut slots = [read(0)?, read(1)?];
        let sequences = slots.each_ref().map(|slot| slot.as_ref().map(|slot| slot.sequence));
        let newest = usize::from(sequences[1] > sequences[0]);
        // Of two valid slots, overwrite the newer: only the older is known to be durable, since the
        // newer may be the unsynced write of a killed process.
        self.next = if slots[1 - newest].is_some() { newest } else { 1 - newest };
        self.sequence = sequences[newest].unwrap_or(0);
        Ok(Found { newest: slots[newest].take(), older: slots[1 - newest].take(), claimed_version })
    }

    fn read_slot(
        &self,
        media: &dyn Media,
        index: usize,
        claim: &mut Option<u32>,
    ) -> io::Result<Option<Slot>> {
        let slot = self.slot(index);
        let body_start = slot.start + FRAME_LEN as u64;
        let frame = media.read(slot.start..body_start)?.unwrap_or_default();
        let Some(mut fields) = frame.strip_prefix(&self.magic) else {
            return Ok(None);
        };
        let version = fields.get_u32_le();
        let len = u64::from(fields.get_u32_le());
        let sequence = fields.get_u64_le();
        fields.advance(4);
        let sum = fields.get_u32_le();
        *claim = (*claim).max(Some(version));
        if body_start + len > slot.end {
            return Ok(None);
        }
        let is_whole =
            |body: &Vec<u8>| sum == checksum(checksum(self.seed, &frame[..CHECKED_LEN]), body);
        let body = media.read(body_start..body_start + len)?.filter(is_whole);
        Ok(body.map(|body| Slot { version, body, sequence }))
    }

    /// Writes the next slot and makes it durable.
    #[track_caller]
    pub(crate) fn write(&mut self, media: &dyn Media, body: &[u8]) -> io::Result<()> {
        media.persist(self.slot(self.next).start, &self.frame(body)?)?;
        self.next = 1 - self.next;
        Ok(())
    }

    /// Writes both slots at once, for a new log in which there is nothing to keep.
    #[track_caller]
    pub(crate) fn initialize(mut self, media: &dyn Media, body: &[u8]) -> io::Result<()> {
        let mut both = self.frame(body)?;
        both.resize((self.slot(1).start - self.region.start) as usize, 0);
        both.extend(self.frame(body)?);
        media.persist(self.region.start, &both)
    }

    /// The blocks of a slot with the next sequence number.
    fn frame(&mut self, body: &[u8]) -> io::Result<Vec<u8>> {
        self.sequence = self.sequence.saturating_add(1);
        let mut bytes = Vec::with_capacity(BLOCK as usize);
        bytes.put_slice(&self.magic);
        bytes.put_u32_le(VERSION);
        bytes.put_u32_le(body.len() as u32);
        bytes.put_u64_le(self.sequence);
        bytes.put_u32_le(0);
        bytes.put_u32_le(checksum(checksum(self.seed, &bytes), body));
        bytes.put_slice(body);
        bytes.resize(bytes.len().next_multiple_of(BLOCK as usize), 0);
        if bytes.len() as u64 > self.slot(1).start - self.region.start {
            return Err(io::Error::other("the slot is too small for its content"));
        }
        Ok(bytes)
    }
}
