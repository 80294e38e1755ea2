//! A socket under TLS that is read in large steps.
//!
//! rustls asks for 4 KiB at a time, which makes sixty system calls of one blob. The buffer here
//! exists only while it holds bytes, so a connection that waits for its client has none.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_util::io::poll_read_buf;

use super::whole_records::WholeRecords;

const STEP: usize = 64 << 10;
/// These buffers are outside the budget for bodies. Beyond so many, rustls reads for itself.
const MOST_BUFFERS: usize = 256;
static BUFFERS: AtomicUsize = AtomicUsize::new(0);

/// One of [`MOST_BUFFERS`].
struct Buffer(BytesMut);

impl Buffer {
    fn take() -> Option<Self> {
        let one_more = |count| (count < MOST_BUFFERS).then_some(count + 1);
        BUFFERS.fetch_update(Relaxed, Relaxed, one_more).ok()?;
        Some(Self(BytesMut::with_capacity(STEP)))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        BUFFERS.fetch_sub(1, Relaxed);
    }
}

pub(super) struct ReadAhead {
    socket: TcpStream,
    /// Never empty.
    unread: Option<Buffer>,
    records: WholeRecords,
}

impl ReadAhead {
    pub(super) fn new(socket: TcpStream) -> Self {
        Self { socket, unread: None, records: WholeRecords::default() }
    }

    pub(super) fn socket(&self) -> &TcpStream {
        &self.socket
    }

    fn poll_buffered(
        &mut self,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { socket, unread, .. } = self;
        let mut buffer = match unread.take() {
            Some(buffer) => buffer,
            None => {
                ready!(socket.poll_read_ready(context))?;
                let Some(mut buffer) = Buffer::take() else {
                    return Pin::new(socket).poll_read(context, into);
                };
                ready!(poll_read_buf(Pin::new(socket), context, &mut buffer.0))?;
                buffer
            }
        };
        let len = buffer.0.len().min(into.remaining());
        into.put_slice(&buffer.0[..len]);
        buffer.0.advance(len);
        *unread = Some(buffer).filter(|it| !it.0.is_empty());
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for ReadAhead {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let before = into.filled().len();
        let read = this.poll_buffered(context, into);
        match read {
            Poll::Ready(_) => this.records.follow(&into.filled()[before..]),
            Poll::Pending => this.records.await_the_rest(&this.socket),
        }
        read
    }
}

impl AsyncWrite for ReadAhead {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { socket, records, .. } = self.get_mut();
        records.close(socket);
        Pin::new(socket).poll_shutdown(context)
    }
}
