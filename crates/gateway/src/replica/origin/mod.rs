//! This gateway as the origin of a replica. Its tasks share the [`inventory`]:
//!
//! - [`clock`] finds the lanes that Kafka has fallen behind on.
//! - A [`copier`] for each of those puts its records into the store.
//! - [`heartbeat`] says that the gateway lives, and what is released.
//! - [`reconciler`] surveys the store, copies [`parked`] blobs, and deletes what is released.
//!
//! None of them holds up an append or a lane, whatever the store does.

mod clock;
mod copier;
mod heartbeat;
mod inventory;
mod lag;
mod parked;
mod reconciler;
mod stored;
mod upload;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pmlog::{Lane, Log};
use tokio::sync::{Notify, Semaphore};
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::store::{self, Bucket, Folder};
use crate::blob_store::PART;
use crate::confirmations::Confirmations;
use crate::host;
use crate::parked::Parked;
use crate::settings::Settings;
use crate::staging::STAGING_DIR;
use crate::util::lock;
use inventory::Inventory;
pub(crate) use inventory::Usage;
use reconciler::Reconciler;

/// For the segments that are on their way.
const MEMORY: u64 = 96 << 20;
/// The parts of staged files that are on their way.
const STAGED_PARTS: usize = 4;
/// What Kafka gets to confirm a blob in once the gateway is stopping.
const LAST_CHANCE: Duration = Duration::from_millis(500);

pub(super) struct Origin {
    pub folder: Folder,
    pub inventory: Arc<Inventory>,
    log: Arc<Log>,
    parked: Arc<Parked>,
    confirmations: Arc<Confirmations>,
    staging_dir: PathBuf,
    host: String,
    progress_topic: Option<String>,
    /// `--replicate-after`.
    after: Mutex<Duration>,
    signals: Mutex<HashMap<Lane, Arc<Signal>>>,
    reading: tokio::sync::Mutex<()>,
    memory_size: u64,
    memory: Arc<Semaphore>,
    staged_parts: Arc<Semaphore>,
    /// Held while a heartbeat is on its way, so that none overtakes another.
    beating: tokio::sync::Mutex<()>,
    /// Asks for one ahead of its time.
    early_beat: Notify,
    reconciler: tokio::sync::Mutex<Reconciler>,
}

/// What tells a lane's copier to look at its lane.
#[derive(Default)]
pub(super) struct Signal {
    /// Requests wait for records before this position.
    wanted_until: AtomicU64,
    is_behind: AtomicBool,
    changed: Notify,
}

impl Signal {
    pub(super) fn want(&self, position: u64) {
        self.wanted_until.fetch_max(position.saturating_add(1), Ordering::SeqCst);
        if self.is_behind.load(Ordering::SeqCst) {
            self.changed.notify_one();
        }
    }
}

impl Origin {
    pub(super) fn new(
        bucket: Bucket,
        settings: &Settings,
        log: &Arc<Log>,
        parked: &Arc<Parked>,
        confirmations: &Arc<Confirmations>,
    ) -> Arc<Self> {
        let folder = Folder { bucket, log: log.status().id.to_string() };
        let limit = settings.forwarding.memory_limit.map_or(MEMORY, |bytes| bytes / 8);
        let memory_size = limit.clamp(PART as u64, MEMORY);
        Arc::new(Self {
            inventory: Arc::new(Inventory::new(folder.clone())),
            folder,
            log: Arc::clone(log),
            parked: Arc::clone(parked),
            confirmations: Arc::clone(confirmations),
            staging_dir: settings.storage.state_dir.join(STAGING_DIR),
            host: host::name(),
            progress_topic: settings.forwarding.progress_topic.clone(),
            after: settings.replication.after.into(),
            signals: Mutex::default(),
            reading: Default::default(),
            memory_size,
            memory: Arc::new(Semaphore::new(memory_size as usize)),
            staged_parts: Arc::new(Semaphore::new(STAGED_PARTS)),
            beating: Default::default(),
            early_beat: Notify::new(),
            reconciler: Default::default(),
        })
    }

    /// The tasks end with the guard.
    pub(super) fn start(self: &Arc<Self>) -> DropGuard {
        self.log.set_overflow(Arc::clone(&self.inventory) as _);
        let origin = Arc::clone(self);
        let stopped = CancellationToken::new();
        let tasks = async move {
            tokio::join!(origin.run_clock(), origin.run_heartbeat(), origin.run_reconciler())
        };
        store::spawn(stopped.clone().run_until_cancelled_owned(tasks)).detach();
        stopped.drop_guard()
    }

    pub(super) fn signal(&self, lane: Lane) -> Arc<Signal> {
        Arc::clone(lock(&self.signals).entry(lane).or_default())
    }

    pub(super) fn begin_shutdown(&self) {
        let mut after = lock(&self.after);
        *after = LAST_CHANCE.min(*after);
    }

    /// Once the lanes have stopped. A store that fails ends it at once.
    pub(super) async fn finish(self: Arc<Self>) {
        *lock(&self.after) = Duration::ZERO;
        while self.has_uncopied_backlog() && !self.inventory.is_store_failing() {
            sleep(Duration::from_millis(10)).await;
        }
        if !self.inventory.is_store_failing() {
            // The first round copies parked blobs, and the second deletes what the heartbeat releases.
            let mut reconciler = self.reconciler.lock().await;
            let _ =
                (reconciler.round(&self).await, self.beat().await, reconciler.round(&self).await);
        }
    }

    pub(super) fn has_uncopied_backlog(&self) -> bool {
        self.log.status().lanes.iter().enumerate().any(|(number, lane)| {
            let copied = self.inventory.copied(number, lane).map(|it| it.last.ordinals().end);
            copied.unwrap_or(lane.passed.records) < lane.passed.records + lane.backlog.records
        })
    }
}
