//! The service behind `pmgate serve`.
//!
//! Data flows one way: `ingest` appends blobs to the log, and `forward` reads them out to Kafka.
//! The two share the log and the [`envelope`], and do not know each other. `admin` watches both.

mod admin;
mod confirmations;
mod describe;
pub mod envelope;
mod files;
mod forward;
mod ingest;
mod parked;
mod problem;
mod server;
mod service;
pub mod settings;
mod storage;

pub use admin::{LaneReport, Report, tokens_in};
pub use describe::describe;
pub use files::make_folder;
pub use forward::{LaneState, client_config};
pub use service::{Gateway, StartError};
pub use storage::SPILL_DIR;

/// No code here leaves shared state half changed where it can panic, so poison means nothing.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Milliseconds since 1970, or 0 on a clock that is set before that.
fn unix_millis() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
