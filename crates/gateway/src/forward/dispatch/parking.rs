//! Parking: a blob that Kafka refuses for good goes to the dead letters, and its lane goes on.

use std::time::Duration;

use super::ports::{Backlog, Blob, Cluster, Producer, Trouble, Value};
use super::turn::Turn;
use super::{Dispatcher, Notice};

impl<B: Backlog, C: Cluster<Producer: Producer<Record = B::Record>>> Dispatcher<'_, B, C> {
    pub(super) fn park_first(
        &mut self,
        turn: &mut Turn,
        number: usize,
        refusal: &str,
    ) -> Option<()> {
        let queue = &mut self.partition(number).queue;
        let vehicle = queue.oldest_free_vehicle()?;
        let blob = queue.take(vehicle)?;
        let parked = self.park(turn, blob, refusal);
        let partition = self.partition(number);
        match parked {
            Ok(()) => {
                partition.queue.land(vehicle);
                partition.probation = None;
            }
            Err(blob) => partition.queue.put_back(blob),
        }
        None
    }

    /// Moves a blob out of the lane's way. If that fails, Kafka is asked for the blob again.
    pub(super) fn park(
        &mut self,
        turn: &mut Turn,
        blob: Blob<B::Record>,
        refusal: &str,
    ) -> Result<(), Blob<B::Record>> {
        let position = blob.position;
        turn.has_parked = true;
        self.wake_in(Duration::ZERO);
        if let Value::Lost(_) = blob.value {
            self.backlog.give_up(blob, refusal);
        } else if let Err((blob, reason)) = self.backlog.park(blob, refusal) {
            self.refusals.retract_verdict(position);
            self.cannot_park = Some((position, reason.clone()));
            self.output.notices.push(Notice::Trouble(Trouble::NeedsOperator(reason)));
            return Err(blob);
        }
        self.refusals.forget(position);
        self.storing.forget(position);
        self.cannot_park = None;
        self.failing = None;
        self.transactions.iter_mut().for_each(|transactions| transactions.backoff = None);
        self.note_progress();
        Ok(())
    }
}
