//! The thread of one topic: one producer after another.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use pmlog::{Cursor, ReadError};

use super::Shared;
use super::backlog::Backlog;
use super::blob::Blob;
use super::control::{Control, LaneState};
use super::pacer::Share;
use super::producer::Producer;
use super::properties::{compresses, producer_config};
use super::refusals::Refusals;
use super::session::{Ending, Session};
use super::transaction::Transactions;
use crate::confirmations::Delivered;
use crate::parked::Slip;

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
const IDLE_NAP: Duration = Duration::from_secs(1);
/// Parking syncs a file on a disk that the spill may keep busy.
const LONGEST_PARKING: Duration = Duration::from_secs(60);

/// A blob that a broker has given an offset.
#[derive(Clone, Copy)]
pub(super) struct Confirmed {
    ticket: Option<u64>,
    accepted: u64,
    bytes: u64,
    partition: i32,
    offset: i64,
}

impl Confirmed {
    pub(super) fn of(blob: &Blob, partition: i32, offset: i64) -> Self {
        let bytes = blob.record.payload().len() as u64;
        Self { ticket: blob.ticket, accepted: blob.accepted, bytes, partition, offset }
    }
}

pub(super) struct Lane {
    pub shared: Arc<Shared>,
    pub control: Arc<Control>,
    pub backlog: Backlog,
    pub refusals: Refusals,
    pub share: Share,
    /// Where it sends now: its name, unless it is redirected.
    pub topic: String,
    name: String,
    backoff: Duration,
    /// Why a blob that Kafka refuses is not parked, while that is so.
    cannot_park: Option<String>,
}

impl Lane {
    pub(super) fn new(
        name: String,
        shared: Arc<Shared>,
        cursor: Cursor,
        control: Arc<Control>,
    ) -> Self {
        Self {
            backlog: Backlog::new(cursor, Arc::clone(&control).into()),
            refusals: Refusals::default(),
            share: Share::new(),
            topic: String::new(),
            shared,
            control,
            name,
            backoff: FIRST_BACKOFF,
            cannot_park: None,
        }
    }

    pub(super) fn run(mut self) {
        self.control.thread.get_or_init(thread::current);
        // A lane that no stream leads to needs no producer unless it has a backlog or gets a replay.
        while self.is_empty() && !self.control.routed && !self.control.is_stopping() {
            self.nap(IDLE_NAP);
        }
        while !self.control.is_stopping() {
            if self.topic != self.wanted_topic() {
                (self.topic, self.backoff) = (self.wanted_topic(), FIRST_BACKOFF);
                self.refusals = Refusals::new(!compresses(&self.shared.kafka));
            }
            fail::fail_point!("lane-starting");
            match self.run_producer() {
                Ok(ending) => self.learn_from(ending),
                Err((state, error)) => {
                    self.note_trouble(state, error);
                    // Another try would fence the gateway that this log is a copy of.
                    while state == LaneState::Held && !self.control.is_stopping() {
                        self.nap(IDLE_NAP);
                    }
                }
            }
            self.back_off();
        }
    }

    fn nap(&self, longest: Duration) {
        self.control.promise_sign_within(longest);
        thread::park_timeout(longest);
    }

    /// Looks at the oldest blob, which gives the backlog its age whatever Kafka does.
    fn is_empty(&mut self) -> bool {
        let Ok(oldest) = self.backlog.take(Instant::now()) else { return false };
        let Some(blob) = oldest else { return true };
        self.control.note_oldest(blob.envelope().map_or(0, |envelope| envelope.time));
        self.backlog.put_back(blob);
        self.backlog.detach_unsent();
        false
    }

    fn wanted_topic(&self) -> String {
        self.control.redirect().unwrap_or_else(|| self.name.clone())
    }

    pub(super) fn must_change_course(&self) -> bool {
        self.control.is_stopping()
            || self.control.redirect().as_ref().unwrap_or(&self.name) != &self.topic
    }

    pub(super) fn transactional_id(&self) -> String {
        format!("pmgate-{}-{}", self.shared.log.status().id, self.name)
    }

    fn run_producer(&mut self) -> Result<Ending, (LaneState, String)> {
        let progress_topic = self.shared.progress_topic.clone();
        let transactional_id = progress_topic.as_ref().map(|_| self.transactional_id());
        let mut config = producer_config(&self.shared.kafka, transactional_id.as_deref());
        if let Some(limit) = self.refusals.batch_limit {
            config.set("batch.size", limit.to_string());
        }
        if progress_topic.is_some() {
            self.backlog.rewind();
        }
        let producer = Producer::new(&config, &self.topic);
        let mut producer =
            producer.map_err(|error| (LaneState::Retrying, format!("no producer: {error}")))?;
        let transactions =
            progress_topic.map(|topic| Transactions::resume(self, &mut producer, &topic));
        Ok(Session::new(self, producer, transactions.transpose()?).run())
    }

    fn learn_from(&mut self, Ending { failures, error, alone }: Ending) {
        if let Some(cause) = self.refusals.learn(&failures, alone).or(error) {
            self.control.note_restart();
            match self.cannot_park.clone() {
                Some(held) => self.note_trouble(LaneState::Held, held),
                None => self.note_trouble(LaneState::Retrying, cause),
            }
        }
        failures.into_iter().for_each(|report| self.backlog.put_back(report.blob));
    }

    fn back_off(&mut self) {
        self.backlog.detach_unsent();
        let until = Instant::now() + self.backoff;
        self.backoff = (self.backoff * 2).min(LONGEST_BACKOFF);
        while !self.must_change_course() && Instant::now() < until {
            self.nap(until.saturating_duration_since(Instant::now()));
        }
    }

    /// Moves the oldest blob out of the lane's way, or puts it back and returns false.
    pub(super) fn park(&mut self, mut blob: Blob, reason: String) -> bool {
        self.control.promise_sign_within(LONGEST_PARKING);
        self.backlog.cursor.detach(&mut blob.record);
        self.backlog.detach_unsent();
        let id = blob.message().map(|message| message.id).unwrap_or_default();
        let what = format!(
            "the blob {id} of {} bytes, which {} refuses",
            blob.record.payload().len(),
            self.topic
        );
        let slip = Slip { lane: self.name.clone(), reason, envelope: blob.record.meta().to_vec() };
        if let Err(error) = self.shared.parked.park(&id, &slip, blob.record.payload()) {
            let held = format!("cannot park {what} ({}): {error}", slip.reason);
            self.note_trouble(LaneState::Held, held.clone());
            self.cannot_park = Some(held);
            self.refusals.reprieve(&blob);
            self.backlog.put_back(blob);
            return false;
        }
        tracing::warn!("parked {what}: {}. See `pmgate parked list`", slip.reason);
        blob.ticket.inspect(|&ticket| self.shared.confirmations.settle(ticket, None));
        self.backlog.release(blob);
        // Or a crash could deliver it and leave it parked too. A failure has been logged.
        let _ = self.shared.log.checkpoint();
        self.note_progress();
        true
    }

    /// Kafka has this blob for good. `now` is in Unix milliseconds.
    pub(super) fn announce(
        &self,
        Confirmed { ticket, accepted, bytes, partition, offset }: Confirmed,
        now: u64,
    ) {
        self.control.note_delivery(bytes, Duration::from_millis(now.saturating_sub(accepted)));
        if let Some(ticket) = ticket {
            let delivered = Delivered { topic: self.topic.clone(), partition, offset };
            self.shared.confirmations.settle(ticket, Some(delivered));
        }
    }

    pub(super) fn obey_order_to_give_up_spill(&mut self) {
        self.control.give_up_spill.obey(|| {
            let lost = self.backlog.cursor.give_up_unreadable_spill();
            if lost > 0 {
                tracing::warn!("gave up {lost} spilled blobs of {}, as ordered", self.name);
            }
            lost
        });
    }

    pub(super) fn note_unreadable(&self, error: &ReadError) {
        match error {
            ReadError::Spill(_) => {
                let advice =
                    format!("Bring them back, or run `pmgate lane give-up-spill {}`", self.name);
                self.note_trouble(LaneState::Held, format!("{error}. {advice}"));
            }
            _ => self.note_trouble(LaneState::Retrying, error.to_string()),
        }
    }

    pub(super) fn note_progress(&mut self) {
        (self.backoff, self.cannot_park) = (FIRST_BACKOFF, None);
        self.control.note_progress(&self.topic);
    }

    pub(super) fn note_trouble(&self, state: LaneState, error: String) {
        self.control.note_trouble(&self.topic, state, error);
    }
}
