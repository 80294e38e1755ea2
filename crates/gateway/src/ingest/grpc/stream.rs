//! `AppendStream`: blobs are appended one after another, and wait for their receipts together.
//!
//! So the order is the client's, and a refusal comes before any later blob is read. When too many
//! receipts are due, reading stops, and HTTP/2's flow control stops the client.

use std::sync::Arc;

use axum::http::request::Parts;
use futures_util::Stream;
use humantime::format_duration;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tonic::Status;

use super::messages::Messages;
use super::request;
use crate::api::AppendResponse;
use crate::ingest::admit::Caller;
use crate::ingest::store::Appended;
use crate::ingest::upload::QUICK;
use crate::ingest::{Ingest, Refusal};
use crate::server::HTTP2_WINDOW;

/// The most blobs of one stream that are stored and not yet answered.
const PIPELINE: usize = 128;

type Answer = Result<AppendResponse, Status>;

pub(super) fn start(
    ingest: Arc<Ingest>,
    head: Parts,
    mut messages: Messages,
) -> impl Stream<Item = Answer> {
    let (answers, mut outbox) = mpsc::channel(PIPELINE);
    tokio::spawn(async move {
        let (appended, due) = mpsc::channel(PIPELINE);
        let reading = read(&ingest, Caller::of(&head), &mut messages, appended);
        let outcome = tokio::try_join!(async { Ok(reading.await) }, answer(&ingest, due, &answers));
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
    appended: mpsc::Sender<Appended<'a>>,
) -> Result<(), Refusal> {
    let (stopping, idle) = (ingest.stopping.child_token(), ingest.limits.idle_timeout);
    loop {
        let place = match timeout(QUICK, appended.reserve()).await {
            Ok(place) => place,
            Err(_) => {
                // HTTP/2 holds what the client sends meanwhile.
                let mut unread = ingest.budget.open();
                unread.add(HTTP2_WINDOW.into())?;
                appended.reserve().await
            }
        };
        let Ok(place) = place else { return Ok(()) };
        let next = stopping.run_until_cancelled(timeout(idle, messages.has_more())).await;
        let has_more = next.ok_or(Refusal::Stopping)?.map_err(|_| {
            Refusal::TooSlow(format!(
                "the stream was idle for longer than the limit of {} (--idle-timeout)",
                format_duration(idle)
            ))
        })?;
        if !has_more? {
            return Ok(());
        }
        place.send(request::append(ingest, caller, messages.next(ingest).await?).await?);
    }
}

async fn answer(
    ingest: &Ingest,
    mut due: mpsc::Receiver<Appended<'_>>,
    answers: &mpsc::Sender<Answer>,
) -> Result<(), Refusal> {
    let patience = ingest.limits.read_timeout;
    while let Some(blob) = due.recv().await {
        match timeout(patience, answers.send(Ok(blob.receipt().await?.into()))).await {
            Ok(Ok(())) => {}
            Ok(Err(_)) => return Err(Refusal::Invalid("the call was cancelled".into())),
            Err(_) => {
                let limit = format_duration(patience);
                return Err(Refusal::TooSlow(format!(
                    "the answers went unread for longer than the limit of {limit} (--read-timeout)"
                )));
            }
        }
    }
    Ok(())
}
