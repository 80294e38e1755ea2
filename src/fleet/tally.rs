//! What became of a fleet's requests.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;

use super::exchange::Answer;

#[derive(Clone)]
pub(crate) struct Tally {
    pub accepted: u64,
    pub bytes: u64,
    /// Answers other than 2xx, by status.
    pub refused: BTreeMap<u16, u64>,
    /// Requests that got no answer.
    pub unanswered: u64,
    pub connections: u64,
    /// The connections that resumed a TLS session.
    pub resumed_sessions: u64,
    pub last_problem: Option<String>,
    /// From when each accepted blob was due until its answer, in microseconds.
    latencies: Histogram<u64>,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            accepted: 0,
            bytes: 0,
            refused: BTreeMap::new(),
            unanswered: 0,
            connections: 0,
            resumed_sessions: 0,
            last_problem: None,
            latencies: Histogram::new(3).expect("three digits is a valid precision"),
        }
    }
}

impl Tally {
    pub(super) fn accept(&mut self, bytes: usize, latency: Duration) {
        self.accepted += 1;
        self.bytes += bytes as u64;
        self.latencies.record(latency.as_micros() as u64).expect("the histogram grows to fit");
    }

    pub(super) fn refuse(&mut self, answer: &Answer) {
        *self.refused.entry(answer.status.as_u16()).or_default() += 1;
        self.last_problem = Some(format!("{}: {}", answer.status, answer.detail));
    }

    pub(crate) fn add(&mut self, later: &Self) {
        self.accepted += later.accepted;
        self.bytes += later.bytes;
        self.unanswered += later.unanswered;
        self.connections += later.connections;
        self.resumed_sessions += later.resumed_sessions;
        for (&status, count) in &later.refused {
            *self.refused.entry(status).or_default() += count;
        }
        self.last_problem = later.last_problem.clone().or(self.last_problem.take());
        self.latencies.add(&later.latencies).expect("the histogram grows to fit");
    }

    pub(crate) fn not_accepted(&self) -> u64 {
        self.refused.values().sum::<u64>() + self.unanswered
    }

    /// In milliseconds.
    pub(crate) fn latency(&self, percentile: f64) -> f64 {
        self.latencies.value_at_percentile(percentile) as f64 / 1000.0
    }
}
