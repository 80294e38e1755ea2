//! The way out of the log: a thread, a cursor and a producer for each topic.
//!
//! A blob is released from the log only when a broker has given its offset. Whatever else
//! happens, it is sent again, in order, for as long as it takes.

mod backlog;
mod blob;
mod control;
mod lane;
mod partitions;
mod producer;
mod properties;
mod session;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use pmlog::Log;

use crate::settings::Kafka;
pub(crate) use control::Control;
pub use control::LaneState;
use lane::Lane;
pub(crate) use properties::check_property;
pub use properties::client_config;

pub(crate) struct Forwarder {
    lanes: HashMap<pmlog::Lane, (Arc<Control>, JoinHandle<()>)>,
}

impl Forwarder {
    /// Whether a producer can be made at all. Only then does librdkafka read its certificates and
    /// check its properties against each other.
    pub(crate) fn check(kafka: &Kafka) -> Result<(), String> {
        let mut config = properties::producer_config(kafka);
        config.remove("bootstrap.servers");
        producer::Producer::new(&config, "").map(drop).map_err(|error| error.to_string())
    }

    /// Starts the `routed` lanes, and any other that still has a backlog from an earlier run.
    pub(crate) fn start(log: &Log, routed: &[pmlog::Lane], kafka: &Kafka) -> io::Result<Self> {
        let mut forwarder = Self { lanes: HashMap::new() };
        for found in log.status().lanes {
            if found.backlog.records == 0 && !routed.contains(&found.lane) {
                continue;
            }
            let cursor =
                log.cursor(found.lane).ok_or_else(|| io::Error::other("the lane is taken"))?;
            let control = Arc::<Control>::default();
            let lane = Lane::new(found.name, kafka.clone(), cursor, Arc::clone(&control));
            let thread = thread::Builder::new().name("lane".into()).spawn(|| lane.run())?;
            forwarder.lanes.insert(found.lane, (control, thread));
        }
        Ok(forwarder)
    }

    pub(crate) fn control(&self, lane: pmlog::Lane) -> Option<&Control> {
        self.lanes.get(&lane).map(|(control, _)| &**control)
    }

    pub(crate) fn controls(&self) -> impl Iterator<Item = &Control> {
        self.lanes.values().map(|(control, _)| &**control)
    }

    /// Tells the lanes to stop, and does not wait: ending a producer has no timeout.
    pub(crate) fn stop(&self) {
        self.controls().for_each(Control::stop);
    }

    pub(crate) fn has_stopped(&self) -> bool {
        self.lanes.values().all(|(_, thread)| thread.is_finished())
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        self.stop();
    }
}
