//! How to open a log.

use std::path::PathBuf;

use crate::MediaKind;

/// The choices for [`Log::open`](crate::Log::open).
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) size: Option<u64>,
    pub(crate) media: Option<MediaKind>,
    pub(crate) max_record: u64,
    pub(crate) damage_dir: Option<PathBuf>,
}

impl Options {
    /// The smallest log.
    pub const MIN_SIZE: u64 = 16 << 20;
    /// The size of a new log unless one is given.
    pub const DEFAULT_SIZE: u64 = 1 << 30;

    /// DAX where the path is DAX and a file otherwise, with records of up to 1 MiB.
    pub fn new() -> Self {
        Self { size: None, media: None, max_record: 1 << 20, damage_dir: None }
    }

    /// The size of the log's file, rounded down to 64 KiB, the largest common page. An existing
    /// log takes a new size at an open that finds it empty. A device's log is the whole device.
    pub fn size(mut self, bytes: u64) -> Self {
        self.size = Some(bytes - bytes % (64 << 10));
        self
    }

    /// Insists on one media.
    pub fn media(mut self, media: MediaKind) -> Self {
        self.media = Some(media);
        self
    }

    /// The largest record to append, metadata included. A quarter of the ring and 256 MiB limit
    /// it too. Larger records of earlier runs stay readable.
    pub fn max_record(mut self, bytes: u64) -> Self {
        self.max_record = bytes.min(256 << 20);
        self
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
