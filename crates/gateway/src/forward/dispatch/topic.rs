//! Where a lane sends, what the brokers have said about that topic, and when to ask them again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ports::{Lookup, Metadata};

const REFRESH: Duration = Duration::from_secs(60);
/// While the topic or a leader is missing, or a partition is in trouble.
const RETRY: Duration = Duration::from_secs(1);
/// A topic that was just made needs a moment to appear.
const FIRST_RETRY: Duration = Duration::from_millis(100);
/// Brokers log each request that a client has no right to, so this one is rare.
const LIMITS_REFRESH: Duration = Duration::from_secs(600);

/// Where an operator has the lane send.
#[derive(Clone, Copy)]
pub(crate) struct Destination<'a> {
    pub topic: &'a str,
    /// Whether it is another than the lane's own.
    pub is_redirect: bool,
    /// Whether brokers that make topics on demand may make this one.
    pub may_be_made: bool,
}

#[derive(Default)]
pub(super) struct Topic {
    pub name: Arc<str>,
    pub is_redirect: bool,
    pub metadata: Option<Metadata>,
    is_asking: bool,
    answered_at: Option<Instant>,
    failures: u32,
    limits_asked_at: Option<Instant>,
}

impl Topic {
    pub(super) fn new(Destination { topic, is_redirect, .. }: Destination<'_>) -> Self {
        Self { name: topic.into(), is_redirect, ..Self::default() }
    }

    /// When to ask next. `None` while an answer is awaited.
    pub(super) fn due(&self, is_urgent: bool, now: Instant) -> Option<Instant> {
        let interval = match self.failures {
            _ if !is_urgent => REFRESH,
            failures @ 1..4 => FIRST_RETRY * (1 << (failures - 1)),
            _ => RETRY,
        };
        (!self.is_asking).then(|| self.answered_at.map_or(now, |at| at + interval))
    }

    pub(super) fn ask(&mut self, makes_topic: bool, now: Instant) -> Lookup {
        let wants_limits = self.limits_asked_at.is_none_or(|at| now - at > LIMITS_REFRESH);
        if wants_limits {
            self.limits_asked_at = Some(now);
        }
        self.is_asking = true;
        Lookup { topic: self.name.to_string(), makes_topic, wants_limits }
    }

    pub(super) fn note_answer(&mut self, metadata: Option<Metadata>, now: Instant) {
        self.is_asking = false;
        self.answered_at = Some(now);
        self.failures = if metadata.is_some() { 0 } else { self.failures.saturating_add(1) };
        self.metadata = metadata.or(self.metadata.take());
        if self.metadata.is_none() {
            self.limits_asked_at = None;
        }
    }

    /// After a refusal that the topic's limits may explain.
    pub(super) fn doubt_limits(&mut self) {
        self.limits_asked_at = None;
        self.answered_at = None;
    }

    /// The topic is gone, and another of its name may differ in everything.
    pub(super) fn forget(&mut self) {
        self.metadata = None;
        self.limits_asked_at = None;
    }
}
