//! An operator's order that only a lane's own thread can carry out.
//!
//! Invariant: an order is carried out before its answer, or never. One that the lane has not taken
//! in time is withdrawn, so that it cannot strike later in another situation.

use std::sync::Mutex;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use crate::lock;

/// `T` is what the lane answers.
pub(super) struct Order<T> {
    /// Held by whoever gives the order, so that each withdraws only their own.
    giving: Mutex<()>,
    waiting: Mutex<Option<SyncSender<T>>>,
}

impl<T> Default for Order<T> {
    fn default() -> Self {
        Self { giving: Mutex::default(), waiting: Mutex::default() }
    }
}

impl<T> Order<T> {
    /// Blocks until the lane has answered. `None` if it did not take the order within `timeout`.
    pub(super) fn give(&self, wake_lane: impl FnOnce(), timeout: Duration) -> Option<T> {
        let _giving = lock(&self.giving);
        let (sender, answer) = mpsc::sync_channel(1);
        *lock(&self.waiting) = Some(sender);
        wake_lane();
        answer.recv_timeout(timeout).ok().or_else(|| {
            // If the lane has taken it meanwhile, the lane has the only sender.
            drop(lock(&self.waiting).take());
            answer.recv().ok()
        })
    }

    /// Carries out the order, if there is one.
    pub(super) fn obey(&self, act: impl FnOnce() -> T) {
        let waiting = lock(&self.waiting).take();
        if let Some(answer) = waiting {
            let _ = answer.send(act());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_order_that_was_not_taken_in_time_is_never_obeyed() {
        let order = Order::<u8>::default();
        assert_eq!(order.give(|| {}, Duration::ZERO), None);
        order.obey(|| panic!("it was withdrawn"));
        assert_eq!(order.give(|| order.obey(|| 7), Duration::ZERO), Some(7));
    }
}
