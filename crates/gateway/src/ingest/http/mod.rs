//! `POST` or `PUT /v1/vehicles/{vehicle}/{stream}`.

mod answers;

use std::borrow::Cow;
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
use super::budget::Charge;
use super::buffers::Frame;
use super::incoming::Incoming;
use super::receipt::{Ack, Receipt};
use super::store::Blob;
use super::upload::Upload;
use super::{Ingest, Refusal, Via, grpc};
use crate::server::ConnectionInfo;
use crate::server::problem::problem;
use crate::settings::DEFAULT_STREAM;
use crate::staging::Reserved;
use crate::trace::Sender;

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
        return ([(header::ALLOW, "POST, PUT")], refusal).into_response();
    }
    grpc::unknown_method(&head).unwrap_or_else(|| problem(status, USAGE))
}

pub(super) fn is_append(request: &Request) -> bool {
    matches!(*request.method(), Method::POST | Method::PUT)
        && request.uri().path().starts_with(PREFIX)
}

pub(super) async fn append(ingest: Arc<Ingest>, request: Request) -> Response {
    let mut sender = Sender::default();
    let outcome = accept(&ingest, request, &mut sender).await;
    if let Err(refusal) = &outcome {
        ingest.refused(Via::Http, &sender, refusal);
    }
    outcome.into_response()
}

/// Where a body goes as it arrives.
#[expect(clippy::large_enum_variant, reason = "a box would cost every small blob")]
enum Inlet<'a> {
    Memory(Upload<'a>),
    File(Box<(Reserved, Charge<'a>)>),
}

/// Leaves in `sender` what is known of it.
async fn accept(
    ingest: &Ingest,
    request: Request,
    sender: &mut Sender,
) -> Result<Receipt, Refusal> {
    let (mut head, mut body) = request.into_parts();
    let (blob, inlet) = match admit(ingest, &head, body.size_hint().exact(), sender) {
        Ok(admitted) => admitted,
        Err(refusal) => {
            discard_unread(ingest, &head, body);
            return Err(refusal);
        }
    };
    let version = head.version;
    let http1 =
        head.extensions.remove::<Arc<ConnectionInfo>>().filter(|_| version < Version::HTTP_2);
    // It keeps a read buffer alive.
    drop(head);
    match receive(ingest, blob, inlet, &mut body, http1.as_deref()).await {
        Ok(blob) => ingest.append_prepared(blob).await?.receipt().await,
        Err(refusal) => {
            discard_rest(ingest, body, version, &refusal);
            Err(refusal)
        }
    }
}

fn admit<'a>(
    ingest: &'a Ingest,
    head: &Parts,
    declared_len: Option<u64>,
    sender: &mut Sender,
) -> Result<(Admitted, Inlet<'a>), Refusal> {
    let caller = caller(head);
    *sender = caller.sender();
    let (vehicle, stream) = address(head.uri.path().strip_prefix(PREFIX).unwrap_or_default())?;
    sender.claim(&vehicle, &stream, declared_len);
    check_transfer_encoding(head)?;
    let submission = Submission {
        vehicle,
        stream: &stream,
        declared_len,
        headers: head.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes())),
        ack: ack_in(head)?,
    };
    let blob = ingest.admit(caller, submission)?;
    if declared_len.is_some_and(|len| len > blob.limits.max_inline) {
        let charge =
            Incoming::charge(ingest, head.version < Version::HTTP_2, blob.route.is_priority)?;
        return Ok((blob, Inlet::File(Box::new((ingest.reserve(declared_len)?, charge)))));
    }
    let mut upload = ingest.upload(&blob);
    upload.announce(declared_len)?;
    Ok((blob, Inlet::Memory(upload)))
}

pub(super) fn caller(head: &Parts) -> Caller<'_> {
    let connection_info = ConnectionInfo::of(head);
    Caller {
        via: Via::Http,
        credential: connection_info.credential(&head.headers),
        over_limit: connection_info.over_limit,
    }
}

/// The vehicle and the stream in `{vehicle}/{stream}`.
pub(super) fn address(path: &str) -> Result<(Vec<u8>, Cow<'_, str>), Refusal> {
    let path = path.strip_suffix('/').unwrap_or(path);
    let (vehicle, stream) = path.split_once('/').unwrap_or((path, DEFAULT_STREAM));
    let is_escape = |after: &str| after.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !vehicle.split('%').skip(1).all(is_escape) {
        return Err(Refusal::Invalid("the vehicle id has a % without two hex digits".into()));
    }
    Ok((percent_decode_str(vehicle).collect(), percent_decode_str(stream).decode_utf8_lossy()))
}

pub(super) fn check_transfer_encoding(head: &Parts) -> Result<(), Refusal> {
    let mut codings = head.headers.get_all(header::TRANSFER_ENCODING).iter();
    if codings.any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked")) {
        return Err(Refusal::Invalid("the only Transfer-Encoding is chunked".into()));
    }
    Ok(())
}

pub(super) fn ack_in(head: &Parts) -> Result<Ack, Refusal> {
    let Some(query) = head.uri.query() else { return Ok(Ack::default()) };
    let mut parameters = query.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    parameters.try_fold(Ack::default(), |ack, (name, value)| {
        match (name, &*percent_decode_str(value).decode_utf8_lossy()) {
            ("ack", "kafka") => Ok(Ack { kafka: true, ..ack }),
            ("ack", "replicated") => Ok(Ack { replicated: true, ..ack }),
            ("ack", _) => Err(Refusal::Invalid("?ack is neither kafka nor replicated".into())),
            _ => Ok(ack),
        }
    })
}

/// `http1` is the connection, if that is the protocol.
async fn receive<'a>(
    ingest: &'a Ingest,
    mut blob: Admitted,
    inlet: Inlet<'a>,
    body: &mut Body,
    http1: Option<&ConnectionInfo>,
) -> Result<Blob<'a>, Refusal> {
    let limits = blob.limits;
    let mut upload = match inlet {
        Inlet::Memory(upload) => upload,
        Inlet::File(taken) => {
            let (room, charge) = *taken;
            let incoming = Incoming::new(limits, body, charge);
            return Box::pin(ingest.receive_file(blob, room, None, incoming)).await;
        }
    };
    let read_buffer =
        || http1.map(|connection_info| connection_info.read_buffer.load(Ordering::Relaxed));
    while !body.is_end_stream()
        && let Some(frame) = upload.wait(body.frame()).await?
    {
        match frame.map_err(Refusal::broken_off)?.into_data() {
            // A body of unknown length has turned out large.
            Ok(data)
                if limits.has_store && upload.len() + data.len() as u64 > limits.max_inline =>
            {
                let mut start = upload.finish()?;
                start.parts.push(data);
                let charge = Incoming::charge(ingest, http1.is_some(), blob.route.is_priority)?;
                let incoming = Incoming::new(limits, body, charge);
                let room = ingest.reserve(None)?;
                return Box::pin(ingest.receive_file(blob, room, Some(start), incoming)).await;
            }
            Ok(data) => upload.push(match read_buffer() {
                Some(size) => Frame::of_http1(data, size, body.is_end_stream()),
                None => Frame::of_http2(data, body.is_end_stream()),
            })?,
            Err(other) => blob.metadata.digests.add_trailers(other.trailers_ref())?,
        }
    }
    ingest.prepare(blob, upload.finish()?).await
}

/// For a body that was refused while it was being read.
pub(super) fn discard_rest(ingest: &Ingest, body: Body, version: Version, refusal: &Refusal) {
    if !matches!(refusal, Refusal::TooSlow(_)) {
        ingest.discarder.discard(body, version);
    }
}

/// Does not invite a body that the client has offered to hold back, as reading does in HTTP/1.1.
pub(super) fn discard_unread(ingest: &Ingest, head: &Parts, body: Body) {
    if head.version >= Version::HTTP_2 || !head.headers.contains_key(header::EXPECT) {
        ingest.discarder.discard(body, head.version);
    }
}
