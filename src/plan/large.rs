//! What blobs over `--max-inline` need: disk in staging, and an object store.
//!
//! Such a blob takes neither memory nor the log, and Kafka gets only a reference. Its file stays in
//! staging until Kafka has that reference, so an outage of either Kafka or the store fills staging.

use bytesize::{GIB, MIB};
use serde::Serialize;

use super::inputs::Inputs;
use super::load::{Load, Need};
use super::sizes::{REFERENCE_BYTES, round_for_flag};
use super::units::Unit;

pub(super) const LARGEST_BLOB: f64 = (64 * GIB) as f64;
/// Of all uploads to the store together.
pub(super) const STORE_MEMORY: f64 = (48 * MIB) as f64;
pub(super) const PART_BYTES: f64 = (8 * MIB) as f64;
const MOST_ARRIVING_FILES: f64 = 4096.0;
pub(super) const DAY: f64 = 86_400.0;

#[derive(Debug, Serialize)]
pub(super) struct LargeBlobs {
    /// What Kafka gets in place of each blob.
    pub reference_bytes: f64,
    /// The most that the whole fleet has in staging.
    pub staged_bytes: f64,
    /// Of each gateway.
    pub staging_bytes: u64,
    pub store_requests_per_blob: f64,
    pub usual_store_requests_per_second: f64,
    pub drain_store_requests_per_second: f64,
    pub store_requests_per_day: f64,
    pub store_bytes_per_day: f64,
}

impl LargeBlobs {
    /// `None` if the blobs go to Kafka themselves.
    pub(super) fn new(it: &Inputs, load: &Load, gateways: f64, drain: f64) -> Option<Self> {
        let staged_bytes = staged_bytes(it, load, drain);
        let staging = round_for_flag((staged_bytes / gateways / it.utilization).max(it.size));
        let requests = store_requests(it.size);
        it.is_large().then_some(Self {
            reference_bytes: REFERENCE_BYTES,
            staged_bytes,
            staging_bytes: staging.min(it.max_staging) as u64,
            store_requests_per_blob: requests,
            usual_store_requests_per_second: load.usual_blobs_per_second * requests,
            drain_store_requests_per_second: drain / it.size * requests,
            store_requests_per_day: load.usual_blobs_per_second * requests * DAY,
            store_bytes_per_day: load.usual_bytes_per_second * DAY,
        })
    }
}

pub(super) fn needs(it: &Inputs, load: &Load) -> [Need; 3] {
    let staged = staged_bytes(it, load, load.needed_drain_bytes_per_second);
    [
        Need::new(it, "staging", Unit::Size, staged, it.max_staging),
        Need::new(it, "staging writes", Unit::Rate, load.peak_bytes_per_second, it.staging_rate),
        Need::new(it, "arriving files", Unit::Count, load.uploads, MOST_ARRIVING_FILES),
    ]
}

/// An upload reserves its whole length, and resumable ones may fill only half of staging.
fn staged_bytes(it: &Inputs, load: &Load, drain: f64) -> f64 {
    let arriving = load.uploads * it.size;
    arriving + load.worst_backlog(drain).backlog_bytes.max(arriving)
}

/// Beside its parts, a multipart upload asks whether the object exists, begins, and completes.
fn store_requests(size: f64) -> f64 {
    if size <= PART_BYTES { 1.0 } else { (size / PART_BYTES).ceil() + 3.0 }
}
