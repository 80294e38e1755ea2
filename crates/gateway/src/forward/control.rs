//! What a lane's thread shares with the rest of the gateway: orders in, its condition out.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Wake;
use std::thread::Thread;
use std::time::{Duration, Instant};

use pmlog::Tally;

use super::condition::{Condition, LaneState};
use super::dispatch::ports::Delivery;
use super::dispatch::{Delivered, SendStatus};
use super::order::{GiveUpError, Order, Rewind, RewindError, Rewound};
use crate::util::lock;
use crate::util::measure::{Bounds, Histogram};

/// A lane hangs if its heartbeat is this much later than its deadline.
const MARGIN: Duration = Duration::from_secs(15);
/// A lane is woken for an order, and takes it unless it waits for a disk.
const ORDER_TIMEOUT: Duration = Duration::from_secs(5);

#[rustfmt::skip]
const DELIVERY_TIMES: Bounds = [
    5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000, 5_000_000, 15_000_000,
    60_000_000, 300_000_000, 1_800_000_000, 7_200_000_000, 86_400_000_000,
];

pub(crate) struct Control {
    pub(super) thread: OnceLock<Thread>,
    /// Whether a stream leads to the lane.
    is_routed: AtomicBool,
    is_priority: AtomicBool,
    paused: AtomicBool,
    stopping: AtomicBool,
    /// Whether its latest read failed for want of a spilled blob.
    lacks_spill: AtomicBool,
    /// Answered with the number of blobs given up.
    pub(super) give_up_spill: Order<(), u64>,
    pub(super) rewind: Order<Rewind, Result<Rewound, RewindError>>,
    /// While a rewind is under way: how many records the cursor had passed before it.
    rewound_from: AtomicU64,
    /// What Kafka has beyond the cursor, while a partition holds that far back.
    delivered: Mutex<Delivered>,
    /// Where the lane sends, if that is not its own topic.
    redirect: Mutex<Option<String>>,
    condition: Mutex<Condition>,
    heartbeat_due: Mutex<Instant>,
    /// When the oldest blob of the backlog was accepted, in Unix milliseconds, or 0 if unknown.
    oldest: AtomicU64,
    pub delivery_times: Histogram,
}

impl Control {
    pub(super) fn new(redirect: Option<String>) -> Self {
        Self {
            thread: OnceLock::new(),
            is_routed: AtomicBool::default(),
            is_priority: AtomicBool::default(),
            rewind: Order::default(),
            rewound_from: AtomicU64::default(),
            delivered: Mutex::default(),
            paused: AtomicBool::default(),
            stopping: AtomicBool::default(),
            lacks_spill: AtomicBool::default(),
            give_up_spill: Order::default(),
            condition: Mutex::default(),
            oldest: AtomicU64::default(),
            redirect: Mutex::new(redirect),
            heartbeat_due: Mutex::new(Instant::now()),
            delivery_times: Histogram::new(&DELIVERY_TIMES),
        }
    }

    /// The lane's thread calls this before all that may take time.
    pub(super) fn set_heartbeat_deadline(&self, time: Duration) {
        *lock(&self.heartbeat_due) = Instant::now() + time;
    }

    pub(crate) fn hangs(&self) -> bool {
        lock(&self.heartbeat_due).elapsed() > MARGIN
    }

    pub(super) fn note_send_status(&self, send_status: SendStatus) {
        if let Some(accepted) = send_status.oldest {
            self.oldest.store(accepted, Ordering::Relaxed);
        }
        lock(&self.condition).send_status = send_status;
    }

    /// A lane that is paused or waits for Kafka does not see a backlog begin, so the first call
    /// that sees one stands in for it. There is one each second.
    pub(crate) fn backlog_age(&self, has_backlog: bool) -> Duration {
        let now = crate::util::unix_millis();
        if !has_backlog {
            self.oldest.store(0, Ordering::Relaxed);
            return Duration::ZERO;
        }
        let known =
            self.oldest.compare_exchange(0, now, Ordering::Relaxed, Ordering::Relaxed).err();
        Duration::from_millis(now.saturating_sub(known.unwrap_or(now)))
    }

    /// `now` is in Unix milliseconds.
    pub(super) fn note_deliveries(&self, deliveries: &[Delivery], now: u64) {
        for delivery in deliveries {
            self.delivery_times
                .record(Duration::from_millis(now.saturating_sub(delivery.accepted)));
        }
        let bytes = deliveries.iter().map(|delivery| delivery.len).sum();
        let mut condition = lock(&self.condition);
        condition.delivered =
            condition.delivered + Tally { records: deliveries.len() as u64, bytes };
    }

    /// `None` if no stream leads to the lane, and otherwise whether it has priority.
    pub(super) fn set_route(&self, route: Option<bool>) {
        self.is_routed.store(route.is_some(), Ordering::SeqCst);
        self.is_priority.store(route == Some(true), Ordering::SeqCst);
        self.wake_lane();
    }

    pub(crate) fn is_routed(&self) -> bool {
        self.is_routed.load(Ordering::SeqCst)
    }

    pub(super) fn is_priority(&self) -> bool {
        self.is_priority.load(Ordering::SeqCst)
    }

    /// Blocks until the lane has moved its cursor back.
    pub(crate) fn rewind(&self, order: Rewind) -> Result<Rewound, RewindError> {
        let answer = self.rewind.give(order, || self.wake_lane(), ORDER_TIMEOUT);
        answer.ok_or(RewindError::Busy)?
    }

    pub(super) fn set_rewound_from(&self, records: u64) {
        self.rewound_from.store(records, Ordering::Relaxed);
    }

    /// How many blobs a rewind has yet to send again, if the cursor has `passed` so many.
    pub(crate) fn rewind_records(&self, passed: Tally) -> u64 {
        self.rewound_from.load(Ordering::Relaxed).saturating_sub(passed.records)
    }

    pub(super) fn set_delivered(&self, delivered: Delivered) {
        *lock(&self.delivered) = delivered;
    }

    pub(crate) fn delivered_beyond_cursor(&self) -> Delivered {
        lock(&self.delivered).clone()
    }

    pub(crate) fn set_paused(&self, paused: bool) {
        self.paused.store(paused, Ordering::SeqCst);
        self.wake_lane();
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.paused.load(Ordering::SeqCst)
    }

    pub(crate) fn redirect(&self) -> Option<String> {
        lock(&self.redirect).clone()
    }

    pub(super) fn set_redirect(&self, topic: Option<String>) {
        *lock(&self.redirect) = topic;
        self.wake_lane();
    }

    pub(super) fn set_lacks_spill(&self, lacks_spill: bool) {
        self.lacks_spill.store(lacks_spill, Ordering::Relaxed);
    }

    /// Has the lane give up the spilled blobs that hold it now, and blocks until it has. After an
    /// error the order is void.
    pub(crate) fn give_up_spill(&self) -> Result<(), GiveUpError> {
        if self.is_paused() {
            return Err(GiveUpError::Paused);
        }
        if !self.lacks_spill.load(Ordering::Relaxed) {
            return Err(GiveUpError::NotHeld);
        }
        match self.give_up_spill.give((), || self.wake_lane(), ORDER_TIMEOUT) {
            Some(1..) => Ok(()),
            Some(0) => Err(GiveUpError::NotHeld),
            None => Err(GiveUpError::Busy),
        }
    }

    pub(super) fn stop(&self) {
        self.stopping.store(true, Ordering::SeqCst);
        self.wake_lane();
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::SeqCst)
    }

    fn wake_lane(&self) {
        if let Some(thread) = self.thread.get() {
            thread.unpark();
        }
    }

    pub(crate) fn condition(&self) -> Condition {
        lock(&self.condition).clone()
    }

    pub(super) fn note_trouble(&self, topic: &str, state: LaneState, error: String) {
        // Logging may block, so it is done outside the lock that a status takes.
        let is_news = lock(&self.condition).note_trouble(state, error.clone());
        if is_news {
            tracing::warn!("cannot forward to {topic}, and keeping its backlog: {error}");
        }
    }

    pub(super) fn note_progress(&self, topic: &str) {
        let is_news = lock(&self.condition).note_progress();
        if is_news {
            tracing::info!("forwarding to {topic} again");
        }
    }

    pub(super) fn note_restart(&self) {
        lock(&self.condition).producer_restarts += 1;
    }
}

impl Wake for Control {
    fn wake(self: Arc<Self>) {
        self.wake_lane();
    }
}
