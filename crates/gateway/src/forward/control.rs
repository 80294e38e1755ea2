//! What a lane's thread shares with the rest of the gateway: orders in, its condition out.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::task::Wake;
use std::thread::Thread;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::lock;

/// A lasting trouble is logged again after this long.
const REMINDER: Duration = Duration::from_secs(30);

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

#[derive(Clone, Default)]
pub(crate) struct Condition {
    pub state: LaneState,
    pub last_error: Option<String>,
    pub producer_restarts: u64,
    logged_at: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct Control {
    pub(super) thread: OnceLock<Thread>,
    /// Whether a stream leads to the lane in this run.
    pub routed: bool,
    paused: AtomicBool,
    stopping: AtomicBool,
    give_up_spill: AtomicBool,
    /// Where the lane sends, if that is not its own topic.
    redirect: Mutex<Option<String>>,
    condition: Mutex<Condition>,
}

impl Control {
    pub(super) fn new(routed: bool, redirect: Option<String>) -> Self {
        Self { routed, redirect: Mutex::new(redirect), ..Self::default() }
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

    pub(crate) fn order_to_give_up_spill(&self) {
        self.give_up_spill.store(true, Ordering::SeqCst);
        self.unpark();
    }

    pub(super) fn take_order_to_give_up_spill(&self) -> bool {
        self.give_up_spill.swap(false, Ordering::SeqCst)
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
        if condition.state != state || condition.logged_at.is_none_or(|at| at.elapsed() > REMINDER)
        {
            tracing::warn!("cannot forward to {topic}, and keeping its backlog: {error}");
            condition.logged_at = Some(Instant::now());
        }
        (condition.state, condition.last_error) = (state, Some(error));
    }

    pub(super) fn note_progress(&self, topic: &str) {
        let state = std::mem::replace(&mut lock(&self.condition).state, LaneState::Forwarding);
        if state != LaneState::Forwarding {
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
