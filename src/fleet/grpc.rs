//! The fleet's end of `AppendStream`. It frames its own messages, so that no payload is copied.

use std::time::Duration;

use anyhow::Context;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use gateway::api::{APPEND_STREAM, AppendRequest};
use h2::client::{ResponseFuture, SendRequest};
use h2::{RecvStream, SendStream};
use hyper::{HeaderMap, Request, StatusCode};
use prost::Message;
use tonic::{Code, Status};

use super::exchange::{Answer, Blob};
use super::target::Target;

/// The key of the field `payload`.
const PAYLOAD: u8 = 3 << 3 | 2;
/// A flag for compression, and a length.
const PREFIX_LEN: usize = 5;

pub(super) struct Call {
    token: Option<String>,
    requests: SendStream<Bytes>,
    /// Until its head has come.
    response: ResponseFuture,
    answers: Option<RecvStream>,
}

impl Call {
    /// Sends `blob` on the open call, or on a new one if there is none under its credential.
    pub(super) async fn append(
        open: &mut Option<Self>,
        sender: &mut SendRequest<Bytes>,
        target: &Target,
        blob: Blob<'_>,
    ) -> anyhow::Result<Answer> {
        let mut call = match open.take() {
            Some(call) if call.token.as_deref() == blob.token => call,
            other => {
                other.map(|mut call| call.requests.send_data(Bytes::new(), true));
                Self::start(sender, target, blob.token)?
            }
        };
        // If this fails, the answer says why.
        let _ = call.send(blob);
        let refusal = call.receive().await?;
        *open = refusal.is_none().then_some(call);
        Ok(refusal.unwrap_or(Answer {
            status: StatusCode::ACCEPTED,
            retry_after: None,
            detail: String::new(),
        }))
    }

    fn start(
        sender: &mut SendRequest<Bytes>,
        target: &Target,
        token: Option<&str>,
    ) -> anyhow::Result<Self> {
        let request = Request::post(target.url(APPEND_STREAM))
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        let request = token
            .iter()
            .fold(request, |it, token| it.header("authorization", format!("Bearer {token}")));
        let (response, requests) = sender.send_request(request.body(())?, false)?;
        Ok(Self { token: token.map(str::to_owned), requests, response, answers: None })
    }

    fn send(&mut self, Blob { vehicle, key, payload, .. }: Blob<'_>) -> anyhow::Result<()> {
        let content_type = "application/octet-stream".into();
        let idempotency_key = key.unwrap_or_default();
        let mut front = vec![0; PREFIX_LEN];
        AppendRequest { vehicle, content_type, idempotency_key, ..Default::default() }
            .encode(&mut front)?;
        front.put_u8(PAYLOAD);
        prost::encode_length_delimiter(payload.remaining(), &mut front)?;
        let len = (front.len() - PREFIX_LEN + payload.remaining()) as u32;
        front[1..PREFIX_LEN].copy_from_slice(&len.to_be_bytes());
        let (stamp, rest) = payload.into_inner();
        front.extend(stamp);
        self.requests.send_data(front.into(), false)?;
        Ok(self.requests.send_data(rest, false)?)
    }

    /// Waits for one message, which is a receipt, or for the refusal that ends the call.
    async fn receive(&mut self) -> anyhow::Result<Option<Answer>> {
        let answers = match &mut self.answers {
            Some(answers) => answers,
            None => {
                let (head, body) = (&mut self.response).await?.into_parts();
                anyhow::ensure!(
                    head.status == StatusCode::OK,
                    "the answer is {}, and not gRPC's",
                    head.status
                );
                if head.headers.contains_key("grpc-status") {
                    return refusal(&head.headers).map(Some);
                }
                self.answers.insert(body)
            }
        };
        let mut message = BytesMut::new();
        while let Some(data) = answers.data().await.transpose()? {
            answers.flow_control().release_capacity(data.len())?;
            message.extend(data);
            if message
                .get(1..PREFIX_LEN)
                .is_some_and(|mut len| message.len() - PREFIX_LEN >= len.get_u32() as usize)
            {
                return Ok(None);
            }
        }
        refusal(&answers.trailers().await?.unwrap_or_default()).map(Some)
    }
}

/// With the status that HTTP would have had, so that results compare.
fn refusal(trailers: &HeaderMap) -> anyhow::Result<Answer> {
    let status = Status::from_header_map(trailers)
        .filter(|it| it.code() != Code::Ok)
        .context("the stream ended with no answer")?;
    let pushback =
        trailers.get("grpc-retry-pushback-ms").and_then(|it| it.to_str().ok()?.parse().ok());
    Ok(Answer {
        status: match status.code() {
            Code::InvalidArgument => StatusCode::BAD_REQUEST,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::PermissionDenied => StatusCode::FORBIDDEN,
            Code::NotFound | Code::Unimplemented => StatusCode::NOT_FOUND,
            Code::DeadlineExceeded => StatusCode::REQUEST_TIMEOUT,
            Code::Aborted => StatusCode::CONFLICT,
            Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        },
        retry_after: pushback.map(|millis: u32| Duration::from_millis(millis.into())),
        detail: format!("{:?}", status.message()),
    })
}
