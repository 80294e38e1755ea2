//! Keys, by which an append that is repeated is known: as a record holds one, and as the index does.

use bytes::{Buf, BufMut};

use super::{RecordId, RunId};
use crate::Position;
use crate::checksum::checksum;
use crate::media::{LINE, gather};
use crate::position::BLOCK;

/// The entries in one block of the index.
pub(crate) const WAYS: usize = BLOCK as usize / LINE;
/// Blocks fill unevenly. Half full on average, fewer than one in a million overflows.
pub(crate) const KEYS_PER_BLOCK: u64 = WAYS as u64 / 2;

/// What a keyed record has before its metadata, so that recovery can enter it in the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Key {
    /// Of the caller's key, under the log's secret, so that no client can aim at another's.
    pub hash: u128,
    /// Of the append, in milliseconds since 1970.
    pub time: u64,
}

impl Key {
    pub(crate) const LEN: usize = 24;

    pub(crate) fn encode(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        let mut out = &mut bytes[..];
        out.put_u128_le(self.hash);
        out.put_u64_le(self.time);
        bytes
    }

    pub(super) fn take_from(bytes: &mut &[u8]) -> Option<Self> {
        Some(Self { hash: bytes.try_get_u128_le().ok()?, time: bytes.try_get_u64_le().ok()? })
    }
}

/// The hash of an entry that the index keeps for itself. No key has it, short of a collision.
pub(crate) fn reserved_hash(number: u64) -> u128 {
    u128::from(u64::MAX) << 64 | u128::from(number)
}

pub(crate) fn is_reserved(hash: u128) -> bool {
    hash == reserved_hash(hash as u64)
}

/// Tells a repeat from another payload under the same key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fingerprint {
    pub len: u32,
    pub checksum: u32,
}

impl Fingerprint {
    pub(crate) fn of(payload: &[&[u8]], seed: u32) -> Self {
        let mut sum = seed;
        gather(payload.iter().copied(), |_, lines| sum = checksum(sum, lines));
        Self { len: payload.iter().map(|part| part.len() as u32).sum(), checksum: sum }
    }
}

/// One line of the index. Any line that fails its checksum is free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct KeyEntry {
    pub key: Key,
    pub id: RecordId,
    pub payload: Fingerprint,
}

impl KeyEntry {
    pub(crate) fn encode(&self, seed: u32) -> [u8; LINE] {
        let mut bytes = [0; LINE];
        let mut out = &mut bytes[..];
        out.put_slice(&self.key.encode());
        out.put_u64_le(self.id.run.0);
        out.put_u64_le(self.id.position.0);
        out.put_u32_le(self.payload.len);
        out.put_u32_le(self.payload.checksum);
        // The seed is inverted, so that a header left from a smaller index is no entry.
        let sum = checksum(!seed, &bytes[..LINE - 4]);
        bytes[LINE - 4..].copy_from_slice(&sum.to_le_bytes());
        bytes
    }

    pub(crate) fn decode(line: &[u8], seed: u32) -> Option<Self> {
        let (mut fields, mut sum) = line.split_at(LINE - 4);
        let key = Key::take_from(&mut fields).filter(|key| key.hash != 0)?;
        (checksum(!seed, &line[..LINE - 4]) == sum.get_u32_le()).then(|| Self {
            key,
            id: RecordId {
                run: RunId(fields.get_u64_le()),
                position: Position(fields.get_u64_le()),
            },
            payload: Fingerprint { len: fields.get_u32_le(), checksum: fields.get_u32_le() },
        })
    }
}
