//! What a fleet asks of its gateways, from which each part of a plan is sized.

use serde::Serialize;

use super::cpu::Cores;
use super::units::Unit;

#[derive(Debug, Serialize)]
pub(super) struct Load {
    pub usual_blobs_per_second: f64,
    pub usual_bytes_per_second: f64,
    pub peak_blobs_per_second: f64,
    pub peak_bytes_per_second: f64,
    /// Under way at once, in the peak.
    pub uploads: f64,
    pub connections: f64,
    /// What a blob takes in the ring or the spill.
    pub record_bytes: f64,
    /// What arrives while Kafka is away.
    pub outage_bytes: f64,
    /// The part of the peak that the outage does not cover.
    pub rest_of_peak_seconds: f64,
    /// The least drain that empties the backlog in time.
    pub needed_drain_bytes_per_second: f64,
    pub cores: Cores,
}

#[derive(Debug, Serialize)]
pub(super) struct Need {
    pub resource: &'static str,
    pub fleet_needs: f64,
    pub gateway_has: f64,
    pub gateways: f64,
    #[serde(skip)]
    pub unit: Unit,
}

#[derive(Debug, Serialize)]
pub(super) struct Backlog {
    pub backlog_bytes: f64,
    pub drain_seconds: f64,
}
