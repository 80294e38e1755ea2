//! An operator's orders to a lane, their answers, and how an order reaches the lane's own thread.
//!
//! Invariant: an order is carried out before its answer, or never. One that the lane has not taken
//! in time is withdrawn, so that it cannot strike later in another situation.

use std::collections::BTreeSet;
use std::io;
use std::sync::Mutex;
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use pmlog::{Lane, LaneError, MediaFailure, Position};
use thiserror::Error;

use crate::util::lock;

const BUSY: &str = "the lane is busy, and has not taken the order";

/// The order to move a lane's cursor back.
pub(crate) struct Rewind {
    pub lane: Lane,
    /// From here on the ring has all records. If appends overwrite some meanwhile, the lane begins
    /// after them.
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

/// Why a lane was not rewound, or may not have been.
#[derive(Debug, Error)]
pub(crate) enum RewindError {
    #[error("cannot read the log or the parked blobs: {0}")]
    Search(io::Error),
    #[error("the gateway is draining, and takes nothing more into its backlog")]
    Draining,
    #[error("{BUSY}")]
    Busy,
    #[error("the lane waits for Kafka to end a transaction, so try again")]
    InTransaction,
    #[error("cannot note the rewind: {0}")]
    Note(io::Error),
    #[error("cannot read the log: {0}")]
    Read(io::Error),
    /// The only case that leaves the outcome open.
    #[error("{0}. See in `pmgate status` whether the rewind has begun")]
    Move(MediaFailure),
}

/// Why a lane has given up nothing of its spill.
#[derive(Debug, Error)]
pub(crate) enum GiveUpError {
    #[error("the lane is paused, not held for its spill")]
    Paused,
    #[error("the lane is not held for its spill")]
    NotHeld,
    #[error("{BUSY}")]
    Busy,
}

/// Why a lane was not redirected.
#[derive(Debug, Error)]
pub(crate) enum RedirectError {
    #[error("that is the progress topic")]
    ProgressTopic,
    /// The disk may have kept the write whose sync failed, until a recovery undoes that write.
    #[error(
        "{0}. If the gateway restarts before the disk recovers, check the lane's redirect in \
         `pmgate status`"
    )]
    Disk(MediaFailure),
    #[error(transparent)]
    Lane(LaneError),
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
    pub(super) fn give(
        &self,
        request: Q,
        wake_lane: impl FnOnce(),
        timeout: Duration,
    ) -> Option<T> {
        let _giving = lock(&self.giving);
        let (sender, answer) = mpsc::sync_channel(1);
        *lock(&self.waiting) = Some((request, sender));
        wake_lane();
        answer.recv_timeout(timeout).ok().or_else(|| {
            // If the lane has taken the order meanwhile, the lane has the only sender.
            drop(lock(&self.waiting).take());
            answer.recv().ok()
        })
    }

    pub(super) fn is_waiting(&self) -> bool {
        lock(&self.waiting).is_some()
    }

    /// Carries out the order, if there is one.
    pub(super) fn execute(&self, act: impl FnOnce(Q) -> T) {
        let waiting = lock(&self.waiting).take();
        if let Some((request, answer)) = waiting {
            let _ = answer.send(act(request));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_order_that_was_not_taken_in_time_is_never_executed() {
        let order = Order::<u8, u8>::default();
        assert_eq!(order.give(1, || {}, Duration::ZERO), None);
        order.execute(|_| panic!("it was withdrawn"));
        assert_eq!(order.give(6, || order.execute(|it| it + 1), Duration::ZERO), Some(7));
    }
}
