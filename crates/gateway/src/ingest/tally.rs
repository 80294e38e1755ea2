//! What has come in over each protocol.

use super::refusal::Refusal;
use crate::util::measure::Counters;

/// The protocol by which a blob comes.
#[derive(Clone, Copy)]
pub(crate) enum Via {
    Http,
    Grpc,
    Mqtt,
}

/// What is counted of accepted blobs.
#[derive(Clone, Copy)]
pub(crate) enum Count {
    Records,
    Bytes,
    Duplicates,
}

#[derive(Default)]
pub(crate) struct Tally {
    counts: Counters<3>,
    refusals: Counters<{ Refusal::REASONS.len() }>,
}

impl Via {
    pub(crate) const ALL: [Self; 3] = [Self::Http, Self::Grpc, Self::Mqtt];

    pub(crate) fn name(self) -> &'static str {
        ["http", "grpc", "mqtt"][self as usize]
    }
}

impl Tally {
    pub(crate) fn counted(&self, what: Count) -> u64 {
        self.counts.read()[what as usize]
    }

    /// How many requests were refused for each of [`Refusal::REASONS`].
    pub(crate) fn refusals(&self) -> [u64; Refusal::REASONS.len()] {
        self.refusals.read()
    }

    pub(super) fn count(&self, what: Count, amount: u64) {
        self.counts.add(what as usize, amount);
    }

    pub(super) fn count_refusal(&self, refusal: &Refusal) {
        self.refusals.add(refusal.reason(), 1);
    }
}
