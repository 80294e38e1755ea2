//! What a dispatcher tells its lane: deliveries, news, and what limits it.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::ports::{Delivery, Trouble};

/// A limit is shown for this long after it last held a batch back.
const MEMORY: Duration = Duration::from_secs(2);

/// What keeps a lane with a backlog from going faster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Limit {
    /// The gateway's own rate.
    Pace,
    /// A broker's quota.
    Quota,
    /// The network and the brokers, which have as much as they can take, or do not answer.
    Link,
    /// One partition, which is stuck or has more than its share.
    Partition,
    /// The blob store, which must have a large blob before Kafka gets its record.
    Store,
}

impl Limit {
    pub(crate) const ALL: [Self; 5] =
        [Self::Pace, Self::Quota, Self::Link, Self::Partition, Self::Store];

    /// As the status spells it.
    pub fn name(self) -> &'static str {
        ["pace", "quota", "link", "partition", "store"][self as usize]
    }
}

/// How a lane's sending goes at present.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SendStatus {
    pub limit: Option<Limit>,
    /// Which one, if the limit is a partition.
    pub partition: Option<usize>,
    pub in_flight_bytes: usize,
    /// The quickest that the slowest of its brokers answers.
    pub round_trip: Option<Duration>,
    /// When its oldest unconfirmed blob was accepted, in Unix milliseconds.
    pub oldest: Option<u64>,
}

pub(crate) enum Notice {
    /// Kafka has answered, and nothing holds the lane.
    Progress,
    Trouble(Trouble),
    /// A failure has cost a producer.
    Restart,
    Warning(String),
}

/// What has happened in one step.
#[derive(Default)]
pub(crate) struct Output {
    pub deliveries: Vec<Delivery>,
    pub notices: Vec<Notice>,
    pub send_status: Option<SendStatus>,
    /// When the next step is due, unless an event or a new record comes first.
    pub wait: Duration,
}

/// When each kind of limit last held a batch back.
#[derive(Default)]
pub(super) struct Holdups {
    pub pace: Option<Instant>,
    pub link: Option<Instant>,
    pub partition: Option<Instant>,
}

impl Holdups {
    pub(super) fn limit(&self, is_throttled: bool, now: Instant) -> Option<Limit> {
        let is_recent = |at: Option<Instant>| at.is_some_and(|at| now - at < MEMORY);
        let causes = [
            (is_throttled, Limit::Quota),
            (is_recent(self.pace), Limit::Pace),
            (is_recent(self.link), Limit::Link),
            (is_recent(self.partition), Limit::Partition),
        ];
        causes.into_iter().find_map(|(holds, limit)| holds.then_some(limit))
    }
}
