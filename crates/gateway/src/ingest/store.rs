//! From a whole body to its being durable.

use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::{pending, poll};
use pmlog::{AppendError, Keyed, Lane, NewRecord, Pending, RecordId};
use tokio::sync::Semaphore;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep};

use super::admit::Admitted;
use super::body::Body;
use super::deadline::within;
use super::decode::Coding;
use super::receipt::{Ack, Durable, Receipt};
use super::upload::{Upload, Whole};
use super::{Count, Ingest, Refusal, Via};
use crate::confirmations::Waiting;
use crate::envelope::{self, Envelope, Payload};
use crate::staging::Sealed;
use crate::trace::Sender;
use crate::util::kill_point;

/// How long a blob waits for its place in the log.
const ROOM_TIMEOUT: Duration = Duration::from_secs(3);
/// A write that has lasted this long explains a wait, even in a full ring.
const SLOW_WRITE: Duration = Duration::from_secs(1);
/// How long a repeat waits for the first blob with its key to become durable.
const KEY_TIMEOUT: Duration = Duration::from_millis(500);
/// A larger body is hashed off the threads that serve connections.
const HASHED_IN_PLACE: u64 = 1 << 20;

/// A blob that is checked and decoded, and waits for its place in the log.
pub(super) struct Blob<'a> {
    head: Admitted,
    /// The record's payload.
    body: Whole<'a>,
    staged: Option<Box<Sealed>>,
    waiting: Option<Waiting<'a>>,
    arrived: Instant,
}

pub(super) enum Placement<'a> {
    New(Pending<'a>),
    /// With the id of the first blob that had its key.
    Duplicate(RecordId),
}

/// A blob that has its place in the log's order.
pub(super) struct Appended<'a> {
    ingest: &'a Ingest,
    via: Via,
    sender: Sender,
    len: u64,
    placement: Placement<'a>,
    is_staged: bool,
    lane: Lane,
    ack: Ack,
    waiting: Option<Waiting<'a>>,
    arrived: Instant,
}

impl Ingest {
    /// Runs long work, but no more of it at once than there are cores.
    pub(super) async fn compute<T>(&self, work: impl FnOnce() -> T) -> T {
        let _core = self.cores.acquire().await;
        block_in_place(work)
    }

    /// `wrapping` is what the result may have beyond `--max-body`.
    pub(super) async fn decode<'a>(
        &'a self,
        coding: Coding,
        body: Whole<'a>,
        wrapping: u64,
    ) -> Result<Whole<'a>, Refusal> {
        let output = Upload::new(&self.limits(), body.charge.another(), wrapping);
        self.compute(|| coding.undo(&body, output)).await
    }

    /// Appends a lone blob. Cancelled or refused, it has stored nothing.
    pub(super) async fn append<'a>(
        &'a self,
        head: Admitted,
        body: Whole<'a>,
    ) -> Result<Appended<'a>, Refusal> {
        self.append_prepared(self.prepare(head, body).await?).await
    }

    pub(super) async fn append_prepared<'a>(
        &'a self,
        blob: Blob<'a>,
    ) -> Result<Appended<'a>, Refusal> {
        let placement = self.place(std::slice::from_ref(&blob)).await?.swap_remove(0);
        Ok(blob.placed(self, placement))
    }

    pub(super) async fn prepare<'a>(
        &'a self,
        head: Admitted,
        body: Whole<'a>,
    ) -> Result<Blob<'a>, Refusal> {
        let arrived = Instant::now();
        let digests = &head.metadata.digests;
        if !digests.is_empty() && body.len() > HASHED_IN_PLACE {
            self.compute(|| digests.check(&body.parts)).await?;
        } else {
            digests.check(&body.parts)?;
        }
        if !head.metadata.codings.is_empty() || body.len() > head.limits.max_inline {
            return Box::pin(self.decode_and_stage(head, Body::Memory(body), arrived)).await;
        }
        self.blob(head, body, None, arrived)
    }

    /// With a `staged` file, `body` is its hash.
    pub(super) fn blob<'a>(
        &'a self,
        head: Admitted,
        body: Whole<'a>,
        staged: Option<Box<Sealed>>,
        arrived: Instant,
    ) -> Result<Blob<'a>, Refusal> {
        if body.len() == 0 {
            // To a compacted topic an empty value can mean "delete this vehicle".
            return Err(Refusal::Invalid("the body is empty; a blob has at least 1 byte".into()));
        }
        let waiting = (head.ack != Ack::default()).then(|| self.confirmations.expect());
        Ok(Blob { head, body, staged, waiting, arrived })
    }

    /// Gives a place in the log to the first of `blobs`, and to as many of the others as can share
    /// its claim. A refusal is the first one's. Cancelled or refused, it has stored nothing.
    pub(super) async fn place(&self, blobs: &[Blob<'_>]) -> Result<Vec<Placement<'_>>, Refusal> {
        let first = &blobs[0];
        loop {
            let copied = within(ROOM_TIMEOUT, pin!(self.copy(blobs))).await;
            let outcomes = copied.ok_or_else(|| self.cause_of_wait(first))??;
            let placements = outcomes.into_iter().map(|outcome| match outcome {
                Keyed::New(pending) => Ok(Placement::New(pending)),
                Keyed::Duplicate(id) => Ok(Placement::Duplicate(id)),
                Keyed::UnderWay => Err(Refusal::KeyUnderWay),
                Keyed::Conflict => Err(Refusal::KeyReused),
            });
            match placements.collect() {
                Err(Refusal::KeyUnderWay) if first.arrived.elapsed() < KEY_TIMEOUT => {
                    sleep(Duration::from_millis(2)).await
                }
                placements => return placements,
            }
        }
    }

    /// Why a blob has waited for its place in vain.
    fn cause_of_wait(&self, blob: &Blob<'_>) -> Refusal {
        let log = self.log.status();
        // It may have to skip the end of a lap that it does not fit in.
        let has_room =
            log.free >= 2 * (blob.len() + envelope::MAX_LEN) + blob.head.route.leave_free;
        if has_room || log.writing_for >= SLOW_WRITE { Refusal::SlowDisk } else { Refusal::LogFull }
    }

    async fn copy(&self, blobs: &[Blob<'_>]) -> Result<Vec<Keyed<'_>>, AppendError> {
        let append = async {
            match blobs {
                // Without the lists that a batch needs.
                [blob] => Ok(vec![self.copy_one(blob).await?]),
                _ => Box::pin(self.copy_batch(blobs)).await,
            }
        };
        match &self.copiers {
            Some(copiers) => Box::pin(in_turns(copiers, append)).await,
            None => append.await,
        }
    }

    async fn copy_one(&self, blob: &Blob<'_>) -> Result<Keyed<'_>, AppendError> {
        let (envelope, payload) = blob.content(crate::util::unix_millis());
        self.log.append_record(blob.record(&envelope, &payload)).await
    }

    async fn copy_batch(&self, blobs: &[Blob<'_>]) -> Result<Vec<Keyed<'_>>, AppendError> {
        let time = crate::util::unix_millis();
        let contents = Vec::from_iter(blobs.iter().map(|blob| blob.content(time)));
        let records =
            blobs.iter().zip(&contents).map(|(blob, (meta, payload))| blob.record(meta, payload));
        self.log.append_batch(&Vec::from_iter(records)).await
    }
}

/// Runs `work` only with one of the `turns`, and holds none while `work` waits, as for a disk.
async fn in_turns<T>(turns: &Semaphore, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    loop {
        let turn = turns.acquire().await;
        if let Poll::Ready(done) = poll!(&mut work) {
            return done;
        }
        drop(turn);
        pending!();
    }
}

impl<'a> Blob<'a> {
    pub(super) fn len(&self) -> u64 {
        self.body.len()
    }

    /// Its envelope and its payload.
    fn content(&self, time: u64) -> (Vec<u8>, Vec<&[u8]>) {
        let payload = self.staged.as_ref().map_or(Payload::Blob, |file| file.payload());
        let confirmation_id = self.waiting.as_ref().map(|it| it.confirmation_id);
        let envelope = Envelope { confirmation_id, payload, ..self.head.envelope(time) };
        (envelope.encode(), self.body.parts.iter().map(|part| &part[..]).collect())
    }

    fn record<'r>(&'r self, meta: &'r [u8], payload: &'r [&'r [u8]]) -> NewRecord<'r> {
        let Admitted { route, metadata, .. } = &self.head;
        let key = metadata.key.as_deref();
        NewRecord { lane: route.lane, key, meta, payload, leave_free: route.leave_free }
    }

    /// Counts it, and frees its memory.
    pub(super) fn placed(self, ingest: &'a Ingest, placement: Placement<'a>) -> Appended<'a> {
        let Self { head, body, staged, waiting, arrived } = self;
        let Admitted { via, sender, route, ack, .. } = head;
        let lane = route.lane;
        let is_staged = staged.is_some();
        let len = staged.as_ref().map_or(body.len(), |file| file.summary.size);
        if let Placement::New(pending) = &placement {
            ingest.tally(via).count(Count::Records, 1);
            ingest.tally(via).count(Count::Bytes, len);
            if let Some(file) = staged {
                file.keep(pending.position().get());
            }
        }
        Appended { ingest, via, sender, len, placement, is_staged, lane, ack, waiting, arrived }
    }
}

impl<'a> Appended<'a> {
    /// Returns once the blob is durable, and has waited for what its request asks.
    pub(super) async fn receipt(self) -> Result<Receipt, Refusal> {
        self.durable().await?.confirmed().await
    }

    pub(super) async fn durable(self) -> Result<Durable<'a>, Refusal> {
        let Self { ingest, via, sender, len, placement, is_staged, lane, ack, waiting, arrived } =
            self;
        let (id, duplicate) = match placement {
            Placement::New(pending) => (pending.durable().await?, false),
            Placement::Duplicate(id) => (id, true),
        };
        if duplicate {
            ingest.tally(via).count(Count::Duplicates, 1);
        } else {
            ingest.ack_times.record(arrived.elapsed());
        }
        ingest.trace.accepted(&sender, id, len, duplicate);
        if is_staged {
            kill_point("staging-appended");
        }
        let receipt = Receipt { id, duplicate, replicated: false, kafka: None };
        Ok(Durable { ingest, receipt, lane, ack, waiting: waiting.filter(|_| !duplicate), arrived })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_copier_holds_its_turn_while_it_works_and_not_while_it_waits() {
        let turns = Semaphore::new(1);
        let work = async {
            let before = turns.available_permits();
            sleep(Duration::from_secs(1)).await;
            [before, turns.available_permits()]
        };
        let mut copier = pin!(in_turns(&turns, work));
        assert!(poll!(&mut copier).is_pending());
        assert_eq!(turns.available_permits(), 1);
        assert_eq!(copier.await, [0, 0]);
    }
}
