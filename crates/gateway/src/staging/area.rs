//! The staging folder: which files it has, the room that they take, and when each goes.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use pmlog::Tally;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::error::StagingError;
use super::file::Name;
use super::folder::Folder;
use super::kept::Kept;
use super::room::{Room, Share};
use crate::host;
use crate::util::text::counted;
use crate::util::{kill_point, lock};

/// The extension of a file that is arriving. No record names one.
pub(super) const PART: &str = ".part";
/// No later blob may come to show that a trouble is over.
const TROUBLE_MEMORY: Duration = Duration::from_secs(300);

pub(crate) struct Staging {
    pub(super) folder: Box<dyn Folder>,
    pub(super) room: Arc<Room>,
    /// The low half of the log's origin.
    pub(super) log: u64,
    kept: Mutex<BTreeMap<usize, Kept>>,
    /// Files that nobody needs. Deleting a large one takes too long for a request's thread.
    garbage: Mutex<Vec<(String, Share)>>,
    descriptors: Arc<Semaphore>,
    trouble: Mutex<Option<(String, Instant)>>,
    pub(super) sweeper: OnceLock<Thread>,
}

/// A file that is deleted unless it is [kept](Self::keep).
pub(super) struct Provisional {
    pub staging: Arc<Staging>,
    pub name: String,
    share: Option<Share>,
}

impl Provisional {
    pub(super) fn new(staging: &Arc<Staging>, name: String, share: Share) -> Self {
        Self { staging: Arc::clone(staging), name, share: Some(share) }
    }

    pub(super) fn share(&mut self) -> &mut Share {
        self.share.as_mut().expect("only its end takes the share")
    }

    /// The record at `position` names the file.
    pub(super) fn keep(mut self, name: Name, position: u64) {
        self.share().set_used(name.size);
        let share = self.share.take().expect("only its end takes the share");
        lock(&self.staging.kept).entry(name.lane).or_default().keep(name, position + 1, || share);
    }
}

impl Drop for Provisional {
    fn drop(&mut self) {
        if let Some(share) = self.share.take() {
            self.staging.discard(std::mem::take(&mut self.name), share);
        }
    }
}

impl Staging {
    /// Every record that the log has lies before `end`.
    ///
    /// A start reads no backlog, so it cannot know which files have a record. It keeps each until
    /// its lane has either read the record or passed `end` without meeting one.
    pub(super) fn new(
        folder: Box<dyn Folder>,
        room: Arc<Room>,
        log: u64,
        end: u64,
    ) -> io::Result<Arc<Self>> {
        let mut kept = BTreeMap::<_, Kept>::new();
        let mut foreign = 0;
        for file in folder.list()? {
            match Name::parse(&file) {
                Some(name) if name.log == log => {
                    kept.entry(name.lane).or_default().keep(name, end, || room.share(name.size));
                }
                Some(_) => foreign += 1,
                None if file.ends_with(PART) => folder.remove(&file)?,
                None => {}
            }
        }
        if foreign > 0 {
            tracing::warn!(
                "staging has {} of another log, which this gateway neither delivers \
                 nor deletes; `pmgate log export` saves them",
                counted(foreign, "blob")
            );
        }
        room.note_free_space(folder.free_space());
        Ok(Arc::new(Self {
            folder,
            room,
            log,
            kept: Mutex::new(kept),
            garbage: Mutex::default(),
            descriptors: Arc::new(Semaphore::new(host::room_for_staged_files() as usize)),
            trouble: Mutex::default(),
            sweeper: OnceLock::new(),
        }))
    }

    pub(crate) fn limit(&self) -> u64 {
        self.room.limit
    }

    /// What its files take or have reserved.
    pub(crate) fn disk_bytes(&self) -> u64 {
        self.room.taken()
    }

    /// The blobs of a lane that its cursor has not passed.
    pub(crate) fn waiting(&self, lane: usize, cursor: u64) -> Tally {
        lock(&self.kept).get(&lane).map(|kept| kept.waiting(cursor)).unwrap_or_default()
    }

    /// Why the latest blob was not staged, if it was not.
    pub(crate) fn trouble(&self) -> Option<String> {
        let trouble = lock(&self.trouble).clone();
        trouble.filter(|(_, at)| at.elapsed() < TROUBLE_MEMORY).map(|(trouble, _)| trouble)
    }

    /// Each failure passes through here, so that the operator hears of those that are not the
    /// vehicle's own.
    pub(crate) fn note_failure(&self, error: &StagingError) {
        use StagingError::{Damaged, OverShare, TooLarge};
        if !matches!(error, TooLarge(_) | OverShare(_) | Damaged) {
            let before = lock(&self.trouble).replace((error.to_string(), Instant::now()));
            if before.is_none_or(|(_, at)| at.elapsed() >= TROUBLE_MEMORY) {
                tracing::warn!("refusing large blobs: {error}");
            }
        }
    }

    pub(super) fn note_success(&self) {
        *lock(&self.trouble) = None;
    }

    /// Whether a blob of `len` bytes would find room now. It never blocks.
    pub(crate) fn check_room(&self, len: u64) -> Result<(), StagingError> {
        self.room.check(len, Instant::now())
    }

    /// The right to keep a file open while its bytes arrive.
    pub(super) fn descriptor(&self) -> Result<OwnedSemaphorePermit, StagingError> {
        let too_many = || StagingError::TooMany(host::room_for_staged_files(), "files arriving");
        Arc::clone(&self.descriptors).try_acquire_owned().map_err(|_| too_many())
    }

    /// A lane has read the record at `position`, which names the file.
    pub(crate) fn note_record(&self, name: Name, position: u64) {
        let share = || self.room.share(name.size);
        lock(&self.kept).entry(name.lane).or_default().keep(name, position + 1, share);
    }

    pub(super) fn discard(&self, name: String, share: Share) {
        lock(&self.garbage).push((name, share));
        self.sweeper.get().into_iter().for_each(Thread::unpark);
    }

    /// Deletes the garbage, and the files that the lanes' `cursors` have passed, once `save` has made
    /// the cursors durable. No deletion is synced: a file that comes back goes again.
    pub(super) fn sweep(&self, cursors: &[u64], save: impl FnOnce() -> bool) {
        let garbage = std::mem::take(&mut *lock(&self.garbage));
        garbage.into_iter().for_each(|(name, _share)| _ = self.delete(&name));

        let mut passed = Vec::new();
        for (&lane, kept) in lock(&self.kept).iter() {
            passed.extend(cursors.get(lane).into_iter().flat_map(|&it| kept.passed_by(it)));
        }
        if !passed.is_empty() && save() {
            kill_point("staging-sweep");
            for name in passed.into_iter().filter(|name| self.delete(&name.to_string())) {
                lock(&self.kept).entry(name.lane).or_default().remove(name);
            }
        }
        self.room.note_free_space(self.folder.free_space());
    }

    fn delete(&self, name: &str) -> bool {
        let Err(error) = self.folder.remove(name) else { return true };
        tracing::warn!("cannot delete the staged file {name}: {error}");
        false
    }
}
