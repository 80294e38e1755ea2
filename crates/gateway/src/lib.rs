//! The service behind `pmgate serve`.
//!
//! Data flows one way: `ingest` appends blobs to the log, and `forward` reads them out to Kafka.
//! The two share the log and the [`envelope`], tell the `trace` their events, and do not know each
//! other. `replica` copies what Kafka is behind on. `admin` watches both, and `reload` gives both their new settings.

mod admin;
pub mod api;
mod background;
pub mod blob_store;
mod checked_json;
mod confirmations;
mod describe;
pub mod doctor;
pub mod envelope;
mod files;
mod forward;
pub mod hashing;
mod history;
mod host;
mod identity;
mod ingest;
mod issuer;
mod kafka;
mod listener;
mod log_throttle;
mod measure;
mod parked;
mod parts;
mod problem;

mod reload;
mod replica;
mod server;
mod service;
pub mod settings;
mod staging;
mod storage;
mod text;
mod trace;

pub use admin::{LaneReport, ProtocolReport, Report, VehiclesReport};
pub use describe::describe;
pub use files::make_folder;
pub use forward::{
    LaneState, Limit, PROGRESS_DIR, ReplicaReport, Rescue, RescueReport, rewound_until,
};
pub use history::{BlobReport, FoundReport, RewindReport};
pub use host::{NumaError, pin_to_node};
pub use identity::{InvalidFile, certificates_in, tokens_in, vehicles_of};
pub use ingest::mqtt_fields;
pub use kafka::{Connector, Supplied, TokenError, Tokens};
pub use measure::DROPPED_LOG_LINES;
pub use parked::{Fate, Fates, ParkedReport};
pub use reload::{Reloader, Running};
pub use service::{BindError, Gateway, Sockets, StartError};
pub use staging::{STAGING_DIR, StagedFile, backlog_bytes};
pub use storage::{PARKED_DIR, SPILL_DIR, StorageError};
pub use text::printable_json;
pub use trace::{RefusalReport, SenderReport};

/// No code here leaves shared state half changed where it can panic, so poison means nothing.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// A fault point whose action `return` ends the process on the spot, as a kill would.
fn kill_point(_name: &str) {
    fail::fail_point!(_name, |_| {
        let _ =
            rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    });
}

/// Milliseconds since 1970, or 0 on a clock that is set before that.
fn unix_millis() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

fn unix_seconds() -> u64 {
    unix_millis() / 1000
}
