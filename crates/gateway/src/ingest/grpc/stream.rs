//! `AppendStream`: blobs are appended one after another, and wait for their receipts together.
//!
//! So the order is the client's, and a refusal comes before any later blob is read. When too many
//! receipts are due, reading stops, and HTTP/2's flow control stops the client.

use std::pin::pin;
use std::sync::Arc;

use axum::http::request::Parts;
use futures_util::Stream;
use humantime::format_duration;
use tokio::sync::mpsc::{self, Permit};
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

use super::messages::Messages;
use super::request;
use crate::api::AppendResponse;
use crate::ingest::admit::Caller;
use crate::ingest::store::Appended;
use crate::ingest::upload::QUICK;
use crate::ingest::{Ingest, Refusal};
use crate::server::HTTP2_WINDOW;

/// The most blobs of one stream that are stored, and whose answers HTTP/2 has not taken.
const PIPELINE: usize = 128;

type Answer = Result<AppendResponse, Status>;
/// A blob is read only once its answer has a place, so every stored blob is answered before a refusal.
type Due<'a> = (Appended<'a>, Permit<'a, Answer>);

pub(super) fn start(
    ingest: Arc<Ingest>,
    head: Parts,
    mut messages: Messages,
) -> impl Stream<Item = Answer> {
    let (answers, mut outbox) = mpsc::channel(PIPELINE);
    tokio::spawn(async move {
        let (appended, due) = mpsc::channel(PIPELINE);
        let reading = read(&ingest, Caller::of(&head), &mut messages, &answers, appended);
        let outcome = tokio::try_join!(async { Ok(reading.await) }, answer(due));
        if let Err(refusal) = outcome.and_then(|(read, ())| read) {
            let status = ingest.refused(refusal).into();
            // Without its status, the stream would seem to have ended well.
            drop(messages);
            let _ = answers.send(Err(status)).await;
        }
    });
    futures_util::stream::poll_fn(move |context| outbox.poll_recv(context))
}

async fn read<'a>(
    ingest: &'a Ingest,
    caller: Caller<'_>,
    messages: &mut Messages,
    answers: &'a mpsc::Sender<Answer>,
    appended: mpsc::Sender<Due<'a>>,
) -> Result<(), Refusal> {
    let (stopping, idle) = (ingest.stopping.child_token(), ingest.limits.idle_timeout);
    loop {
        let place = match timeout(QUICK, answers.reserve()).await {
            Ok(place) => place.ok(),
            Err(_) => {
                let place = wait_for_place(ingest, answers, &appended).await;
                place.inspect_err(|_| messages.abandon())?
            }
        };
        // A client that leaves between two blobs has had none refused.
        let Some(place) = place else { return Ok(()) };
        let next = stopping.run_until_cancelled(timeout(idle, messages.has_more())).await;
        let has_more = next.ok_or(Refusal::Stopping)?.map_err(|_| {
            Refusal::TooSlow(format!(
                "the stream was idle for longer than the limit of {} (--idle-timeout)",
                format_duration(idle)
            ))
        })?;
        match has_more {
            Ok(true) => {}
            Ok(false) | Err(Refusal::BrokenLink(_)) => return Ok(()),
            Err(refusal) => return Err(refusal),
        }
        let message = messages.next(ingest).await?;
        let blob = not_reading(ingest, request::append(ingest, caller, message)).await?;
        let _ = appended.send((blob, place)).await;
    }
}

/// Runs a step that may wait for the disk. If it does, HTTP/2 fills the stream's window meanwhile.
async fn not_reading<T>(ingest: &Ingest, step: impl Future<Output = T>) -> T {
    let mut step = pin!(step);
    if let Ok(done) = timeout(QUICK, &mut step).await {
        return done;
    }
    let mut unread = ingest.budget.open();
    unread.overdraw(HTTP2_WINDOW.into());
    step.await
}

/// HTTP/2 holds what the client sends meanwhile, so this counts as an upload that is silent.
async fn wait_for_place<'a>(
    ingest: &Ingest,
    answers: &'a mpsc::Sender<Answer>,
    appended: &mpsc::Sender<Due<'_>>,
) -> Result<Option<Permit<'a, Answer>>, Refusal> {
    let (mut unread, patience) = (ingest.budget.open(), ingest.limits.read_timeout);
    unread.become_slow(Instant::now(), HTTP2_WINDOW.into())?;
    loop {
        tokio::select! {
            biased;
            refusal = unread.shed() => return Err(refusal),
            place = answers.reserve() => return Ok(place.ok()),
            () = sleep(patience) => {}
        }
        // While receipts are due, it is the client that waits for us.
        if appended.capacity() == PIPELINE {
            return Err(Refusal::TooSlow(format!(
                "the answers went unread for longer than the limit of {} (--read-timeout)",
                format_duration(patience)
            )));
        }
    }
}

async fn answer(mut due: mpsc::Receiver<Due<'_>>) -> Result<(), Refusal> {
    while let Some((blob, place)) = due.recv().await {
        place.send(Ok(blob.receipt().await?.into()));
    }
    Ok(())
}
