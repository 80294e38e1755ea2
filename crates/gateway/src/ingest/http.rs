//! `POST /v1/vehicles/{vehicle}/{stream}`.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use http_body_util::BodyExt;
use percent_encoding::percent_decode_str;
use serde_json::json;
use tokio::time::timeout;

use super::upload::Upload;
use super::{Admitted, Head, Ingest, Receipt, Refusal};
use crate::confirmations::Delivered;
use crate::problem::problem;
use crate::settings::DEFAULT_STREAM;

const PREFIX: &str = "/v1/vehicles/";
const USAGE: &str = "post a blob to /v1/vehicles/{vehicle}/{stream}";
/// How much of a refused body is read, and for how long, to keep its connection usable.
const DISCARD_BYTES: usize = 128 << 20;
const DISCARD_TIME: Duration = Duration::from_secs(120);

pub(crate) fn router(ingest: Arc<Ingest>) -> Router {
    let elsewhere = |status| {
        move |request: Request| async move {
            let (head, body) = request.into_parts();
            discard_unread(&head, body);
            problem(status, USAGE)
        }
    };
    Router::new()
        .route(PREFIX, post(append))
        .route(&format!("{PREFIX}{{*rest}}"), post(append))
        .method_not_allowed_fallback(elsewhere(StatusCode::METHOD_NOT_ALLOWED))
        .fallback(elsewhere(StatusCode::NOT_FOUND))
        .with_state(ingest)
}

async fn append(State(ingest): State<Arc<Ingest>>, request: Request) -> Result<Response, Refusal> {
    let (head, mut body) = request.into_parts();
    let mut blob = match admit(&ingest, &head, body.size_hint().exact()) {
        Ok(blob) => blob,
        Err(refusal) => {
            discard_unread(&head, body);
            return Err(refusal);
        }
    };
    if let Err(refusal) = receive(&mut body, &mut blob.body, ingest.limits.read_timeout).await {
        if !matches!(refusal, Refusal::TooSlow(_)) {
            discard(body);
        }
        return Err(refusal);
    }
    Ok(ingest.store(blob).await?.into_response())
}

fn admit<'a>(ingest: &'a Ingest, head: &Parts, len: Option<u64>) -> Result<Admitted<'a>, Refusal> {
    let path = head.uri.path().strip_prefix(PREFIX).unwrap_or_default();
    let path = path.strip_suffix('/').unwrap_or(path);
    let (vehicle, stream) = path.split_once('/').unwrap_or((path, DEFAULT_STREAM));
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !vehicle.split('%').skip(1).all(is_escape) {
        return Err(Refusal::Invalid("the vehicle id has a % without two hex digits".into()));
    }
    let headers = head.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    let stream = percent_decode_str(stream).decode_utf8_lossy();
    let mut keys = head.headers.get_all("idempotency-key").iter().map(|key| key.as_bytes());
    let (idempotency_key, None) = (keys.next(), keys.next()) else {
        return Err(Refusal::Invalid("the request has more than one Idempotency-Key".into()));
    };
    let wait_for_kafka = wants_kafka(head.uri.query().unwrap_or_default())?;
    let vehicle = percent_decode_str(vehicle).collect();
    ingest.admit(
        Head { vehicle, stream: &stream, declared_len: len, idempotency_key, wait_for_kafka },
        headers,
    )
}

fn wants_kafka(query: &str) -> Result<bool, Refusal> {
    let mut parameters = query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    parameters.try_fold(false, |wanted, (name, value)| {
        match (name, &*percent_decode_str(value).decode_utf8_lossy()) {
            ("ack", "kafka") => Ok(true),
            ("ack", _) => Err(Refusal::Invalid("the only value of ?ack is kafka".into())),
            _ => Ok(wanted),
        }
    })
}

async fn receive(
    body: &mut Body,
    upload: &mut Upload<'_>,
    patience: Duration,
) -> Result<(), Refusal> {
    while !body.is_end_stream() {
        let frame =
            timeout(patience, body.frame()).await.map_err(|_| Refusal::TooSlow(patience))?;
        let Some(frame) = frame else { break };
        let frame =
            frame.map_err(|error| Refusal::Invalid(format!("the body broke off: {error}")))?;
        if let Ok(data) = frame.into_data() {
            upload.push(data, body.is_end_stream())?;
        }
    }
    Ok(())
}

/// Like [`discard`], but does not invite a body that the client has offered to hold back.
fn discard_unread(head: &Parts, body: Body) {
    if !head.headers.contains_key(header::EXPECT) {
        discard(body);
    }
}

/// Reads the rest of a refused body while the answer goes out. Left unread, it would end the
/// connection or reset the stream, and some clients would never see the answer.
fn discard(mut body: Body) {
    if body.is_end_stream() {
        return;
    }
    tokio::spawn(timeout(DISCARD_TIME, async move {
        let mut read = 0;
        while read < DISCARD_BYTES
            && let Some(Ok(frame)) = body.frame().await
        {
            read += frame.data_ref().map_or(0, |data| data.len());
        }
    }));
}

impl IntoResponse for Receipt {
    fn into_response(self) -> Response {
        let Self { id, duplicate, kafka } = self;
        let (status, body) = match kafka {
            Some(Delivered { topic, partition, offset }) => {
                let body = json!({ "id": id.to_string(), "topic": topic, "partition": partition, "offset": offset });
                (StatusCode::OK, body.to_string())
            }
            None if duplicate => {
                (StatusCode::ACCEPTED, format!(r#"{{"id":"{id}","duplicate":true}}"#))
            }
            None => (StatusCode::ACCEPTED, format!(r#"{{"id":"{id}"}}"#)),
        };
        (status, [(header::CONTENT_TYPE, "application/json")], body).into_response()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::UnknownStream(_) => StatusCode::NOT_FOUND,
            Self::TooSlow(_) => StatusCode::REQUEST_TIMEOUT,
            Self::KeyUnderWay => StatusCode::CONFLICT,
            Self::KeyReused => StatusCode::UNPROCESSABLE_ENTITY,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::LogFull | Self::MemoryFull(_) | Self::MediaFailed | Self::Stopping => {
                StatusCode::SERVICE_UNAVAILABLE
            }
        };
        let mut response = problem(status, &self);
        if let Some(seconds) = self.retry_after() {
            response.headers_mut().insert(header::RETRY_AFTER, seconds.into());
        }
        response
    }
}
