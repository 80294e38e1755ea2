//! A running gateway. [`start`] puts its parts together, and [`stop`] takes them apart.

mod error;
mod ports;
mod recovery;
mod start;
mod stop;

use std::sync::Arc;
use std::time::Duration;

use pmlog::LaneStatus;
use tokio_util::sync::DropGuard;

use crate::admin::{Admin, Report};
use crate::parts::Parts;
use crate::reload::Running;
use crate::storage;
use crate::util::lock;
pub use error::{BindError, StartError};
use ports::Port;
pub use ports::Sockets;
pub(crate) use start::read_files;

/// A running gateway.
pub struct Gateway {
    parts: Arc<Parts>,
    admin: Arc<Admin>,
    http_port: Port,
    mqtt_port: Option<Port>,
    admin_port: Port,
    /// Ends the fetching of keys.
    _stopped: DropGuard,
}

impl Gateway {
    /// Where vehicles connect over HTTP and gRPC.
    pub fn url(&self) -> String {
        self.url_for_vehicles("http", &self.http_port)
    }

    /// Where they connect over MQTT, if that is on.
    pub fn mqtt_url(&self) -> Option<String> {
        Some(self.url_for_vehicles("mqtt", self.mqtt_port.as_ref()?))
    }

    fn url_for_vehicles(&self, scheme: &str, port: &Port) -> String {
        format!("{scheme}{}://{}", if self.parts.gate.has_tls() { "s" } else { "" }, port.address)
    }

    /// Where the admin routes are.
    pub fn admin_url(&self) -> String {
        format!("http://{}", self.admin_port.address)
    }

    /// What `GET /v1/status` would answer.
    pub fn report(&self) -> Report {
        self.admin.report()
    }

    /// Pauses or resumes every lane.
    pub fn set_paused(&self, paused: bool) {
        self.parts.forwarder.controls().into_iter().for_each(|lane| lane.set_paused(paused));
    }

    /// For a [`Reloader`](crate::Reloader).
    pub fn running(&self) -> Running {
        let ports = [&self.http_port].into_iter().chain(&self.mqtt_port);
        Running { parts: Arc::clone(&self.parts), addresses: ports.map(|it| it.address).collect() }
    }

    /// How long [`stop`](Self::stop) gives the uploads under way.
    pub fn shutdown_grace(&self) -> Duration {
        *lock(&self.parts.shutdown_grace)
    }

    /// What hangs, if the log or a lane does. Waiting for Kafka is not that.
    pub fn hung_part(&self) -> Option<String> {
        let status = self.parts.log.status();
        let hangs = |lane: &&LaneStatus| {
            self.parts.forwarder.control(lane.lane).is_some_and(|it| it.hangs())
        };
        let lane = status.lanes.iter().find(hangs).map(|lane| format!("the lane {}", lane.name));
        storage::hangs(&status).then(|| "a write to the log or the spill".to_owned()).or(lane)
    }
}
