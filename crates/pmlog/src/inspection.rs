//! Reading a stopped log without changing it.

use std::iter::once;
use std::path::Path;
use std::{fmt, io};

use crate::error::while_trying_to;
use crate::media::LockedFile;
use crate::ring::{Survey, Window, walk_segment};
use crate::spill::{self, DiskFolder, Spill};
use crate::{Entry, History, MediaInfo, OpenError, Status};

/// A log as the next open would find it. While this lives, the log cannot be opened for writing.
pub struct Inspection {
    survey: Survey,
    spill: Spill,
}

impl Inspection {
    /// Opens the log at `path` read-only, with the folder of its spill, which need not exist.
    /// It reads past any damage but that of both superblocks.
    ///
    /// # Errors
    /// [`OpenError::Absent`] if nothing is at `path`, and [`OpenError::Locked`] if a writer has the
    /// log open. Another [`OpenError`] if the path holds no log that this version can read.
    pub fn open(path: impl AsRef<Path>, spill_dir: impl AsRef<Path>) -> Result<Self, OpenError> {
        let locked = LockedFile::open(path.as_ref(), false)?.ok_or(OpenError::Absent)?;
        let survey = Survey::even_without_checkpoint(locked.into_media(None)?)?;
        let spill =
            Spill::new(Box::new(DiskFolder(spill_dir.as_ref().into())), &survey.area.superblock);
        spill
            .discover(&survey.state.runs, survey.state.end)
            .map_err(while_trying_to("list its spill"))?;
        Ok(Self { survey, spill })
    }

    /// Reads every segment in a spill whose log is lost. Some records may have been released.
    ///
    /// # Errors
    /// If the folder cannot be listed. A segment that cannot be read yields an error as an item.
    pub fn spill_alone(
        spill_dir: impl AsRef<Path>,
    ) -> io::Result<impl Iterator<Item = io::Result<Entry<'static>>>> {
        Ok(spill::standalone(DiskFolder(spill_dir.as_ref().into()))?.flat_map(
            |opened| match opened {
                Ok((reader, lane)) => walk_segment(reader, lane, 0),
                Err(error) => Box::new(once(Err(error))),
            },
        ))
    }

    /// The version of the format.
    pub fn format_version(&self) -> u32 {
        crate::format::VERSION
    }

    /// The media that the log is on now.
    pub fn media(&self) -> MediaInfo {
        self.survey.area.media.info()
    }

    /// What the log holds, by its own counts.
    pub fn status(&self) -> Status {
        Status { spill_used: self.spill.size(), ..self.survey.status(&self.survey.area.superblock) }
    }

    /// Whether both checkpoints are lost. The log then cannot be opened for writing, its lanes
    /// have no names, and its backlog is all that the ring still holds, released or not.
    pub fn is_salvaged(&self) -> bool {
        self.survey.salvaged
    }

    /// How many bytes the file is shorter than its log. They count as damaged.
    pub fn cut_off_bytes(&self) -> u64 {
        self.survey.area.superblock.size().saturating_sub(self.survey.area.media.len())
    }

    /// The bytes past the end that belong to appends which a crash cut off.
    pub fn torn_bytes(&self) -> u64 {
        self.survey.torn_bytes
    }

    /// Reads every record that the ring and the spill still hold, released or not.
    pub fn history(&self) -> History<'_> {
        let Survey { area, state, .. } = &self.survey;
        History::new(Window::new(area, state.end, None), &state.runs, Some(&self.spill))
    }

    /// Reads and checks the backlog: the spill and then the ring, so each lane's in order. An
    /// error is a failure to read, which says nothing about the bytes.
    pub fn backlog(&self) -> impl Iterator<Item = io::Result<Entry<'_>>> {
        self.survey.walk_spill(&self.spill).chain(self.survey.walk())
    }
}

impl fmt::Debug for Inspection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inspection")
            .field("id", &self.survey.area.superblock.id)
            .field("end", &self.survey.state.end)
            .finish_non_exhaustive()
    }
}
