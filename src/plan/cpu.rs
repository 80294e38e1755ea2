//! The cores that a fleet keeps busy in its peak, while the gateways also drain.

use serde::Serialize;

use super::inputs::Inputs;

#[derive(Debug, Serialize)]
pub(super) struct Cores {
    /// Opening and closing connections, with their TLS handshakes.
    pub visits: f64,
    pub accepting: f64,
    pub forwarding: f64,
}

impl Cores {
    pub(super) fn new(it: &Inputs, peak_blobs_per_second: f64, drain: f64) -> Self {
        Self {
            visits: if it.keep_alive { 0.0 } else { peak_blobs_per_second * it.visit_cpu },
            accepting: peak_blobs_per_second * it.size / it.core_accept_rate,
            forwarding: drain / it.core_forward_rate,
        }
    }

    pub(super) fn total(&self) -> f64 {
        self.visits + self.accepting + self.forwarding
    }
}
