//! What a log at some path would be on.

use std::path::Path;

use super::cpu::Cpu;
use super::{LockedFile, MediaInfo, MediaKind, pmem2};
use crate::OpenError;

/// What this machine offers a log.
#[derive(Debug)]
#[non_exhaustive]
pub struct Probe {
    /// The media that it would be opened on.
    pub media: Result<MediaInfo, OpenError>,
    /// Why libpmem2 cannot be loaded, if so.
    pub no_libpmem2: Option<String>,
    /// This CPU's instructions for persistent memory. With none, DAX uses libpmem2's.
    pub instructions: Option<String>,
}

impl Probe {
    /// Takes no lock and changes nothing, so the log may be in use or not exist yet.
    pub fn of(path: impl AsRef<Path>, wanted: Option<MediaKind>) -> Self {
        let media = LockedFile::sample(path.as_ref()).and_then(|locked| locked.into_media(wanted));
        Self {
            media: media.map(|media| media.info()),
            no_libpmem2: pmem2::library().err().map(ToString::to_string),
            instructions: Cpu::native().map(|cpu| cpu.describe()),
        }
    }
}
