//! The arithmetic of a plan, in bytes and seconds.
//!
//! Load is a fluid, spread evenly over the gateways: the usual rate, and one peak. The outage
//! falls where it hurts most, on the peak. Kafka must take all that arrives before the backlog is
//! due to be gone, so a buffer lowers the brokers towards the usual load and never below it.

use anyhow::ensure;
use bytesize::{KIB, MIB};
use serde::Serialize;

use super::cpu::Cores;
use super::drain::Drain;
use super::inputs::Inputs;
use super::large::{self, LargeBlobs};
use super::load::{Backlog, Load, Need};
use super::replica::ReplicaStore;
use super::sizes::{RECORD_OVERHEAD, round_for_flag, round_up};
use super::units::{self, Unit};

/// The process itself, with a lane's records in flight and the spill's buffers.
const BASE_MEMORY: f64 = (200 * MIB) as f64;
/// The bound that `scripts/bench idle` holds a connection to.
pub(super) const CONNECTION_MEMORY: f64 = (30 * KIB) as f64;
/// Records start at multiples of this.
const RECORD_ALIGNMENT: f64 = 256.0;
/// The rest of a log is its index of idempotency keys.
const RING_SHARE: f64 = 31.0 / 32.0;
const LARGEST_INLINE_BLOB: f64 = (64 * MIB) as f64;
const SMALLEST_LOG: f64 = pmlog::Options::MIN_SIZE as f64;

#[derive(Debug, Serialize)]
pub(super) struct Plan {
    pub load: Load,
    /// What each resource alone would call for.
    pub needs: Vec<Need>,
    pub gateways: u64,
    /// The resource that calls for the most gateways.
    pub binds: &'static str,
    pub each_gateway: Gateway,
    pub brokers: Brokers,
    /// What these gateways and brokers move, at the planned utilization.
    pub drain_bytes_per_second: f64,
    pub after_peak: Backlog,
    pub after_outage_in_peak: Backlog,
    /// What one gateway can drain, if the round trip is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway_drain: Option<Drain>,
    /// Staging and the store, if the blobs are over `--max-inline`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub large_blobs: Option<LargeBlobs>,
    /// What a `--replica-store` would get, if the gateways had one.
    pub replica_store: ReplicaStore,
}

#[derive(Debug, Serialize)]
pub(super) struct Gateway {
    pub memory_bytes: u64,
    pub inflight_bytes: u64,
    pub connections: u64,
    /// Its share of the worst backlog, as records.
    pub stored_bytes: f64,
    pub log_bytes: u64,
    pub spill_bytes: u64,
    /// Its share of the drain.
    pub forward_bytes_per_second: f64,
}

#[derive(Debug, Serialize)]
pub(super) struct Brokers {
    pub with_gateway: u64,
    pub without_gateway: u64,
    /// For the usual load alone. No buffer goes below this.
    pub floor: u64,
}

impl Need {
    pub(super) fn new(
        it: &Inputs,
        resource: &'static str,
        unit: Unit,
        fleet_needs: f64,
        gateway_has: f64,
    ) -> Self {
        let gateways = fleet_needs / (gateway_has * it.utilization);
        Self { resource, unit, fleet_needs, gateway_has, gateways }
    }
}

impl Load {
    fn new(it: &Inputs) -> Self {
        let usual_blobs = it.vehicles / it.interval;
        let peak_blobs = usual_blobs * if it.peak_length > 0.0 { it.peak_factor } else { 1.0 };
        let usual = usual_blobs * it.size;
        let peak = peak_blobs * it.size;
        let uploads = peak_blobs * it.upload_time;

        let overlap = it.outage.min(it.peak_length);
        let outage_bytes = peak * overlap + usual * (it.outage - overlap);
        let rest = it.peak_length - overlap;
        let within = it.drain_within;
        // A drain slower than the peak falls further behind during the rest of it.
        let behind = (outage_bytes + peak * rest + usual * within) / (rest + within);
        let drain = behind.max(usual + outage_bytes / within);
        Self {
            usual_blobs_per_second: usual_blobs,
            usual_bytes_per_second: usual,
            peak_blobs_per_second: peak_blobs,
            peak_bytes_per_second: peak,
            uploads,
            connections: if it.keep_alive { uploads.max(it.vehicles) } else { uploads },
            record_bytes: round_up(it.inline_bytes() + RECORD_OVERHEAD, RECORD_ALIGNMENT),
            outage_bytes,
            rest_of_peak_seconds: rest,
            needed_drain_bytes_per_second: drain,
            cores: Cores::new(it, peak_blobs, drain),
        }
    }

    /// What is left of `head_start` bytes and `seconds` of the peak, and how long that takes to go.
    fn backlog(&self, head_start: f64, seconds: f64, drain: f64) -> Backlog {
        let bytes = head_start + (self.peak_bytes_per_second - drain).max(0.0) * seconds;
        let spare = drain - self.usual_bytes_per_second;
        Backlog {
            backlog_bytes: bytes,
            drain_seconds: if bytes > 0.0 { bytes / spare } else { 0.0 },
        }
    }

    pub(super) fn worst_backlog(&self, drain: f64) -> Backlog {
        self.backlog(self.outage_bytes, self.rest_of_peak_seconds, drain)
    }

    fn needs(&self, it: &Inputs, forward_rate: f64) -> Vec<Need> {
        let need = |resource, unit, needs, has| Need::new(it, resource, unit, needs, has);
        let peak = self.peak_bytes_per_second;
        let drain = self.needed_drain_bytes_per_second;
        let written = self.peak_blobs_per_second * self.record_bytes;
        let stored = self.worst_backlog(drain).backlog_bytes / it.size * self.record_bytes;
        let memory = self.uploads * it.upload_memory() + self.connections * CONNECTION_MEMORY;

        let ring = need("ring", Unit::Size, stored, it.max_log * RING_SHARE);
        let spill = need("spill writes", Unit::Rate, written, it.spill_rate);
        let mut needs = vec![
            need("link", Unit::Rate, peak.max(drain), it.link),
            need("cores", Unit::Count, self.cores.total(), it.cores),
            need("accepting bytes", Unit::Rate, peak, it.accept_rate),
            need("accepting blobs", Unit::Frequency, self.peak_blobs_per_second, it.request_rate),
            need("media writes", Unit::Rate, written, it.media_rate),
            need("forwarding", Unit::Rate, drain, forward_rate),
            need("connections", Unit::Count, self.connections, it.max_connections),
            need("memory", Unit::Size, memory, it.max_memory - base_memory(it)),
        ];
        if it.is_large() {
            needs.extend(large::needs(it, self));
        }
        // Either the rings hold the whole backlog, or the spill keeps up with the peak.
        let ring_would_bind = needs.iter().all(|it| whole(it.gateways) < whole(ring.gateways));
        if it.max_spill > 0.0 && spill.gateways < ring.gateways && ring_would_bind {
            let room = ring.gateway_has + it.max_spill;
            needs.extend([need("ring and spill", Unit::Size, stored, room), spill]);
        } else {
            needs.push(ring);
        }
        needs
    }
}

impl Plan {
    pub(super) fn new(it: &Inputs) -> anyhow::Result<Self> {
        refuse_the_impossible(it)?;
        let plan = Self::work_out(it)?;
        // A gateway that turns out to need no spill may keep more in flight.
        let assumes_spill = plan.gateway_drain.as_ref().is_some_and(|drain| drain.with_spill);
        if assumes_spill && plan.each_gateway.spill_bytes == 0 {
            let without_spill = Self::work_out(&Inputs { max_spill: 0.0, ..it.clone() })?;
            if without_spill.gateways <= plan.gateways {
                return Ok(without_spill);
            }
        }
        Ok(plan)
    }

    fn work_out(it: &Inputs) -> anyhow::Result<Self> {
        let load = Load::new(it);
        let broker = it.broker_rate * it.utilization / it.replicas / it.kafka_share();
        let brokers_for = |rate: f64| whole(rate / broker).max(it.replicas);
        let brokers = brokers_for(load.needed_drain_bytes_per_second);
        let without_gateway = brokers_for(load.peak_bytes_per_second);

        let gateway_drain = Drain::new(it, brokers)?;
        let forward_rate = forward_rate(it, gateway_drain.as_ref());
        let needs = load.needs(it, forward_rate);
        let (binds, most) = needs.iter().fold(("", 0.0), |most, need| {
            if need.gateways > most.1 { (need.resource, need.gateways) } else { most }
        });
        let gateways = whole(most);

        ensure!(
            gateways.max(brokers).max(without_gateway) <= 1e9,
            "this takes over a billion machines: check the units of the sizes and rates"
        );
        let drain = (gateways * forward_rate.min(it.link) * it.utilization)
            .min(brokers * broker)
            .max(load.needed_drain_bytes_per_second);
        let worst_backlog = load.worst_backlog(drain);
        Ok(Self {
            gateways: gateways as u64,
            binds,
            each_gateway: Gateway::new(it, &load, gateways, drain),
            brokers: Brokers {
                with_gateway: brokers as u64,
                without_gateway: without_gateway as u64,
                floor: brokers_for(load.usual_bytes_per_second) as u64,
            },
            drain_bytes_per_second: drain,
            after_peak: load.backlog(0.0, it.peak_length, drain),
            replica_store: ReplicaStore::new(it, &load, gateways, &worst_backlog),
            after_outage_in_peak: worst_backlog,
            large_blobs: LargeBlobs::new(it, &load, gateways, drain),
            load,
            needs,
            gateway_drain,
        })
    }
}

impl Gateway {
    fn new(it: &Inputs, load: &Load, gateways: f64, drain: f64) -> Self {
        let with_margin = |fleet: f64| fleet / gateways / it.utilization;
        let connections = whole(with_margin(load.connections));
        let inflight = with_margin(load.uploads * it.upload_memory()).max(it.upload_memory());
        let memory = base_memory(it) + inflight + connections * CONNECTION_MEMORY;

        let stored = load.worst_backlog(drain).backlog_bytes / it.size * load.record_bytes;
        let log =
            round_for_flag((with_margin(stored) / RING_SHARE).max(least_log(it))).min(it.max_log);
        let spill =
            round_for_flag((with_margin(stored) - log * RING_SHARE).max(0.0)).min(it.max_spill);
        Self {
            memory_bytes: memory.ceil() as u64,
            inflight_bytes: round_for_flag(inflight) as u64,
            connections: connections as u64,
            stored_bytes: stored / gateways,
            log_bytes: log as u64,
            spill_bytes: spill as u64,
            forward_bytes_per_second: drain / gateways,
        }
    }
}

/// What one gateway can send to Kafka.
pub(super) fn forward_rate(it: &Inputs, drain: Option<&Drain>) -> f64 {
    drain.map_or(it.forward_rate, |drain| drain.bytes_per_second)
}

/// What a gateway needs before any vehicle connects.
pub(super) fn base_memory(it: &Inputs) -> f64 {
    BASE_MEMORY + if it.is_large() { large::STORE_MEMORY } else { 0.0 }
}

fn least_log(it: &Inputs) -> f64 {
    // Any blob up to `--max-inline` must fit the log, even if the usual one is larger.
    SMALLEST_LOG.max(8.0 * it.size.min(it.max_inline))
}

fn refuse_the_impossible(it: &Inputs) -> anyhow::Result<()> {
    let size = units::size(it.size);
    ensure!(
        it.size <= large::LARGEST_BLOB,
        "--size is {size}, and a gateway takes blobs of up to 64GiB"
    );
    ensure!(
        it.max_inline <= LARGEST_INLINE_BLOB,
        "--max-inline is {}, and a log takes blobs of up to 64MiB",
        units::size(it.max_inline)
    );
    ensure!(
        !it.is_large() || it.max_staging >= it.size,
        "--max-staging is {}, and staging needs room for a blob of {size}",
        units::size(it.max_staging)
    );
    ensure!(
        it.max_log >= least_log(it),
        "--max-log is {}, and a log has at least 16MiB and room for eight blobs of {}",
        units::size(it.max_log),
        units::size(it.size.min(it.max_inline))
    );
    ensure!(
        it.max_memory >= base_memory(it) + CONNECTION_MEMORY + it.upload_memory(),
        "--max-memory is {}, and a gateway needs {} for itself and {} for an upload",
        units::size(it.max_memory),
        units::flag(base_memory(it) as u64),
        units::size(it.upload_memory())
    );
    ensure!(
        it.size / it.upload_time <= it.link,
        "no blob of {size} crosses a --link of {} within an --upload-time of {}",
        Unit::Rate.show(it.link),
        units::time(it.upload_time)
    );
    Ok(())
}

/// Machines for `count`, at least one. An error of rounding buys no further machine.
fn whole(count: f64) -> f64 {
    (count * (1.0 - 1e-12)).ceil().max(1.0)
}
