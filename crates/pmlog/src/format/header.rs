//! The first cache line of a record.
//!
//! ```text
//! | header, 64 bytes | key, metadata, zeroes to a line | payload, zeroes to a line | unused |
//!                    |<------------------------- the body ----------------------->|
//! ```
//!
//! A header holds its own position and its body's checksum, so one fence commits a record: any
//! part that did not arrive fails a checksum, and a record of an earlier lap names another place.

use bytes::Buf;

use super::{Fingerprint, Key, KeyEntry, Lane, POSITION_LIMIT, RecordId, RunId};
use crate::checksum::checksum;
use crate::media::LINE;
use crate::position::{Mark, Position, Tally};

pub(crate) const HEADER_LEN: usize = LINE;
/// Records start on multiples of this, the unit in which Optane writes.
pub(crate) const ALIGN: u64 = 256;
const CHECKED_LEN: usize = HEADER_LEN - 4;

/// The most that a header, a key and the zeroes after the metadata add to a record.
pub(crate) const SPAN_SLACK: u64 = 3 * LINE as u64;

/// Room enough for any record whose metadata and payload have `len` bytes.
pub(crate) fn span_of(len: u64) -> u64 {
    (SPAN_SLACK + len).next_multiple_of(ALIGN)
}

/// Where the payload starts in a body.
#[inline]
pub(crate) fn payload_offset(keyed: bool, meta_len: u32) -> u64 {
    let key_len = if keyed { Key::LEN as u64 } else { 0 };
    (key_len + u64::from(meta_len)).next_multiple_of(LINE as u64)
}

#[inline]
fn body_len(keyed: bool, meta_len: u32, payload_len: u32) -> u64 {
    payload_offset(keyed, meta_len) + u64::from(payload_len).next_multiple_of(LINE as u64)
}

/// The room that a record of these lengths takes in the ring.
#[inline]
pub(crate) fn exact_span(keyed: bool, meta_len: u32, payload_len: u32) -> u64 {
    (HEADER_LEN as u64 + body_len(keyed, meta_len, payload_len)).next_multiple_of(ALIGN)
}

/// The parts of a record's body.
pub(crate) struct Content<'a> {
    pub whole: &'a [u8],
    pub key: Option<Key>,
    pub meta: &'a [u8],
    pub payload: &'a [u8],
}

impl Content<'_> {
    /// The index's entry for this record, whose id is `id`, if it has a key.
    pub(crate) fn key_entry(&self, id: RecordId, seed: u32) -> Option<KeyEntry> {
        Some(KeyEntry { key: self.key?, id, payload: Fingerprint::of(&[self.payload], seed) })
    }
}

/// No kind is 0, so a header of zeroes is never valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Record = 1,
    /// Fills the end of a lap or of a block. Only its header is written.
    Padding = 2,
    /// Padding in place of a record that was claimed and never written. It keeps the record's
    /// place in the lane's tally, where a hole would read as damage.
    Abandoned = 3,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub position: Position,
    pub run: RunId,
    pub epoch: u32,
    /// The durable end when the record was claimed: a witness that tells damage from a torn tail.
    pub durable: Position,
    pub meta_len: u32,
    pub payload_len: u32,
    pub lane: Lane,
    pub kind: Kind,
    /// Whether a key comes before the metadata.
    pub keyed: bool,
    /// The lane's records before this one, so that a reader can count what damage took.
    pub before: Tally,
    pub body_checksum: u32,
}

impl Header {
    pub(crate) fn id(&self) -> RecordId {
        RecordId { run: self.run, position: self.position }
    }

    /// Where the payload starts in the body.
    pub(crate) fn payload_offset(&self) -> u64 {
        payload_offset(self.keyed, self.meta_len)
    }

    /// The bytes under the body's checksum.
    pub(crate) fn body_len(&self) -> u64 {
        body_len(self.keyed, self.meta_len, self.payload_len)
    }

    /// The bytes that were written: the header, and the body if there is one.
    pub(crate) fn stored_len(&self) -> u64 {
        HEADER_LEN as u64 + if self.kind == Kind::Record { self.body_len() } else { 0 }
    }

    /// The room that the record takes in the ring.
    pub(crate) fn span(&self) -> u64 {
        exact_span(self.keyed, self.meta_len, self.payload_len)
    }

    pub(crate) fn end(&self) -> Position {
        self.position + self.span()
    }

    /// Whether the record counts in `lane`'s tally.
    pub(crate) fn belongs_to(&self, lane: Lane) -> bool {
        self.kind != Kind::Padding && self.lane == lane
    }

    /// The lane's mark just past this record.
    pub(crate) fn mark_after(&self) -> Mark {
        Mark { position: self.end(), tally: self.before.with_record(self.payload_len.into()) }
    }

    /// The metadata in `front`, which is the body up to the payload.
    pub(crate) fn meta_in<'a>(&self, front: &'a [u8]) -> &'a [u8] {
        &front[if self.keyed { Key::LEN } else { 0 }..][..self.meta_len as usize]
    }

    /// The parts of `body`, which has this header's length, unchecked.
    pub(crate) fn split<'a>(&self, body: &'a [u8]) -> Content<'a> {
        let (front, payload) = body.split_at(self.payload_offset() as usize);
        let key = self.keyed.then(|| Key::take_from(&mut &*front)).flatten();
        Content {
            whole: body,
            key,
            meta: self.meta_in(front),
            payload: &payload[..self.payload_len as usize],
        }
    }

    /// The same, if `body` passes its checksum. That takes the payload first, so that the
    /// payload's own checksum comes free on the way.
    pub(crate) fn content<'a>(&self, body: &'a [u8], seed: u32) -> Option<Content<'a>> {
        let (front, payload) = body.split_at(self.payload_offset() as usize);
        (checksum(checksum(seed, payload), front) == self.body_checksum).then(|| self.split(body))
    }

    /// Writes whole words, because the checksum and the copy read words, and a load that spans
    /// several recent stores stalls until they have left the CPU.
    #[inline]
    pub(crate) fn encode(&self, seed: u32) -> [u8; HEADER_LEN] {
        let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
        let words = [
            self.position.0,
            self.run.0,
            pair(self.epoch, (self.position - self.durable) as u32),
            pair(self.meta_len, self.payload_len),
            u64::from(self.lane.0) | (self.kind as u64) << 16 | u64::from(self.keyed) << 24,
            self.before.records,
            self.before.bytes,
            self.body_checksum.into(),
        ];
        let mut bytes = [0; HEADER_LEN];
        bytes.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        let last = pair(self.body_checksum, checksum(seed, &bytes[..CHECKED_LEN]));
        bytes[HEADER_LEN - 8..].copy_from_slice(&last.to_le_bytes());
        bytes
    }

    /// The position that `bytes` claim, unchecked: a cheap filter for a search.
    pub(crate) fn claimed_position(mut bytes: &[u8]) -> Position {
        Position(bytes.get_u64_le())
    }

    pub(crate) fn decode(bytes: &[u8], seed: u32) -> Option<Self> {
        let (mut fields, mut sum) = bytes.get(..HEADER_LEN)?.split_at(CHECKED_LEN);
        if checksum(seed, fields) != sum.get_u32_le() {
            return None;
        }
        let position = Position(fields.get_u64_le());
        let header = Self {
            position,
            run: RunId(fields.get_u64_le()),
            epoch: fields.get_u32_le(),
            durable: Position(position.0.checked_sub(fields.get_u32_le().into())?),
            meta_len: fields.get_u32_le(),
            payload_len: fields.get_u32_le(),
            lane: Lane(fields.get_u16_le()),
            kind: match fields.get_u8() {
                1 => Kind::Record,
                2 => Kind::Padding,
                3 => Kind::Abandoned,
                _ => return None,
            },
            keyed: fields.get_u8() & 1 == 1,
            before: {
                fields.advance(4);
                Tally { records: fields.get_u64_le(), bytes: fields.get_u64_le() }
            },
            body_checksum: fields.get_u32_le(),
        };
        (position.0 < POSITION_LIMIT).then_some(header)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: Header = Header {
        position: Position(8192),
        run: RunId(7),
        epoch: 3,
        durable: Position(4096),
        meta_len: 20,
        payload_len: 1000,
        lane: Lane(2),
        kind: Kind::Record,
        keyed: true,
        before: Tally { records: 5, bytes: 900 },
        body_checksum: 0xABCD,
    };

    #[test]
    fn a_header_decodes_only_under_its_own_seed() {
        assert_eq!(Header::decode(&HEADER.encode(9), 9), Some(HEADER));
        assert_eq!(Header::decode(&HEADER.encode(9), 10), None);
    }

    #[test]
    fn a_header_with_any_bit_flipped_is_invalid() {
        for bit in 0..HEADER_LEN * 8 {
            let mut bytes = HEADER.encode(9);
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert_eq!(Header::decode(&bytes, 9), None, "bit {bit}");
        }
    }

    #[test]
    fn a_header_of_zeroes_is_invalid() {
        assert_eq!(Header::decode(&[0; HEADER_LEN], 0), None);
    }
}
