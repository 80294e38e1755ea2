//! What a lane has learnt about the records and batches that its topic takes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ports::{Blob, Fault, Position, Value};

/// How long a size that was too large is taken to be so still.
const SIZE_MEMORY: Duration = Duration::from_secs(60);
/// After this long, a limit on batches that was found by trying is tried again.
const LIMIT_MEMORY: Duration = Duration::from_secs(3600);

/// What to do with a blob.
#[derive(PartialEq, Eq)]
pub(super) enum Verdict {
    Send,
    /// It failed for what may be its own fault or a neighbour's, or is likely to fail.
    SendAlone,
    /// It is too large for the topic, and goes to the store.
    Store,
    /// Or given up, if it is lost.
    Park(String),
}

pub(super) struct Refusals {
    /// With compression, one blob's size says nothing about its fate.
    size_tells: bool,
    has_store: bool,
    /// The most bytes of a batch, as the broker has told and as refusals have shown.
    told_limit: Option<usize>,
    found_limit: Option<(usize, Instant)>,
    /// When a request of unknown size was too large.
    unexplained_at: Option<Instant>,
    /// Blobs that were in a refused batch, each with the fault and the reason if it failed alone.
    suspects: BTreeMap<Position, Option<(Fault, Arc<str>)>>,
    /// The least size that failed alone, so that each such blob does not cost a producer.
    too_large: Option<(usize, Arc<str>, Instant)>,
}

impl Refusals {
    pub(super) fn new(size_tells: bool, has_store: bool) -> Self {
        Self {
            size_tells,
            has_store,
            told_limit: None,
            found_limit: None,
            unexplained_at: None,
            suspects: BTreeMap::new(),
            too_large: None,
        }
    }

    pub(super) fn batch_limit(&self, now: Instant) -> usize {
        let found = self.found_limit.filter(|&(_, at)| now - at < LIMIT_MEMORY);
        found.map(|(limit, _)| limit).into_iter().chain(self.told_limit).min().unwrap_or(usize::MAX)
    }

    /// Whether a producer may have only one batch for a partition, so that a refusal shows a size.
    pub(super) fn needs_sole_batches(&self, now: Instant) -> bool {
        self.unexplained_at.is_some_and(|at| now - at < SIZE_MEMORY)
    }

    /// Returns whether that is news.
    pub(super) fn set_told_limit(&mut self, limit: Option<usize>) -> bool {
        let before = std::mem::replace(&mut self.told_limit, limit);
        if before != limit {
            self.found_limit = None;
            self.too_large.take_if(|(size, ..)| limit.is_some_and(|limit| limit > *size));
        }
        before != limit
    }

    pub(super) fn verdict<R>(&mut self, blob: &Blob<R>, now: Instant) -> Verdict {
        // A replayed blob gets a real try, since the operator has probably raised the limit.
        self.too_large.take_if(|(.., at)| blob.is_replayed || now - *at > SIZE_MEMORY);
        let is_over_limit = self.told_limit.is_some_and(|limit| blob.payload_len > limit);
        let can_be_stored = match &blob.value {
            Value::Inline => self.has_store,
            Value::Stored(_) => false,
            // Its size in Kafka is not known yet.
            Value::Unstored(_) => return Verdict::Send,
            Value::Lost(cause) => return Verdict::Park(cause.to_string()),
        };
        match (self.suspects.get(&blob.position), &self.too_large) {
            (Some(Some((Fault::TooLarge, _))), _) if can_be_stored => Verdict::Store,
            (Some(Some((_, reason))), _) => Verdict::Park(reason.to_string()),
            (_, Some((size, ..))) if blob.size >= *size && can_be_stored => Verdict::Store,
            _ if is_over_limit && self.size_tells && can_be_stored => Verdict::Store,
            (_, Some((size, reason, _))) if blob.size >= *size => {
                Verdict::Park(format!("{reason}, as a record of {size} bytes just was"))
            }
            (Some(None), _) => Verdict::SendAlone,
            _ if is_over_limit && self.size_tells => Verdict::SendAlone,
            _ => Verdict::Send,
        }
    }

    /// The blob was called invalid, but an old broker says so of all in its batch.
    pub(super) fn accuse(&mut self, position: Position) {
        self.suspects.entry(position).or_default();
    }

    /// The blob has left the lane, or goes as a reference now.
    pub(super) fn forget(&mut self, position: Position) {
        self.suspects.remove(&position);
    }

    /// Takes back a verdict that could not be carried out, so that Kafka is asked again.
    pub(super) fn retract_verdict(&mut self, position: Position) {
        self.suspects.insert(position, None);
        self.too_large = None;
    }

    /// Learns from a batch that the broker refused. Only a sole one is known to have been the
    /// whole of a request.
    pub(super) fn learn<R>(
        &mut self,
        blobs: &[Blob<R>],
        is_sole: bool,
        fault: Fault,
        reason: &Arc<str>,
        now: Instant,
    ) {
        if fault == Fault::TooLarge {
            self.unexplained_at = (!is_sole).then_some(now);
        }
        match (fault, blobs) {
            (Fault::Invalid | Fault::TooLarge, [blob]) if is_sole => {
                self.suspects.insert(blob.position, Some((fault, Arc::clone(reason))));
                if fault == Fault::TooLarge && self.size_tells {
                    self.too_large = Some((blob.size, Arc::clone(reason), now));
                }
            }
            // The batch was over the topic's limit, so its half is never below half of that limit.
            (Fault::TooLarge, _) if is_sole => {
                let bytes: usize = blobs.iter().map(|blob| blob.size).sum();
                self.found_limit = Some(((bytes / 2).min(self.batch_limit(now)), now));
            }
            // In a batch of several, the client calls a record with a wrong timestamp invalid.
            (Fault::Timestamp, _) => self.suspects.retain(|_, reason| reason.is_some()),
            _ => {}
        }
    }
}
