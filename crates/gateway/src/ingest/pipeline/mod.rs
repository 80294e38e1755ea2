//! Blobs that come one behind another, as on a gRPC stream or an MQTT connection.
//!
//! Those that have arrived are appended as one batch, and reading goes on while they wait for their
//! receipts. Invariants:
//! - Blobs are stored, and all steps are answered, in the order in which they were read.
//! - Nothing that was read after a refusal is stored, unless that step's tag lets the others go on.
//! - Every stored blob is answered before a refusal that ends the pipeline.
//! - A blob without a second copy in time is the exception: it is refused though it is stored, and
//!   later ones may be stored by then.
//! - A step's refusal is counted here, so its protocol does not count it.

mod handover;

use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use futures_util::{Stream, StreamExt, pending, poll};
use tokio::time::Instant;

use super::admit::Admitted;
use super::deadline::within;
use super::receipt::Receipt;
use super::store::{Appended, Blob, Placement};
use super::upload::{QUICK, Whole};
use super::{Ingest, Refusal, Via};
use crate::trace::Sender;
use handover::Handover;

/// The most steps that wait for their answers. Reading stops there, and the link holds the client.
pub(super) const DEPTH: usize = 256;
/// A batch ends at this many bytes, which take far longer to copy than a claim and a fence.
const BATCH_BYTES: u64 = 64 << 10;

/// What a protocol needs to answer one step.
pub(super) trait Tag {
    const VIA: Via;

    /// Whether later blobs are still stored after this refusal.
    fn goes_on_after(&self, refusal: &Refusal) -> bool;

    /// How long its blob waits for a refusal to pass.
    fn retry_timeout(&self) -> Duration;

    /// For a step without a blob: the id of an earlier one, whose second copy its answer needs.
    fn needs_copy_of(&self) -> Option<&str> {
        None
    }
}

/// A blob, or only something to answer in its turn.
pub(super) struct Step<'a, T> {
    pub tag: T,
    pub sender: Sender,
    pub blob: Result<Option<(Admitted, Whole<'a>)>, Refusal>,
}

/// The way back to the client.
pub(super) trait Answers<T> {
    /// The receipt is `None` for a step that had no blob. An error ends the pipeline.
    fn answer(&mut self, tag: T, outcome: Result<Option<Receipt>, Refusal>) -> Result<(), Refusal>;

    /// Called when no further answer is ready.
    fn flush(&mut self) -> impl Future<Output = ()> + Send;
}

type Due<'a, T> = (T, Sender, Result<Option<Appended<'a>>, Refusal>);

/// Steps that are read and not yet appended.
struct Batch<'a, T> {
    /// For each step, whether it has one of `blobs`.
    steps: Vec<(T, Sender, Result<bool, Refusal>)>,
    blobs: Vec<Blob<'a>>,
}

/// What is known of the step after a batch.
#[derive(Debug, PartialEq)]
enum Next {
    None,
    Awaited,
    Unknown,
}

/// Runs until `steps` end or a refusal ends them, and all are answered. `read_ahead` is the memory
/// that the transport fills while nothing is read.
pub(super) async fn run<'a, T: Tag>(
    ingest: &'a Ingest,
    steps: Pin<&mut (impl Stream<Item = Step<'a, T>> + Send)>,
    answers: &mut impl Answers<T>,
    read_ahead: u64,
) -> Result<(), Refusal> {
    // The step whose receipt is awaited has left the queue.
    let due = &Handover::new(DEPTH - 1);
    let storing = async {
        store(ingest, steps, due, read_ahead).await;
        due.close();
        Ok(())
    };
    let outcome = tokio::try_join!(biased; storing, answer(ingest, due, answers));
    answers.flush().await;
    outcome.map(drop)
}

async fn store<'a, T: Tag>(
    ingest: &'a Ingest,
    mut steps: Pin<&mut impl Stream<Item = Step<'a, T>>>,
    due: &Handover<Due<'a, T>>,
    read_ahead: u64,
) {
    let mut batch = Batch { steps: Vec::new(), blobs: Vec::new() };
    loop {
        // A step is read only once its answer has a place, so no blob's memory waits for the client.
        let room = due.room().await;
        let next = batch.gather(ingest, steps.as_mut(), room).await;
        let mut appending = pin!(batch.append(ingest, due));
        let (goes_on, has_waited) = match poll!(&mut appending) {
            Poll::Ready(goes_on) => (goes_on, false),
            Poll::Pending => (not_reading(ingest, read_ahead, appending).await, true),
        };
        match next {
            _ if !goes_on => return,
            Next::None => return,
            // The steps have just been polled, and will wake this task.
            Next::Awaited if !has_waited => pending!(),
            Next::Awaited | Next::Unknown => {}
        }
    }
}

/// Finishes work that waits for the disk. If that lasts, the transport reads ahead meanwhile.
async fn not_reading<F: Future>(
    ingest: &Ingest,
    read_ahead: u64,
    mut work: Pin<&mut F>,
) -> F::Output {
    if let Some(done) = within(QUICK, work.as_mut()).await {
        return done;
    }
    let mut unread = ingest.budget.open();
    unread.overdraw(read_ahead);
    work.await
}

impl<'a, T: Tag> Batch<'a, T> {
    /// Waits for one step, and takes up to `most` of those that have come.
    async fn gather(
        &mut self,
        ingest: &'a Ingest,
        mut steps: Pin<&mut impl Stream<Item = Step<'a, T>>>,
        most: usize,
    ) -> Next {
        let mut bytes = 0;
        let mut next = steps.next().await;
        while let Some(Step { tag, sender, blob }) = next {
            let blob = match blob {
                Ok(Some((admitted, body))) => ingest.prepare(admitted, body).await.map(Some),
                other => other.map(|_| None),
            };
            let is_last = blob.as_ref().is_err_and(|refusal| !tag.goes_on_after(refusal));
            let has_blob = blob.map(|blob| {
                let Some(blob) = blob else { return false };
                bytes += blob.len();
                self.blobs.push(blob);
                true
            });
            self.steps.push((tag, sender, has_blob));
            if is_last {
                break;
            }
            if bytes >= BATCH_BYTES || self.steps.len() == most {
                return Next::Unknown;
            }
            let Poll::Ready(step) = poll!(steps.next()) else { return Next::Awaited };
            next = step;
        }
        Next::None
    }

    /// Empties the batch. Returns whether later blobs may be stored.
    async fn append(&mut self, ingest: &'a Ingest, due: &Handover<Due<'a, T>>) -> bool {
        let mut blobs = self.blobs.drain(..);
        let mut placements = Vec::new().into_iter();
        for (tag, sender, has_blob) in self.steps.drain(..) {
            let outcome = match has_blob {
                Ok(true) => {
                    let mut placed = Ok(());
                    if placements.len() == 0 {
                        let placing = place(ingest, blobs.as_slice(), tag.retry_timeout()).await;
                        placed = placing.map(|more| placements = more.into_iter());
                    }
                    let blob = blobs.next().zip(placements.next());
                    placed.map(|()| blob.map(|(blob, placement)| blob.placed(ingest, placement)))
                }
                other => other.map(|_| None),
            };
            let goes_on = outcome.as_ref().err().is_none_or(|refusal| tag.goes_on_after(refusal));
            due.give((tag, sender, outcome));
            if !goes_on {
                return false;
            }
        }
        true
    }
}

async fn place<'a>(
    ingest: &'a Ingest,
    blobs: &[Blob<'_>],
    retry_timeout: Duration,
) -> Result<Vec<Placement<'a>>, Refusal> {
    let deadline = Instant::now() + retry_timeout;
    loop {
        match ingest.place(blobs).await {
            Err(refusal) => ingest.wait_out(refusal, deadline).await?,
            placed => return placed,
        }
    }
}

async fn answer<T: Tag>(
    ingest: &Ingest,
    due: &Handover<Due<'_, T>>,
    answers: &mut impl Answers<T>,
) -> Result<(), Refusal> {
    // Steps that wait in vain for earlier blobs' copies share one timeout.
    let mut waits_since = None;
    loop {
        let mut next = pin!(async {
            let (tag, sender, appended) = due.take().await?;
            let outcome = match appended {
                Ok(Some(blob)) => blob.receipt().await.map(Some),
                Ok(None) => match tag.needs_copy_of() {
                    Some(id) => {
                        let since = *waits_since.get_or_insert_with(Instant::now);
                        let copied = Box::pin(ingest.second_copy_of(id, since)).await;
                        waits_since.take_if(|_| copied.is_ok());
                        copied.map(|()| None)
                    }
                    None => Ok(None),
                },
                Err(refusal) => Err(refusal),
            };
            if let Err(refusal) = &outcome {
                ingest.refused(T::VIA, &sender, refusal);
            }
            Some((tag, outcome))
        });
        let next = match poll!(&mut next) {
            Poll::Ready(next) => next,
            Poll::Pending => {
                answers.flush().await;
                next.await
            }
        };
        let Some((tag, outcome)) = next else { return Ok(()) };
        answers.answer(tag, outcome)?;
    }
}

#[cfg(test)]
mod tests;
