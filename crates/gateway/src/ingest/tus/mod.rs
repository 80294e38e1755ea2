//! Resumable uploads at `/v1/uploads/{vehicle}/{stream}`, as tus 1.0.0 has them.
//!
//! All that touches an upload runs in a task of its own. A broken link cancels a request's handler,
//! and that is when the bytes so far must be saved.

mod answers;
mod finish;
mod head;
mod methods;
mod transfer;

use std::panic::resume_unwind;
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use base64::prelude::*;

use super::http::{ack_in, address, caller, check_transfer_encoding, discard_rest, discard_unread};
use super::{Ingest, Refusal, Via};
use crate::server::problem::problem;
use crate::settings::DEFAULT_STREAM;
use crate::staging::Terms;
use crate::trace::Sender;
use crate::util::unix_millis;
use answers::{Rejection, VERSION};
use head::Chunk;
use methods::{Operation, Target, Verb};

const PREFIX: &str = "/v1/uploads";
const EXTENSIONS: &str = "creation,creation-with-upload,expiration,checksum,termination";
const USAGE: &str = "POST to /v1/uploads/{vehicle}/{stream} makes an upload, and its Location takes HEAD, PATCH and DELETE";

pub(super) fn routes() -> Router<Arc<Ingest>> {
    let paths = ["", "/", "/{*rest}"].map(|rest| format!("{PREFIX}{rest}"));
    paths.iter().fold(Router::new(), |router, path| router.route(path, any(serve)))
}

async fn serve(State(ingest): State<Arc<Ingest>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let is_head = method_of(&head) == Method::HEAD;
    let mut sender = caller(&head).sender();
    let mut response = route(&ingest, head, body, &mut sender).await.unwrap_or_else(|rejection| {
        ingest.refused(Via::Http, &sender, &rejection.refusal);
        if is_head { rejection.answer_to_head() } else { rejection.into_response() }
    });
    response.headers_mut().insert("tus-resumable", HeaderValue::from_static(VERSION));
    response
}

fn method_of(head: &Parts) -> Method {
    let meant = head.headers.get("x-http-method-override").filter(|_| head.method == Method::POST);
    meant.and_then(|it| Method::from_bytes(it.as_bytes()).ok()).unwrap_or(head.method.clone())
}

async fn route(
    ingest: &Arc<Ingest>,
    head: Parts,
    mut body: Body,
    sender: &mut Sender,
) -> Result<Response, Rejection> {
    let path = head.uri.path().strip_prefix(PREFIX).unwrap_or_default();
    let path = path.strip_prefix('/').unwrap_or(path);
    let path = path.strip_suffix('/').unwrap_or(path);
    let upload = path.rsplit_once('/').filter(|(owner, _)| owner.contains('/'));
    if let Ok((vehicle, stream)) = address(upload.map_or(path, |(owner, _)| owner)) {
        sender.claim(&vehicle, &stream, head::length(&head.headers).ok());
    }
    let peer = sender.peer;
    let method = method_of(&head);
    let operation = match (&method, upload) {
        (&Method::POST, None) => create(ingest, &head, &body, path),
        (&Method::HEAD | &Method::PATCH | &Method::DELETE, Some((owner, id))) => {
            match order_for(ingest, &head, &body, &method, owner, id) {
                // Not in the task, so that a request whose client has left waits no longer.
                Ok((target, verb)) => Ok(Operation::about(ingest, target, verb).await),
                Err(rejection) => Err(rejection),
            }
        }
        _ => {
            discard_unread(ingest, &head, body);
            let allowed =
                if upload.is_some() { "OPTIONS, HEAD, PATCH, DELETE" } else { "OPTIONS, POST" };
            let refusal =
                || ([(header::ALLOW, allowed)], problem(StatusCode::METHOD_NOT_ALLOWED, USAGE));
            return Ok(if method == Method::OPTIONS {
                options(ingest)
            } else {
                refusal().into_response()
            });
        }
    };
    let operation = match operation {
        Ok(operation) => operation,
        Err(rejection) => {
            discard_unread(ingest, &head, body);
            return Err(rejection);
        }
    };
    let ingest = Arc::clone(ingest);
    let version = head.version;
    // It keeps a read buffer alive.
    drop(head);
    let task = tokio::spawn(async move {
        let answer = operation.carry_out(&ingest, peer, &mut body, version).await;
        if let Err(rejection) = &answer {
            discard_rest(&ingest, body, version, &rejection.refusal);
        }
        answer
    });
    match task.await {
        Ok(answer) => answer,
        Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
        Err(_) => Err(Refusal::Stopping.into()),
    }
}

fn options(ingest: &Ingest) -> Response {
    let checksums = head::CHECKSUMS.map(|(name, _)| name).join(",");
    let headers = [
        ("tus-version", VERSION.to_owned()),
        ("tus-extension", EXTENSIONS.to_owned()),
        ("tus-max-size", ingest.limits().max_body.min(ingest.staging.limit()).to_string()),
        ("tus-checksum-algorithm", checksums),
    ];
    (StatusCode::NO_CONTENT, headers).into_response()
}

/// The vehicle and the stream in `path`, if the caller may upload for them.
fn owner(ingest: &Ingest, head: &Parts, path: &str) -> Result<(String, String), Rejection> {
    head::check_version(&head.headers)?;
    check_transfer_encoding(head)?;
    let (vehicle, stream) = address(path)?;
    Ok((ingest.identify(caller(head), vehicle)?, stream.into_owned()))
}

fn create(ingest: &Ingest, head: &Parts, body: &Body, path: &str) -> Result<Operation, Rejection> {
    let (vehicle, stream) = owner(ingest, head, path)?;
    ingest.check_not_draining()?;
    // The request's own type is that of a chunk.
    let headers = head.headers.iter().filter(|(name, _)| *name != header::CONTENT_TYPE);
    let rules = ingest.rules.load();
    let headers = headers.filter(|(name, _)| rules.headers.uses(name.as_str()));
    let ack = ack_in(head)?;
    let terms = Terms {
        vehicle,
        stream,
        length: head::length(&head.headers)?,
        metadata: head::raw_metadata(&head.headers)?,
        headers: headers.map(|(name, it)| (name.to_string(), BASE64_STANDARD.encode(it))).collect(),
        wait_for_kafka: ack.kafka,
        wait_for_replica: ack.replicated,
    };
    // Some clients send an empty body in chunks, and give it no type.
    let has_bytes = body
        .size_hint()
        .exact()
        .map_or(head.headers.contains_key(header::CONTENT_TYPE), |len| len > 0);
    let chunk = has_bytes.then(|| Chunk::read(&head.headers, body)).transpose()?;
    ingest.allow(&ingest.blob_of(&terms, None)?, 0)?;
    let held = ingest.uploads.admit(terms, unix_millis()).map_err(|error| ingest.failed(error))?;
    let stream = if path.contains('/') { String::new() } else { format!("/{DEFAULT_STREAM}") };
    let location = format!("{PREFIX}/{path}{stream}/{}", held.id);
    Ok(Operation::Create(held, location, chunk))
}

fn order_for(
    ingest: &Ingest,
    head: &Parts,
    body: &Body,
    method: &Method,
    path: &str,
    id: &str,
) -> Result<(Target, Verb), Rejection> {
    let (vehicle, stream) = owner(ingest, head, path)?;
    let verb = match *method {
        Method::HEAD => Verb::Ask,
        Method::DELETE => Verb::Delete,
        _ => {
            let chunk = Chunk::read(&head.headers, body)?;
            Verb::Patch(head::number(&head.headers, "Upload-Offset")?, chunk)
        }
    };
    Ok((Target { vehicle, stream, id: id.to_owned() }, verb))
}
