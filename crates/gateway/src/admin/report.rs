//! What `GET /v1/status` answers.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::forward::{LaneState, Limit};
use crate::parked::ParkedReport;

/// What a gateway holds and how its lanes fare. Backlogs count payload bytes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// The version of pmgate.
    pub version: String,
    /// The gateway's clock, in Unix milliseconds.
    #[serde(default)]
    pub time: u64,
    /// `dax`, `file` or `emulated`.
    pub media: String,
    /// How that media makes a blob durable, for people to read.
    pub media_method: String,
    /// Whether an acknowledged blob survives a power cut.
    pub durable: bool,
    /// Why a blob would be refused now, if so.
    pub not_ready: Option<String>,
    /// Why the log stores nothing, with its path and the system's error, if so.
    pub log_error: Option<String>,
    /// Whether it has been told to deliver its backlog and exit.
    pub draining: bool,
    /// What was wrong at the latest reload, and so is as it was before.
    pub reload_error: Option<String>,
    /// When that reload was, in Unix milliseconds.
    pub reloaded_at: Option<u64>,
    /// The settings that have changed in their file, and take effect only at a start.
    #[serde(default)]
    pub restart_needed: Vec<String>,
    /// Why lines of the access log are being dropped, if so.
    pub access_log_error: Option<String>,
    /// Why the latest attempt to get a token for Kafka failed, with the issuer, if it did.
    pub kafka_token_error: Option<String>,
    /// Why the keys of `--jwks URL` were not fetched or not kept at the latest attempt, if so.
    pub jwks_error: Option<String>,
    /// For each error of this report, by the name of its field, when it began.
    #[serde(default)]
    pub error_times: BTreeMap<String, u64>,
    /// The streams that have priority.
    #[serde(default)]
    pub priority_streams: Vec<String>,
    /// The part of the ring that the others leave free for them.
    #[serde(default)]
    pub priority_reserve_bytes: u64,
    /// Blobs stored since the gateway started.
    pub accepted_records: u64,
    /// Their bytes.
    pub accepted_bytes: u64,
    /// Requests refused since then.
    pub refused_requests: u64,
    /// Blobs that Kafka has confirmed since then.
    pub delivered_records: u64,
    /// Their bytes.
    pub delivered_bytes: u64,
    /// What was accepted in the last ten seconds, as a rate.
    pub in_bytes_per_second: u64,
    /// What was delivered in that time.
    pub out_bytes_per_second: u64,
    /// How long the ring and the spill, or staging, last at those rates, if they are filling.
    pub seconds_until_full: Option<u64>,
    /// How long the backlog lasts at those rates, if it is shrinking.
    pub seconds_until_drained: Option<u64>,
    /// Open connections of vehicles.
    pub connections: u64,
    /// Memory held by bodies that are still arriving.
    pub inflight_bytes: u64,
    /// The log's identity.
    pub log_id: String,
    /// The size of the whole log.
    pub log_bytes: u64,
    /// The size of its ring.
    pub ring_bytes: u64,
    /// The part of the ring that is not free.
    pub ring_used_bytes: u64,
    /// Blobs acknowledged and neither in Kafka, parked nor found damaged.
    pub backlog_records: u64,
    /// Their bytes.
    pub backlog_bytes: u64,
    /// The part of those bytes that is in the spill.
    pub spilled_bytes: u64,
    /// The disk that the spill takes.
    pub spill_disk_bytes: u64,
    /// The disk that it may take.
    pub spill_size_bytes: u64,
    /// Why the spill takes nothing more, if so.
    pub spill_error: Option<String>,
    /// Blobs that Kafka refused for good.
    pub parked_records: u64,
    /// The disk that they take.
    pub parked_disk_bytes: u64,
    /// The disk that they may take.
    pub parked_size_bytes: u64,
    /// A few of those parked last, newest first.
    pub parked_latest: Vec<ParkedReport>,
    /// Where blobs go that are too large for Kafka.
    pub blob_store: Option<String>,
    /// Why a large blob is not in the store yet, if one is in trouble.
    pub blob_store_error: Option<String>,
    /// Blobs put into the store since the gateway started.
    #[serde(default)]
    pub stored_records: u64,
    /// Their bytes.
    #[serde(default)]
    pub stored_bytes: u64,
    /// The blobs of the backlog that are in staged files.
    #[serde(default)]
    pub staged_records: u64,
    /// Their bytes.
    #[serde(default)]
    pub staged_bytes: u64,
    /// The disk that staging takes or has reserved.
    #[serde(default)]
    pub staging_disk_bytes: u64,
    /// The disk that it may take.
    #[serde(default)]
    pub staging_size_bytes: u64,
    /// Why staging refused its latest blob, if it did.
    pub staging_error: Option<String>,
    /// Resumable uploads that are not finished.
    #[serde(default)]
    pub resumable_uploads: u64,
    /// What would be lost with this machine now: the backlog and the parked blobs, as far as the
    /// replica store lacks them.
    #[serde(default)]
    pub unreplicated_bytes: u64,
    /// The age of the oldest of that.
    #[serde(default)]
    pub unreplicated_seconds: f64,
    /// `local` or `replicated`.
    #[serde(default)]
    pub ack: String,
    /// Where second copies go.
    pub replica_store: Option<String>,
    /// Why that store cannot be used just now, if so.
    pub replica_error: Option<String>,
    /// What this log has there.
    #[serde(default)]
    pub replica_bytes: u64,
    /// What has been put there since the gateway started.
    #[serde(default)]
    pub replica_written_bytes: u64,
    /// The logs of other gateways that this one is rescuing.
    #[serde(default)]
    pub rescuing: Vec<String>,
    /// Why a rescue does not go on, if so.
    pub rescue_error: Option<String>,
    /// Blobs of other logs that Kafka has taken from this gateway since it started.
    #[serde(default)]
    pub rescued_records: u64,
    /// Those that it has found missing or damaged in the store.
    #[serde(default)]
    pub rescue_lost_records: u64,
    /// `at-least-once` or `exactly-once`.
    pub delivery: String,
    /// The most payload bytes a second that go to Kafka.
    pub forward_rate: Option<u64>,
    /// The Kafka producers that are open, for all lanes together.
    #[serde(default)]
    pub producers: u64,
    /// How many idempotency keys the index is sized for.
    pub idempotency_keys: u64,
    /// Every key after this time, in Unix milliseconds, is remembered. With none, all are.
    pub idempotency_since: Option<u64>,
    /// Blobs lost to damage since the log was made.
    pub damaged_records: u64,
    /// Copies of the superblock or the checkpoint that this start found bad, and restored.
    pub damaged_slots: u64,
    /// Whether this start found that the hardware had lost its caches at a power cut.
    pub unsafe_shutdown: bool,
    /// One for each protocol that vehicles can use.
    #[serde(default)]
    pub protocols: Vec<ProtocolReport>,
    /// One for each topic.
    pub lanes: Vec<LaneReport>,
}

/// What has come in over one protocol since the gateway started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProtocolReport {
    /// `http`, `grpc` or `mqtt`.
    pub protocol: String,
    /// Those open on its port. gRPC has none of its own, and its connections count as HTTP's.
    pub connections: Option<u64>,
    /// Blobs stored.
    pub accepted_records: u64,
    /// Their bytes.
    pub accepted_bytes: u64,
    /// Requests or publishes refused.
    pub refused_requests: u64,
}

/// The forwarding of one topic.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LaneReport {
    /// The topic.
    pub topic: String,
    /// Where its blobs go instead, if an operator said so.
    pub redirected_to: Option<String>,
    /// What the lane is doing.
    pub state: LaneState,
    /// Its latest trouble, which may be over.
    pub last_error: Option<String>,
    /// When it last met that, in Unix milliseconds.
    pub last_error_time: Option<u64>,
    /// The part of its backlog that a rewind has put there.
    #[serde(default)]
    pub rewind_records: u64,
    /// Whether Kafka has answered it, and has not failed it since.
    pub kafka_up: bool,
    /// How long its oldest blob has waited.
    pub backlog_age_seconds: f64,
    /// Its share of the backlog.
    pub backlog_records: u64,
    /// The same in bytes.
    pub backlog_bytes: u64,
    /// The part of those bytes that is in the spill.
    pub spilled_bytes: u64,
    /// Blobs that have left its backlog since the log was made.
    pub passed_records: u64,
    /// The same in bytes.
    pub passed_bytes: u64,
    /// Producers that it has replaced after a failure since the gateway started.
    pub producer_restarts: u64,
    /// What keeps it from going faster, if anything.
    pub limited_by: Option<Limit>,
    /// The partition's number, if one is the limit.
    pub limiting_partition: Option<u64>,
    /// What it has sent and Kafka has not confirmed.
    #[serde(default)]
    pub in_flight_bytes: u64,
    /// The quickest that the slowest of its brokers answers, once that is known.
    pub round_trip_ms: Option<f64>,
}
