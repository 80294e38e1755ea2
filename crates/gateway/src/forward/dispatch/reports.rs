//! What a dispatcher does with Kafka's answers.

use std::sync::Arc;
use std::time::Duration;

use super::backoff::Backoff;
use super::partition::Flight;
use super::pool::Landing;
use super::ports::{Backlog, BatchId, Blob, Cluster, Delivery, Event, Fault, Metadata, Outcome};
use super::ports::{Producer, ProducerId, Role, Trouble};
use super::rules::Rule;
use super::{Destination, Dispatcher, Notice, Tuning};
use crate::util::lock;

/// A batch that was refused for its timestamps after longer than this may have aged on its way.
const PROMPT_REFUSAL: Duration = Duration::from_secs(5);

impl<B: Backlog, C: Cluster<Producer: Producer<Record = B::Record>>> Dispatcher<'_, B, C> {
    pub(super) fn handle(&mut self, event: Event, destination: Destination<'_>) {
        let transactions =
            self.transactions.as_ref().filter(|it| !self.must_rewind || it.is_committing());
        let current = transactions.and_then(|transactions| transactions.producer());
        match event {
            Event::Report(batch, outcomes) => self.take_report(batch, outcomes),
            Event::Topic(name, answer) if *name == *self.topic.name => match answer {
                Ok(metadata) => self.take_metadata(metadata),
                Err((fault, reason)) => self.take_failed_lookup(fault, &reason, destination),
            },
            Event::Resumed(producer, progress) if Some(producer) == current => {
                self.resume(producer, progress);
            }
            Event::Committed(producer, result) if Some(producer) == current => match result {
                Ok(()) => self.take_commit(),
                Err(error) => self.fail(producer, error.to_string()),
            },
            Event::Stored(position, value) => self.take_stored(position, value),
            // From before a redirect, or from a producer that was given up.
            Event::Topic(..) | Event::Resumed(..) | Event::Committed(..) => {}
        }
    }

    fn take_report(&mut self, batch: BatchId, outcomes: Vec<Outcome>) {
        let Some(number) = self.flights.remove(&batch) else { return };
        let now = self.now;
        let flights = &mut self.partition(number).flights;
        let index = flights.iter().position(|it| it.id == batch).expect("the batch is in flight");
        let mut flight = flights.remove(index);
        self.in_flight_bytes -= flight.blobs.iter().map(|blob| blob.size).sum::<usize>();
        assert_eq!(outcomes.len(), flight.blobs.len(), "a report has an outcome for each blob");

        for (blob, outcome) in flight.blobs.iter().zip(&outcomes) {
            if matches!(outcome, Outcome::Failed(Fault::Invalid, _)) {
                self.refusals.accuse(blob.position);
            }
        }
        let mut worst: Option<(Fault, Arc<str>)> = None;
        let offsets = Vec::from_iter(outcomes.into_iter().map(|outcome| {
            let (fault, reason) = match outcome {
                Outcome::Offset(offset) => return Some(offset),
                Outcome::Inferred if !Rule::OnlyAnOffsetConfirms.holds() => return Some(-1),
                Outcome::Inferred => {
                    (Fault::Cluster, "a blob was reported without an offset".into())
                }
                Outcome::Failed(fault, reason) => (fault, reason),
            };
            if worst.as_ref().is_none_or(|(before, _)| fault > *before) {
                worst = Some((fault, reason));
            }
            None
        }));
        let landing = lock(&self.egress.pool).land(batch, worst.is_none(), now);
        match worst {
            Some((fault, reason)) => self.take_failure(number, &flight, &landing, fault, &reason),
            None => {
                self.partition(number).note_offset(flight.producer, landing.time, now);
                self.failing = None;
                self.confirmed_at = Some(now);
            }
        }
        let is_progress = self.transactions.is_none() && offsets.iter().all(Option::is_some);
        for (blob, offset) in flight.blobs.drain(..).zip(offsets) {
            match offset {
                Some(offset) => self.confirm(number, blob, offset),
                None => self.partition(number).queue.put_back(blob),
            }
        }
        if is_progress {
            self.note_progress();
        }
    }

    fn confirm(&mut self, partition: usize, blob: Blob<B::Record>, offset: i64) {
        let Blob { confirmation_id, accepted, position, .. } = blob;
        let name = self.backlog.name_of(&blob);
        let delivery =
            Delivery { name, confirmation_id, accepted, len: blob.len(), partition, offset };
        match &mut self.transactions {
            // The store's answer is kept until the commit. If an abort lost that answer, two blobs
            // that are too large would take turns to fail.
            Some(transactions) => transactions.note_delivery(delivery),
            None => {
                self.storing.forget(position);
                self.output.deliveries.push(delivery);
            }
        }
        self.refusals.forget(position);
        self.cannot_park.take_if(|(at, _)| *at == position);
        self.partition(partition).queue.land(blob.vehicle);
        self.backlog.release(blob);
    }

    fn take_failure(
        &mut self,
        number: usize,
        flight: &Flight<B::Record>,
        landing: &Landing,
        fault: Fault,
        reason: &Arc<str>,
    ) {
        let now = self.now;
        self.refusals.learn(&flight.blobs, flight.is_sole, fault, reason, now);
        let cause = match fault {
            Fault::Bystander if !landing.was_overdue => {
                lock(&self.egress.pool).stop(flight.producer, now);
                if let Some(transactions) = self.transactions.as_mut().filter(|_| !self.must_rewind)
                {
                    transactions.note_failure(now);
                    self.must_rewind = true;
                }
                return;
            }
            Fault::Bystander => {
                format!("partition {number} has confirmed nothing for {} s", landing.time.as_secs())
            }
            Fault::Timestamp => {
                let was_present = flight.is_stamped_now && landing.time < PROMPT_REFUSAL;
                let cause = format!("{reason}; {}", self.timestamps.learn(was_present, now));
                // The lane may be failing already, and would then not log a new cause.
                self.output.notices.push(Notice::Warning(cause.clone()));
                cause
            }
            Fault::NoTopic => {
                self.topic.forget();
                self.must_rewind = true;
                reason.to_string()
            }
            Fault::Cluster | Fault::Invalid | Fault::TooLarge => reason.to_string(),
        };
        if matches!(fault, Fault::TooLarge | Fault::Timestamp) {
            self.topic.doubt_limits();
        }
        let partition = self.partition(number);
        partition.probation = Some(Backoff::after(partition.probation, now));
        // A silence has been its own backoff, and says nothing about the other partitions.
        let is_new = self.failed_producer != Some(flight.producer);
        if is_new && fault != Fault::Bystander && self.transactions.is_none() {
            self.failing = Some(Backoff::after(self.failing, now));
        }
        self.fail(flight.producer, cause);
    }

    /// Ends a producer after a failure, and with it the transaction.
    pub(super) fn fail(&mut self, producer: ProducerId, cause: String) {
        lock(&self.egress.pool).stop(producer, self.now);
        if self.failed_producer.replace(producer) != Some(producer) {
            self.output.notices.push(Notice::Restart);
            if let Some(transactions) = &mut self.transactions {
                transactions.note_failure(self.now);
                self.must_rewind = true;
            }
        }
        self.note_trouble(cause);
    }

    fn take_metadata(&mut self, metadata: Metadata) {
        if let Some(limits) = metadata.limits {
            if self.refusals.set_told_limit(limits.batch_bytes) {
                self.warn_of_small_limit(limits.batch_bytes);
            }
            self.timestamps.told_age = limits.timestamp_age;
        }
        let mut pool = lock(&self.egress.pool);
        pool.meet(&metadata, self.now);
        if self.transactions.is_none() {
            let spec = self.spec(Role::Shared);
            pool.prepare(&self.egress.cluster, &spec, &self.topic.name, self.now);
        }
        drop(pool);
        if let Some(sorter) = &mut self.sorter {
            self.must_rewind |= sorter.partitions.len() != metadata.leaders.len();
            for (partition, &leader) in sorter.partitions.iter_mut().zip(&metadata.leaders) {
                partition.leader = leader;
            }
        }
        self.topic.note_answer(Some(metadata), self.now);
    }

    fn warn_of_small_limit(&mut self, limit: Option<usize>) {
        let Tuning { max_inline, has_store, .. } = self.tuning;
        if let Some(limit) = limit.filter(|&limit| limit < max_inline && !has_store) {
            self.output.notices.push(Notice::Warning(format!(
                "--max-body is {max_inline}, over the topic's max.message.bytes of {limit}, so larger \
                 blobs are accepted and then parked. Give --blob-store, or change one of the two"
            )));
        }
    }

    fn take_failed_lookup(&mut self, fault: Fault, reason: &str, destination: Destination<'_>) {
        if fault == Fault::NoTopic {
            self.topic.forget();
            self.must_rewind |= self.sorter.is_some();
        }
        self.topic.note_answer(None, self.now);
        if self.topic.metadata.is_none() && self.has_blobs() {
            let advice = if fault == Fault::NoTopic && !destination.may_be_made {
                ". Make the topic, or set -X allow.auto.create.topics=true to have it made with the \
                 brokers' defaults. To send its earlier blobs again, run `pmgate lane rewind` first"
            } else {
                ""
            };
            self.note_trouble(format!("cannot look up the topic: {reason}{advice}"));
        }
    }

    /// Has the lane pass what the last committed transaction covers.
    fn resume(&mut self, producer: ProducerId, progress: Result<Option<String>, Trouble>) {
        let copy = "the lane's progress in Kafka is from a run that this log never had, so it is a copy \
            or was restored. To send all of its backlog, stop the gateway and run `pmgate log reidentify`";
        let locate = |bookmark: String| {
            let position = self.backlog.locate(&bookmark);
            let position = position.ok_or_else(|| Trouble::NeedsOperator(copy.to_owned()))?;
            Ok((!self.backlog.is_void(&bookmark)).then_some((bookmark, position)))
        };
        match progress.and_then(|bookmark| bookmark.map_or(Ok(None), locate)) {
            Ok(committed) => {
                if let Some((bookmark, position)) =
                    committed.filter(|_| Rule::ResumeSkipsCommitted.holds())
                {
                    self.backlog.note_resumed(&bookmark, position);
                    self.delivered.add_all_through(position);
                }
                self.transactions.iter_mut().for_each(|transactions| transactions.note_resumed());
            }
            Err(Trouble::Passing(reason)) => {
                // No blob has failed, so this counts as no restart.
                self.failed_producer = Some(producer);
                self.transactions.iter_mut().for_each(|it| it.note_failure(self.now));
                self.must_rewind = true;
                self.note_trouble(reason);
            }
            Err(trouble @ Trouble::NeedsOperator(_)) => {
                self.transactions.iter_mut().for_each(|transactions| transactions.is_held = true);
                self.must_rewind = true;
                self.output.notices.push(Notice::Trouble(trouble));
            }
        }
    }

    fn take_commit(&mut self) {
        let Some(transactions) = &mut self.transactions else { return };
        self.output.deliveries.extend(transactions.note_committed(self.now));
        let unsent = self.unsorted.front().map(|blob| blob.position);
        let read = self.sorter.as_ref().map(|sorter| sorter.passes.rearmost());
        self.storing.forget_before(unsent.or(read).unwrap_or(0));
        self.set_frozen(false);
        self.note_progress();
    }
}
