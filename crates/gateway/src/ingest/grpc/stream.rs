//! `AppendStream`: a [`pipeline`] that any refusal ends. When too many receipts are due, reading
//! stops, and HTTP/2's flow control stops the client.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::http::request::Parts;
use futures_util::Stream;
use futures_util::stream::unfold;
use tokio::sync::mpsc::{self, Permit};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use super::messages::Messages;
use super::request;
use crate::api::AppendResponse;
use crate::ingest::admit::Admitted;
use crate::ingest::deadline::within;
use crate::ingest::pipeline::{self, Answers, Step, Tag};
use crate::ingest::receipt::Receipt;
use crate::ingest::upload::{QUICK, Whole};
use crate::ingest::{Ingest, Refusal, Via};
use crate::server::HTTP2_WINDOW;
use crate::trace::Sender;

/// The most blobs of one stream that are stored, and whose answers HTTP/2 has not taken.
const OUTBOX: usize = 128;

type Answer = Result<AppendResponse, Status>;
/// A blob is read only once its answer has a slot in the outbox. A refusal needs none yet.
type AnswerSlot<'a> = Option<Permit<'a, Answer>>;

struct Reader<'a> {
    ingest: &'a Ingest,
    head: &'a Parts,
    messages: Messages,
    outbox: &'a mpsc::Sender<Answer>,
    receipts_due: &'a AtomicUsize,
    stopping: CancellationToken,
    /// Why the gateway has ended the stream between two blobs, which refuses none.
    ending: Option<Refusal>,
}

struct Writer<'a> {
    receipts_due: &'a AtomicUsize,
}

pub(super) fn start(
    ingest: Arc<Ingest>,
    head: Parts,
    messages: Messages,
) -> impl Stream<Item = Answer> {
    let (outbox, mut answers) = mpsc::channel(OUTBOX);
    tokio::spawn(async move {
        if let Err(refusal) = serve(&ingest, &head, messages, &outbox).await {
            // Without its status, the stream would seem to have ended well.
            let _ = outbox.send(Err(refusal.into())).await;
        }
    });
    futures_util::stream::poll_fn(move |context| answers.poll_recv(context))
}

async fn serve(
    ingest: &Ingest,
    head: &Parts,
    messages: Messages,
    outbox: &mpsc::Sender<Answer>,
) -> Result<(), Refusal> {
    let receipts_due = &AtomicUsize::new(0);
    let stopping = ingest.stopping.child_token();
    let mut reader =
        Reader { ingest, head, messages, outbox, receipts_due, stopping, ending: None };
    let steps = unfold(&mut reader, |reader| async move {
        let mut sender = request::caller(reader.head).sender();
        let step = match reader.read(&mut sender).await.transpose()? {
            Ok((tag, blob)) => Step { tag, sender, blob: Ok(Some(blob)) },
            Err(refusal) => Step { tag: None, sender, blob: Err(refusal) },
        };
        Some((step, reader))
    });
    pipeline::run(ingest, pin!(steps), &mut Writer { receipts_due }, HTTP2_WINDOW.into()).await?;
    let Some(ending) = reader.ending else { return Ok(()) };
    ingest.tally(Via::Grpc).count_refusal(&ending);
    Err(ending)
}

impl<'a> Reader<'a> {
    /// `None` at the end. A client that leaves between two blobs has had none refused.
    async fn read(
        &mut self,
        sender: &mut Sender,
    ) -> Result<Option<(AnswerSlot<'a>, (Admitted, Whole<'a>))>, Refusal> {
        let slot = match within(QUICK, pin!(self.outbox.reserve())).await {
            Some(slot) => slot.ok(),
            None => {
                let waited = Box::pin(self.wait_for_slot()).await;
                if waited.is_err() {
                    self.messages.abandon();
                }
                waited?
            }
        };
        if slot.is_none() || !self.has_more().await? {
            return Ok(None);
        }
        let message = self.messages.next(self.ingest, sender).await?;
        let blob = request::admit(self.ingest, self.head, message, sender).await?;
        self.receipts_due.fetch_add(1, Relaxed);
        Ok(Some((slot, blob)))
    }

    async fn has_more(&mut self) -> Result<bool, Refusal> {
        let idle = self.ingest.limits().idle_timeout;
        let more = self.stopping.run_until_cancelled(timeout(idle, self.messages.has_more())).await;
        self.ending = match more {
            None => Some(Refusal::Stopping),
            Some(Err(_)) => {
                Some(Refusal::too_slow("the stream was idle for", idle, "--idle-timeout"))
            }
            Some(Ok(Err(Refusal::BrokenLink(_)))) => None,
            Some(Ok(has_more)) => return has_more,
        };
        Ok(false)
    }

    /// HTTP/2 holds what the client sends meanwhile, so this counts as an upload that is silent.
    async fn wait_for_slot(&mut self) -> Result<AnswerSlot<'a>, Refusal> {
        let read_timeout = self.ingest.limits().read_timeout;
        let mut unread = self.ingest.budget.open();
        unread.become_slow(Instant::now(), HTTP2_WINDOW.into())?;
        loop {
            tokio::select! {
                biased;
                refusal = unread.shed() => return Err(refusal),
                slot = self.outbox.reserve() => return Ok(slot.ok()),
                () = sleep(read_timeout) => {}
            }
            // While receipts are due, it is the client that waits for us.
            if self.receipts_due.load(Relaxed) == 0 {
                return Err(Refusal::unread_answers(read_timeout));
            }
        }
    }
}

impl Tag for AnswerSlot<'_> {
    const VIA: Via = Via::Grpc;

    fn goes_on_after(&self, _: &Refusal) -> bool {
        false
    }

    fn retry_timeout(&self) -> Duration {
        Duration::ZERO
    }
}

impl<'a> Answers<AnswerSlot<'a>> for Writer<'_> {
    fn answer(
        &mut self,
        slot: AnswerSlot<'a>,
        outcome: Result<Option<Receipt>, Refusal>,
    ) -> Result<(), Refusal> {
        if let Some((slot, receipt)) = slot.zip(outcome?) {
            self.receipts_due.fetch_sub(1, Relaxed);
            slot.send(Ok(receipt.into()));
        }
        Ok(())
    }

    async fn flush(&mut self) {}
}
