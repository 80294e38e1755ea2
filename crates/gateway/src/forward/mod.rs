//! The way out of the log: a thread, a cursor and a producer for each topic.
//!
//! A blob is released from the log only when a broker has given its offset, or it is parked.
//! Whatever else happens, it is sent again, in order, for as long as it takes.

mod backlog;
mod blob;
mod control;
mod lane;
mod order;
mod pacer;
mod partitions;
mod producer;
mod progress;
mod properties;
mod refusals;
mod session;
mod transaction;

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use pmlog::{LaneError, Log};

use crate::confirmations::Confirmations;
use crate::lock;
use crate::parked::Parked;
use crate::settings::{Forwarding, Kafka};
pub(crate) use blob::EARLIEST_PLAUSIBLE;
pub(crate) use control::Control;
pub use control::LaneState;
use lane::Lane;
use pacer::Pacer;
pub use properties::client_config;
pub(crate) use properties::{check_property, compresses, property_name};

/// What all lanes have in common.
struct Shared {
    log: Arc<Log>,
    kafka: Kafka,
    progress_topic: Option<String>,
    pacer: Pacer,
    parked: Arc<Parked>,
    confirmations: Arc<Confirmations>,
}

struct Running {
    control: Arc<Control>,
    thread: JoinHandle<()>,
}

pub(crate) struct Forwarder {
    shared: Arc<Shared>,
    lanes: Mutex<HashMap<pmlog::Lane, Running>>,
}

impl Forwarder {
    /// Whether a producer can be made at all. Only then does librdkafka read its certificates and
    /// check its properties against each other.
    pub(crate) fn check(settings: &Forwarding) -> Result<(), String> {
        let mut config =
            properties::producer_config(&settings.kafka, settings.progress_topic.as_deref());
        config.remove("bootstrap.servers");
        producer::Producer::new(&config, "").map(drop).map_err(|error| error.to_string())
    }

    /// Starts every lane of the log, whether or not it is among those `routed` to in this run.
    pub(crate) fn start(
        log: &Arc<Log>,
        routed: &[pmlog::Lane],
        Forwarding { kafka, progress_topic, rate }: Forwarding,
        parked: &Arc<Parked>,
        confirmations: &Arc<Confirmations>,
    ) -> io::Result<Self> {
        let (log, parked, confirmations) =
            (Arc::clone(log), Arc::clone(parked), Arc::clone(confirmations));
        let shared =
            Shared { log, kafka, progress_topic, pacer: Pacer::new(rate), parked, confirmations };
        let forwarder = Self { shared: Arc::new(shared), lanes: Mutex::default() };
        forwarder.start_new_lanes(routed).map(|()| forwarder)
    }

    pub(crate) fn start_new_lanes(&self, routed: &[pmlog::Lane]) -> io::Result<()> {
        for found in self.shared.log.status().lanes {
            // A lane that runs has taken its cursor.
            let Some(cursor) = self.shared.log.cursor(found.lane) else { continue };
            let redirect = Some(found.note).filter(|topic| !topic.is_empty());
            redirect
                .as_ref()
                .inspect(|to| tracing::warn!("the lane {} is redirected to {to}", found.name));
            let control = Arc::new(Control::new(routed.contains(&found.lane), redirect));
            let lane =
                Lane::new(found.name, Arc::clone(&self.shared), cursor, Arc::clone(&control));
            let thread = thread::Builder::new().name("lane".into()).spawn(|| lane.run())?;
            lock(&self.lanes).insert(found.lane, Running { control, thread });
        }
        Ok(())
    }

    pub(crate) fn control(&self, lane: pmlog::Lane) -> Option<Arc<Control>> {
        lock(&self.lanes).get(&lane).map(|running| Arc::clone(&running.control))
    }

    pub(crate) fn controls(&self) -> Vec<Arc<Control>> {
        lock(&self.lanes).values().map(|running| Arc::clone(&running.control)).collect()
    }

    /// Sends the lane's blobs to another topic, or with `None` to its own again. The log keeps the
    /// order as the lane's note, so it outlasts a restart.
    pub(crate) fn redirect(&self, lane: pmlog::Lane, topic: Option<String>) -> Result<(), String> {
        if topic.is_some() && topic == self.shared.progress_topic {
            return Err("that is the progress topic".to_owned());
        }
        self.shared.log.set_note(lane, topic.as_deref().unwrap_or_default()).map_err(|error| {
            match error {
                // The disk may have kept the write whose sync failed, until a recovery undoes it.
                LaneError::Failed(failure) => format!(
                    "{failure}. If the gateway restarts before the disk recovers, check the \
                     lane's redirect in `pmgate status`"
                ),
                other => other.to_string(),
            }
        })?;
        self.control(lane).inspect(|control| control.set_redirect(topic));
        Ok(())
    }

    pub(crate) fn pacer(&self) -> &Pacer {
        &self.shared.pacer
    }

    /// Tells the lanes to stop, and does not wait: ending a producer has no timeout.
    pub(crate) fn stop(&self) {
        self.controls().iter().for_each(|control| control.stop());
    }

    pub(crate) fn has_stopped(&self) -> bool {
        lock(&self.lanes).values().all(|running| running.thread.is_finished())
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        self.stop();
    }
}
