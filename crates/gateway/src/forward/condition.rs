//! How a lane is doing, as the status shows it.

use pmlog::Tally;
use serde::{Deserialize, Serialize};

use super::dispatch::SendStatus;
use crate::util::log_throttle::LogThrottle;

/// What a lane is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LaneState {
    /// It has no backlog.
    Idle,
    /// Kafka is taking its backlog.
    #[default]
    Forwarding,
    /// Kafka is away or failing, and the lane keeps trying.
    Retrying,
    /// It cannot go on until an operator acts.
    Held,
    /// An operator has paused it.
    Paused,
}

impl LaneState {
    pub(crate) const ALL: [Self; 5] =
        [Self::Idle, Self::Forwarding, Self::Retrying, Self::Held, Self::Paused];

    /// As the status spells it.
    pub fn name(self) -> &'static str {
        ["idle", "forwarding", "retrying", "held", "paused"][self as usize]
    }
}

#[derive(Clone, Default)]
pub(crate) struct Condition {
    pub state: LaneState,
    pub last_error: Option<String>,
    /// In Unix milliseconds.
    pub last_error_time: Option<u64>,
    pub producer_restarts: u64,
    /// Since the gateway started.
    pub delivered: Tally,
    pub send_status: SendStatus,
    has_reached_kafka: bool,
    log_throttle: LogThrottle,
}

impl Condition {
    pub(crate) fn is_kafka_up(&self) -> bool {
        self.has_reached_kafka && self.state != LaneState::Retrying
    }

    /// Returns whether to log the error.
    pub(super) fn note_trouble(&mut self, state: LaneState, error: String) -> bool {
        if self.state != state {
            self.log_throttle.reset();
        }
        let is_news = self.log_throttle.allow();
        self.state = state;
        self.last_error = Some(error);
        self.last_error_time = Some(crate::util::unix_millis());
        is_news
    }

    /// Returns whether that ends a trouble.
    pub(super) fn note_progress(&mut self) -> bool {
        self.has_reached_kafka = true;
        std::mem::take(&mut self.state) != LaneState::Forwarding
    }
}
