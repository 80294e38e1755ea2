//! The way out of the log: a thread and a cursor for each topic, and producers that they share.
//!
//! A blob is released from the log only when a broker has given its offset, or it is parked.
//! Whatever else happens, the blob is sent again, in order, for as long as it takes.
//!
//! [`dispatch`] makes every decision, and does no I/O. [`backlog`] gives it the log, [`client`]
//! gives it Kafka, the [`uploader`] gives it the blob store, and a [`lane`] runs it. A [`rescue`] runs
//! it on the replica of another gateway's log.

mod backlog;
mod blobs;
mod budget;
mod client;
mod condition;
mod context;
mod control;
mod dispatch;
mod exceptions;
mod hints;
mod lane;
mod lending;
mod order;
mod rescue;
mod rewind;
mod uploader;

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::{self, JoinHandle};

use arc_swap::ArcSwap;
use pmlog::{LaneError, Log};
use tokio_util::sync::CancellationToken;

use crate::blob_store::BlobStore;
use crate::confirmations::Confirmations;
use crate::kafka::Kafka;
use crate::parked::Parked;
use crate::replica::Replica;
use crate::replica::store::Bucket;
use crate::settings::{Forwarding, Limits, Settings, SettingsError, Storage};
use crate::staging::Staging;
use crate::trace::Trace;
use crate::util::lock;
use budget::Budget;
use client::Brokers;
pub use condition::LaneState;
use context::{LaneContext, LaneSettings};
pub(crate) use control::Control;
pub(crate) use dispatch::Delivered;
pub(crate) use dispatch::EARLIEST_PLAUSIBLE;
pub use dispatch::Limit;
use dispatch::ports::{Cluster, Reach};
use dispatch::{Egress, Pacer};
use hints::Hints;
use lane::Lane;
use lending::Policy;
use order::RedirectError;
pub(crate) use order::{Rewind, RewindError, Rewound};
pub(crate) use rescue::RescuerStatus;
pub use rescue::{ReplicaReport, Rescue, RescueReport};
use rescue::{Rescuer, Watch};
use rewind::Repeats;
pub use rewind::rewound_until;
use uploader::Home;
pub(crate) use uploader::Uploader;

/// The folder of the lanes' hints and notes, within the state directory.
pub const PROGRESS_DIR: &str = "progress";

struct LaneThread {
    control: Arc<Control>,
    thread: JoinHandle<()>,
}

/// Where blobs lie, besides the log, and who waits for them.
pub(crate) struct Dependencies {
    pub parked: Arc<Parked>,
    pub staging: Arc<Staging>,
    pub store: Option<BlobStore>,
    pub has_replica: bool,
    pub confirmations: Arc<Confirmations>,
    pub trace: Arc<Trace>,
}

pub(crate) struct Forwarder {
    context: Arc<LaneContext>,
    egress: Arc<Egress<Brokers>>,
    lanes: Mutex<HashMap<pmlog::Lane, LaneThread>>,
    /// Under `--rescue-after`.
    rescuer: OnceLock<(Arc<Rescuer>, JoinHandle<()>)>,
    rescues_stopped: CancellationToken,
}

impl Forwarder {
    /// Whether the Kafka client takes these settings.
    pub(crate) fn check(settings: &Forwarding) -> Result<(), SettingsError> {
        Brokers::check(&settings.kafka, settings.progress_topic.is_some())
            .map_err(|problem| SettingsError(format!("-X: {problem}")))
    }

    /// Starts every lane of the log, whether or not a stream [leads to it](Self::set_routes).
    pub(crate) fn start(
        log: &Arc<Log>,
        Forwarding { kafka, progress_topic, rate, memory_limit, .. }: Forwarding,
        storage: &Storage,
        limits: &Limits,
        Dependencies { parked, staging, store, has_replica, confirmations, trace }: Dependencies,
    ) -> io::Result<Self> {
        let brokers = Brokers::new(kafka.clone(), progress_topic.clone())?;
        let tuning = brokers.tuning(limits);
        let egress = Arc::new(Egress::new(brokers, tuning, rate));
        let home = Home { state_dir: storage.state_dir.clone(), log: log.status().origin };
        let uploader = Uploader::new(store, Some(home), &egress);
        let context = LaneContext {
            log: Arc::clone(log),
            parked,
            staging,
            has_replica,
            confirmations,
            uploader: Arc::new(uploader),
            budget: Budget::within(memory_limit).into(),
            trace,
            settings: ArcSwap::from_pointee(LaneSettings {
                lending: Policy::new(&log.status(), storage.spill_size > 0, kafka.compresses()),
                may_make_topics: kafka.may_make_topics(),
                reserve: 0,
            }),
            hints_folder: storage.state_dir.join(PROGRESS_DIR),
            progress_topic,
            known_topics: Mutex::default(),
        };
        let forwarder = Self {
            context: Arc::new(context),
            egress,
            lanes: Mutex::default(),
            rescuer: OnceLock::new(),
            rescues_stopped: CancellationToken::new(),
        };
        forwarder.start_new_lanes().map(|()| forwarder)
    }

    /// Has a thread deliver the replicas of silent gateways, if the settings ask for that. They share
    /// the lanes' pace and memory.
    pub(crate) fn start_rescues(
        &self,
        settings: &Settings,
        bucket: Bucket,
        blob_store: Option<BlobStore>,
        replica: &Arc<Replica>,
    ) -> io::Result<()> {
        let Some(after) = settings.replication.rescue_after else { return Ok(()) };
        let LaneContext { log, budget, trace, .. } = &*self.context;
        let pacer = Arc::clone(&self.egress.pacer);
        let rescuer = Arc::new(Rescuer::new(
            bucket,
            settings,
            blob_store,
            pacer,
            Arc::clone(budget),
            Arc::clone(trace),
        ));
        let own = Arc::clone(&rescuer);
        let egress = Arc::clone(&self.egress);
        let replica = Arc::downgrade(replica);
        let own_log = log.status().id.to_string();
        let stop = self.rescues_stopped.clone();
        let thread = thread::Builder::new().name("rescuer".into()).spawn(move || {
            let watch = Watch { rescuer: &own, own_log: &own_log, after, stop: &stop };
            let reaches_kafka = || !matches!(egress.cluster.reach(), Reach::Down(_));
            watch.run(reaches_kafka, || replica.upgrade().iter().for_each(|it| it.look_again()));
        })?;
        self.rescuer.get_or_init(|| (rescuer, thread));
        Ok(())
    }

    /// Leaves a rescue that is under way to the other gateways.
    pub(crate) fn stop_rescues(&self) {
        self.rescues_stopped.cancel();
    }

    pub(crate) fn rescues(&self) -> RescuerStatus {
        self.rescuer.get().map(|(rescuer, _)| rescuer.status()).unwrap_or_default()
    }

    /// `routed` has the lanes that streams lead to, and whether each has priority. `reserve` is the
    /// part of the ring that is for those.
    pub(crate) fn set_routes(&self, routed: &HashMap<pmlog::Lane, bool>, reserve: u64) {
        self.context.settings.rcu(|settings| LaneSettings { reserve, ..**settings });
        for (lane, lane_thread) in lock(&self.lanes).iter() {
            lane_thread.control.set_route(routed.get(lane).copied());
        }
    }

    /// Has the lanes go on with new producers, which read their certificates afresh.
    pub(crate) fn reconfigure(&self, kafka: &Kafka, limits: &Limits) {
        self.context.settings.rcu(|settings| LaneSettings {
            lending: if kafka.compresses() {
                settings.lending.with_compression()
            } else {
                settings.lending
            },
            may_make_topics: kafka.may_make_topics(),
            ..**settings
        });
        if let Some((rescuer, _)) = self.rescuer.get() {
            rescuer.reconfigure(kafka, limits);
        }
        self.egress.reconfigure(|brokers| {
            brokers.set_properties(kafka.clone());
            brokers.tuning(limits)
        });
    }

    /// Why the latest attempt to get a token for Kafka failed, if it did.
    pub(crate) fn token_trouble(&self) -> Option<String> {
        self.egress.cluster.tokens().trouble()
    }

    pub(crate) fn start_new_lanes(&self) -> io::Result<()> {
        let LaneContext { log, hints_folder, known_topics, .. } = &*self.context;
        let mut new = Vec::new();
        for (number, found) in log.status().lanes.into_iter().enumerate() {
            // A lane that runs has taken its cursor.
            let Some(cursor) = log.cursor(found.lane) else { continue };
            let hints = Hints::load(hints_folder, log, number);
            // All of these are known before any lane could have one made.
            lock(known_topics).extend(hints.topics().iter().cloned());
            new.push((number, found, cursor, hints));
        }
        for (number, found, cursor, hints) in new {
            let redirect = Some(found.note).filter(|topic| !topic.is_empty());
            if let Some(to) = &redirect {
                tracing::warn!("the lane {} is redirected to {to}", found.name);
            }
            let control = Arc::new(Control::new(redirect));
            let repeats = Repeats::load(hints_folder, log, number, &control);
            let context = Arc::clone(&self.context);
            let egress = Arc::clone(&self.egress);
            let lane =
                Lane { number, name: found.name, context, control: Arc::clone(&control), hints };
            let run = move || lane.run(cursor, repeats, &egress);
            let thread = thread::Builder::new().name("lane".into()).spawn(run)?;
            lock(&self.lanes).insert(found.lane, LaneThread { control, thread });
        }
        Ok(())
    }

    pub(crate) fn control(&self, lane: pmlog::Lane) -> Option<Arc<Control>> {
        lock(&self.lanes).get(&lane).map(|lane_thread| Arc::clone(&lane_thread.control))
    }

    pub(crate) fn controls(&self) -> Vec<Arc<Control>> {
        lock(&self.lanes).values().map(|lane_thread| Arc::clone(&lane_thread.control)).collect()
    }

    /// Sends the lane's blobs to another topic, or with `None` to its own again. The log keeps the
    /// order as the lane's note, so the redirect outlasts a restart.
    pub(crate) fn redirect(
        &self,
        lane: pmlog::Lane,
        topic: Option<String>,
    ) -> Result<(), RedirectError> {
        if topic.is_some() && topic == self.context.progress_topic {
            return Err(RedirectError::ProgressTopic);
        }
        self.context.log.set_note(lane, topic.as_deref().unwrap_or_default()).map_err(|error| {
            match error {
                LaneError::Failed(failure) => RedirectError::Disk(failure),
                other => RedirectError::Lane(other),
            }
        })?;
        if let Some(control) = self.control(lane) {
            control.set_redirect(topic);
        }
        Ok(())
    }

    pub(crate) fn pacer(&self) -> &Pacer {
        &self.egress.pacer
    }

    pub(crate) fn uploader(&self) -> &Uploader {
        &self.context.uploader
    }

    pub(crate) fn producers(&self) -> usize {
        self.egress.producers()
    }

    /// Tells the lanes to stop, and does not wait for them.
    pub(crate) fn stop(&self) {
        self.stop_rescues();
        self.controls().iter().for_each(|control| control.stop());
    }

    pub(crate) fn has_stopped(&self) -> bool {
        lock(&self.lanes).values().all(|lane_thread| lane_thread.thread.is_finished())
            && self.rescuer.get().is_none_or(|(_, thread)| thread.is_finished())
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        self.stop();
    }
}
