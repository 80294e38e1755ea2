//! Whether a connection has a request under way, which hyper does not tell.
//!
//! A request is under way until its handler has answered and its body has been dropped.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::task::AtomicWaker;
use hyper::body::{Body, Frame, SizeHint};
use tokio::time::{Instant, sleep};

#[derive(Default)]
pub(super) struct Activity {
    requests: AtomicU64,
    holds: AtomicU64,
    /// A body was dropped before its end, so the input is not at the start of a request.
    cut_short: AtomicBool,
    write_blocked: AtomicBool,
    watcher: AtomicWaker,
}

/// Keeps its connection busy.
pub(super) struct Hold(Arc<Activity>);

/// A request's body.
pub(super) struct Watched<B: Body> {
    body: B,
    ended: bool,
    hold: Hold,
}

impl Activity {
    /// For a new request: the hold of its handler, and its body.
    pub(super) fn begin<B: Body>(self: &Arc<Self>, body: B) -> (Hold, Watched<B>) {
        self.requests.fetch_add(1, Relaxed);
        self.holds.fetch_add(2, Relaxed);
        (Hold(Arc::clone(self)), Watched { body, ended: false, hold: Hold(Arc::clone(self)) })
    }

    pub(super) fn requests(&self) -> u64 {
        self.requests.load(Relaxed)
    }

    pub(super) fn is_cut_short(&self) -> bool {
        self.cut_short.load(Acquire)
    }

    pub(super) fn is_write_blocked(&self) -> bool {
        self.write_blocked.load(Relaxed)
    }

    pub(super) fn set_write_blocked(&self, blocked: bool) {
        self.write_blocked.store(blocked, Relaxed);
    }

    /// Drives a connection until a request begins. Returns whether it is still open.
    pub(super) async fn until_busy(
        &self,
        mut drive: impl FnMut(&mut Context<'_>) -> Poll<()>,
    ) -> bool {
        let before = self.requests();
        poll_fn(|context| match drive(context) {
            Poll::Ready(()) => Poll::Ready(false),
            Poll::Pending if self.requests() > before => Poll::Ready(true),
            Poll::Pending => Poll::Pending,
        })
        .await
    }

    /// Drives a connection until it has had no request for `rest`, or for `write_timeout` if its
    /// client does not take an answer. Returns whether it is still open.
    pub(super) async fn until_quiet(
        &self,
        mut drive: impl FnMut(&mut Context<'_>) -> Poll<()>,
        rest: Duration,
        write_timeout: Duration,
    ) -> bool {
        let mut timer = pin!(sleep(write_timeout));
        let mut timed = None;
        poll_fn(|context| {
            // Most holds end within `drive`, and need not wake this very task.
            self.watcher.take();
            if drive(context).is_ready() {
                return Poll::Ready(false);
            }
            self.watcher.register(context.waker());
            if self.holds.load(Acquire) > 0 {
                return Poll::Pending;
            }
            let quiet_for = if self.is_write_blocked() { write_timeout } else { rest };
            if quiet_for.is_zero() {
                return Poll::Ready(true);
            }
            let quiet = Some((self.requests(), quiet_for));
            if std::mem::replace(&mut timed, quiet) != quiet {
                timer.as_mut().reset(Instant::now() + quiet_for);
            }
            timer.as_mut().poll(context).map(|()| true)
        })
        .await
    }
}

impl Hold {
    pub(super) fn activity(&self) -> &Activity {
        &self.0
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.0.holds.fetch_sub(1, AcqRel) == 1 {
            self.0.watcher.wake();
        }
    }
}

impl<B: Body<Data = Bytes> + Unpin> Body for Watched<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        match frame {
            None => self.ended = true,
            Some(Err(_)) => self.hold.0.cut_short.store(true, Release),
            Some(Ok(_)) => {}
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl<B: Body> Drop for Watched<B> {
    fn drop(&mut self) {
        if !self.ended && !self.body.is_end_stream() {
            self.hold.0.cut_short.store(true, Release);
        }
    }
}
