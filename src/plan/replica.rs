//! What `--replica-store` would ask of its store: requests and bytes, for both levels of `--ack`.
//!
//! A lane copies its blobs for as long as it is behind. So the copying goes on after the outage,
//! until the backlog is gone. None of this changes the gateways that a plan calls for.

use bytesize::MIB;
use serde::Serialize;

use super::inputs::Inputs;
use super::large::{DAY, PART_BYTES};
use super::load::{Backlog, Load};
use super::sizes::{RECORD_OVERHEAD, round_up};

pub(super) const HEARTBEAT_SECONDS: f64 = 5.0;
/// How often a gateway checks what the store has of its log, by two listings and one read.
pub(super) const SURVEY_SECONDS: f64 = 60.0;
pub(super) const SURVEY_REQUESTS: f64 = 3.0;
/// How often a gateway with `--rescue-after` looks for silent logs.
pub(super) const WATCH_SECONDS: f64 = 5.0;
/// While vehicles wait, so many objects of a lane overlap if each has a MiB. Each is then a multipart
/// upload, which takes three requests one after another.
const OBJECTS_AT_ONCE: f64 = 8.0;
const WORTH_OVERLAPPING: f64 = MIB as f64;
const LEAST_MULTIPART_WRITES: f64 = 3.0;
const RECORD_ALIGNMENT: f64 = 256.0;
/// The lanes share this for the objects that they are filling.
const OBJECTS_MEMORY: f64 = (64 * MIB) as f64;
const OBJECT_LIMIT_AT_LEAST: f64 = MIB as f64;
const OBJECT_LIMIT_AT_MOST: f64 = (32 * MIB) as f64;

/// All figures are of the whole fleet, unless their names say otherwise.
#[derive(Debug, Serialize)]
pub(super) struct ReplicaStore {
    /// Heartbeats and surveys. No blob is copied while Kafka keeps up.
    pub healthy_requests_per_day: f64,
    /// What `--rescue-after` adds to those.
    pub watch_requests_per_day: f64,
    /// What the store gets for each blob.
    pub bytes_per_blob: f64,
    pub peak_bytes_per_second_of_each_gateway: f64,
    /// Written while Kafka is away.
    pub outage_bytes: f64,
    /// Written from then until the backlog is gone.
    pub catch_up_bytes: f64,
    /// The most that the store holds at once.
    pub held_bytes: f64,
    pub ack_local: Requests,
    pub ack_replicated: Requests,
}

/// The requests that copying takes under one level of acknowledgement.
#[derive(Debug, Serialize)]
pub(super) struct Requests {
    pub usual: Copying,
    pub peak: Copying,
    pub outage_writes: f64,
    pub catch_up_writes: f64,
    /// One for each object of the outage and of the catching up.
    pub deletes: f64,
}

/// Copying at one rate of blobs.
#[derive(Debug, Serialize)]
pub(super) struct Copying {
    /// Of one object of records.
    pub object_bytes: f64,
    pub objects_per_second: f64,
    /// Puts, and the requests of multipart uploads.
    pub writes_per_second: f64,
}

/// A time for which the lanes are behind, in seconds at each load.
#[derive(Clone, Copy, Debug)]
pub(super) struct Period {
    pub peak: f64,
    pub usual: f64,
}

impl Period {
    pub(super) fn outage(it: &Inputs) -> Self {
        let peak = it.outage.min(it.peak_length);
        Self { peak, usual: it.outage - peak }
    }

    pub(super) fn catch_up(load: &Load, worst: &Backlog) -> Self {
        let peak = if worst.backlog_bytes > 0.0 { load.rest_of_peak_seconds } else { 0.0 };
        Self { peak, usual: worst.drain_seconds }
    }

    fn total(self, peak_per_second: f64, usual_per_second: f64) -> f64 {
        self.peak * peak_per_second + self.usual * usual_per_second
    }
}

impl ReplicaStore {
    pub(super) fn new(it: &Inputs, load: &Load, gateways: f64, worst: &Backlog) -> Self {
        let outage = Period::outage(it);
        let catch_up = Period::catch_up(load, worst);
        let requests = |interval: f64, at_once: f64| {
            let usual = Copying::new(it, load.usual_blobs_per_second, gateways, interval, at_once);
            let peak = Copying::new(it, load.peak_blobs_per_second, gateways, interval, at_once);
            let writes = |of: Period| of.total(peak.writes_per_second, usual.writes_per_second);
            let objects = |of: Period| of.total(peak.objects_per_second, usual.objects_per_second);
            let outage_writes = writes(outage);
            let catch_up_writes = writes(catch_up);
            let deletes = objects(outage) + objects(catch_up);
            Requests { usual, peak, outage_writes, catch_up_writes, deletes }
        };
        let blobs = |of: Period| of.total(load.peak_blobs_per_second, load.usual_blobs_per_second);
        let bytes_per_blob = record_bytes(it) + if it.is_large() { it.size } else { 0.0 };
        let peak_bytes_per_second = load.peak_blobs_per_second * bytes_per_blob;
        let healthy_requests = DAY / HEARTBEAT_SECONDS + SURVEY_REQUESTS * DAY / SURVEY_SECONDS;
        Self {
            healthy_requests_per_day: gateways * healthy_requests,
            watch_requests_per_day: gateways * DAY / WATCH_SECONDS,
            bytes_per_blob,
            peak_bytes_per_second_of_each_gateway: peak_bytes_per_second / gateways,
            outage_bytes: blobs(outage) * bytes_per_blob,
            catch_up_bytes: blobs(catch_up) * bytes_per_blob,
            held_bytes: worst.backlog_bytes / it.size * bytes_per_blob,
            ack_local: requests(it.replicate_after, 1.0),
            // A vehicle waits, so a lane starts a put as soon as its last one is answered.
            ack_replicated: requests(it.store_latency, OBJECTS_AT_ONCE / LEAST_MULTIPART_WRITES),
        }
    }
}

impl Requests {
    pub(super) fn total(&self) -> f64 {
        self.outage_writes + self.catch_up_writes + self.deletes
    }
}

impl Copying {
    /// Each lane writes an object in each `interval`, or sooner if that is full, and none is empty.
    /// It writes up to `at_once` of them if each is then worth overlapping.
    fn new(it: &Inputs, blobs_per_second: f64, gateways: f64, interval: f64, at_once: f64) -> Self {
        let limit = (OBJECTS_MEMORY / it.lanes).clamp(OBJECT_LIMIT_AT_LEAST, OBJECT_LIMIT_AT_MOST);
        let bytes_per_second = blobs_per_second * record_bytes(it);
        let by_time = gateways * it.lanes / interval;
        let overlapping = (bytes_per_second / WORTH_OVERLAPPING).min(at_once * by_time);
        let objects = by_time.max(overlapping).max(bytes_per_second / limit).min(blobs_per_second);
        let object_bytes = bytes_per_second / objects;
        let overlaps = overlapping > by_time && at_once > 1.0;
        let writes =
            writes_for(object_bytes).max(if overlaps { LEAST_MULTIPART_WRITES } else { 1.0 });
        // A staged blob's file is an object of its own.
        let files = if it.is_large() { blobs_per_second } else { 0.0 };
        Self {
            object_bytes,
            objects_per_second: objects + files,
            writes_per_second: objects * writes + files * writes_for(it.size),
        }
    }
}

fn record_bytes(it: &Inputs) -> f64 {
    round_up(it.inline_bytes() + RECORD_OVERHEAD, RECORD_ALIGNMENT)
}

/// Beside its parts, a multipart upload begins and completes. An error of rounding adds no part.
fn writes_for(object_bytes: f64) -> f64 {
    let parts = (object_bytes.round() / PART_BYTES).ceil();
    if parts <= 1.0 { 1.0 } else { parts + 2.0 }
}
