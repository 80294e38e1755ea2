//! The bytes of one connection, as hyper and h2 see them.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll};

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::activity::Activity;
use super::connection_info::ConnectionInfo;
use crate::listener::{Duplex, receive};

pub(super) struct Wire {
    stream: Box<dyn Duplex>,
    /// Taken from the stream, and still to be read.
    unread: Bytes,
    /// How much is read before other tasks get a turn, and how much of that has been.
    turn: usize,
    read_in_turn: usize,
    connection_info: Arc<ConnectionInfo>,
    activity: Arc<Activity>,
}

impl Wire {
    pub(super) fn new(
        stream: Box<dyn Duplex>,
        connection_info: Arc<ConnectionInfo>,
        activity: Arc<Activity>,
    ) -> Self {
        Self {
            stream,
            unread: Bytes::new(),
            turn: usize::MAX,
            read_in_turn: 0,
            connection_info,
            activity,
        }
    }

    /// h2 reads all that its windows allow before any request sees a byte of it, and none of that
    /// is in the budget. This makes it hand over after so many bytes.
    pub(super) fn yield_after(&mut self, bytes: usize) {
        self.turn = bytes;
    }

    fn poll_turn(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.read_in_turn >= self.turn {
            self.read_in_turn = 0;
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let before = buffer.filled().len();
        let read = Pin::new(&mut self.stream).poll_read(context, buffer);
        self.read_in_turn = match read {
            Poll::Ready(_) => self.read_in_turn + buffer.filled().len() - before,
            Poll::Pending => 0,
        };
        read
    }

    pub(super) fn unread(&self) -> &[u8] {
        &self.unread
    }

    pub(super) fn put_back(&mut self, bytes: &[u8]) {
        self.unread = [bytes, &self.unread].concat().into();
    }

    /// Waits for more input, and keeps it unread. False at the end of the input.
    pub(super) async fn read_ahead(&mut self) -> bool {
        let Self { stream, unread, .. } = self;
        receive(stream, |bytes| *unread = [unread, bytes].concat().into()).await
    }

    /// Whether a request has begun. Some clients end a body with a line break, which begins none.
    pub(super) fn has_request(&mut self) -> bool {
        self.unread = self.unread.slice_ref(self.unread.trim_ascii_start());
        !self.unread.is_empty()
    }

    /// Waits until one has. False at the end of the input.
    pub(super) async fn next_request(&mut self) -> bool {
        while self.read_ahead().await {
            if self.has_request() {
                return true;
            }
        }
        false
    }

    /// Waits for more input, and drops it. False at the end of the input.
    pub(super) async fn skip(&mut self) -> bool {
        receive(&mut self.stream, |_| {}).await
    }

    fn watch<T>(&self, write: Poll<T>) -> Poll<T> {
        self.activity.set_write_blocked(write.is_pending());
        write
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.connection_info.read_buffer.store(buffer.capacity() as u64, Ordering::Relaxed);
        if self.unread.is_empty() {
            return self.poll_turn(context, buffer);
        }
        let len = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread.copy_to_bytes(len));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.watch(write)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = Pin::new(&mut self.stream).poll_write_vectored(context, parts);
        self.watch(write)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flush = Pin::new(&mut self.stream).poll_flush(context);
        self.watch(flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
