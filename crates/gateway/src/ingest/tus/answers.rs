//! The state of an upload, and refusals, as tus says them.

use std::time::{Duration, UNIX_EPOCH};

use axum::http::StatusCode;
use axum::response::{AppendHeaders, IntoResponse, Response};
use tokio::time::Instant;

use crate::confirmations::KafkaLocation;
use crate::ingest::{Ingest, Refusal};
use crate::server::problem::problem;
use crate::staging::Note;

pub(super) const VERSION: &str = "1.0.0";

/// A refusal, for which tus may have a status of its own.
pub(super) struct Rejection {
    pub refusal: Refusal,
    status: Option<StatusCode>,
}

impl Rejection {
    pub(super) fn with(status: StatusCode, refusal: Refusal) -> Self {
        Self { refusal, status: Some(status) }
    }

    /// After any other failure of a `HEAD`, tus-js-client gives the upload up and sends all again.
    pub(super) fn answer_to_head(self) -> Response {
        let may_pass = self.refusal.retry_after().is_some();
        let mut response = self.into_response();
        if may_pass {
            *response.status_mut() = StatusCode::LOCKED;
        }
        response
    }
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        Self { refusal, status: None }
    }
}

impl IntoResponse for Rejection {
    fn into_response(self) -> Response {
        match self.status {
            Some(status) => {
                ([("tus-version", VERSION)], problem(status, self.refusal)).into_response()
            }
            None => self.refusal.into_response(),
        }
    }
}

/// How far an upload has got. All bytes up to there are durable.
pub(super) struct Progress {
    pub note: Note,
    pub kafka: Option<KafkaLocation>,
}

impl From<Note> for Progress {
    fn from(note: Note) -> Self {
        Self { note, kafka: None }
    }
}

impl Progress {
    pub(super) async fn answer(
        self,
        status: StatusCode,
        ingest: &Ingest,
    ) -> Result<Response, Refusal> {
        let Self { note, kafka } = self;
        let wants_copy = note.terms.wait_for_replica || ingest.limits().acks_replicated;
        let copied = note.id.as_ref().filter(|_| wants_copy);
        if let Some(id) = copied {
            ingest.second_copy_of(id, Instant::now()).await?;
        }
        assert!(
            note.id.is_some() || note.offset < note.terms.length,
            "the whole length acknowledges"
        );
        let expiry = UNIX_EPOCH + Duration::from_millis(ingest.uploads.expiry_of(&note));
        let mut headers = vec![
            ("upload-offset", note.offset.to_string()),
            ("upload-length", note.terms.length.to_string()),
            ("upload-expires", httpdate::fmt_http_date(expiry)),
            ("cache-control", "no-store".to_owned()),
        ];
        headers.extend(copied.map(|_| ("pmgate-replicated", "true".to_owned())));
        let metadata = note.terms.metadata.filter(|_| status == StatusCode::OK);
        headers.extend(metadata.map(|metadata| ("upload-metadata", metadata)));
        headers.extend(note.id.map(|id| ("pmgate-id", id)));
        if let Some(KafkaLocation { topic, partition, offset }) = kafka {
            headers.extend([
                ("pmgate-topic", topic),
                ("pmgate-partition", partition.to_string()),
                ("pmgate-offset", offset.to_string()),
            ]);
        }
        Ok((status, AppendHeaders(headers)).into_response())
    }
}
