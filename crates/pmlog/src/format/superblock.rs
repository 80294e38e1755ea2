//! What a log is and where its parts lie. It changes only when the log is resized or reidentified.

use std::ops::Range;

use bytes::{Buf, BufMut};

use super::{ALIGN, LogId, Malformed, SPAN_SLACK, Slots, VERSION};
use crate::OpenError;
use crate::media::Media;
use crate::position::BLOCK;

const MAGIC: [u8; 8] = *b"PMLOG\0SB";
const REGION: Range<u64> = 0..2 * BLOCK;
/// The superblock holds the log's own seed, so it cannot be checked with it.
const SEED: u32 = !0;

const CHECKPOINT_REGION: u32 = 1;
const RING_REGION: u32 = 2;
const KEYS_REGION: u32 = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Superblock {
    pub id: LogId,
    /// The first id, which the spill and the owner's own files go by.
    pub origin: LogId,
    /// What keys are hashed with.
    pub secret: u128,
    /// Starts every other checksum. It is random, so that no payload can pose as a record.
    pub seed: u32,
    pub checkpoints: Range<u64>,
    /// The last two regions, so that resizing either moves no other.
    pub keys: Range<u64>,
    pub ring: Range<u64>,
    /// Features and regions of later versions that this one may ignore, but must keep.
    compatible_features: u64,
    other_regions: Vec<(u32, Range<u64>)>,
}

impl Superblock {
    pub(crate) fn new(
        id: LogId,
        secret: u128,
        seed: u32,
        checkpoint_len: u64,
        keys_len: u64,
        size: u64,
    ) -> Self {
        let checkpoints = REGION.end..REGION.end + 2 * checkpoint_len;
        Self {
            id,
            origin: id,
            secret,
            // A checksum that starts at 0 stays 0 over zeroes.
            seed: seed | 1,
            keys: checkpoints.end..checkpoints.end + keys_len,
            ring: checkpoints.end + keys_len..size,
            checkpoints,
            compatible_features: 0,
            other_regions: Vec::new(),
        }
    }

    /// The same log at another size, or with another size of index.
    pub(crate) fn resized(&self, size: Option<u64>, keys_len: Option<u64>) -> Self {
        let keys = self.keys.start..keys_len.map_or(self.keys.end, |len| self.keys.start + len);
        Self { ring: keys.end..size.unwrap_or(self.size()), keys, ..self.clone() }
    }

    pub(crate) fn leaves_room_for_the_ring(&self) -> bool {
        self.keys.end - self.keys.start <= self.size() / 2 && !self.ring.is_empty()
    }

    pub(crate) fn slots() -> Slots {
        Slots::new(REGION, MAGIC, SEED)
    }

    pub(crate) fn size(&self) -> u64 {
        self.ring.end
    }

    pub(crate) fn capacity(&self) -> u64 {
        self.ring.end - self.ring.start
    }

    /// A record takes at most a quarter of the ring.
    pub(crate) fn largest_record(&self) -> u64 {
        (self.capacity() / 4 / ALIGN * ALIGN).saturating_sub(SPAN_SLACK)
    }

    /// Reads the superblock, and says whether both of its slots hold it.
    pub(crate) fn read(media: &dyn Media, slots: &mut Slots) -> Result<(Self, bool), OpenError> {
        let too_new = |version| OpenError::TooNew(format!("format {version}; this is {VERSION}"));
        let found = slots.read(media)?;
        let Some(newest) = found.newest else {
            return Err(match found.claimed_version {
                None => OpenError::Foreign,
                Some(version) if version > VERSION => too_new(version),
                Some(_) => OpenError::Unrecoverable("superblock"),
            });
        };
        let version = newest.version.max(found.older.as_ref().map_or(0, |slot| slot.version));
        if version > VERSION {
            return Err(too_new(version));
        }
        let unreadable = || OpenError::Unrecoverable("superblock");
        let mut body = &newest.body[..];
        let required = body.try_get_u64_le().map_err(|_| unreadable())?;
        if required != 0 {
            return Err(OpenError::TooNew(format!("unknown features {required:#x}")));
        }
        let superblock = Self::decode(body).map_err(|_| unreadable())?;
        Ok((superblock, found.older.is_some_and(|older| older.body == newest.body)))
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut regions = vec![(CHECKPOINT_REGION, self.checkpoints.clone())];
        regions.extend(self.other_regions.iter().cloned());
        regions.extend([(KEYS_REGION, self.keys.clone()), (RING_REGION, self.ring.clone())]);

        let mut out = Vec::new();
        out.put_u64_le(0); // This version has no feature that a reader must know.
        out.put_u64_le(self.compatible_features);
        out.put_u128_le(self.id.0);
        out.put_u128_le(self.origin.0);
        out.put_u128_le(self.secret);
        out.put_u32_le(self.seed);
        out.put_u32_le(regions.len() as u32);
        for (kind, region) in regions {
            out.put_u32_le(kind);
            out.put_u64_le(region.start);
            out.put_u64_le(region.end - region.start);
        }
        out
    }

    fn decode(mut body: &[u8]) -> Result<Self, Malformed> {
        let compatible_features = body.try_get_u64_le()?;
        let id = LogId(body.try_get_u128_le()?);
        let origin = LogId(body.try_get_u128_le()?);
        let secret = body.try_get_u128_le()?;
        let seed = body.try_get_u32_le()?;
        let mut checkpoints = None;
        let mut keys = None;
        let mut ring = None;
        let mut other_regions = Vec::new();
        let mut free = REGION.end;
        for _ in 0..body.try_get_u32_le()? {
            let kind = body.try_get_u32_le()?;
            let start = body.try_get_u64_le()?;
            let len = body.try_get_u64_le()?;
            if ring.is_some() || start < free || len == 0 || (start | len) % BLOCK != 0 {
                return Err(Malformed);
            }
            free = start.checked_add(len).ok_or(Malformed)?;
            match kind {
                CHECKPOINT_REGION if len % (2 * BLOCK) == 0 => checkpoints = Some(start..free),
                RING_REGION => ring = Some(start..free),
                _ if keys.is_some() => return Err(Malformed),
                KEYS_REGION => keys = Some(start..free),
                _ => other_regions.push((kind, start..free)),
            }
        }
        let ((checkpoints, keys), ring) = checkpoints.zip(keys).zip(ring).ok_or(Malformed)?;
        Ok(Self {
            id,
            origin,
            secret,
            seed,
            checkpoints,
            keys,
            ring,
            compatible_features,
            other_regions,
        })
    }
}
