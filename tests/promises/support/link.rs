//! One HTTP/2 connection, for posts and for gRPC, with every frame in the test's hands.

use std::future::poll_fn;
use std::sync::{Arc, LazyLock};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use gateway::api::{AppendRequest, AppendResponse};
use h2::client::{ResponseFuture, SendRequest};
use h2::{Reason, RecvStream, SendStream};
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Runtime};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::{ClientConfig, HandshakeKind};
use tonic::{Code, Status};
use ureq::http::{HeaderMap, Request};

use super::{Answer, Gateway, TIMEOUT};

#[track_caller]
fn finish<T>(step: impl Future<Output = T>) -> T {
    static RUNTIME: LazyLock<Runtime> =
        LazyLock::new(|| Builder::new_multi_thread().enable_all().build().unwrap());
    let outcome = RUNTIME.block_on(async { tokio::time::timeout(TIMEOUT, step).await });
    outcome.expect("the gateway answers")
}

pub struct Link {
    sender: SendRequest<Bytes>,
    url: String,
    /// The `Authorization` of each request.
    authorization: Option<String>,
    pub resumed: bool,
}

/// A request that is under way.
pub struct Exchange {
    out: SendStream<Bytes>,
    head: Option<ResponseFuture>,
    body: Option<RecvStream>,
    unread: BytesMut,
}

async fn start(io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> SendRequest<Bytes> {
    // Tests leave answers unread, and by default h2 hangs up at about 150 small frames.
    let handshake = h2::client::Builder::new().data_frame_budget(64 << 20).handshake(io);
    let (sender, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    sender
}

pub fn request(vehicle: &str, payload: &[u8]) -> AppendRequest {
    AppendRequest { vehicle: vehicle.into(), payload: payload.to_vec().into(), ..<_>::default() }
}

/// A message as gRPC puts it on the wire.
pub fn framed(is_compressed: bool, message: &[u8]) -> Vec<u8> {
    let mut bytes = vec![is_compressed.into()];
    bytes.put_u32(message.len() as u32);
    bytes.extend(message);
    bytes
}

impl Link {
    pub fn open(gateway: &Gateway, tls: Option<Arc<ClientConfig>>) -> Self {
        let (sender, resumed) = finish(async {
            let socket = TcpStream::connect(gateway.address()).await.unwrap();
            socket.set_nodelay(true).unwrap();
            let Some(tls) = tls else { return (start(socket).await, false) };
            let name = "127.0.0.1".try_into().unwrap();
            let stream = TlsConnector::from(tls).connect(name, socket).await.unwrap();
            let session = stream.get_ref().1;
            assert_eq!(session.alpn_protocol(), Some(&b"h2"[..]));
            let resumed = session.handshake_kind() == Some(HandshakeKind::Resumed);
            (start(stream).await, resumed)
        });
        Self { sender, url: gateway.url.clone(), authorization: None, resumed }
    }

    /// The same connection, with a bearer token on its requests.
    pub fn bearing(&self, token: &str) -> Self {
        let (sender, url) = (self.sender.clone(), self.url.clone());
        Self { sender, url, authorization: Some(format!("Bearer {token}")), resumed: self.resumed }
    }

    pub fn begin(&self, path: &str, headers: &[(&str, &str)]) -> Exchange {
        let authorization = self.authorization.as_deref().map(|it| ("authorization", it));
        let request = headers
            .iter()
            .copied()
            .chain(authorization)
            .fold(Request::post(format!("{}{path}", self.url)), |request, (name, value)| {
                request.header(name, value)
            });
        let mut sender = finish(self.sender.clone().ready()).unwrap();
        let (head, out) = sender.send_request(request.body(()).unwrap(), false).unwrap();
        Exchange { out, head: Some(head), body: None, unread: BytesMut::new() }
    }

    pub fn post(&self, vehicle: &str, body: &[u8]) -> Answer {
        self.begin(&format!("/v1/vehicles/{vehicle}"), &[]).write(body).end().answer()
    }

    /// Begins a call of `pmgate.v1.Ingest`.
    pub fn call(&self, method: &str, metadata: &[(&str, &str)]) -> Exchange {
        let headers = [&[("content-type", "application/grpc"), ("te", "trailers")], metadata];
        self.begin(&format!("/pmgate.v1.Ingest/{method}"), &headers.concat())
    }

    pub fn append(&self, request: &AppendRequest) -> Result<AppendResponse, Status> {
        self.call("Append", &[]).send(request).end().receive()
    }
}

impl Exchange {
    /// Queues bytes, which go as flow control allows. The gateway may have refused already.
    pub fn write(&mut self, bytes: &[u8]) -> &mut Self {
        let _ = self.out.send_data(Bytes::copy_from_slice(bytes), false);
        self
    }

    pub fn send(&mut self, request: &AppendRequest) -> &mut Self {
        self.write(&framed(false, &request.encode_to_vec()))
    }

    pub fn end(&mut self) -> &mut Self {
        let _ = self.out.send_data(Bytes::new(), true);
        self
    }

    pub fn reset(&mut self, reason: Reason) {
        self.out.send_reset(reason);
    }

    /// The status of a 1xx, or `None` if the answer comes first.
    pub fn interim_status(&mut self) -> Option<u16> {
        let head = self.head.as_mut().unwrap();
        let interim = finish(poll_fn(|context| head.poll_informational(context)))?;
        Some(interim.unwrap().status().as_u16())
    }

    fn read_head(&mut self) -> Option<(u16, HeaderMap)> {
        let (head, body) = finish(self.head.take()?).unwrap().into_parts();
        self.body = Some(body);
        Some((head.status.as_u16(), head.headers))
    }

    fn read_more(&mut self) -> bool {
        let body = self.body.as_mut().unwrap();
        let Some(data) = finish(body.data()).transpose().unwrap() else { return false };
        body.flow_control().release_capacity(data.len()).unwrap();
        self.unread.extend(data);
        true
    }

    pub fn answer(&mut self) -> Answer {
        let (status, headers) = self.read_head().unwrap();
        while self.read_more() {}
        Answer { status, headers, text: String::from_utf8(self.unread.to_vec()).unwrap() }
    }

    /// The next response of a call, or the status that ended it, which may be `Ok`.
    pub fn receive(&mut self) -> Result<AppendResponse, Status> {
        if let Some(status) = self.read_head().and_then(|(_, it)| Status::from_header_map(&it)) {
            return Err(status);
        }
        loop {
            let len = self.unread.get(1..5).map(|mut len| 5 + len.get_u32() as usize);
            if let Some(len) = len.filter(|&len| len <= self.unread.len()) {
                return Ok(AppendResponse::decode(&self.unread.split_to(len)[5..]).unwrap());
            }
            if !self.read_more() {
                let body = self.body.as_mut().unwrap();
                let trailers = finish(poll_fn(|context| body.poll_trailers(context)));
                return Err(Status::from_header_map(&trailers.unwrap().unwrap()).unwrap());
            }
        }
    }
}

#[track_caller]
pub fn assert_refused(outcome: Result<AppendResponse, Status>, code: Code, detail: &str) {
    let status = outcome.expect_err("it is refused");
    assert_eq!(status.code(), code, "{status}");
    super::assert_contains(status.message(), detail);
}
