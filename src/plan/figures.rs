//! Each figure that a plan rests on: its flag, its default, and where that default comes from.

use gateway::settings::defaults;

use super::units::Unit;

pub(super) const FLEET: &str = "The fleet";
pub(super) const GATEWAY: &str = "One gateway";
const KAFKA: &str = "Kafka";
const REPLICA_STORE: &str = "A replica store";

#[derive(Debug)]
pub(super) struct Figure {
    pub name: &'static str,
    pub heading: &'static str,
    pub unit: Unit,
    pub help: &'static str,
    /// The value and its source.
    pub default: Option<(&'static str, &'static str)>,
}

const fn figure(
    heading: &'static str,
    name: &'static str,
    unit: Unit,
    help: &'static str,
    default: &'static str,
    source: &'static str,
) -> Figure {
    Figure { name, heading, unit, help, default: Some((default, source)) }
}

/// A plan lists these only if its blobs are over `--max-inline`.
pub(super) const OF_LARGE_BLOBS: [&str; 2] = ["staging-rate", "max-staging"];

const ASSUMED: &str = "an assumption";

#[rustfmt::skip]
pub(super) static FIGURES: &[Figure] = &[
    Figure { name: "vehicles", heading: FLEET, unit: Unit::Count, help: "How many vehicles, as in 2500 or 100M", default: None },
    figure(FLEET, "interval", Unit::Time, "The usual time between two blobs of one vehicle", "1min", ASSUMED),
    figure(FLEET, "size", Unit::Size, "The size of a blob", "240KiB", "the benchmarks' blob"),
    figure(FLEET, "max-inline", Unit::SizeOrZero, "A larger blob goes through staging to a blob store, and Kafka gets a reference", defaults::MAX_INLINE, "as in serve"),
    figure(FLEET, "peak-factor", Unit::Factor, "A peak's load, as a multiple of the usual", "3", ASSUMED),
    figure(FLEET, "peak-length", Unit::TimeOrZero, "How long a peak lasts", "10min", ASSUMED),
    figure(FLEET, "upload-time", Unit::Time, "How long a vehicle takes to send a blob. For one over --max-inline, the default is its time at 10 Mbit/s", "2s", "an assumption: 240 KiB at 1 Mbit/s"),

    figure(GATEWAY, "link", Unit::Rate, "Its network, each way, as in 25Gbit/s or 1GB/s", "10Gbit/s", ASSUMED),
    figure(GATEWAY, "cores", Unit::Count, "Its CPU cores", "4", ASSUMED),
    figure(GATEWAY, "visit-cpu", Unit::CpuTime, "The CPU time of a connection with its TLS handshake and a tiny blob. It does not count under --keep-alive", "500us", "a full handshake on x86, with P-256 for the certificates and the key exchange"),
    figure(GATEWAY, "core-accept-rate", Unit::Rate, "The bytes of visits that one core decrypts and appends", "400MB/s", "x86 and emulated media, from vehicles at 1 Mbit/s, rounded down"),
    figure(GATEWAY, "core-forward-rate", Unit::Rate, "The bytes that one core forwards to Kafka", "1GB/s", "x86 and a near broker without TLS, rounded down"),
    figure(GATEWAY, "accept-rate", Unit::Rate, "The most bytes that it accepts, in large blobs, however many cores it has", "2GB/s", "2 x86 cores on emulated media without TLS, rounded down"),
    figure(GATEWAY, "request-rate", Unit::Frequency, "The most blobs that it accepts, however small, and however many cores it has", "20000/s", ASSUMED),
    figure(GATEWAY, "media-rate", Unit::Rate, "The writes that its log's media takes", "2.3GB/s", "published for one Optane module"),
    figure(GATEWAY, "forward-rate", Unit::Rate, "What it can send to Kafka or the blob store, or its uplink if that is less", "400MB/s", "one lane on 2 x86 cores shared with the broker, rounded down"),
    figure(GATEWAY, "spill-rate", Unit::Rate, "The writes that its spill's disk takes", "1GB/s", "an assumption: an NVMe drive"),
    figure(GATEWAY, "staging-rate", Unit::Rate, "The large blobs that it can hash, write and sync to staging", "500MB/s", "an assumption: a SATA drive"),
    figure(GATEWAY, "max-log", Unit::Size, "The most media that it has for its log", "128GiB", "the smallest Optane module"),
    figure(GATEWAY, "max-spill", Unit::SizeOrZero, "The most disk that it has for its spill; 0 for none", "4TiB", ASSUMED),
    figure(GATEWAY, "max-staging", Unit::Size, "The most disk that it has for staging large blobs", "4TiB", ASSUMED),
    figure(GATEWAY, "max-memory", Unit::Size, "The most memory that it has", "64GiB", ASSUMED),
    figure(GATEWAY, "max-connections", Unit::Count, "The most connections that it holds", defaults::MAX_CONNECTIONS, "as in serve"),

    figure(KAFKA, "outage", Unit::TimeOrZero, "The longest absence of Kafka or the blob store to survive; 0 for none", "15min", ASSUMED),
    figure(KAFKA, "drain-within", Unit::Time, "How soon after a peak or an outage the backlog must be gone; before the next one", "4h", ASSUMED),
    figure(KAFKA, "broker-rate", Unit::Rate, "The writes that one broker sustains, replicas included", "500MB/s", "an assumption: a SATA drive"),
    figure(KAFKA, "replicas", Unit::Count, "The topic's replication factor", "3", "the usual setting"),

    figure(REPLICA_STORE, "replicate-after", Unit::Time, "How often a lane that is behind writes an object under --ack local", "1s", "as in serve"),
    figure(REPLICA_STORE, "store-latency", Unit::Time, "How long the store takes over a put, which paces a lane under --ack replicated", "50ms", "an assumption: a bucket in the same region"),
    figure(REPLICA_STORE, "lanes", Unit::Count, "The topics that share a gateway's blobs evenly. Each writes its own objects", "1", ASSUMED),

    figure("Margin", "utilization", Unit::Share, "The share of each limit that the plan may use", "70%", ASSUMED),
];
