//! The life of one producer: it sends in order until the first failure.
//!
//! Once a record has failed, no retry within that producer restores the order. So the session
//! stops sending, collects the reports that are still due, and hands back all that is unconfirmed
//! for a new producer to send again.

use std::ops::Range;
use std::thread;
use std::time::{Duration, Instant};

use rdkafka::error::RDKafkaErrorCode::{BrokerTransportFailure, OperationTimedOut};

use super::blob::timestamp;
use super::control::LaneState;
use super::lane::Lane;
use super::partitions::Partitions;
use super::producer::{Producer, Report};
use super::properties::records_expire;

/// What may be in flight. The payloads stay in the log, but after a fault they may be sent twice.
const WINDOW_BYTES: usize = 16 << 20;
const WINDOW_RECORDS: usize = 16_384;

/// A lookup blocks the lane, so it starts short, and grows for brokers that are slow to answer.
const METADATA_PATIENCE: Range<Duration> = Duration::from_secs(1)..Duration::from_secs(32);
const METADATA_RETRY: Duration = Duration::from_millis(250);
const METADATA_REFRESH: Duration = Duration::from_secs(60);
/// The client retries many errors in silence. After this long, the status says so.
const SILENCE: Duration = Duration::from_secs(10);
/// After a failure, how long to wait for reports. What has none by then is sent again.
const LAST_REPORTS: Duration = Duration::from_secs(5);
const TICK: Duration = Duration::from_secs(1);

pub(super) struct Session<'a> {
    lane: &'a mut Lane,
    producer: Producer,
    partitions: Partitions,
    metadata_due: Instant,
    metadata_patience: Duration,
    /// When the broker last confirmed a record, or had none to confirm.
    answered_at: Instant,
    /// What the client has said is wrong since then.
    complaint: Option<String>,
    suspect_in_flight: bool,
    failures: Vec<Report>,
}

/// How a session ended.
pub(super) struct Ending {
    pub failures: Vec<Report>,
    pub fatal_error: Option<String>,
}

impl<'a> Session<'a> {
    pub(super) fn new(lane: &'a mut Lane, producer: Producer) -> Self {
        Self {
            partitions: Partitions::new(records_expire(&lane.kafka)),
            lane,
            producer,
            metadata_due: Instant::now(),
            metadata_patience: METADATA_PATIENCE.start,
            answered_at: Instant::now(),
            complaint: None,
            suspect_in_flight: false,
            failures: Vec::new(),
        }
    }

    pub(super) fn run(mut self) -> Ending {
        loop {
            self.collect_reports();
            let fatal_error = self.producer.fatal_error();
            if fatal_error.is_some() || !self.failures.is_empty() || self.lane.control.is_stopping()
            {
                return self.end(fatal_error);
            }
            self.report_trouble();
            let pause = if self.lane.control.is_paused() { TICK } else { self.send() };
            thread::park_timeout(pause);
        }
    }

    fn collect_reports(&mut self) {
        let (now, mut progressed) = (Instant::now(), false);
        if self.producer.in_flight().0 == 0 {
            self.answered_at = now;
        }
        for report in self.producer.poll() {
            self.partitions.leave(report.partition, report.outcome.is_ok().then_some(now));
            self.suspect_in_flight = false;
            match report.outcome {
                Ok(_) => {
                    self.lane.backlog.release(report.blob);
                    progressed = true;
                }
                Err(_) => self.failures.push(report),
            }
        }
        if progressed {
            (self.answered_at, self.complaint) = (now, None);
            self.lane.note_progress();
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

    /// Sends as much as may be in flight. Returns how long to sleep if nothing happens.
    fn send(&mut self) -> Duration {
        let (now, unix_now) = (Instant::now(), crate::unix_millis());
        if now >= self.metadata_due && matches!(self.lane.backlog.peek(), Ok(Some(_))) {
            self.ask_for_partitions();
        }
        let broker_disagrees = self.lane.broker_disagrees_on_time();
        loop {
            let (records, bytes) = self.producer.in_flight();
            if records >= WINDOW_RECORDS || bytes >= WINDOW_BYTES || self.suspect_in_flight {
                return TICK;
            }
            let blob = match self.lane.backlog.peek() {
                Ok(Some(blob)) if !blob.suspect || records == 0 => blob,
                Ok(_) => return TICK,
                Err(error) => {
                    self.lane
                        .note_trouble(LaneState::Retrying, format!("cannot read the log: {error}"));
                    return TICK;
                }
            };
            let envelope = match blob.envelope() {
                Ok(envelope) => envelope,
                Err(error) => {
                    let error = format!("cannot read the record {}: {error}", blob.record.id());
                    self.lane.note_trouble(LaneState::Held, error);
                    return TICK;
                }
            };
            let timestamp = timestamp(envelope.time, unix_now, broker_disagrees);
            let partition = self.partitions.enter(envelope.vehicle, now);
            let Some((partition, blob)) =
                partition.and_then(|to| Some((to, self.lane.backlog.take()?)))
            else {
                return METADATA_RETRY;
            };
            self.suspect_in_flight = blob.suspect;
            if !self.producer.send(blob, partition, timestamp) {
                // It took no sequence number, so nothing would stop the next from overtaking it.
                return Duration::ZERO;
            }
        }
    }

    fn ask_for_partitions(&mut self) {
        let answer = self.producer.partitions(self.metadata_patience);
        if answer == Err(OperationTimedOut) {
            self.metadata_patience = (self.metadata_patience * 2).min(METADATA_PATIENCE.end);
        }
        match answer {
            Ok(count) => self.partitions.grow_to(count),
            Err(error) if self.partitions.count() == 0 => {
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
        self.metadata_due = Instant::now() + wait;
    }

    fn end(mut self, fatal_error: Option<String>) -> Ending {
        let deadline = Instant::now() + LAST_REPORTS;
        loop {
            // Again each time, since a request that fails puts its records back in the queue.
            self.producer.recall_unsent();
            self.collect_reports();
            if self.producer.in_flight().0 == 0 || Instant::now() >= deadline {
                break;
            }
            thread::park_timeout(Duration::from_millis(50));
        }
        self.lane.backlog.put_back(self.producer.close());
        Ending { failures: self.failures, fatal_error }
    }
}
