//! Reading a stopped log without changing it.

use std::io::{self, Write};
use std::path::Path;

use crate::error::while_trying_to;
use crate::media::Place;
use crate::ring::{Survey, copy_readable};
use crate::{Damage, Entry, MediaInfo, OpenError, Status};

/// A log as the next open would find it. While this lives, the log cannot be opened for writing.
pub struct Inspection(Survey);

impl Inspection {
    /// Opens the log at `path` read-only. It reads past any damage but that of both superblocks.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, OpenError> {
        let place = Place::open(path.as_ref(), false)?;
        let place = place.ok_or_else(|| while_trying_to("open it")(rustix::io::Errno::NOENT))?;
        Survey::even_without_checkpoint(place.into_media(None)?).map(Self)
    }

    /// The version of the format.
    pub fn format_version(&self) -> u32 {
        crate::format::VERSION
    }

    /// The media that the log is on now.
    pub fn media(&self) -> MediaInfo {
        self.0.area.media.info()
    }

    /// What the log holds, by its own counts.
    pub fn status(&self) -> Status {
        let Survey { area, state, .. } = &self.0;
        let lanes = state.lanes.iter().map(|lane| (lane.name.clone(), lane.account));
        Status::new(&area.superblock, state.end, self.0.findings(), lanes, None)
    }

    /// Whether both checkpoints are lost. The log then cannot be opened for writing, its lanes
    /// have no names, and its backlog is all that the ring still holds, released or not.
    pub fn is_salvaged(&self) -> bool {
        self.0.salvaged
    }

    /// The bytes past the end that belong to appends which a crash cut off.
    pub fn torn_bytes(&self) -> u64 {
        self.0.torn_bytes
    }

    /// Reads and checks the backlog, in order. It ends at an error that is not damage.
    pub fn backlog(&self) -> impl Iterator<Item = io::Result<Entry<'_>>> {
        self.0.walk()
    }

    /// Writes damaged bytes as they are, with zeroes where the media cannot read them.
    pub fn copy_damage(&self, damage: &Damage, out: &mut dyn Write) -> io::Result<()> {
        copy_readable(&mut self.0.scanner(), damage.range.clone(), out)
    }
}
