//! What a lane's thread shares with the rest of the gateway: orders in, its condition out.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Wake;
use std::thread::Thread;
use std::time::{Duration, Instant};

use pmlog::Tally;
use serde::{Deserialize, Serialize};

use super::order::Order;
use crate::lock;
use crate::measure::{Bounds, Histogram};

/// A lasting trouble is logged again after this long.
const REMINDER: Duration = Duration::from_secs(30);
/// A lane hangs if its next sign of life is this much later than it promised.
const MARGIN: Duration = Duration::from_secs(15);
/// A lane that is held looks for orders ten times a second.
const ORDER_TIMEOUT: Duration = Duration::from_secs(5);

#[rustfmt::skip]
const DELIVERY_TIMES: Bounds = [
    5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 5_000_000, 15_000_000,
    60_000_000, 300_000_000, 1_800_000_000, 7_200_000_000, 86_400_000_000,
];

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
    pub producer_restarts: u64,
    /// Since the gateway started.
    pub delivered: Tally,
    has_reached_kafka: bool,
    logged_at: Option<Instant>,
}

impl Condition {
    pub(crate) fn is_kafka_up(&self) -> bool {
        self.has_reached_kafka && self.state != LaneState::Retrying
    }
}

pub(crate) struct Control {
    pub(super) thread: OnceLock<Thread>,
    /// Whether a stream leads to the lane in this run.
    pub routed: bool,
    paused: AtomicBool,
    stopping: AtomicBool,
    /// Whether its latest read failed for want of a spilled blob.
    lacks_spill: AtomicBool,
    /// Answered with the number of blobs given up.
    pub(super) give_up_spill: Order<u64>,
    /// Where the lane sends, if that is not its own topic.
    redirect: Mutex<Option<String>>,
    condition: Mutex<Condition>,
    sign_due: Mutex<Instant>,
    /// When the oldest blob of the backlog was accepted, in Unix milliseconds, or 0 if unknown.
    oldest: AtomicU64,
    pub delivery_times: Histogram,
}

impl Control {
    pub(super) fn new(routed: bool, redirect: Option<String>) -> Self {
        let (thread, paused, stopping, lacks_spill, give_up_spill, condition, oldest) =
            Default::default();
        Self {
            thread,
            routed,
            paused,
            stopping,
            lacks_spill,
            give_up_spill,
            condition,
            oldest,
            redirect: Mutex::new(redirect),
            sign_due: Mutex::new(Instant::now()),
            delivery_times: Histogram::new(&DELIVERY_TIMES),
        }
    }

    /// The lane's thread calls this before all that may take time, Kafka's absence included.
    pub(super) fn promise_sign_within(&self, time: Duration) {
        *lock(&self.sign_due) = Instant::now() + time;
    }

    pub(crate) fn hangs(&self) -> bool {
        lock(&self.sign_due).elapsed() > MARGIN
    }

    pub(super) fn note_oldest(&self, accepted: u64) {
        self.oldest.store(accepted, Ordering::Relaxed);
    }

    /// A lane that is paused or waits for Kafka does not see a backlog begin, so the first call
    /// that sees one stands in for it. There is one each second.
    pub(crate) fn backlog_age(&self, has_backlog: bool) -> Duration {
        let now = crate::unix_millis();
        if !has_backlog {
            self.note_oldest(0);
            return Duration::ZERO;
        }
        let known =
            self.oldest.compare_exchange(0, now, Ordering::Relaxed, Ordering::Relaxed).err();
        Duration::from_millis(now.saturating_sub(known.unwrap_or(now)))
    }

    pub(super) fn note_delivery(&self, bytes: u64, time: Duration) {
        let mut condition = lock(&self.condition);
        condition.delivered = condition.delivered + Tally { records: 1, bytes };
        self.delivery_times.record(time);
    }

    pub(crate) fn set_paused(&self, paused: bool) {
        self.paused.store(paused, Ordering::SeqCst);
        self.unpark();
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.paused.load(Ordering::SeqCst)
    }

    pub(crate) fn redirect(&self) -> Option<String> {
        lock(&self.redirect).clone()
    }

    pub(super) fn set_redirect(&self, topic: Option<String>) {
        *lock(&self.redirect) = topic;
        self.unpark();
    }

    pub(super) fn set_lacks_spill(&self, lacks_spill: bool) {
        self.lacks_spill.store(lacks_spill, Ordering::Relaxed);
    }

    /// Has the lane give up the spilled blobs that hold it now, and blocks until it has. If it does
    /// not, this says why, and the order is void.
    pub(crate) fn give_up_spill(&self) -> Result<(), &'static str> {
        const NOT_HELD: &str = "the lane is not held for its spill";
        if self.is_paused() {
            return Err("the lane is paused, not held for its spill");
        }
        if !self.lacks_spill.load(Ordering::Relaxed) {
            return Err(NOT_HELD);
        }
        match self.give_up_spill.give(|| self.unpark(), ORDER_TIMEOUT) {
            Some(1..) => Ok(()),
            Some(0) => Err(NOT_HELD),
            None => Err("the lane is busy, and has not taken the order"),
        }
    }

    pub(super) fn stop(&self) {
        self.stopping.store(true, Ordering::SeqCst);
        self.unpark();
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }

    fn unpark(&self) {
        self.thread.get().inspect(|thread| thread.unpark());
    }

    pub(crate) fn condition(&self) -> Condition {
        lock(&self.condition).clone()
    }

    pub(super) fn note_trouble(&self, topic: &str, state: LaneState, error: String) {
        let mut condition = lock(&self.condition);
        let is_news = condition.state != state
            || condition.logged_at.is_none_or(|at| at.elapsed() > REMINDER);
        if is_news {
            condition.logged_at = Some(Instant::now());
        }
        condition.state = state;
        condition.last_error = Some(error.clone());
        // A status takes this lock.
        drop(condition);
        if is_news {
            tracing::warn!("cannot forward to {topic}, and keeping its backlog: {error}");
        }
    }

    pub(super) fn note_progress(&self, topic: &str) {
        let mut condition = lock(&self.condition);
        condition.has_reached_kafka = true;
        let before = std::mem::replace(&mut condition.state, LaneState::Forwarding);
        drop(condition);
        if before != LaneState::Forwarding {
            tracing::info!("forwarding to {topic} again");
        }
    }

    pub(super) fn note_restart(&self) {
        lock(&self.condition).producer_restarts += 1;
    }
}

impl Wake for Control {
    fn wake(self: Arc<Self>) {
        self.unpark();
    }
}
