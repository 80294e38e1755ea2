//! Puts the lanes' large blobs into the store, in the background and several at once.
//!
//! An object is named by its blob's id, so an upload that is repeated is harmless. A job ends only
//! when the store has the blob, or its staged file is lost.

mod attempt;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use pmlog::{LogId, Tally};
use thiserror::Error;
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::client::Brokers;
use super::dispatch::ports::{Event, Mailbox, Position, Reference, Value};
use super::dispatch::{Egress, Share};
use crate::blob_store::{AdaptiveTimeout, BlobStore, PART, StoreUrl};
use crate::envelope::Summary;
use crate::replica::store::{Folder, Object};
use crate::staging::{STAGING_DIR, StagedFile};
use crate::storage::{DAMAGED_DIR, StorageError, check_staged_here};
use crate::util::files::make_folder;
use crate::util::log_throttle::LogThrottle;
use crate::util::{background, kill_point, lock};
use attempt::{Attempt, Failure};

const AT_ONCE: usize = 16;
/// For the parts that are on their way.
const MEMORY: usize = 6 * PART;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
/// Uploads pay for the pace in such steps, between which the lanes have their turns.
const PACED_STEP: Duration = Duration::from_millis(20);

pub(super) struct Job {
    pub id: String,
    pub position: Position,
    pub is_priority: bool,
    pub source: Source,
}

pub(super) enum Source {
    /// With the file's name.
    Staged(String, Summary),
    /// The copy of another gateway's staged file.
    Replica(Folder, Object, Summary),
    Memory(Bytes),
}

/// Why a staged file cannot be uploaded now, and is not given up either.
#[derive(Debug, Error)]
enum StagedFileError {
    #[error("cannot read the staged file {path}: {cause}")]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("the staged file {path} is missing: {cause}")]
    MayBeElsewhere { path: PathBuf, cause: StorageError },
}

/// Where a gateway's own staged files are.
pub(super) struct Home {
    pub state_dir: PathBuf,
    pub log: LogId,
}

pub(crate) struct Uploader {
    store: Option<BlobStore>,
    /// `None` in a rescue.
    home: Option<Home>,
    stopped: CancellationToken,
    egress: Arc<Egress<Brokers>>,
    /// All uploads together have one share of the pace, as a lane has, and those of priority
    /// lanes another.
    shares: [tokio::sync::Mutex<Share>; 2],
    turns: Semaphore,
    memory: Arc<Semaphore>,
    timeout: AdaptiveTimeout,
    condition: Mutex<Condition>,
}

#[derive(Default)]
struct Condition {
    /// Why each job that is in trouble has not ended.
    troubles: BTreeMap<Position, String>,
    log_throttle: LogThrottle,
    stored: Tally,
}

impl Uploader {
    pub(super) fn new(
        store: Option<BlobStore>,
        home: Option<Home>,
        egress: &Arc<Egress<Brokers>>,
    ) -> Self {
        Self {
            store,
            home,
            stopped: CancellationToken::new(),
            egress: Arc::clone(egress),
            shares: [Share::new().into(), Share::new().into()],
            turns: Semaphore::new(AT_ONCE),
            memory: Arc::new(Semaphore::new(MEMORY)),
            timeout: AdaptiveTimeout::default(),
            condition: Mutex::default(),
        }
    }

    pub(crate) fn url(&self) -> Option<&StoreUrl> {
        self.store.as_ref().map(BlobStore::url)
    }

    /// Where the store has the blob `id`, once it does.
    pub(super) fn uri_of(&self, id: &str) -> Option<String> {
        Some(self.store.as_ref()?.uri_of(id))
    }

    /// Why the oldest blob that is in trouble is not in the store yet.
    pub(crate) fn trouble(&self) -> Option<String> {
        lock(&self.condition).troubles.values().next().cloned()
    }

    /// Since the gateway started.
    pub(crate) fn stored(&self) -> Tally {
        lock(&self.condition).stored
    }

    /// Answers [`Event::Stored`], unless there is no store.
    pub(super) fn start(self: &Arc<Self>, job: Job, mailbox: Mailbox) {
        let Some(store) = self.store.clone() else {
            let trouble = "a staged blob needs a store; start the gateway with --blob-store";
            return self.note_trouble(job.position, trouble.to_owned());
        };
        let uploader = Arc::clone(self);
        background::spawn(async move {
            let running = uploader.stopped.run_until_cancelled(uploader.run(&store, &job));
            let Some(value) = running.await else { return };
            uploader.end_trouble(job.position);
            mailbox.post(Event::Stored(job.position, value));
        });
    }

    /// Gives up its jobs, which then answer nothing.
    pub(super) fn stop(&self) {
        self.stopped.cancel();
    }

    fn home(&self) -> &Home {
        self.home.as_ref().expect("only a gateway's own lanes have staged files")
    }

    async fn run(self: &Arc<Self>, store: &BlobStore, job: &Job) -> Value {
        let mut pause = FIRST_PAUSE;
        loop {
            let turn = self.turns.acquire().await;
            let trouble = match (Attempt { uploader: self, store, job }).run().await {
                Ok(summary) => {
                    kill_point("store-uploaded");
                    let stored = &mut lock(&self.condition).stored;
                    *stored = *stored + Tally { records: 1, bytes: summary.size };
                    return Value::Stored(Arc::new(Reference {
                        uri: store.uri_of(&job.id),
                        summary,
                    }));
                }
                Err(Failure::Store(error)) => format!("cannot write to {}: {error}", store.url()),
                Err(Failure::Replica(error)) => {
                    format!("cannot read from the replica store: {error}")
                }
                Err(Failure::Lost(loss)) => return Value::Lost(loss.into()),
                Err(Failure::File(name, error)) => {
                    let uploader = Arc::clone(self);
                    let position = job.position;
                    match background::run(move || uploader.confirm_loss(&name, position, error))
                        .await
                    {
                        Ok(loss) => return Value::Lost(loss.into()),
                        Err(trouble) => trouble.to_string(),
                    }
                }
            };
            drop(turn);
            self.note_trouble(job.position, trouble);
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    /// Sets aside a staged file that is lost, and describes the loss. An error is a trouble that may pass.
    fn confirm_loss(
        &self,
        name: &str,
        position: Position,
        error: io::Error,
    ) -> Result<String, StagedFileError> {
        let Home { state_dir, log } = self.home();
        let path = state_dir.join(STAGING_DIR).join(name);
        let file = format!("the staged file {}", path.display());
        if !StagedFile::is_loss(&error) {
            return Err(StagedFileError::Unreadable { path, cause: error });
        } else if error.kind() == io::ErrorKind::NotFound {
            let checked = check_staged_here(state_dir, *log, position);
            return checked
                .map(|()| format!("{file} is missing"))
                .map_err(|cause| StagedFileError::MayBeElsewhere { path, cause });
        }
        let folder = state_dir.join(DAMAGED_DIR);
        Ok(match make_folder(&folder).and_then(|()| std::fs::rename(&path, folder.join(name))) {
            Ok(()) => format!("{file} is damaged: {error}. It is now in {}", folder.display()),
            Err(other) => format!("{file} is damaged: {error}. It cannot be set aside: {other}"),
        })
    }

    /// Returns when `--forward-rate` lets `bytes` go.
    async fn pay(&self, mut bytes: u64, is_priority: bool) {
        let pacer = &self.egress.pacer;
        while let Some(rate) = pacer.rate().filter(|_| bytes > 0) {
            let step = bytes.min(1 + (rate as f64 * PACED_STEP.as_secs_f64()) as u64);
            let mut share = self.shares[usize::from(is_priority)].lock().await;
            share.set_priority(is_priority);
            while let Err(wait) = pacer.pay(&mut share, step, Instant::now()) {
                sleep(wait.min(PACED_STEP)).await;
            }
            bytes -= step;
            if bytes == 0 {
                pacer.leave(&share);
            }
        }
    }

    fn note_trouble(&self, position: Position, trouble: String) {
        let mut condition = lock(&self.condition);
        condition.troubles.insert(position, trouble.clone());
        if condition.log_throttle.allow() {
            drop(condition);
            tracing::warn!("keeping large blobs until the store has them: {trouble}");
        }
    }

    fn end_trouble(&self, position: Position) {
        lock(&self.condition).troubles.remove(&position);
    }
}
