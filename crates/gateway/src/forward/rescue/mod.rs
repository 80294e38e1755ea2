//! Delivers the replica of another gateway's log, with the lanes' own dispatcher.
//!
//! A rescue is harmless at any time: the origin may live, and other rescuers may run.
//! - At least once, each sender goes in order from a place before which Kafka has everything. So they
//!   only repeat each other.
//! - Exactly once, a rescuer takes the origin's transactional id and progress. Kafka lets only the
//!   latest of them commit, and each goes on from the last commit.
//! - The [`claim`] only saves work, and no clock is trusted.

mod assignment;
mod backlog;
mod claim;
mod command;
mod lane;
mod log_rescue;
mod round;
mod survey;
mod watch;

use std::sync::{Arc, Mutex};

use arc_swap::ArcSwap;
use pmlog::Tally;

use super::budget::Budget;
use super::dispatch::Pacer;
use crate::blob_store::BlobStore;
use crate::host;
use crate::kafka::Kafka;
use crate::replica::store::Bucket;
use crate::settings::{Limits, Settings};
use crate::trace::Trace;
use crate::util::lock;
pub use command::{ReplicaReport, Rescue, RescueReport};
pub(super) use watch::Watch;

/// What all rescues of one process share.
pub(crate) struct Rescuer {
    bucket: Bucket,
    /// What its claims call it.
    name: String,
    settings: ArcSwap<(Kafka, Limits)>,
    /// For a log whose heartbeat is lost.
    progress_topic: Option<String>,
    blob_store: Option<BlobStore>,
    pacer: Arc<Pacer>,
    budget: Arc<Budget>,
    trace: Arc<Trace>,
    status: Mutex<RescuerStatus>,
}

/// What a rescuer is doing, and has done since it was made.
#[derive(Clone, Default)]
pub(crate) struct RescuerStatus {
    pub log: Option<String>,
    pub trouble: Option<String>,
    pub delivered: Tally,
    pub lost: u64,
}

impl Rescuer {
    pub(super) fn new(
        bucket: Bucket,
        settings: &Settings,
        blob_store: Option<BlobStore>,
        pacer: Arc<Pacer>,
        budget: Arc<Budget>,
        trace: Arc<Trace>,
    ) -> Self {
        Self {
            bucket,
            name: format!("{} {:08x}", host::name(), fastrand::u32(..)),
            settings: ArcSwap::from_pointee((settings.kafka().clone(), settings.limits)),
            progress_topic: settings.forwarding.progress_topic.clone(),
            blob_store,
            pacer,
            budget,
            trace,
            status: Mutex::default(),
        }
    }

    /// For the rescues that begin from now on.
    pub(super) fn reconfigure(&self, kafka: &Kafka, limits: &Limits) {
        self.settings.store((kafka.clone(), *limits).into());
    }

    pub(crate) fn status(&self) -> RescuerStatus {
        lock(&self.status).clone()
    }
}
