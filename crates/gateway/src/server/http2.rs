//! Requests and answers on the streams of an HTTP/2 connection.
//!
//! This uses h2 without hyper, which cannot send `100 Continue` over HTTP/2. Java's `HttpClient`
//! waits for one without limit, and in Java 17 it hangs on a 417 too.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::SystemTime;

use axum::body::Body;
use axum::http::{HeaderValue, Request, Response, StatusCode, header};
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use h2::server::{Connection, SendResponse};
use h2::{Reason, RecvStream, SendStream};
use hyper::body::{Body as _, Frame, SizeHint};

use super::handler::Handler;
use super::wire::Wire;

/// Drives the connection, and gives each request a task. Ready when the connection has ended.
pub(super) fn poll_requests(
    connection: &mut Connection<&mut Wire, Bytes>,
    handler: &Handler,
    context: &mut Context<'_>,
) -> Poll<()> {
    while let Some(Ok((request, reply))) = ready!(connection.poll_accept(context)) {
        let expectation = request.headers().get(header::EXPECT).map(HeaderValue::as_bytes);
        let expects_continue =
            expectation.is_some_and(|it| it.eq_ignore_ascii_case(b"100-continue"));
        let answer = handler.answer(RequestBody::wrap(request));
        tokio::spawn(respond(answer, reply, expects_continue));
    }
    Poll::Ready(())
}

/// An error ends only this stream, and h2 tells the client.
async fn respond(
    mut answer: BoxFuture<'static, Response<Body>>,
    mut reply: SendResponse<Bytes>,
    mut owes_continue: bool,
) -> Result<(), h2::Error> {
    let response = poll_fn(|context| {
        if let Poll::Ready(response) = answer.poll_unpin(context) {
            return Poll::Ready(Ok(response));
        }
        // A refusal of the head is ready at once, so only a body that is wanted is invited.
        if std::mem::take(&mut owes_continue) {
            let mut invitation = Response::new(());
            *invitation.status_mut() = StatusCode::CONTINUE;
            reply.send_informational(invitation)?;
        }
        let reason = ready!(reply.poll_reset(context))?;
        Poll::Ready(Err(h2::Error::from(reason)))
    });
    let (mut head, body) = response.await?.into_parts();
    drop(answer);
    let now = httpdate::fmt_http_date(SystemTime::now());
    head.headers.insert(header::DATE, HeaderValue::try_from(now).expect("a date is ASCII"));
    if body.is_end_stream() {
        return reply.send_response(Response::from_parts(head, ()), true).map(drop);
    }
    if let Some(len) = body.size_hint().exact() {
        head.headers.insert(header::CONTENT_LENGTH, len.into());
    }
    let stream = reply.send_response(Response::from_parts(head, ()), false)?;
    send_body(body, stream).await
}

async fn send_body(mut body: Body, mut stream: SendStream<Bytes>) -> Result<(), h2::Error> {
    while let Some(frame) = poll_fn(|context| poll_next(&mut body, &mut stream, context)).await? {
        match frame.into_data() {
            Ok(data) if body.is_end_stream() => return stream.send_data(data, true),
            Ok(data) => {
                wait_for_capacity(&mut stream).await?;
                stream.send_data(data, false)?;
            }
            Err(other) => return stream.send_trailers(other.into_trailers().unwrap_or_default()),
        }
    }
    stream.send_data(Bytes::new(), true)
}

/// The next frame of an answer, unless the client has reset the stream.
fn poll_next(
    body: &mut Body,
    stream: &mut SendStream<Bytes>,
    context: &mut Context<'_>,
) -> Poll<Result<Option<Frame<Bytes>>, h2::Error>> {
    if let Poll::Ready(reason) = stream.poll_reset(context)? {
        return Poll::Ready(Err(reason.into()));
    }
    Pin::new(body).poll_frame(context).map(|frame| {
        frame.transpose().map_err(|_| {
            stream.send_reset(Reason::INTERNAL_ERROR);
            Reason::INTERNAL_ERROR.into()
        })
    })
}

/// Without this, h2 would buffer all that a client does not read.
async fn wait_for_capacity(stream: &mut SendStream<Bytes>) -> Result<(), h2::Error> {
    stream.reserve_capacity(1);
    while stream.capacity() == 0 {
        poll_fn(|context| stream.poll_capacity(context)).await.ok_or(Reason::CANCEL)??;
    }
    Ok(())
}

struct RequestBody {
    stream: RecvStream,
    /// What is left of a `Content-Length`, to which h2 holds the client.
    remaining: Option<u64>,
}

impl RequestBody {
    fn wrap(request: Request<RecvStream>) -> Request<Self> {
        let declared = request.headers().get(header::CONTENT_LENGTH);
        let declared = declared.and_then(|len| len.to_str().ok()?.parse().ok());
        request.map(|stream| {
            let remaining = if stream.is_end_stream() { Some(0) } else { declared };
            Self { stream, remaining }
        })
    }
}

impl hyper::body::Body for RequestBody {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let Some(data) = ready!(self.stream.poll_data(context)?) else {
            let trailers = ready!(self.stream.poll_trailers(context)?);
            return Poll::Ready(trailers.map(Frame::trailers).map(Ok));
        };
        // If the stream has been reset, the next read says so.
        let _ = self.stream.flow_control().release_capacity(data.len());
        self.remaining = self.remaining.map(|len| len.saturating_sub(data.len() as u64));
        Poll::Ready(Some(Ok(Frame::data(data))))
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining.map(SizeHint::with_exact).unwrap_or_default()
    }
}
