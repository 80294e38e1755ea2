//! One resumable upload: a file in staging, and a note of how much of it is durable.
//!
//! Invariants:
//! - The note's offset is written only after the bytes before that offset are synced.
//! - The file is cut back or written over only beyond the offset that the disk's note has.
//! - A blob is made of a second name of the file. So the upload stays whole until its note has the
//!   blob's id, and a finish that a crash cuts off can be made again.
//!
//! All that changes something here blocks.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::time::Instant;

use crc_fast::{CrcAlgorithm::Crc32Iscsi, Digest, checksum_combine};
use tokio::sync::OwnedSemaphorePermit;

use super::area::Staging;
use super::draft::{Draft, Reserved, append, len_of};
use super::error::StagingError;
use super::folder::{File, Folder};
use super::note::Note;
use super::room::Share;

pub(super) const EXTENSION: &str = ".upload";

pub(crate) struct Upload {
    pub id: String,
    pub note: Note,
    staging: Arc<Staging>,
    notes: Arc<dyn Folder>,
    /// `None` once the upload is finished or ended.
    share: Option<Share>,
    /// Whether the disk is known to have `note`.
    is_noted: bool,
    unsaved: Option<Unsaved>,
}

/// What a request has written beyond the note's offset.
struct Unsaved {
    file: Box<dyn File>,
    digest: Digest,
    len: u64,
    _descriptor: OwnedSemaphorePermit,
}

fn damaged_if_missing(error: io::Error) -> StagingError {
    if error.kind() == ErrorKind::NotFound { StagingError::Damaged } else { error.into() }
}

impl Upload {
    pub(super) fn new(
        id: String,
        note: Note,
        staging: &Arc<Staging>,
        notes: &Arc<dyn Folder>,
        share: Share,
    ) -> Self {
        Self {
            id,
            note,
            staging: Arc::clone(staging),
            notes: Arc::clone(notes),
            share: Some(share),
            // A note that a start has read may only be in the page cache.
            is_noted: false,
            unsaved: None,
        }
    }

    fn file_name(&self) -> String {
        format!("{}{EXTENSION}", self.id)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.share.is_some()
    }

    /// Whether all bytes are durable. The blob may still lack its record.
    pub(crate) fn is_complete(&self) -> bool {
        self.note.offset == self.note.terms.length
    }

    pub(crate) fn unsaved_bytes(&self) -> u64 {
        self.unsaved.as_ref().map_or(0, |unsaved| unsaved.len)
    }

    /// Makes a new upload durable.
    pub(crate) fn create(&mut self) -> Result<(), StagingError> {
        self.staging.folder.create(&self.file_name())?;
        self.staging.folder.sync()?;
        self.confirm()
    }

    /// Makes sure of the offset, before anyone is told it.
    pub(crate) fn confirm(&mut self) -> Result<(), StagingError> {
        if !self.is_noted {
            self.write_note(self.note.clone())?;
        }
        Ok(())
    }

    fn write_note(&mut self, note: Note) -> io::Result<()> {
        self.is_noted = false;
        note.write(&*self.notes, &self.id)?;
        self.note = note;
        self.is_noted = true;
        Ok(())
    }

    /// Reserves room for the rest, and opens the file for it.
    pub(crate) fn resume(&mut self) -> Result<(), StagingError> {
        self.confirm()?;
        let Note { offset, ref terms, .. } = self.note;
        let _descriptor = self.staging.descriptor()?;
        let file = self.staging.folder.open(&self.file_name()).map_err(damaged_if_missing)?;
        let share = self.share.as_mut().ok_or(StagingError::Damaged)?;
        if file.len()? < offset {
            return Err(StagingError::Damaged);
        }
        share.reserve(terms.length - offset, Instant::now())?;
        self.unsaved = Some(Unsaved { file, digest: Digest::new(Crc32Iscsi), len: 0, _descriptor });
        Ok(())
    }

    /// # Panics
    /// Unless it was [resumed](Self::resume).
    pub(crate) fn write(&mut self, parts: &[&[u8]]) -> Result<(), StagingError> {
        let (share, unsaved) =
            self.share.as_mut().zip(self.unsaved.as_mut()).expect("it was resumed");
        share.take(len_of(parts), Instant::now())?;
        append(&*unsaved.file, self.note.offset + unsaved.len, parts)?;
        parts.iter().for_each(|part| unsaved.digest.update(part));
        unsaved.len += len_of(parts);
        Ok(())
    }

    /// Makes what was written durable. After an error the upload is suspended, since a second sync
    /// would report success without the bytes.
    pub(crate) fn save(&mut self, now: u64) -> Result<(), StagingError> {
        let Some(unsaved) = self.unsaved.as_mut().filter(|it| it.len > 0) else { return Ok(()) };
        let len = std::mem::take(&mut unsaved.len);
        let added = unsaved.digest.finalize_reset();
        let mut note = self.note.clone();
        note.checksum = checksum_combine(Crc32Iscsi, note.checksum, added, len);
        note.offset += len;
        note.changed = now;
        if let Err(error) = unsaved.file.sync().and_then(|()| self.write_note(note)) {
            self.suspend();
            return Err(error.into());
        }
        self.staging.note_success();
        Ok(())
    }

    /// Closes the file, and drops what is not saved.
    pub(crate) fn suspend(&mut self) {
        if let Some(unsaved) = self.unsaved.take().filter(|_| self.is_noted) {
            // If this fails, the next request writes over those bytes.
            let _ = unsaved.file.set_len(self.note.offset);
        }
        self.share.iter_mut().for_each(|share| share.set_used(self.note.offset));
    }

    /// The blob of an upload that is complete. It reads all of it.
    pub(crate) fn draft(&mut self) -> Result<Draft, StagingError> {
        self.confirm()?;
        let mut digest = Digest::new(Crc32Iscsi);
        let linked = Reserved::new(&self.staging, None)?.link(
            &self.file_name(),
            self.note.offset,
            |bytes| digest.update(bytes),
        );
        match linked {
            Err(StagingError::Failed(error)) => Err(damaged_if_missing(error)),
            Ok(draft)
                if (draft.len(), digest.finalize()) != (self.note.offset, self.note.checksum) =>
            {
                Err(StagingError::Damaged)
            }
            other => other,
        }
    }

    /// The blob's record is durable. After an error the upload stays open, and knows its id.
    pub(crate) fn finish(&mut self, id: String, now: u64) -> io::Result<()> {
        self.note.terms.headers.clear();
        self.note.id = Some(id);
        self.note.changed = now;
        self.note_finish()
    }

    pub(super) fn note_finish(&mut self) -> io::Result<()> {
        if self.note.id.is_some() && self.is_open() {
            self.write_note(self.note.clone())?;
            self.discard_file();
        }
        Ok(())
    }

    /// Forgets the upload for good.
    pub(crate) fn end(&mut self) -> io::Result<()> {
        self.is_noted = false;
        forget(&*self.notes, &self.id)?;
        self.discard_file();
        Ok(())
    }

    /// Ends the upload without waiting for a disk. A crash can bring the upload back.
    pub(crate) fn discard_file(&mut self) {
        self.unsaved = None;
        if let Some(share) = self.share.take() {
            self.staging.discard(self.file_name(), share);
        }
    }
}

pub(super) fn forget(notes: &dyn Folder, id: &str) -> io::Result<()> {
    notes.remove(id)?;
    notes.sync()
}
