//! The thread of one topic: one producer after another, and what it learns from each failure.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use pmlog::Cursor;
use rdkafka::error::RDKafkaErrorCode;

use super::backlog::Backlog;
use super::control::{Control, LaneState};
use super::producer::{Producer, Report};
use super::properties::producer_config;
use super::session::{Ending, Session};
use crate::settings::Kafka;

const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// How long blobs go without a timestamp after a broker refused one.
const CLOCK_DISTRUST: Duration = Duration::from_secs(600);

pub(super) struct Lane {
    pub kafka: Kafka,
    pub backlog: Backlog,
    pub control: Arc<Control>,
    topic: String,
    backoff: Duration,
    /// Set once the topic has refused a batch for its size.
    batch_limit: Option<usize>,
    timestamp_refused_at: Option<Instant>,
}

/// Whose fault a failure is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    /// Nobody's: it was taken back because another record failed.
    Bystander,
    /// The cluster's or the network's. Time or an operator will mend it.
    Cluster,
    /// This gateway's clock, or the broker's.
    Clock,
    /// A record's, or that of one in its batch.
    Record,
}

fn fault(report: &Report) -> Fault {
    use RDKafkaErrorCode::*;
    match report.outcome {
        Ok(_) | Err(PurgeQueue | PurgeInflight | Fatal) => Fault::Bystander,
        Err(MessageSizeTooLarge | MessageBatchTooLarge | InvalidRecord) => Fault::Record,
        Err(InvalidTimestamp) => Fault::Clock,
        Err(_) => Fault::Cluster,
    }
}

impl Lane {
    pub(super) fn new(topic: String, kafka: Kafka, cursor: Cursor, control: Arc<Control>) -> Self {
        Self {
            backlog: Backlog::new(cursor, Arc::clone(&control).into()),
            kafka,
            control,
            topic,
            backoff: FIRST_BACKOFF,
            batch_limit: None,
            timestamp_refused_at: None,
        }
    }

    pub(super) fn run(mut self) {
        self.control.thread.get_or_init(thread::current);
        while !self.control.is_stopping() {
            let mut config = producer_config(&self.kafka);
            if let Some(limit) = self.batch_limit {
                config.set("batch.size", limit.to_string());
            }
            match Producer::new(&config, &self.topic) {
                Ok(producer) => {
                    let ending = Session::new(&mut self, producer).run();
                    if !self.control.is_stopping() {
                        self.learn_from(ending);
                    }
                }
                Err(error) => self.note_trouble(LaneState::Held, format!("no producer: {error}")),
            }
            self.back_off();
        }
    }

    fn back_off(&mut self) {
        let until = Instant::now() + self.backoff;
        self.backoff = (self.backoff * 2).min(LONGEST_BACKOFF);
        while !self.control.is_stopping() && Instant::now() < until {
            thread::park_timeout(until.saturating_duration_since(Instant::now()));
        }
    }

    fn learn_from(&mut self, Ending { mut failures, fatal_error }: Ending) {
        self.control.note_restart();
        self.shrink_batches(&failures);
        let worst = failures.iter().rev().max_by_key(|report| fault(report));
        match worst.and_then(|report| Some((report, fault(report), report.outcome.err()?))) {
            Some((Report { blob, .. }, Fault::Record, error)) if blob.suspect => {
                let (id, bytes) = (blob.record.id(), blob.record.payload().len());
                let error = format!("Kafka refuses the blob {id} of {bytes} bytes: {error}");
                self.note_trouble(LaneState::Held, error);
            }
            Some((_, Fault::Clock, error)) => {
                self.timestamp_refused_at = Some(Instant::now());
                let error = format!("{error}; sending without timestamps. Check this host's clock");
                self.note_trouble(LaneState::Retrying, error);
            }
            Some((_, Fault::Record | Fault::Cluster, error)) => {
                self.note_trouble(LaneState::Retrying, error.to_string());
            }
            _ => self.note_trouble(LaneState::Retrying, fatal_error.unwrap_or_default()),
        }
        for report in &mut failures {
            report.blob.suspect |= fault(report) == Fault::Record;
        }
        self.backlog.put_back(failures.into_iter().map(|report| report.blob));
    }

    /// A batch that was too large is more than the topic's limit, so half of it is a size that
    /// either passes or is halved again, and never falls below half of that limit.
    fn shrink_batches(&mut self, failures: &[Report]) {
        let mut batches = BTreeMap::<i32, Vec<usize>>::new();
        for report in failures {
            use RDKafkaErrorCode::{MessageBatchTooLarge, MessageSizeTooLarge};
            if matches!(report.outcome, Err(MessageSizeTooLarge | MessageBatchTooLarge)) {
                batches.entry(report.partition).or_default().push(report.blob.len());
            }
        }
        let of_several = batches.values().filter(|batch| batch.len() > 1);
        if let Some(bytes) = of_several.map(|batch| batch.iter().sum::<usize>()).min() {
            let limit = self.batch_limit.map_or(bytes, |limit| limit.min(bytes)) / 2;
            tracing::info!(
                "{} refused a batch for its size; batches now end at {limit} bytes",
                self.topic
            );
            self.batch_limit = Some(limit.max(1));
        }
    }

    pub(super) fn broker_disagrees_on_time(&self) -> bool {
        self.timestamp_refused_at.is_some_and(|at| at.elapsed() < CLOCK_DISTRUST)
    }

    pub(super) fn note_progress(&mut self) {
        self.backoff = FIRST_BACKOFF;
        self.control.note_progress(&self.topic);
    }

    pub(super) fn note_trouble(&self, state: LaneState, error: String) {
        self.control.note_trouble(&self.topic, state, error);
    }
}
