//! A socket that hears its client out before it closes.
//!
//! Closing with unread input sends a reset, which can destroy the answer before a client that
//! writes first and reads later has seen it.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep};

const LONGEST_SILENCE: Duration = Duration::from_secs(1);
const LONGEST_LINGER: Duration = Duration::from_secs(30);

pub(super) struct Lingering {
    socket: TcpStream,
    /// Once our side is shut: the wait for more input, and when to give up regardless.
    closing: Option<(Pin<Box<Sleep>>, Instant)>,
}

impl Lingering {
    pub(super) fn new(socket: TcpStream) -> Self {
        Self { socket, closing: None }
    }
}

impl AsyncRead for Lingering {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_read(cx, buf)
    }
}

impl AsyncWrite for Lingering {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { socket, closing } = self.get_mut();
        if closing.is_none() {
            ready!(Pin::new(&mut *socket).poll_shutdown(cx))?;
        }
        let (silence, deadline) = closing.get_or_insert_with(|| {
            (Box::pin(tokio::time::sleep(LONGEST_SILENCE)), Instant::now() + LONGEST_LINGER)
        });
        let mut scratch = [MaybeUninit::uninit(); 16 << 10];
        while Instant::now() < *deadline {
            let mut unwanted = ReadBuf::uninit(&mut scratch);
            match Pin::new(&mut *socket).poll_read(cx, &mut unwanted) {
                Poll::Ready(Ok(())) if !unwanted.filled().is_empty() => {
                    silence.as_mut().reset(Instant::now() + LONGEST_SILENCE);
                }
                Poll::Ready(_) => break,
                Poll::Pending => return silence.as_mut().poll(cx).map(Ok),
            }
        }
        Poll::Ready(Ok(()))
    }
}
