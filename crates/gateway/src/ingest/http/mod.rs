//! `POST /v1/vehicles/{vehicle}/{stream}`.

mod answers;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, Version, header};
use axum::response::{IntoResponse, Response};
use http_body_util::BodyExt;
use percent_encoding::percent_decode_str;

use super::admit::{Admitted, Caller, Submission};
use super::buffers::Frame;
use super::store::Receipt;
use super::upload::{Upload, Whole};
use super::{Ingest, Refusal, Via, digest, grpc};
use crate::problem::problem;
use crate::server::Origin;
use crate::settings::DEFAULT_STREAM;

const PREFIX: &str = "/v1/vehicles/";
const USAGE: &str = "post a blob to /v1/vehicles/{vehicle}/{stream}";

/// All but the posts of blobs, which never reach a router.
pub(super) fn routes() -> Router<Arc<Ingest>> {
    Router::new()
        .route("/openapi.json", crate::api::openapi())
        .method_not_allowed_fallback(|ingest, request| {
            misdirected(ingest, request, StatusCode::METHOD_NOT_ALLOWED)
        })
        .fallback(|ingest, request| misdirected(ingest, request, StatusCode::NOT_FOUND))
}

async fn misdirected(
    State(ingest): State<Arc<Ingest>>,
    request: Request,
    status: StatusCode,
) -> Response {
    let (head, body) = request.into_parts();
    discard_unread(&ingest, &head, body);
    if head.uri.path().starts_with(PREFIX) {
        let refusal = problem(StatusCode::METHOD_NOT_ALLOWED, USAGE);
        return ([(header::ALLOW, "POST")], refusal).into_response();
    }
    grpc::unknown_method(&head).unwrap_or_else(|| problem(status, USAGE))
}

pub(super) fn is_append(request: &Request) -> bool {
    request.method() == Method::POST && request.uri().path().starts_with(PREFIX)
}

pub(super) async fn append(ingest: Arc<Ingest>, request: Request) -> Response {
    accept(&ingest, request)
        .await
        .map_err(|refusal| ingest.refused(Via::Http, refusal))
        .into_response()
}

async fn accept(ingest: &Ingest, request: Request) -> Result<Receipt, Refusal> {
    let (mut head, mut body) = request.into_parts();
    let (mut blob, upload) = match admit(ingest, &head, body.size_hint().exact()) {
        Ok(admitted) => admitted,
        Err(refusal) => {
            discard_unread(ingest, &head, body);
            return Err(refusal);
        }
    };
    let version = head.version;
    let http1 = head.extensions.remove::<Arc<Origin>>().filter(|_| version < Version::HTTP_2);
    // It keeps a read buffer alive.
    drop(head);
    match receive(upload, &mut body, http1.as_deref(), &mut blob).await {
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
) -> Result<(Admitted<'a>, Upload<'a>), Refusal> {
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
    let submission = Submission {
        vehicle: percent_decode_str(vehicle).collect(),
        stream: &percent_decode_str(stream).decode_utf8_lossy(),
        declared_len,
        headers: head.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())),
        wait_for_kafka: head.uri.query().map_or(Ok(false), wants_kafka)?,
    };
    let origin = Origin::of(head);
    let credential = origin.credential(&head.headers);
    let caller = Caller { via: Via::Http, credential, over_limit: origin.over_limit };
    let blob = ingest.admit(caller, submission)?;
    let mut upload = ingest.upload(0);
    upload.announce(declared_len)?;
    Ok((blob, upload))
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

/// `http1` is the connection, if that is the protocol.
async fn receive<'a>(
    mut upload: Upload<'a>,
    body: &mut Body,
    http1: Option<&Origin>,
    blob: &mut Admitted<'_>,
) -> Result<Whole<'a>, Refusal> {
    let read_buffer = || http1.map(|origin| origin.read_buffer.load(Ordering::Relaxed));
    while !body.is_end_stream()
        && let Some(frame) = upload.wait(body.frame()).await?
    {
        match frame.map_err(Refusal::broken_off)?.into_data() {
            Ok(data) => upload.push(match read_buffer() {
                Some(size) => Frame::of_http1(data, size, body.is_end_stream()),
                None => Frame::of_http2(data, body.is_end_stream()),
            })?,
            Err(other) => {
                for value in
                    other.trailers_ref().into_iter().flat_map(|it| it.get_all(digest::HEADER))
                {
                    blob.metadata.digests.add(value.as_bytes())?;
                }
            }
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
