//! The life of one producer: it sends in order until the first failure.
//!
//! Once a record has failed, no retry within that producer restores the order. So the session
//! stops sending, collects the reports that are still due, and hands back all that is unconfirmed
//! for a new producer to send again.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use pmlog::{Position, ReadError};
use rdkafka::error::RDKafkaErrorCode::{BrokerTransportFailure, OperationTimedOut};

use super::blob::{Blob, timestamp};
use super::control::LaneState;
use super::lane::{Confirmed, Lane};
use super::partitions::Partitions;
use super::producer::{Producer, Report};
use super::properties::{linger, records_expire};
use super::refusals::Verdict;
use super::transaction::Transactions;

/// What may be in flight. After a fault it may be sent twice.
const WINDOW_BYTES: usize = 16 << 20;
const WINDOW_RECORDS: usize = 16_384;
/// What waits in the client reaches the brokers all at once when they return. So under a rate, a
/// lane stops when a record is this much overdue.
const PACED_OVERDUE: Duration = Duration::from_millis(60);
/// What is due is judged by the quickest answer within this time.
const RECENT: Duration = Duration::from_secs(2);

/// A lookup blocks the lane, so it starts short, and grows for brokers that are slow to answer.
const METADATA_PATIENCE: Range<Duration> = Duration::from_secs(1)..Duration::from_secs(32);
const METADATA_RETRY: Duration = Duration::from_millis(250);
/// How often a lane with nothing to send asks whether Kafka has come.
const IDLE_PROBE: Duration = Duration::from_secs(2);
const METADATA_REFRESH: Duration = Duration::from_secs(60);
/// The client retries many errors in silence. After this long, the status says so.
const SILENCE: Duration = Duration::from_secs(10);
/// After a failure, how long to wait for reports. What has none by then is sent again.
const LAST_REPORTS: Duration = Duration::from_secs(5);
/// The end of a client waits for name lookups, and has no timeout of its own.
const LONGEST_CLOSE: Duration = Duration::from_secs(120);
/// How long the ring waits for loans to end by themselves.
const RECALL_GRACE: Duration = Duration::from_millis(400);
const TICK: Duration = Duration::from_millis(100);

pub(super) struct Session<'a> {
    lane: &'a mut Lane,
    producer: Producer,
    transactions: Option<Transactions>,
    partitions: Partitions,
    metadata_due: Instant,
    metadata_patience: Duration,
    /// When the broker last confirmed a record, or had none to confirm.
    answered_at: Instant,
    /// What the client has said is wrong since then.
    complaint: Option<String>,
    /// With when it came.
    quickest_answer: Option<(Duration, Instant)>,
    probe_due: Instant,
    recalled_at: Option<Instant>,
    ending: Ending,
}

/// How a session ended.
#[derive(Default)]
pub(super) struct Ending {
    pub failures: Vec<Report>,
    /// What ended it, apart from those.
    pub error: Option<String>,
    /// The blob in flight, if it was sent with no other.
    pub alone: Option<Position>,
}

/// Why nothing more is sent just now.
enum Stall {
    /// There is more, after this time or the next report.
    Busy(Duration),
    /// There is more, which the pacer holds back for this time.
    Paced(Duration),
    /// There is nothing that can go with what was sent.
    Dry,
    /// There is nothing at all.
    Empty,
}

impl<'a> Session<'a> {
    pub(super) fn new(
        lane: &'a mut Lane,
        producer: Producer,
        transactions: Option<Transactions>,
    ) -> Self {
        Self {
            partitions: Partitions::new(
                transactions.is_none() && records_expire(&lane.shared.kafka),
            ),
            lane,
            producer,
            transactions,
            metadata_due: Instant::now(),
            metadata_patience: METADATA_PATIENCE.start,
            answered_at: Instant::now(),
            complaint: None,
            quickest_answer: None,
            probe_due: Instant::now(),
            recalled_at: None,
            ending: Ending::default(),
        }
    }

    pub(super) fn run(mut self) -> Ending {
        loop {
            self.lane.control.promise_sign_within(TICK);
            self.collect_reports();
            self.ending.error = self.ending.error.take().or_else(|| self.producer.fatal_error());
            if self.ending.error.is_some()
                || !self.ending.failures.is_empty()
                || self.lane.must_change_course()
            {
                return self.end(LAST_REPORTS);
            }
            self.report_trouble();
            if self.loans_must_end() {
                return self.end(Duration::ZERO);
            }
            let stall = if self.lane.control.is_paused() { Stall::Dry } else { self.send() };
            if !matches!(stall, Stall::Paced(_)) {
                self.lane.shared.pacer.leave(&self.lane.share);
            }
            if self.commit(matches!(stall, Stall::Busy(_) | Stall::Paced(_))) {
                continue;
            }
            match stall {
                Stall::Busy(wait) | Stall::Paced(wait) => thread::park_timeout(wait.min(TICK)),
                Stall::Empty if self.is_probe_due() => self.probe(),
                Stall::Dry | Stall::Empty => thread::park_timeout(TICK),
            }
        }
    }

    fn is_probe_due(&self) -> bool {
        self.is_quiet()
            && Instant::now() >= self.probe_due
            && !self.lane.control.condition().is_kafka_up()
    }

    /// With no blob to confirm, nothing else would tell that Kafka is there.
    fn probe(&mut self) {
        if self.producer.reaches_a_broker(METADATA_PATIENCE.start) {
            self.producer.poll();
            self.complaint = self.producer.take_complaint().and(None);
            self.lane.note_progress();
        }
        self.probe_due = Instant::now() + IDLE_PROBE;
    }

    fn is_quiet(&self) -> bool {
        self.producer.in_flight().0 == 0
            && !self.transactions.as_ref().is_some_and(Transactions::is_open)
    }

    /// Returns whether to go on at once.
    fn commit(&mut self, has_more: bool) -> bool {
        let Some(transactions) = self.transactions.as_mut().filter(|_| self.ending.error.is_none())
        else {
            return false;
        };
        match transactions.advance(self.lane, &mut self.producer, has_more) {
            Ok(false) => return false,
            Ok(true) => self.lane.note_progress(),
            Err(error) => self.ending.error = Some(error),
        }
        true
    }

    fn collect_reports(&mut self) {
        let (now, unix_now, mut progressed) = (Instant::now(), crate::unix_millis(), false);
        if self.producer.in_flight().0 == 0 {
            self.answered_at = now;
        }
        for report in self.producer.poll() {
            self.partitions.leave(report.partition, report.outcome.is_ok().then_some(now));
            let Ok(offset) = report.outcome else {
                self.ending.failures.push(report);
                continue;
            };
            let confirmed = Confirmed::of(&report.blob, report.partition, offset);
            match &mut self.transactions {
                Some(transactions) => transactions.tell_on_commit(confirmed),
                None => self.lane.announce(confirmed, unix_now),
            }
            if self
                .quickest_answer
                .is_none_or(|(time, at)| report.latency < time || now - at > RECENT)
            {
                self.quickest_answer = Some((report.latency, now));
            }
            self.lane.backlog.release(report.blob);
            progressed = true;
        }
        if let (None, Some((oldest, _))) = (&self.transactions, self.producer.oldest_loan()) {
            self.lane.control.note_oldest(oldest.accepted);
        }
        if progressed {
            (self.answered_at, self.complaint, self.ending.alone) = (now, None, None);
            if self.transactions.is_none() {
                self.lane.note_progress();
            }
        }
    }

    fn report_trouble(&mut self) {
        let silence = self.answered_at.elapsed();
        if let Some(complaint) = self.producer.take_complaint() {
            self.lane.note_trouble(LaneState::Retrying, complaint.clone());
            self.complaint = Some(complaint);
        } else if silence > SILENCE && self.complaint.is_none() {
            let error = format!("the brokers have confirmed nothing for {} s", silence.as_secs());
            self.lane.note_trouble(LaneState::Retrying, error);
        }
    }

    /// Only the end of a producer ends its loans. They must end when the ring needs the space, and
    /// when an outage would leave them unchecked for long.
    fn loans_must_end(&mut self) -> bool {
        let now = Instant::now();
        self.recalled_at =
            self.lane.backlog.is_recalled(now).then(|| self.recalled_at.unwrap_or(now));
        self.recalled_at.is_some_and(|at| now - at > RECALL_GRACE)
            || (self.complaint.is_some() && now - self.answered_at > SILENCE)
    }

    /// Sends as much as may be in flight.
    fn send(&mut self) -> Stall {
        self.lane.obey_order_to_give_up_spill();
        let unix_now = crate::unix_millis();
        let overdue = self.lane.shared.pacer.rate().map(|_| {
            let quickest = self.quickest_answer.map_or(Duration::ZERO, |(time, _)| time);
            PACED_OVERDUE + linger(&self.lane.shared.kafka) + 2 * quickest
        });
        loop {
            let (now, (records, bytes)) = (Instant::now(), self.producer.in_flight());
            if records >= WINDOW_RECORDS
                || bytes >= WINDOW_BYTES
                || self.ending.alone.is_some()
                || self.transactions.as_ref().is_some_and(|it| it.is_full(now))
                || overdue
                    .zip(self.producer.oldest_loan())
                    .is_some_and(|(limit, (_, since))| now - since > limit)
            {
                return Stall::Busy(TICK);
            }
            let next = self.lane.backlog.take(now);
            self.lane.control.set_lacks_spill(matches!(next, Err(ReadError::Spill(_))));
            let sent = match next {
                Ok(Some(blob)) => self.dispatch(blob, now, unix_now),
                Ok(None) => Err(Stall::Empty),
                Err(error) => {
                    self.lane.note_unreadable(&error);
                    Err(Stall::Dry)
                }
            };
            if let Err(stall) = sent {
                return stall;
            }
        }
    }

    /// Sends `blob`, parks it, or puts it back.
    fn dispatch(&mut self, mut blob: Blob, now: Instant, unix_now: u64) -> Result<(), Stall> {
        let is_quiet = self.is_quiet();
        let route = match blob.envelope() {
            Ok(envelope) => {
                let timestamp = timestamp(
                    envelope.time,
                    unix_now,
                    self.lane.refusals.broker_disagrees_on_time(),
                );
                let verdict = self.lane.refusals.verdict(&blob, envelope.first_id.is_some());
                (
                    verdict,
                    self.partitions.open_for(envelope.vehicle, now),
                    timestamp,
                    envelope.ticket,
                    envelope.time,
                )
            }
            Err(error) => {
                self.lane.note_trouble(
                    LaneState::Held,
                    format!("cannot read the record {}: {error}", blob.record.id()),
                );
                return self.keep(blob, Stall::Dry);
            }
        };
        let (verdict, partition, timestamp);
        (verdict, partition, timestamp, blob.ticket, blob.accepted) = route;
        if is_quiet {
            self.lane.control.note_oldest(blob.accepted);
        }
        if now >= self.metadata_due {
            self.lane.backlog.put_back(blob);
            self.ask_for_partitions();
            return Err(Stall::Busy(Duration::ZERO));
        }
        match verdict {
            Verdict::Send => {}
            _ if !is_quiet => return self.keep(blob, Stall::Dry),
            Verdict::SendAlone => {}
            Verdict::Park(reason) => {
                return self.lane.park(blob, reason).then_some(()).ok_or(Stall::Dry);
            }
        }
        let Some(partition) = partition else {
            return self.keep(blob, Stall::Busy(TICK));
        };
        if let Err(wait) = self.lane.shared.pacer.pay(
            &mut self.lane.share,
            blob.record.payload().len() as u64,
            now,
        ) {
            return self.keep(blob, Stall::Paced(wait));
        }
        if let Some(transactions) = &mut self.transactions
            && let Err(error) = transactions.add(self.lane, &self.producer, &blob, now)
        {
            self.ending.error = Some(error);
            return self.keep(blob, Stall::Busy(Duration::ZERO));
        }
        self.ending.alone = matches!(verdict, Verdict::SendAlone).then(|| blob.position());
        self.partitions.enter(partition);
        // One that fails here took no sequence number, so nothing would stop the next overtaking it.
        self.producer
            .send(blob, partition, timestamp)
            .then_some(())
            .ok_or(Stall::Busy(Duration::ZERO))
    }

    fn keep(&mut self, blob: Blob, stall: Stall) -> Result<(), Stall> {
        self.lane.backlog.put_back(blob);
        Err(stall)
    }

    fn ask_for_partitions(&mut self) {
        self.lane.backlog.detach_unsent();
        self.lane.control.promise_sign_within(self.metadata_patience);
        match self.producer.partitions(self.metadata_patience) {
            Ok(count) => {
                self.partitions.grow_to(count);
                self.metadata_patience = METADATA_PATIENCE.start;
            }
            Err(error) if self.partitions.count() == 0 => {
                if error == OperationTimedOut {
                    self.metadata_patience =
                        (self.metadata_patience * 2).min(METADATA_PATIENCE.end);
                }
                // For these the client has a better reason.
                let is_vague = matches!(error, BrokerTransportFailure | OperationTimedOut);
                if !is_vague || self.complaint.is_none() {
                    self.lane.note_trouble(
                        LaneState::Retrying,
                        format!("cannot look up the topic: {error}"),
                    );
                }
            }
            Err(_) => {}
        }
        let wait = if self.partitions.count() == 0 { METADATA_RETRY } else { METADATA_REFRESH };
        (self.metadata_due, self.answered_at) = (Instant::now() + wait, Instant::now());
    }

    fn end(mut self, patience: Duration) -> Ending {
        self.lane.shared.pacer.leave(&self.lane.share);
        self.lane.control.promise_sign_within(LONGEST_CLOSE);
        let mut deadline = Instant::now() + patience;
        loop {
            // Again each time, since a request that fails puts its records back in the queue.
            self.producer.recall_unsent();
            self.collect_reports();
            if self.lane.backlog.is_recalled(Instant::now()) {
                deadline = deadline.min(Instant::now() + RECALL_GRACE);
            }
            if self.producer.in_flight().0 == 0 || Instant::now() >= deadline {
                break;
            }
            thread::park_timeout(TICK);
        }
        self.transactions.inspect(|transactions| transactions.abort(&self.producer));
        if !patience.is_zero() && !self.lane.must_change_course() {
            self.ending.error =
                self.ending.error.or(self.producer.take_complaint()).or(self.complaint);
        }
        self.producer.close().into_iter().for_each(|blob| self.lane.backlog.put_back(blob));
        self.ending
    }
}
