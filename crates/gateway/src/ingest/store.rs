//! From a whole body to its receipt.

use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::{pending, poll};
use pmlog::{AppendError, Keyed, Pending, RecordId};
use tokio::sync::Semaphore;
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::admit::Admitted;
use super::decode::Coding;
use super::upload::{Upload, Whole};
use super::{Count, Ingest, Refusal};
use crate::confirmations::{Delivered, Waiting};
use crate::envelope::{self, Envelope};

/// How long a blob waits for its place in the log.
const ROOM_PATIENCE: Duration = Duration::from_secs(3);
/// A write that has lasted this long explains a wait, even in a full ring.
const SLOW_WRITE: Duration = Duration::from_secs(1);
/// How long a repeat waits for the first blob with its key to become durable.
const KEY_PATIENCE: Duration = Duration::from_millis(500);
/// How long a request still waits for Kafka once the gateway is stopping.
const LAST_WAIT: Duration = Duration::from_secs(2);
/// A larger body is hashed off the threads that serve connections.
const HASHED_IN_PLACE: u64 = 1 << 20;

/// A blob that has its place in the log's order.
pub(super) struct Appended<'a> {
    ingest: &'a Ingest,
    /// Or the id of the first blob with its key.
    pending: Result<Pending<'a>, RecordId>,
    waiting: Option<Waiting<'a>>,
    arrived: Instant,
}

/// The answer for a blob that is durable.
pub(super) struct Receipt {
    pub id: RecordId,
    pub duplicate: bool,
    pub kafka: Option<Delivered>,
}

impl Ingest {
    /// Runs long work, but no more of it at once than there are cores.
    async fn compute<T>(&self, work: impl FnOnce() -> T) -> T {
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
        let output = Upload::new(&self.limits, body.charge.another(), wrapping);
        self.compute(|| coding.undo(&body, output)).await
    }

    /// Cancelled or refused, it has stored nothing.
    pub(super) async fn append<'a>(
        &'a self,
        blob: Admitted<'_>,
        mut body: Whole<'a>,
    ) -> Result<Appended<'a>, Refusal> {
        let arrived = Instant::now();
        if !blob.digests.is_empty() && body.len() > HASHED_IN_PLACE {
            self.compute(|| blob.digests.check(&body.parts)).await?;
        } else {
            blob.digests.check(&body.parts)?;
        }
        for &coding in &blob.codings {
            body = Box::pin(self.decode(coding, body, 0)).await?;
        }
        if body.len() == 0 {
            // To a compacted topic an empty value can mean "delete this vehicle".
            return Err(Refusal::Invalid("the body is empty; a blob has at least 1 byte".into()));
        }
        let waiting = blob.wait_for_kafka.then(|| self.confirmations.expect());
        let ticket = waiting.as_ref().map(|it| it.ticket);
        let pending = loop {
            let copied = timeout_at(arrived + ROOM_PATIENCE, self.copy(&blob, &body, ticket)).await;
            match copied.map_err(|_| self.cause_of_wait(body.len()))?? {
                Keyed::New(pending) => break Ok(pending),
                Keyed::Duplicate(id) => break Err(id),
                Keyed::UnderWay if arrived.elapsed() < KEY_PATIENCE => {
                    sleep(Duration::from_millis(2)).await
                }
                Keyed::UnderWay => return Err(Refusal::KeyUnderWay),
                Keyed::Conflict => return Err(Refusal::KeyReused),
            }
        };
        if pending.is_ok() {
            self.count(Count::Records, 1);
            self.count(Count::Bytes, body.len());
        }
        Ok(Appended { ingest: self, pending, waiting, arrived })
    }

    /// Why a blob of `len` bytes has waited for its place in vain.
    fn cause_of_wait(&self, len: u64) -> Refusal {
        let log = self.log.status();
        // It may have to skip the end of a lap that it does not fit in.
        let has_room = log.free >= 2 * (len + envelope::MAX_LEN);
        if has_room || log.writing_for >= SLOW_WRITE { Refusal::SlowDisk } else { Refusal::LogFull }
    }

    async fn copy(
        &self,
        blob: &Admitted<'_>,
        body: &Whole<'_>,
        ticket: Option<u64>,
    ) -> Result<Keyed<'_>, AppendError> {
        let envelope = Envelope {
            time: crate::unix_millis(),
            vehicle: &blob.vehicle,
            stream: blob.stream,
            headers: blob.headers.iter().map(|(name, value)| (&name[..], &value[..])).collect(),
            first_id: None,
            ticket,
        };
        let (envelope, payload) =
            (envelope.encode(), Vec::from_iter(body.parts.iter().map(|part| &part[..])));
        let append = async {
            match &blob.key {
                Some(key) => self.log.append_once(blob.lane, key, &envelope, &payload).await,
                None => self.log.append(blob.lane, &envelope, &payload).await.map(Keyed::New),
            }
        };
        match &self.copiers {
            Some(copiers) => Box::pin(in_turns(copiers, append)).await,
            None => append.await,
        }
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

impl Appended<'_> {
    /// Returns once the blob is durable, and if it is to wait for Kafka, has done so.
    pub(super) async fn receipt(self) -> Result<Receipt, Refusal> {
        let Self { ingest, pending, waiting, arrived } = self;
        let id = match pending {
            Ok(pending) => pending.durable().await?,
            Err(id) => {
                ingest.count(Count::Duplicates, 1);
                return Ok(Receipt { id, duplicate: true, kafka: None });
            }
        };
        ingest.ack_times.record(arrived.elapsed());
        let Some(mut waiting) = waiting else {
            return Ok(Receipt { id, duplicate: false, kafka: None });
        };
        let stopped = async {
            ingest.stopping.cancelled().await;
            sleep(LAST_WAIT).await;
        };
        let kafka = tokio::select! {
            biased;
            delivered = waiting.delivered() => delivered,
            () = sleep_until(arrived + ingest.limits.ack_timeout) => None,
            () = Box::pin(stopped) => None,
        };
        Ok(Receipt { id, duplicate: false, kafka })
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
