//! The parts of a running gateway. `service` makes and owns them, and lends them to those who
//! watch or steer it.

use std::path::PathBuf;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pmlog::Log;
use tokio_util::sync::CancellationToken;

use crate::forward::Forwarder;
use crate::identity::Gate;
use crate::ingest::{Ingest, Mqtt};
use crate::listener::{Listener, Slots};
use crate::parked::Parked;
use crate::replica::Replica;
use crate::trace::Trace;

pub(crate) struct Parts {
    pub log: Arc<Log>,
    pub log_path: PathBuf,
    /// Whether the log, and every folder that its blobs can move to, survives a power cut.
    pub is_durable: bool,
    pub spill_size: u64,
    /// The limit on connections, which the vehicles' ports share.
    pub slots: Arc<Slots>,
    pub http_listener: Arc<Listener>,
    /// `None` while MQTT is off.
    pub mqtt_listener: Option<Arc<Listener>>,
    pub gate: Arc<Gate>,
    pub ingest: Arc<Ingest>,
    pub mqtt: Arc<Mqtt>,
    pub forwarder: Forwarder,
    pub delivery: &'static str,
    pub parked: Arc<Parked>,
    pub replica: Arc<Replica>,
    pub trace: Arc<Trace>,
    pub drain: Drain,
    pub shutdown_grace: Mutex<Duration>,
    pub reloaded: Mutex<Reloaded>,
}

/// How the latest reload went.
#[derive(Clone, Default)]
pub(crate) struct Reloaded {
    /// In Unix milliseconds.
    pub time: Option<u64>,
    pub error: Option<String>,
    pub restart_needed: Vec<&'static str>,
}

/// How far the order to retire the gateway has got.
#[derive(Default)]
pub(crate) struct Drain {
    pub ordered: CancellationToken,
    pub done: CancellationToken,
    /// Whether the latest order has the gateway stay up once it is done.
    pub stays: AtomicBool,
    /// Held while the log recovers from a failure or a lane is rewound. Either can bring blobs back,
    /// which must not happen once the drain is done.
    pub recovering: tokio::sync::Mutex<()>,
}
