//! All resumable uploads: their bounds, who holds each, and their expiry.
//!
//! An unfinished one is in memory. A finished one is only its note, which is read on demand.

use std::collections::HashMap;
use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::{OwnedMutexGuard, watch};

use super::area::Staging;
use super::error::StagingError;
use super::folder::Folder;
use super::note::{Note, Terms};
use super::upload::{EXTENSION, Upload, forget};
use crate::util::lock;

const MOST_OPEN: usize = 10_000;
const MOST_OF_A_VEHICLE: usize = 32;
const MOST_FINISHED: usize = 100_000;
const ID_BYTES: usize = 16;

pub(crate) struct Uploads {
    staging: Arc<Staging>,
    notes: Arc<dyn Folder>,
    pub(super) expiry: Duration,
    open: Mutex<HashMap<String, Entry>>,
    pub expired: AtomicU64,
    /// Those that have closed since their notes were last listed.
    closed: AtomicU64,
}

/// Apart from the upload, which a request may hold for long.
struct Entry {
    vehicle: String,
    stream: String,
    length: u64,
    offset: u64,
    changed: u64,
    has_id: bool,
    upload: Arc<tokio::sync::Mutex<Upload>>,
    wanted: watch::Sender<()>,
}

/// An upload that one request has to itself.
pub(crate) struct Held {
    uploads: Arc<Uploads>,
    upload: OwnedMutexGuard<Upload>,
    /// Changes when a later request wants the upload.
    pub wanted: watch::Receiver<()>,
}

impl Entry {
    fn new(upload: Upload) -> Self {
        let Note { terms: Terms { vehicle, stream, length, .. }, offset, changed, .. } =
            &upload.note;
        Self {
            vehicle: vehicle.clone(),
            stream: stream.clone(),
            length: *length,
            offset: *offset,
            changed: *changed,
            has_id: false,
            upload: Arc::new(upload.into()),
            wanted: watch::Sender::new(()),
        }
    }
}

impl Uploads {
    /// The unfinished uploads are those with a file in staging.
    pub(super) fn new(
        staging: &Arc<Staging>,
        notes: Arc<dyn Folder>,
        expiry: Duration,
    ) -> io::Result<Arc<Self>> {
        // A kill may have left the note of a finished upload unsynced. Sync the notes first, since
        // that upload's file is about to be deleted.
        notes.sync()?;
        let mut open = HashMap::new();
        for file in staging.folder.list()? {
            let Some(id) = file.strip_suffix(EXTENSION) else { continue };
            let Some(note) = Note::read(&*notes, id)?.filter(|note| note.id.is_none()) else {
                staging.folder.remove(&file)?;
                continue;
            };
            let share = staging.room.share(note.offset);
            open.insert(
                id.to_owned(),
                Entry::new(Upload::new(id.to_owned(), note, staging, &notes, share)),
            );
        }
        Ok(Arc::new(Self {
            staging: Arc::clone(staging),
            notes,
            expiry,
            open: Mutex::new(open),
            expired: AtomicU64::new(0),
            closed: AtomicU64::new(0),
        }))
    }

    pub(crate) fn count(&self) -> u64 {
        lock(&self.open).len() as u64
    }

    /// When an upload expires unless it changes, in Unix milliseconds.
    pub(crate) fn expiry_of(&self, note: &Note) -> u64 {
        note.changed + self.expiry.as_millis() as u64
    }

    fn has_expired(&self, changed: u64, now: u64) -> bool {
        now.saturating_sub(changed) > self.expiry.as_millis() as u64
    }

    fn check_bounds(&self, open: &HashMap<String, Entry>, new: &Terms) -> Result<(), StagingError> {
        let limit = self.staging.limit();
        let own = open.values().filter(|entry| entry.vehicle == new.vehicle);
        let (count, bytes) = own.fold((0, new.length), |(n, sum), it| (n + 1, sum + it.length));
        if count >= MOST_OF_A_VEHICLE {
            Err(StagingError::OverShare(format!("are at the limit of {MOST_OF_A_VEHICLE}")))
        } else if count > 0 && bytes > limit / 4 {
            Err(StagingError::OverShare(format!(
                "would exceed {} bytes, a quarter of --staging-size",
                limit / 4
            )))
        } else if open.len() >= MOST_OPEN {
            Err(StagingError::TooMany(MOST_OPEN as u64, "unfinished uploads"))
        } else if open.values().map(|entry| entry.offset).sum::<u64>() > limit / 2 {
            Err(StagingError::FullOfUploads(limit))
        } else {
            Ok(())
        }
    }

    /// Admits a new upload, and reserves its length. It never blocks: the upload is durable only
    /// after [`Upload::create`].
    pub(crate) fn admit(self: &Arc<Self>, terms: Terms, now: u64) -> Result<Held, StagingError> {
        let mut id = [0; ID_BYTES];
        aws_lc_rs::rand::fill(&mut id).map_err(|_| io::Error::other("no random bytes"))?;
        let id = hex::encode(id);
        let mut open = lock(&self.open);
        if terms.length <= self.staging.limit() {
            self.check_bounds(&open, &terms)?;
        }
        self.staging.check_room(terms.length)?;
        let mut share = self.staging.room.share(0);
        share.reserve(terms.length, Instant::now())?;
        let upload =
            Upload::new(id.clone(), Note::new(terms, now), &self.staging, &self.notes, share);
        let entry = open.entry(id).insert_entry(Entry::new(upload));
        Ok(self.try_hold(entry.get()).expect("nobody else knows the upload"))
    }

    fn try_hold(self: &Arc<Self>, entry: &Entry) -> Option<Held> {
        let upload = Arc::clone(&entry.upload).try_lock_owned().ok()?;
        Some(Held { uploads: Arc::clone(self), upload, wanted: entry.wanted.subscribe() })
    }

    /// Takes over an unfinished upload of this vehicle and stream, once the request that has it has
    /// saved its bytes.
    pub(crate) async fn hold(
        self: &Arc<Self>,
        vehicle: &str,
        stream: &str,
        id: &str,
    ) -> Option<Held> {
        let (upload, wanted) = {
            let open = lock(&self.open);
            let entry = open.get(id).filter(|it| it.vehicle == vehicle && it.stream == stream)?;
            entry.wanted.send_replace(());
            (Arc::clone(&entry.upload), entry.wanted.subscribe())
        };
        let held = Held { uploads: Arc::clone(self), upload: upload.lock_owned().await, wanted };
        (held.is_open() && !self.has_expired(held.note.changed, crate::util::unix_millis()))
            .then_some(held)
    }

    /// Those of the uploads that nobody holds.
    fn hold_all(self: &Arc<Self>, is_wanted: impl Fn(&Entry) -> bool) -> Vec<Held> {
        lock(&self.open)
            .values()
            .filter(|it| is_wanted(it))
            .filter_map(|it| self.try_hold(it))
            .collect()
    }

    /// The uploads that have all their bytes, and no record.
    pub(crate) fn complete(self: &Arc<Self>) -> Vec<Held> {
        self.hold_all(|entry| entry.offset == entry.length && !entry.has_id)
    }

    /// The note of a finished upload of this vehicle and stream. It blocks.
    pub(crate) fn finished(
        &self,
        vehicle: &str,
        stream: &str,
        id: &str,
    ) -> io::Result<Option<Note>> {
        // It is about to be the name of a file.
        if id.len() != 2 * ID_BYTES || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Ok(None);
        }
        Ok(Note::read(&*self.notes, id)?.filter(|note| {
            (&note.terms.vehicle[..], &note.terms.stream[..]) == (vehicle, stream)
                && note.id.is_some()
                && !self.has_expired(note.changed, crate::util::unix_millis())
        }))
    }

    /// For an upload that [`finished`](Self::finished) has found. It blocks.
    pub(crate) fn forget(&self, id: &str) -> io::Result<()> {
        forget(&*self.notes, id)
    }

    /// Ends the unfinished uploads that have been idle for too long. Their notes go later.
    pub(super) fn expire(self: &Arc<Self>, now: u64) {
        for mut held in self.hold_all(|entry| self.has_expired(entry.changed, now)) {
            held.discard_file();
            self.expired.fetch_add(1, Relaxed);
        }
    }

    /// Writes the notes of finishes that the disk has refused so far.
    pub(super) fn retry_finishes(self: &Arc<Self>) {
        for mut held in self.hold_all(|entry| entry.has_id) {
            // The first failure has been reported.
            let _ = held.note_finish();
        }
    }

    /// Whether so many have finished that their notes should be counted again.
    pub(super) fn has_many_notes(&self) -> bool {
        self.closed.load(Relaxed) > MOST_FINISHED as u64 / 10
    }

    /// Deletes the notes that have expired, and the oldest of too many.
    pub(super) fn prune_notes(&self, now: u64) -> io::Result<()> {
        self.closed.store(0, Relaxed);
        let mut names = self.notes.list()?;
        // After the listing: an upload is open before it has a note.
        names.retain(|name| !lock(&self.open).contains_key(name.trim_end_matches(".draft")));
        let mut notes =
            Vec::from_iter(names.iter().filter_map(|it| Some((self.notes.modified(it).ok()?, it))));
        notes.sort_unstable();
        let excess = notes.len().saturating_sub(MOST_FINISHED);
        let expired = notes.partition_point(|&(changed, _)| self.has_expired(changed, now));
        notes[..excess.max(expired)].iter().try_for_each(|(_, name)| self.notes.remove(name))
    }
}

impl Deref for Held {
    type Target = Upload;

    fn deref(&self) -> &Upload {
        &self.upload
    }
}

impl DerefMut for Held {
    fn deref_mut(&mut self) -> &mut Upload {
        &mut self.upload
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut open = lock(&self.uploads.open);
        if !self.upload.is_open() {
            self.uploads.closed.fetch_add(open.remove(&self.upload.id).is_some().into(), Relaxed);
        } else if let Some(entry) = open.get_mut(&self.upload.id) {
            entry.offset = self.upload.note.offset;
            entry.changed = self.upload.note.changed;
            entry.has_id = self.upload.note.id.is_some();
        }
    }
}
