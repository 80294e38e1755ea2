//! One connection of the fleet.

use std::time::Duration;

use anyhow::{Context, bail};
use bytes::{Buf, Bytes};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper::{Request, StatusCode, Uri, header};
use hyper_util::rt::TokioIo;
use tokio::net::TcpStream;

/// A stamp of the blob's own before bytes that all blobs share, so that none is ever copied.
pub(crate) type Payload = bytes::buf::Chain<Bytes, Bytes>;

/// Where blobs go.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    authority: String,
    address: String,
    /// With `{vehicle}` where the id goes.
    path: String,
}

impl std::str::FromStr for Target {
    type Err = anyhow::Error;

    fn from_str(url: &str) -> anyhow::Result<Self> {
        let uri: Uri = url.parse().context("not a URL such as http://127.0.0.1:8080")?;
        let (Some("http") | None, Some(authority)) = (uri.scheme_str(), uri.authority()) else {
            bail!("not a URL such as http://127.0.0.1:8080");
        };
        let path = match uri.path_and_query().map_or("", |path| path.as_str()) {
            "" | "/" => "/v1/vehicles/{vehicle}",
            path => path,
        };
        Ok(Self {
            authority: authority.to_string(),
            address: format!("{}:{}", authority.host(), authority.port_u16().unwrap_or(80)),
            path: path.to_owned(),
        })
    }
}

pub(super) struct Answer {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    pub body: Bytes,
}

/// Connects when it has to.
#[derive(Default)]
pub(super) struct Link(Option<SendRequest<Full<Payload>>>);

impl Link {
    pub(super) async fn post(
        &mut self,
        target: &Target,
        vehicle: &str,
        key: Option<String>,
        payload: Payload,
    ) -> anyhow::Result<Answer> {
        // Taken out, so that a request that fails or is cancelled leaves no half-used connection.
        let mut idle = self.0.take();
        if let Some(sender) = &mut idle
            && sender.ready().await.is_err()
        {
            idle = None;
        }
        let mut sender = match idle {
            Some(sender) => sender,
            None => {
                connect(target).await.with_context(|| format!("cannot reach {}", target.address))?
            }
        };
        let request = Request::post(target.path.replace("{vehicle}", vehicle))
            .header(header::HOST, &target.authority)
            .header(header::CONTENT_TYPE, "application/octet-stream")
            .header(header::CONTENT_LENGTH, payload.remaining());
        let request =
            key.into_iter().fold(request, |request, key| request.header("idempotency-key", key));
        let request = request.body(Full::new(payload))?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body =
            Limited::new(body, 64 << 10).collect().await.map_err(anyhow::Error::from_boxed)?;
        self.0 = Some(sender);

        let seconds =
            head.headers.get(header::RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        let retry_after = seconds.map(|seconds: u32| Duration::from_secs(seconds.into()));
        Ok(Answer { status: head.status, retry_after, body: body.to_bytes() })
    }
}

async fn connect(target: &Target) -> anyhow::Result<SendRequest<Full<Payload>>> {
    let socket = TcpStream::connect(&target.address).await?;
    socket.set_nodelay(true)?;
    let (sender, connection) = http1::handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    Ok(sender)
}
