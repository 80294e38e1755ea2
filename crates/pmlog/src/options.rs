//! How to open a log.

use std::path::PathBuf;

use crate::format::{Checkpoint, KEYS_PER_BLOCK, LogId, MAX_LANES, Superblock};
use crate::position::BLOCK;
use crate::{MediaKind, OpenError};

const LARGEST_RECORD: u64 = 256 << 20;

/// The choices for [`Log::open`](crate::Log::open).
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) size: Option<u64>,
    pub(crate) media: Option<MediaKind>,
    pub(crate) max_record: u64,
    pub(crate) record_ceiling: u64,
    pub(crate) damage_dir: Option<PathBuf>,
    pub(crate) spill: Option<(PathBuf, u64)>,
    pub(crate) expects_overflow: bool,
    pub(crate) keys: Option<u64>,
    pub(crate) create: bool,
}

impl Options {
    /// The smallest log.
    pub const MIN_SIZE: u64 = 16 << 20;
    /// The size of a new log unless one is given.
    pub const DEFAULT_SIZE: u64 = 1 << 30;
    /// How many lanes a log can have in its life.
    pub const MAX_LANES: usize = MAX_LANES;

    /// DAX where the path is DAX and a file otherwise, with records of up to 1 MiB.
    pub fn new() -> Self {
        Self {
            size: None,
            media: None,
            max_record: 1 << 20,
            record_ceiling: 0,
            damage_dir: None,
            spill: None,
            expects_overflow: false,
            keys: None,
            create: true,
        }
    }

    /// The size of the log's file, rounded down to 64 KiB, the largest common page. An existing
    /// log takes a new size at an open that finds it empty. A device's log is the whole device.
    pub fn size(mut self, bytes: u64) -> Self {
        self.size = Some(bytes - bytes % (64 << 10));
        self
    }

    /// Uses this media, and fails the open if the path cannot be used so.
    pub fn media(mut self, media: MediaKind) -> Self {
        self.media = Some(media);
        self
    }

    /// The largest record to append, metadata included. A quarter of the ring and 256 MiB limit
    /// it too. Larger records of earlier runs stay readable.
    pub fn max_record(mut self, bytes: u64) -> Self {
        self.max_record = bytes.min(LARGEST_RECORD);
        self
    }

    /// How far [`Log::raise_max_record`](crate::Log::raise_max_record) can go, within the same
    /// limits. On a file it costs four times as much address space, and no memory until it is used.
    pub fn record_ceiling(mut self, bytes: u64) -> Self {
        self.record_ceiling = bytes.min(LARGEST_RECORD);
        self
    }

    /// An existing folder that takes the oldest backlog once the ring is half full, up to `bytes`.
    /// With 0 nothing more goes there, and what is there is still read.
    pub fn spill(mut self, folder: impl Into<PathBuf>, bytes: u64) -> Self {
        self.spill = Some((folder.into(), bytes));
        self
    }

    /// Whether [`Log::set_overflow`](crate::Log::set_overflow) will follow the open. Nothing is
    /// spilled before that call, so an append that finds the ring full waits for it. Otherwise the
    /// log would meanwhile report the segments that have overflowed as missing.
    pub fn expect_overflow(mut self, expect: bool) -> Self {
        self.expects_overflow = expect;
        self
    }

    /// How many keys of [`append_once`](crate::Log::append_once) to remember, at 128 bytes each.
    /// A new log gives them 1/32 of its size otherwise. An existing log takes a new number at an
    /// open that finds its ring empty, and then forgets the keys that it had.
    pub fn keys(mut self, count: u64) -> Self {
        self.keys = Some(count);
        self
    }

    /// Whether to make a log where there is none, as is the default.
    pub fn create(mut self, create: bool) -> Self {
        self.create = create;
        self
    }

    /// The most that [`max_record`](Self::max_record) can be in a new log of this size and with
    /// this many keys.
    ///
    /// # Errors
    /// [`OpenError::TooSmall`] or [`OpenError::TooManyKeys`], if there can be no such log.
    pub fn largest_record(&self) -> Result<u64, OpenError> {
        let layout = self.layout(self.size.unwrap_or(Self::DEFAULT_SIZE), LogId(0), 0, 0)?;
        Ok(layout.largest_record().min(LARGEST_RECORD))
    }

    /// The superblock of a new log of `size` bytes.
    pub(crate) fn layout(
        &self,
        size: u64,
        id: LogId,
        secret: u128,
        seed: u32,
    ) -> Result<Superblock, OpenError> {
        if size < Self::MIN_SIZE {
            return Err(OpenError::TooSmall(size));
        }
        let keys_len = self.keys_len().unwrap_or(size / 32 / BLOCK * BLOCK);
        let layout = Superblock::new(id, secret, seed, Checkpoint::SLOT_LEN, keys_len, size);
        if layout.leaves_room_for_the_ring() { Ok(layout) } else { Err(OpenError::TooManyKeys) }
    }

    /// The bytes of an index for the keys asked for.
    pub(crate) fn keys_len(&self) -> Option<u64> {
        self.keys.map(|count| count.div_ceil(KEYS_PER_BLOCK).clamp(1, 1 << 48) * BLOCK)
    }

    /// A folder, made when needed, that gets a copy of any damaged bytes before they are reused.
    pub fn damage_dir(mut self, path: impl Into<PathBuf>) -> Self {
        self.damage_dir = Some(path.into());
        self
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Log;

    #[test]
    fn the_largest_record_is_what_a_new_log_takes() {
        let small = Options::new().size(16 << 20).max_record(u64::MAX);
        for options in [small.clone(), small.clone().keys(1), small.clone().keys(65_536)] {
            let folder = tempfile::tempdir().unwrap();
            let log = Log::open(folder.path().join("log"), &options).unwrap();
            let largest = options.largest_record().unwrap();
            assert!(log.check_room(largest).is_ok());
            assert!(log.check_room(largest + 1).is_err());
        }
        assert!(matches!(small.keys(65_537).largest_record(), Err(OpenError::TooManyKeys)));
    }
}
