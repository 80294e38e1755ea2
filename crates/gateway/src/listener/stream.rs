//! The bytes of a connection, with or without TLS.

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::server::TlsStream;

use super::read_ahead::ReadAhead;
use crate::util::lock;

pub(crate) trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {
    fn socket(&self) -> &TcpStream;
}

impl Duplex for TcpStream {
    fn socket(&self) -> &TcpStream {
        self
    }
}

impl Duplex for TlsStream<ReadAhead> {
    fn socket(&self) -> &TcpStream {
        self.get_ref().0.socket()
    }
}

/// Waits for more input, and gives it to `take`. False at the end of the input. The buffer is on
/// the stack and only within a poll, so waiting here takes no memory.
pub(crate) async fn receive(
    stream: &mut (impl AsyncRead + Unpin),
    mut take: impl FnMut(&[u8]),
) -> bool {
    poll_fn(|context| {
        let mut space = [MaybeUninit::uninit(); 16 << 10];
        let mut buffer = ReadBuf::uninit(&mut space);
        let read = ready!(Pin::new(&mut *stream).poll_read(context, &mut buffer));
        take(buffer.filled());
        Poll::Ready(read.is_ok() && !buffer.filled().is_empty())
    })
    .await
}

/// A connection that one task reads and writes at once. Unlike tokio's halves, it still shows its socket.
#[derive(Clone)]
pub(crate) struct Shared(Arc<Mutex<Box<dyn Duplex>>>);

impl Shared {
    pub(crate) fn new(stream: Box<dyn Duplex>) -> Self {
        Self(Arc::new(Mutex::new(stream)))
    }

    pub(crate) fn with_socket(&self, work: impl FnOnce(&TcpStream)) {
        work(lock(&self.0).socket());
    }
}

impl AsyncRead for Shared {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut *lock(&self.0)).poll_read(context, buffer)
    }
}

impl AsyncWrite for Shared {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut *lock(&self.0)).poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *lock(&self.0)).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *lock(&self.0)).poll_shutdown(context)
    }
}
