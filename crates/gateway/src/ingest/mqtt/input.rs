//! The bytes that a client sends: packets, and payloads as uploads. An idle connection has no buffer.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::task::yield_now;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::io::poll_read_buf;

use super::ending::Ending;
use super::packet::Parsed;
use crate::ingest::Refusal;
use crate::ingest::buffers::Frame;
use crate::ingest::upload::{Upload, Whole};
use crate::listener::Shared;
use crate::settings::Limits;

/// One read of packets. Small payloads are views of it until they are in the log.
const READ: usize = 16 << 10;
/// One read of a quick upload. A usual blob fits in it.
const WIDE_READ: usize = 256 << 10;
/// After so many reads with no wait between them, what they brought is stored. That bounds the
/// buffers that a few tiny payloads can keep alive.
const READS_IN_A_TURN: u8 = 4;

pub(super) struct Input {
    stream: Shared,
    buffer: BytesMut,
    reads_in_turn: u8,
    /// What is left of the latest publish's payload.
    payload_left: usize,
    heard: Instant,
    /// What the client's keep-alive allows.
    pub longest_silence: Duration,
}

fn cut_short(error: Option<io::Error>) -> Ending {
    let cause = error.map_or("the client closed it within a packet".into(), |it| it.to_string());
    Refusal::BrokenLink(cause).into()
}

impl Input {
    pub(super) fn new(stream: Shared, longest_silence: Duration) -> Self {
        let buffer = BytesMut::new();
        let heard = Instant::now();
        Self { stream, buffer, reads_in_turn: 0, payload_left: 0, heard, longest_silence }
    }

    /// Whether some of the next packet has come.
    pub(super) fn has_begun(&self) -> bool {
        !self.buffer.is_empty()
    }

    /// Waits for more bytes, for as long as the keep-alive allows.
    pub(super) async fn fill(&mut self) -> Result<(), Ending> {
        self.end_long_turn().await;
        let deadline = self.heard + self.longest_silence;
        match timeout_at(deadline, poll_fn(|context| self.poll_fill(context))).await {
            Err(_) => Err(Ending::KeepAlive),
            Ok(Ok(1..)) => Ok(()),
            Ok(_) if self.buffer.is_empty() && self.payload_left == 0 => Err(Ending::Hangup),
            Ok(end) => Err(cut_short(end.err())),
        }
    }

    async fn end_long_turn(&mut self) {
        if self.reads_in_turn >= READS_IN_A_TURN {
            self.reads_in_turn = 0;
            yield_now().await;
        }
    }

    /// Ready with how many bytes came, which is 0 at the end.
    fn poll_fill(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        self.buffer.reserve(READ);
        let mut room = (&mut self.buffer).limit(READ);
        let read = poll_read_buf(Pin::new(&mut self.stream), context, &mut room);
        if read.is_ready() {
            self.reads_in_turn += 1;
            self.heard = Instant::now();
        } else {
            self.reads_in_turn = 0;
            // Only the few bytes of a packet's beginning stay, if any.
            if self.buffer.len() < READ / 16 {
                self.buffer = BytesMut::from(&self.buffer[..]);
            }
        }
        read
    }

    /// The next packet, of which all but a payload must come within `limit`.
    pub(super) async fn packet<T>(
        &mut self,
        limit: Duration,
        parse: impl Fn(&[u8]) -> Parsed<T>,
    ) -> Result<T, Ending> {
        let mut deadline = None;
        loop {
            if let Some((packet, len)) = parse(&self.buffer)? {
                self.buffer.advance(len);
                return Ok(packet);
            }
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + limit);
            let filled = Box::pin(timeout_at(deadline, self.fill())).await;
            filled.map_err(|_| {
                Refusal::too_slow("a packet's head took", limit, "--read-timeout")
            })??;
        }
    }

    /// A payload of `len` bytes comes next. It must be taken, received or skipped.
    pub(super) fn expect_payload(&mut self, len: usize) {
        self.payload_left = len;
    }

    /// The payload, if it is small and has all come.
    pub(super) async fn small_payload(&mut self) -> Option<Bytes> {
        if (self.buffer.len() + 1..=READ).contains(&self.payload_left) {
            self.end_long_turn().await;
            // If this finds an error or the end, so does the next read.
            let _ = poll_fn(|context| Poll::Ready(self.poll_fill(context))).await;
        }
        (self.payload_left <= self.buffer.len()).then(|| self.buffered_payload())
    }

    fn buffered_payload(&mut self) -> Bytes {
        let len = self.payload_left.min(self.buffer.len());
        self.payload_left -= len;
        self.buffer.split_to(len).freeze()
    }

    /// Any other payload, under the limits of an upload.
    pub(super) async fn receive<'a>(
        &mut self,
        mut upload: Upload<'a>,
    ) -> Result<Whole<'a>, Ending> {
        let bytes = self.buffered_payload();
        let slack = (2 * READ).saturating_sub(bytes.len()) as u64;
        upload.push(Frame { bytes, slack, is_last: self.payload_left == 0 })?;
        if self.buffer.is_empty() {
            self.buffer = BytesMut::new();
        }
        while self.payload_left > 0 {
            let most = if upload.is_quick() { WIDE_READ } else { READ };
            let deadline = self.heard + self.longest_silence;
            let piece = timeout_at(deadline, poll_fn(|context| self.poll_piece(context, most)));
            let piece = upload.wait(piece).await?.map_err(|_| Ending::KeepAlive)??;
            let is_last = self.payload_left == 0 && piece.len() == piece.capacity();
            upload.push(Frame { is_last, ..Frame::owned(piece) })?;
        }
        Ok(upload.finish()?)
    }

    /// Up to `most` bytes of the payload, in a buffer of their own that no wait holds.
    fn poll_piece(
        &mut self,
        context: &mut Context<'_>,
        most: usize,
    ) -> Poll<Result<Vec<u8>, Ending>> {
        let len = self.payload_left.min(most);
        let mut piece = Vec::with_capacity(len).limit(len);
        while piece.has_remaining_mut() {
            match poll_read_buf(Pin::new(&mut self.stream), context, &mut piece) {
                Poll::Ready(Ok(1..)) => {}
                Poll::Ready(end) => return Poll::Ready(Err(cut_short(end.err()))),
                Poll::Pending if piece.get_ref().is_empty() => return Poll::Pending,
                Poll::Pending => break,
            }
        }
        self.payload_left -= piece.get_ref().len();
        self.reads_in_turn = 0;
        self.heard = Instant::now();
        Poll::Ready(Ok(piece.into_inner()))
    }

    /// Drops what is left of a payload that is refused.
    pub(super) async fn skip_payload(&mut self, limits: Limits) -> Result<(), Ending> {
        let Limits { read_timeout, body_timeout, .. } = limits;
        let began = Instant::now();
        loop {
            self.buffered_payload();
            if self.payload_left == 0 {
                return Ok(());
            }
            if began.elapsed() > body_timeout {
                return Err(
                    Refusal::too_slow("the payload took", body_timeout, "--body-timeout").into()
                );
            }
            let filled = timeout(read_timeout, self.fill()).await;
            filled.map_err(|_| {
                Refusal::too_slow("the payload was silent for", read_timeout, "--read-timeout")
            })??;
        }
    }
}
