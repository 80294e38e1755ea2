//! What a lane has learnt from the records and batches that its topic refused.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use pmlog::Position;
use rdkafka::error::RDKafkaErrorCode::{self, *};

use super::blob::Blob;
use super::producer::Report;

/// How long a size that was too large is taken to be so still.
const SIZE_MEMORY: Duration = Duration::from_secs(60);
/// How long blobs go without a timestamp after a broker refused one.
const CLOCK_DISTRUST: Duration = Duration::from_secs(600);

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
    match report.outcome {
        Ok(_) | Err(PurgeQueue | PurgeInflight | Fatal) => Fault::Bystander,
        Err(error) if is_too_large(error) || error == InvalidRecord => Fault::Record,
        Err(InvalidTimestamp) => Fault::Clock,
        Err(_) => Fault::Cluster,
    }
}

fn is_too_large(error: RDKafkaErrorCode) -> bool {
    matches!(error, MessageSizeTooLarge | MessageBatchTooLarge)
}

/// What to do with a blob.
pub(super) enum Verdict {
    Send,
    /// It failed for what may be its own fault or a neighbour's.
    SendAlone,
    Park(String),
}

#[derive(Default)]
pub(super) struct Refusals {
    /// With compression, one blob's fate says nothing about another of its size.
    size_tells: bool,
    /// Set once the topic has refused a batch for its size.
    pub batch_limit: Option<usize>,
    suspects: BTreeSet<Position>,
    /// A blob that failed alone.
    condemned: Option<(Position, RDKafkaErrorCode)>,
    /// The least size that failed alone, so that each such blob does not cost a producer.
    too_large: Option<(usize, Instant)>,
    timestamp_refused_at: Option<Instant>,
}

impl Refusals {
    pub(super) fn new(size_tells: bool) -> Self {
        Self { size_tells, ..Self::default() }
    }

    /// `is_replayed` blobs get a real try, since the operator has probably raised the limit.
    pub(super) fn verdict(&mut self, blob: &Blob, is_replayed: bool) -> Verdict {
        while self.suspects.first().is_some_and(|&passed| passed < blob.position()) {
            self.suspects.pop_first();
        }
        self.too_large.take_if(|(_, at)| is_replayed || at.elapsed() > SIZE_MEMORY);
        match (self.condemned, self.too_large) {
            (Some((position, error)), _) if position == blob.position() => {
                Verdict::Park(error.to_string())
            }
            (_, Some((size, _))) if blob.len() >= size => Verdict::Park(format!(
                "{MessageSizeTooLarge}, as a record of {size} bytes just was"
            )),
            _ if self.suspects.contains(&blob.position()) => Verdict::SendAlone,
            _ => Verdict::Send,
        }
    }

    /// Takes back a verdict that could not be carried out, so that Kafka is asked again.
    pub(super) fn reprieve(&mut self, blob: &Blob) {
        self.suspects.insert(blob.position());
        (self.condemned, self.too_large) = (None, None);
    }

    pub(super) fn broker_disagrees_on_time(&self) -> bool {
        self.timestamp_refused_at.is_some_and(|at| at.elapsed() < CLOCK_DISTRUST)
    }

    /// Learns from the failures that ended a producer, and returns the cause to report.
    /// `alone` is the blob that was in flight with no other, if one was sent so.
    pub(super) fn learn(&mut self, failures: &[Report], alone: Option<Position>) -> Option<String> {
        self.shrink_batches(failures);
        let at_fault = failures.iter().filter(|report| fault(report) == Fault::Record);
        self.suspects.extend(at_fault.map(|report| report.blob.position()));

        let worst = failures.iter().rev().max_by_key(|report| fault(report))?;
        let (blob, error) = (&worst.blob, worst.outcome.err()?);
        match fault(worst) {
            Fault::Bystander => return None,
            Fault::Clock => {
                self.timestamp_refused_at = Some(Instant::now());
                return Some(format!(
                    "{error}; sending without timestamps. Check this host's clock"
                ));
            }
            Fault::Record if alone == Some(blob.position()) => {
                self.condemned = Some((blob.position(), error));
                if self.size_tells && is_too_large(error) {
                    self.too_large = Some((blob.len(), Instant::now()));
                }
            }
            Fault::Record | Fault::Cluster => {}
        }
        Some(error.to_string())
    }

    /// A batch that was too large is more than the topic's limit, so half of it is a size that
    /// either passes or is halved again, and never falls below half of that limit.
    fn shrink_batches(&mut self, failures: &[Report]) {
        let mut batches = BTreeMap::<i32, Vec<usize>>::new();
        for report in failures.iter().filter(|report| report.outcome.is_err_and(is_too_large)) {
            batches.entry(report.partition).or_default().push(report.blob.len());
        }
        let of_several = batches.values().filter(|batch| batch.len() > 1);
        if let Some(bytes) = of_several.map(|batch| batch.iter().sum::<usize>()).min() {
            self.batch_limit =
                Some((self.batch_limit.map_or(bytes, |limit| limit.min(bytes)) / 2).max(1));
        }
    }
}
