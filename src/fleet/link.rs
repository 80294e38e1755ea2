//! One connection of the fleet.

use std::time::Duration;

use bytes::{Buf, Bytes};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1;
use hyper::http::request;
use hyper::{Request, header};
use hyper_util::rt::TokioIo;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::access::Protocol;
use super::exchange::{Answer, Blob, Payload};
use super::grpc::Call;
use super::plan::Plan;
use super::stream;

const LARGEST_ANSWER: usize = 64 << 10;
/// After an early refusal, hyper goes on writing the body, and then never says that it is ready.
/// So a connection that is not ready by now is given up, which also ends that upload.
const REUSE_TIMEOUT: Duration = Duration::from_millis(100);

enum Connection {
    Http1 { sender: http1::SendRequest<Full<Payload>>, _task: AbortOnDropHandle<hyper::Result<()>> },
    Http2(h2::client::SendRequest<Bytes>, Option<Call>),
}

/// Connects when it has to.
#[derive(Default)]
pub(super) struct Link(Option<Connection>);

impl Link {
    /// So that the first blob's time is its own. A failure shows again at that blob.
    pub(super) async fn ahead(plan: &Plan) -> Self {
        Self(Box::pin(connect(plan)).await.ok())
    }

    pub(super) async fn post(&mut self, plan: &Plan, blob: Blob<'_>) -> anyhow::Result<Answer> {
        // Taken out, so that a request that fails or is cancelled leaves no half-used connection.
        let mut idle = self.0.take();
        let is_open = match &mut idle {
            Some(Connection::Http1 { sender, .. }) => {
                matches!(timeout(REUSE_TIMEOUT, sender.ready()).await, Ok(Ok(())))
            }
            Some(Connection::Http2(sender, _)) => {
                std::future::poll_fn(|it| sender.poll_ready(it)).await.is_ok()
            }
            None => false,
        };
        let mut connection = match idle.filter(|_| is_open) {
            Some(connection) => connection,
            None => Box::pin(connect(plan)).await?,
        };
        let answer = match &mut connection {
            Connection::Http1 { sender, .. } => {
                let request = head(plan.target.path(&blob.vehicle), &blob)
                    .header(header::HOST, &plan.target.authority);
                let (head, body) =
                    sender.send_request(request.body(Full::new(blob.payload))?).await?.into_parts();
                let body = Limited::new(body, LARGEST_ANSWER)
                    .collect()
                    .await
                    .map_err(anyhow::Error::from_boxed)?;
                Answer::of(&head, &body.to_bytes())
            }
            Connection::Http2(sender, call) if plan.access.protocol == Protocol::Grpc => {
                Call::append(call, sender, &plan.target, blob).await?
            }
            Connection::Http2(sender, _) => post_http2(sender, plan, blob).await?,
        };
        self.0 = Some(connection);
        Ok(answer)
    }
}

fn head(uri: String, blob: &Blob<'_>) -> request::Builder {
    let request = Request::post(uri)
        .header(header::CONTENT_TYPE, "application/octet-stream")
        .header(header::CONTENT_LENGTH, blob.payload.remaining());
    let authorization = blob.token.map(|token| format!("Bearer {token}"));
    let optional =
        [("authorization", authorization.as_deref()), ("idempotency-key", blob.key.as_deref())];
    let given = optional.into_iter().filter_map(|(name, value)| Some((name, value?)));
    given.fold(request, |request, (name, value)| request.header(name, value))
}

async fn post_http2(
    sender: &mut h2::client::SendRequest<Bytes>,
    plan: &Plan,
    blob: Blob<'_>,
) -> anyhow::Result<Answer> {
    let request = head(plan.target.url(&plan.target.path(&blob.vehicle)), &blob).body(())?;
    let (response, mut upload) = sender.send_request(request, false)?;
    let (stamp, rest) = blob.payload.into_inner();
    // If these fail, the response says why.
    let _ = upload.send_data(stamp, false).and_then(|()| upload.send_data(rest, true));
    let ((head, mut body), mut text) = (response.await?.into_parts(), Vec::new());
    while text.len() < LARGEST_ANSWER
        && let Some(Ok(data)) = body.data().await
    {
        text.extend(data);
    }
    if !head.status.is_success() {
        // What is left of the body would hold its stream, and take the link from the next blob.
        upload.send_reset(h2::Reason::CANCEL);
    }
    Ok(Answer::of(&head, &text))
}

async fn connect(Plan { target, access, .. }: &Plan) -> anyhow::Result<Connection> {
    let stream = stream::connect(target, access).await?;
    if access.protocol == Protocol::Http1 {
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        let _task = AbortOnDropHandle::new(tokio::spawn(connection));
        return Ok(Connection::Http1 { sender, _task });
    }
    let (sender, connection) = h2::client::handshake(stream).await?;
    tokio::spawn(connection);
    Ok(Connection::Http2(sender.ready().await?, None))
}
