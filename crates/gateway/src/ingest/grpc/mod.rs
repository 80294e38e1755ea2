//! `pmgate.v1.Ingest`.
//!
//! tonic encodes the answers, and serves health and reflection. The requests are read here: its
//! decoder would copy each payload, allocate whatever length a client declares, and wait for ever.

mod messages;
mod request;
mod standard;
mod stream;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Version, header};
use axum::middleware::map_request_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use futures_util::Stream;
use tonic::codec::{BufferSettings, EncodeBody};
use tonic::{Code, Status};
use tonic_prost::ProstEncoder;

use super::decode::Coding;
use super::receipt::Receipt;
use super::{Ingest, Refusal, Via};
use crate::api::{APPEND, APPEND_STREAM, AppendResponse, KafkaPosition};
use crate::server::problem::problem;
use messages::Messages;

const CONTENT_TYPE: &str = "application/grpc";
const METADATA: [&str; 4] = ["authorization", "grpc-encoding", "traceparent", "tracestate"];
/// Of those names together. A call keeps them for long, and a few bytes of HPACK can stand for many.
const MOST_METADATA: usize = 64;

pub(super) fn routes(ingest: &Arc<Ingest>) -> Router<Arc<Ingest>> {
    Router::new()
        .route(APPEND, post(append))
        .route(APPEND_STREAM, post(append_stream))
        .merge(standard::routes(ingest))
        .route_layer(map_request_with_state(Arc::clone(ingest), require_grpc))
}

fn is_grpc(head: &Parts) -> bool {
    let content_type = head.headers.get(header::CONTENT_TYPE).map(HeaderValue::as_bytes);
    let subtype = content_type.and_then(|it| it.strip_prefix(CONTENT_TYPE.as_bytes()));
    head.version == Version::HTTP_2 && subtype.is_some_and(|it| it.is_empty() || it == b"+proto")
}

/// gRPC refuses under the status 200, which any other client would take for a receipt.
async fn require_grpc(
    State(ingest): State<Arc<Ingest>>,
    request: Request,
) -> Result<Request, Response> {
    let (mut head, body) = request.into_parts();
    if !is_grpc(&head) {
        let detail = "this path takes application/grpc over HTTP/2";
        return Err(problem(StatusCode::UNSUPPORTED_MEDIA_TYPE, detail));
    }
    head.headers = used_metadata(&head.headers)
        .map_err(|refusal| refuse_call(&ingest, &head, refusal).into_http::<Body>())?;
    Ok(Request::from_parts(head, body))
}

fn used_metadata(all: &HeaderMap) -> Result<HeaderMap, Refusal> {
    let used = || all.iter().filter(|(name, _)| METADATA.contains(&name.as_str()));
    if used().count() > MOST_METADATA {
        return Err(Refusal::Invalid(format!(
            "the call's metadata exceeds the limit of {MOST_METADATA} values of {}",
            METADATA.join(", ")
        )));
    }
    Ok(used().map(|(name, value)| (name.clone(), value.clone())).collect())
}

/// The answer for a path that nothing serves, if the request is a call of gRPC.
pub(super) fn unknown_method(head: &Parts) -> Option<Response> {
    let is_call = is_grpc(head) && !head.uri.path().starts_with("/v1/");
    is_call.then(|| Status::unimplemented("the service is pmgate.v1.Ingest").into_http())
}

/// For a refusal that comes before a message has named a vehicle.
fn refuse_call(ingest: &Ingest, head: &Parts, refusal: Refusal) -> Status {
    ingest.refused(Via::Grpc, &request::caller(head).sender(), &refusal);
    refusal.into()
}

/// Checks what can be checked before the first message.
fn open(ingest: &Ingest, head: &Parts, body: Body) -> Result<Messages, Status> {
    ingest
        .let_in(request::caller(head), None)
        .map_err(|refusal| refuse_call(ingest, head, refusal))?;
    let name = head.headers.get("grpc-encoding").map(HeaderValue::as_bytes).unwrap_or_default();
    // gRPC has a code of its own for this.
    let coding = Coding::named(&String::from_utf8_lossy(name))
        .map_err(|refusal| Status::unimplemented(refuse_call(ingest, head, refusal).message()))?;
    Ok(Messages::new(body, coding))
}

async fn append(State(ingest): State<Arc<Ingest>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let answer = async {
        let mut messages = open(&ingest, &head, body)?;
        let mut sender = request::caller(&head).sender();
        let receipt = async {
            let message = messages.only(&ingest, &mut sender).await?;
            let (blob, payload) = request::admit(&ingest, &head, message, &mut sender).await?;
            ingest.append(blob, payload).await?.receipt().await
        };
        let outcome = receipt.await;
        if let Err(refusal) = &outcome {
            ingest.refused(Via::Grpc, &sender, refusal);
        }
        let response = outcome?.into();
        Ok(futures_util::stream::iter([Ok(response)]))
    };
    respond(answer.await)
}

async fn append_stream(State(ingest): State<Arc<Ingest>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    respond(open(&ingest, &head, body).map(|messages| stream::start(ingest, head, messages)))
}

fn respond(
    answers: Result<impl Stream<Item = Result<AppendResponse, Status>> + Send + 'static, Status>,
) -> Response {
    let response = answers.map_or_else(Status::into_http, |answers| {
        let encoder = ProstEncoder::new(BufferSettings::new(256, 16 << 10));
        Response::new(Body::new(EncodeBody::new_server(
            encoder,
            answers,
            None,
            Default::default(),
            None,
        )))
    });
    let headers =
        [("content-type", CONTENT_TYPE), ("grpc-accept-encoding", "identity,gzip,deflate,zstd")];
    (headers, response).into_response()
}

impl From<Receipt> for AppendResponse {
    fn from(Receipt { id, duplicate, replicated, kafka }: Receipt) -> Self {
        let kafka = kafka.map(|at| KafkaPosition {
            topic: at.topic,
            partition: at.partition,
            offset: at.offset,
        });
        Self { id: id.to_string(), duplicate, kafka, replicated }
    }
}

impl From<Refusal> for Status {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::Invalid(_)
            | Refusal::TooLarge(..)
            | Refusal::UnknownEncoding(_)
            | Refusal::KeyReused => Code::InvalidArgument,
            Refusal::BrokenLink(_) => Code::Cancelled,
            Refusal::Unauthenticated(_) => Code::Unauthenticated,
            Refusal::Forbidden(_) => Code::PermissionDenied,
            Refusal::UnknownStream(_) | Refusal::UnknownTopic(_) | Refusal::UnknownUpload => {
                Code::NotFound
            }
            Refusal::TooSlow(_) => Code::DeadlineExceeded,
            Refusal::KeyUnderWay | Refusal::WrongOffset(_) => Code::Aborted,
            Refusal::OverRate(..) | Refusal::TooManyUploads(_) => Code::ResourceExhausted,
            Refusal::LogFull
            | Refusal::StagingFull(_)
            | Refusal::MemoryFull(_)
            | Refusal::TooManyUnreleased
            | Refusal::TooManyConnections(_)
            | Refusal::NoKeys
            | Refusal::MediaFailed
            | Refusal::SlowDisk
            | Refusal::Unreplicated(_)
            | Refusal::Stopping
            | Refusal::Cut => Code::Unavailable,
        };
        let mut status = Self::new(code, refusal.to_string());
        if let Some(seconds) = refusal.retry_after() {
            status.metadata_mut().insert("grpc-retry-pushback-ms", (seconds * 1000).into());
        }
        status
    }
}
