//! What each request does to its upload, once its head is in order.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::http::{StatusCode, Version, header};
use axum::response::{IntoResponse, Response};

use super::answers::{Progress, Rejection};
use super::head::Chunk;
use super::transfer::Session;
use crate::ingest::{Ingest, Refusal};
use crate::staging::{Held, StagingError};
use crate::util::background;

pub(super) enum Operation {
    /// With the new upload's location.
    Create(Held, String, Option<Chunk>),
    Unfinished(Held, Verb),
    /// Or unknown.
    Finished(Target, Verb),
}

pub(super) enum Verb {
    Ask,
    /// With the offset that the client has given.
    Patch(u64, Chunk),
    Delete,
}

pub(super) struct Target {
    pub vehicle: String,
    pub stream: String,
    pub id: String,
}

impl Operation {
    /// Waits until an earlier request has let go of the upload.
    pub(super) async fn about(ingest: &Ingest, target: Target, verb: Verb) -> Self {
        match ingest.uploads.hold(&target.vehicle, &target.stream, &target.id).await {
            Some(held) => Self::Unfinished(held, verb),
            None => Self::Finished(target, verb),
        }
    }

    /// The future must not be cancelled.
    pub(super) async fn carry_out(
        self,
        ingest: &Ingest,
        peer: Option<SocketAddr>,
        body: &mut Body,
        version: Version,
    ) -> Result<Response, Rejection> {
        match self {
            Self::Create(held, location, chunk) => {
                let mut session = Session::new(ingest, held, peer);
                let mut begun = session.on_disk(|it| it.create()).await.map_err(Rejection::from);
                if let (Ok(()), Some(chunk)) = (&begun, chunk) {
                    begun = session.receive(chunk, body, version).await;
                }
                if let Err(rejection) = begun {
                    session.abandon();
                    return Err(rejection);
                }
                let answer =
                    session.first_progress().await?.answer(StatusCode::CREATED, ingest).await?;
                Ok(([(header::LOCATION, location)], answer).into_response())
            }
            Self::Unfinished(held, Verb::Delete) => {
                Session::new(ingest, held, peer).on_disk(|upload| Ok(upload.end()?)).await?;
                Ok(StatusCode::NO_CONTENT.into_response())
            }
            Self::Unfinished(held, Verb::Patch(offset, chunk)) if !held.is_complete() => {
                check_offset(offset, held.note.offset)?;
                let mut session = Session::new(ingest, held, peer);
                session.receive(chunk, body, version).await?;
                Ok(session.progress().await?.answer(StatusCode::NO_CONTENT, ingest).await?)
            }
            Self::Unfinished(held, verb) => {
                verb.answer(Session::new(ingest, held, peer).progress().await?, ingest).await
            }
            Self::Finished(Target { vehicle, stream, id }, verb) => {
                let uploads = Arc::clone(&ingest.uploads);
                let forgets = matches!(verb, Verb::Delete);
                let note =
                    background::run(move || match uploads.finished(&vehicle, &stream, &id)? {
                        Some(note) if forgets => uploads.forget(&id).map(|()| Some(note)),
                        found => Ok(found),
                    });
                let note = note.await.map_err(|error| ingest.failed(StagingError::from(error)))?;
                verb.answer(note.ok_or(Refusal::UnknownUpload)?.into(), ingest).await
            }
        }
    }
}

impl Verb {
    /// For a request that adds no bytes.
    async fn answer(self, progress: Progress, ingest: &Ingest) -> Result<Response, Rejection> {
        match self {
            Self::Ask => Ok(progress.answer(StatusCode::OK, ingest).await?),
            Self::Delete => Ok(StatusCode::NO_CONTENT.into_response()),
            Self::Patch(offset, chunk) => {
                check_offset(offset, progress.note.offset)?;
                if chunk.declared_len.is_some_and(|len| len > 0) {
                    return Err(Refusal::Invalid("the upload has all of its bytes".into()).into());
                }
                Ok(progress.answer(StatusCode::NO_CONTENT, ingest).await?)
            }
        }
    }
}

fn check_offset(given: u64, durable: u64) -> Result<(), Refusal> {
    if given == durable {
        return Ok(());
    }
    let problem = format!("Upload-Offset is {given}, which is not the upload's; ask with HEAD");
    Err(Refusal::WrongOffset(problem))
}
