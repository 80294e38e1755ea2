//! `POST /v1/vehicles/{vehicle}/{stream}`.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, Version, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use http_body_util::BodyExt;
use percent_encoding::percent_decode_str;
use serde_json::json;

use super::admit::{Admitted, Caller, Head};
use super::store::Receipt;
use super::upload::{Upload, Whole};
use super::{Ingest, Refusal, grpc};
use crate::confirmations::Delivered;
use crate::problem::problem;
use crate::settings::DEFAULT_STREAM;

const PREFIX: &str = "/v1/vehicles/";
const USAGE: &str = "post a blob to /v1/vehicles/{vehicle}/{stream}";

pub(super) fn routes() -> Router<Arc<Ingest>> {
    let elsewhere = |status| {
        move |State(ingest): State<Arc<Ingest>>, request: Request| async move {
            let (head, body) = request.into_parts();
            discard_unread(&ingest, &head, body);
            grpc::unknown_method(&head).unwrap_or_else(|| problem(status, USAGE))
        }
    };
    Router::new()
        .route(PREFIX, post(append))
        .route(&format!("{PREFIX}{{*rest}}"), post(append))
        .route("/openapi.json", crate::api::openapi())
        .method_not_allowed_fallback(elsewhere(StatusCode::METHOD_NOT_ALLOWED))
        .fallback(elsewhere(StatusCode::NOT_FOUND))
}

pub(super) fn is_append(request: &Request) -> bool {
    request.method() == Method::POST && request.uri().path().starts_with(PREFIX)
}

pub(super) async fn append(State(ingest): State<Arc<Ingest>>, request: Request) -> Response {
    accept(&ingest, request).await.map_err(|refusal| ingest.refused(refusal)).into_response()
}

async fn accept(ingest: &Ingest, request: Request) -> Result<Receipt, Refusal> {
    let (head, mut body) = request.into_parts();
    let (mut blob, version) = match admit(ingest, &head, body.size_hint().exact()) {
        Ok(blob) => (blob, head.version),
        Err(refusal) => {
            discard_unread(ingest, &head, body);
            return Err(refusal);
        }
    };
    let mut upload = ingest.upload(0);
    if version < Version::HTTP_2 {
        upload.read_buffer = Caller::of(&head).peer.read_buffer.load(Ordering::Relaxed);
    }
    // It keeps a read buffer alive.
    drop(head);
    match receive(upload, &mut body, &mut blob).await {
        Ok(whole) => ingest.append(blob, whole).await?.receipt().await,
        Err(refusal @ Refusal::TooSlow(_)) => Err(refusal),
        Err(refusal) => {
            ingest.discarder.discard(body, version);
            Err(refusal)
        }
    }
}

fn admit<'a>(
    ingest: &'a Ingest,
    head: &Parts,
    declared_len: Option<u64>,
) -> Result<Admitted<'a>, Refusal> {
    let path = head.uri.path().strip_prefix(PREFIX).unwrap_or_default();
    let path = path.strip_suffix('/').unwrap_or(path);
    let (vehicle, stream) = path.split_once('/').unwrap_or((path, DEFAULT_STREAM));
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !vehicle.split('%').skip(1).all(is_escape) {
        return Err(Refusal::Invalid("the vehicle id has a % without two hex digits".into()));
    }
    let mut codings = head.headers.get_all(header::TRANSFER_ENCODING).iter();
    if codings.any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked")) {
        return Err(Refusal::Invalid("the only Transfer-Encoding is chunked".into()));
    }
    let blob = Head {
        vehicle: percent_decode_str(vehicle).collect(),
        stream: &percent_decode_str(stream).decode_utf8_lossy(),
        declared_len,
        headers: &head.headers,
        wait_for_kafka: head.uri.query().map_or(Ok(false), wants_kafka)?,
    };
    ingest.admit(Caller::of(head), blob)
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

async fn receive<'a>(
    mut upload: Upload<'a>,
    body: &mut Body,
    blob: &mut Admitted<'_>,
) -> Result<Whole<'a>, Refusal> {
    while !body.is_end_stream()
        && let Some(frame) = upload.wait(body.frame()).await?
    {
        match frame.map_err(Refusal::broken_off)?.into_data() {
            Ok(data) => upload.push(data, body.is_end_stream())?,
            Err(other) => other.trailers_ref().map_or(Ok(()), |it| blob.digests.extend(it))?,
        }
    }
    upload.finish()
}

/// Does not invite a body that the client has offered to hold back, as reading does in HTTP/1.1.
fn discard_unread(ingest: &Ingest, head: &Parts, body: Body) {
    if head.version >= Version::HTTP_2 || !head.headers.contains_key(header::EXPECT) {
        ingest.discarder.discard(body, head.version);
    }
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
        let mut response = Response::new(Body::from(body));
        *response.status_mut() = status;
        response
            .headers_mut()
            .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::Unauthenticated(_) => StatusCode::UNAUTHORIZED,
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::UnknownStream(_) => StatusCode::NOT_FOUND,
            Self::TooSlow(_) => StatusCode::REQUEST_TIMEOUT,
            Self::KeyUnderWay => StatusCode::CONFLICT,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::UnknownEncoding(_) => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::KeyReused => StatusCode::UNPROCESSABLE_ENTITY,
            Self::OverRate(..) => StatusCode::TOO_MANY_REQUESTS,
            Self::LogFull
            | Self::MemoryFull(_)
            | Self::TooManyConnections(_)
            | Self::MediaFailed
            | Self::SlowDisk
            | Self::Stopping => StatusCode::SERVICE_UNAVAILABLE,
        };
        let mut response = problem(status, &self);
        let hint = match self {
            Self::Unauthenticated(_) => {
                Some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")))
            }
            Self::UnknownEncoding(_) => {
                Some((header::ACCEPT_ENCODING, HeaderValue::from_static("gzip, deflate, zstd")))
            }
            _ => self.retry_after().map(|seconds| (header::RETRY_AFTER, seconds.into())),
        };
        response.headers_mut().extend(hint);
        response
    }
}
