//! One sender of the fleet, which has one blob under way at a time.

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
use super::mqtt;
use super::plan::Plan;
use super::stream::Dialer;
use super::workload::Workload;

const LARGEST_ANSWER: usize = 64 << 10;
/// After an early refusal, hyper goes on writing the body, and then never says that it is ready.
/// So a connection that is not ready by now is given up, which also ends that upload.
const REUSE_TIMEOUT: Duration = Duration::from_millis(100);

enum Connection {
    Http1 { sender: http1::SendRequest<Full<Payload>>, task: AbortOnDropHandle<hyper::Result<()>> },
    Http2(h2::client::SendRequest<Bytes>, Option<Call>),
}

/// Connects when it has to.
pub(super) struct Link<'a> {
    dialer: Dialer<'a>,
    idle: Option<Connection>,
}

impl<'a> Link<'a> {
    pub(super) fn new(workload: &'a Workload) -> Self {
        Self { dialer: Dialer::new(workload), idle: None }
    }

    /// So that the first blob's time is its own. A failure shows again at that blob.
    pub(super) async fn connect_ahead(&mut self) {
        if self.dialer.workload.plan.access.visits.is_none() {
            self.idle = Box::pin(connect(&self.dialer)).await.ok();
        }
    }

    pub(super) async fn post(&mut self, blob: Blob<'_>) -> anyhow::Result<Answer> {
        let plan = &self.dialer.workload.plan;
        if plan.access.is_mqtt() {
            return Box::pin(mqtt::visit(&self.dialer, blob)).await;
        }
        // Taken out, so that a request that fails or is cancelled leaves no half-used connection.
        let mut idle = self.idle.take();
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
            None => Box::pin(connect(&self.dialer)).await?,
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
        match plan.access.visits {
            Some(_) => connection.close().await,
            None => self.idle = Some(connection),
        }
        Ok(answer)
    }
}

impl Connection {
    /// An HTTP/2 connection's own task closes it once its senders are gone.
    async fn close(self) {
        if let Self::Http1 { sender, task } = self {
            drop(sender);
            let _ = timeout(REUSE_TIMEOUT, task).await;
        }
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
    let (head, mut body) = response.await?.into_parts();
    let mut text = Vec::new();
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

async fn connect(dialer: &Dialer<'_>) -> anyhow::Result<Connection> {
    let stream = dialer.connect().await?;
    if dialer.workload.plan.access.protocol == Protocol::Http1 {
        let (sender, connection) = http1::handshake(TokioIo::new(stream)).await?;
        let task = AbortOnDropHandle::new(tokio::spawn(connection));
        return Ok(Connection::Http1 { sender, task });
    }
    let (sender, connection) = h2::client::handshake(stream).await?;
    tokio::spawn(connection);
    Ok(Connection::Http2(sender.ready().await?, None))
}
