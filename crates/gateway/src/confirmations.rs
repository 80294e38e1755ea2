//! Where a request that waits for Kafka or for a second copy meets those who hear of one.
//!
//! The request takes a confirmation id before its append and stores it in the envelope, so neither
//! its lane nor the replica can be too early.

use std::collections::HashMap;
use std::sync::Mutex;

use tokio::sync::oneshot;

use crate::util::lock;

/// Where a blob is in Kafka.
#[derive(Clone, Debug)]
pub(crate) struct KafkaLocation {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
}

/// What a request has yet to hear.
struct Senders {
    kafka: Option<oneshot::Sender<KafkaLocation>>,
    second_copy: Option<oneshot::Sender<()>>,
}

#[derive(Default)]
pub(crate) struct Confirmations(Mutex<HashMap<u64, Senders>>);

pub(crate) struct Waiting<'a> {
    confirmations: &'a Confirmations,
    /// Random, because the log still has the confirmation ids of earlier runs.
    pub confirmation_id: u64,
    /// Closed for a blob that will not arrive.
    pub kafka: oneshot::Receiver<KafkaLocation>,
    /// Answered once Kafka or the replica store has the blob.
    pub second_copy: oneshot::Receiver<()>,
}

impl Confirmations {
    pub(crate) fn expect(&self) -> Waiting<'_> {
        let confirmation_id = fastrand::u64(..);
        let (of_kafka, kafka) = oneshot::channel();
        let (of_copy, second_copy) = oneshot::channel();
        lock(&self.0)
            .insert(confirmation_id, Senders { kafka: Some(of_kafka), second_copy: Some(of_copy) });
        Waiting { confirmations: self, confirmation_id, kafka, second_copy }
    }

    pub(crate) fn note_delivered(&self, confirmation_id: u64, delivered: KafkaLocation) {
        let Some(Senders { kafka, second_copy }) = lock(&self.0).remove(&confirmation_id) else {
            return;
        };
        if let Some(kafka) = kafka {
            let _ = kafka.send(delivered);
        }
        if let Some(second_copy) = second_copy {
            let _ = second_copy.send(());
        }
    }

    /// Kafka will not get the blob. The store still may, if it is parked.
    pub(crate) fn note_undeliverable(&self, confirmation_id: u64) {
        if let Some(senders) = lock(&self.0).get_mut(&confirmation_id) {
            senders.kafka = None;
        }
    }

    /// The replica store has the blob.
    pub(crate) fn note_copied(&self, confirmation_id: u64) {
        let second_copy =
            lock(&self.0).get_mut(&confirmation_id).and_then(|it| it.second_copy.take());
        if let Some(second_copy) = second_copy {
            let _ = second_copy.send(());
        }
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        lock(&self.confirmations.0).remove(&self.confirmation_id);
    }
}
