//! Where a request that waits for Kafka meets the lane that hears from it.
//!
//! The request takes a ticket before its append and stores it in the envelope, so the lane cannot
//! be too early.

use std::collections::HashMap;
use std::sync::Mutex;

use tokio::sync::oneshot;

use crate::lock;

/// Where a blob is in Kafka.
#[derive(Clone, Debug)]
pub(crate) struct Delivered {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
}

#[derive(Default)]
pub(crate) struct Confirmations(Mutex<HashMap<u64, oneshot::Sender<Delivered>>>);

pub(crate) struct Waiting<'a> {
    confirmations: &'a Confirmations,
    /// Random, because the log still has the tickets of earlier runs.
    pub ticket: u64,
    answer: oneshot::Receiver<Delivered>,
}

impl Confirmations {
    pub(crate) fn expect(&self) -> Waiting<'_> {
        let (ticket, (sender, answer)) = (fastrand::u64(..), oneshot::channel());
        lock(&self.0).insert(ticket, sender);
        Waiting { confirmations: self, ticket, answer }
    }

    /// `None` ends the wait for a blob that will not arrive.
    pub(crate) fn settle(&self, ticket: u64, delivered: Option<Delivered>) {
        if let Some((sender, delivered)) = lock(&self.0).remove(&ticket).zip(delivered) {
            let _ = sender.send(delivered);
        }
    }
}

impl Waiting<'_> {
    pub(crate) async fn delivered(&mut self) -> Option<Delivered> {
        (&mut self.answer).await.ok()
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.confirmations.settle(self.ticket, None);
    }
}
