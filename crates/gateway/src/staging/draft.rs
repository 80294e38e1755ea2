//! A blob on its way into staging: room is reserved, a draft is written and sealed, and a record
//! names it. Dropped at any step before that, it leaves nothing. All but the first step block.

use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;
use std::time::Instant;

use tokio::sync::OwnedSemaphorePermit;

use super::area::{PART, Provisional, Staging};
use super::error::StagingError;
use super::file::{Name, trailer};
use super::folder::{File, Section};
use crate::envelope::{Envelope, Payload, Summary};
use crate::hashing::Hasher;
use crate::util::kill_point;

/// The disk is given each of these as it comes, so the sync at the end finds little to do.
const WRITE_BACK: u64 = 2 << 20;
/// So much before that may have been in writing the last time, and still take memory.
const IN_WRITING: u64 = 16 << 20;
const READ_BUFFER: usize = 256 << 10;

/// Room for a blob whose file is yet to be made.
pub(crate) struct Reserved {
    part: Provisional,
    descriptor: OwnedSemaphorePermit,
}

pub(crate) struct Draft {
    file: Box<dyn File>,
    hasher: Hasher,
    place: Reserved,
}

/// A durable file that no record names yet.
pub(crate) struct Sealed {
    file: Provisional,
    name: Name,
    pub summary: Summary,
}

pub(super) fn len_of(parts: &[&[u8]]) -> u64 {
    parts.iter().map(|part| part.len() as u64).sum()
}

/// Writes `parts` at the end of a file that has `len`.
pub(super) fn append(file: &dyn File, len: u64, parts: &[&[u8]]) -> std::io::Result<()> {
    file.write_at(parts, len)?;
    let [from, to] = [len, len + len_of(parts)].map(|at| at - at % WRITE_BACK);
    if from < to {
        file.write_back(from.saturating_sub(IN_WRITING)..to);
    }
    Ok(())
}

fn visit(file: &dyn File, len: u64, mut visit: impl FnMut(&[u8])) -> std::io::Result<()> {
    let mut section = Section(file, 0..len);
    let mut buffer = vec![0; READ_BUFFER];
    while let read @ 1.. = section.read(&mut buffer)? {
        visit(&buffer[..read]);
    }
    Ok(())
}

impl Reserved {
    /// It never blocks. With no length, the blob pays as it comes.
    pub(crate) fn new(staging: &Arc<Staging>, len: Option<u64>) -> Result<Self, StagingError> {
        let descriptor = staging.descriptor()?;
        let mut share = staging.room.share(0);
        if let Some(len) = len {
            staging.check_room(len)?;
            share.reserve(len, Instant::now())?;
        }
        let name = format!("{:016x}{PART}", fastrand::u64(..));
        Ok(Self { part: Provisional::new(staging, name, share), descriptor })
    }

    pub(crate) fn create(self) -> Result<Draft, StagingError> {
        let file = self.part.staging.folder.create(&self.part.name)?;
        Ok(Draft { file, hasher: Hasher::default(), place: self })
    }

    /// Makes the draft of the first `len` bytes of the file `name`, which stays, and shows them to
    /// `check`.
    pub(super) fn link(
        self,
        name: &str,
        len: u64,
        mut check: impl FnMut(&[u8]),
    ) -> Result<Draft, StagingError> {
        let folder = &self.part.staging.folder;
        folder.link(name, &self.part.name)?;
        let file = folder.open(&self.part.name)?;
        let mut hasher = Hasher::default();
        visit(&*file, len, |bytes| {
            hasher.update(bytes);
            check(bytes);
        })?;
        Ok(Draft { file, hasher, place: self })
    }
}

impl Draft {
    pub(crate) fn len(&self) -> u64 {
        self.hasher.size()
    }

    pub(crate) fn summary(&self) -> Summary {
        self.hasher.summary()
    }

    pub(crate) fn write(&mut self, parts: &[&[u8]]) -> Result<(), StagingError> {
        self.place.part.share().take(len_of(parts), Instant::now())?;
        append(&*self.file, self.len(), parts)?;
        parts.iter().for_each(|part| self.hasher.update(part));
        Ok(())
    }

    /// Shows all of its bytes to `visitor`, piece by piece.
    pub(crate) fn visit(&self, visitor: impl FnMut(&[u8])) -> Result<(), StagingError> {
        Ok(visit(&*self.file, self.len(), visitor)?)
    }

    pub(crate) fn reader(&self) -> impl BufRead {
        BufReader::with_capacity(READ_BUFFER, Section(&*self.file, 0..self.len()))
    }

    /// Makes the file and its name durable. `lane` is the number of the lane that is to have its record.
    pub(crate) fn seal(self, lane: usize, envelope: Envelope<'_>) -> Result<Sealed, StagingError> {
        let summary = self.summary();
        let Self { file, place: Reserved { mut part, descriptor: _descriptor }, .. } = self;
        let staging = Arc::clone(&part.staging);
        let name = Name { log: staging.log, lane, nonce: fastrand::u64(..), size: summary.size };
        let text = name.to_string();
        let trailer =
            trailer(&Envelope { payload: Payload::Staged(summary, &text), ..envelope }.encode());
        file.write_at(&[&trailer], summary.size)?;
        file.set_len(summary.size + trailer.len() as u64)?;
        kill_point("staging-written");
        file.sync()?;
        // Or a stream of large blobs would push all else out of the page cache.
        file.write_back(0..summary.size);
        staging.folder.rename(&part.name, &text)?;
        part.name = text;
        staging.folder.sync()?;
        kill_point("staging-sealed");
        staging.note_success();
        Ok(Sealed { file: part, name, summary })
    }
}

impl Sealed {
    /// What its record's envelope must say.
    pub(crate) fn payload(&self) -> Payload<'_> {
        Payload::Staged(self.summary, &self.file.name)
    }

    /// The file's record has been given `position` in the log. From then on the file must be kept,
    /// durable record or not: a record whose sync fails can still come back.
    pub(crate) fn keep(self, position: u64) {
        self.file.keep(self.name, position);
    }
}
