//! An operator's order that only a lane's own thread can carry out.
//!
//! Invariant: an order is carried out before its answer, or never. One that the lane has not taken
//! in time is withdrawn, so that it cannot strike later in another situation.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use pmlog::{Lane, Position};

use crate::lock;

/// The order to move a lane's cursor back.
pub(crate) struct Rewind {
    pub lane: Lane,
    /// From here on the ring has all records. If it loses some meanwhile, the lane begins after them.
    pub from: Position,
    /// The records that never reached Kafka, and are not to go now.
    pub left_out: BTreeSet<u64>,
}

/// The lane's answer to a [`Rewind`].
#[derive(Default)]
pub(crate) struct Rewound {
    /// How many blobs go again.
    pub records: u64,
    /// The first of them, and when it was accepted.
    pub from: Option<(Position, u64)>,
}

/// `Q` is what the lane is told, and `T` what it answers.
pub(super) struct Order<Q, T> {
    /// Held by whoever gives the order, so that each withdraws only their own.
    giving: Mutex<()>,
    waiting: Mutex<Option<(Q, SyncSender<T>)>>,
}

impl<Q, T> Default for Order<Q, T> {
    fn default() -> Self {
        Self { giving: Mutex::default(), waiting: Mutex::default() }
    }
}

impl<Q, T> Order<Q, T> {
    /// Blocks until the lane has answered. `None` if it did not take the order within `timeout`.
    pub(super) fn give(&self, terms: Q, wake_lane: impl FnOnce(), timeout: Duration) -> Option<T> {
        let _giving = lock(&self.giving);
        let (sender, answer) = mpsc::sync_channel(1);
        *lock(&self.waiting) = Some((terms, sender));
        wake_lane();
        answer.recv_timeout(timeout).ok().or_else(|| {
            // If the lane has taken it meanwhile, the lane has the only sender.
            drop(lock(&self.waiting).take());
            answer.recv().ok()
        })
    }

    pub(super) fn is_waiting(&self) -> bool {
        lock(&self.waiting).is_some()
    }

    /// Carries out the order, if there is one.
    pub(super) fn obey(&self, act: impl FnOnce(Q) -> T) {
        let waiting = lock(&self.waiting).take();
        if let Some((terms, answer)) = waiting {
            let _ = answer.send(act(terms));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_order_that_was_not_taken_in_time_is_never_obeyed() {
        let order = Order::<u8, u8>::default();
        assert_eq!(order.give(1, || {}, Duration::ZERO), None);
        order.obey(|_| panic!("it was withdrawn"));
        assert_eq!(order.give(6, || order.obey(|it| it + 1), Duration::ZERO), Some(7));
    }
}
