//! The life of one connection, with a bound on every wait for its client.
//!
//! hyper keeps a read buffer as large as the last body needed. So an HTTP/1.1 connection is
//! hyper's only while it is in use; between requests it is a socket and little else.

use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use axum::http::StatusCode;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};

use super::activity::Activity;
use super::connection_info::ConnectionInfo;
use super::handler::Handler;
use super::in_place::in_place;
use super::problem;
use super::wire::Wire;
use super::{Routes, http2};
use crate::identity::Peer;
use crate::listener::{Dropped, Duplex, GRACE, GaveUp, Slot};
use crate::settings::ConnectionLimits;

/// Large reads save system calls, but their buffers are outside the budget for bodies. So only this
/// many connections of each protocol have one: over HTTP/1.1 busy ones, over HTTP/2 the first.
pub(super) const WIDE_CONNECTIONS: usize = 512;
const LARGEST_HEAD: usize = 32 << 10;
/// The most that one read takes on a connection that is not [wide](WIDE_CONNECTIONS).
pub(crate) const NARROW_BUFFER: usize = LARGEST_HEAD;
/// A usual blob fits in one.
const WIDE_BUFFER: usize = 256 << 10;
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const HTTP2_STREAMS: u32 = 100;
/// h2 holds a frame until all of it has come.
const NARROW_FRAME: u32 = 16 << 10;
const WIDE_FRAME: u32 = 64 << 10;
/// What a client may send on one stream ahead of our reading.
pub(crate) const HTTP2_WINDOW: u32 = 256 << 10;
/// h2 ends a connection whose small frames, at 256 bytes each, would fill half of this. It is wide
/// enough for a stream's whole window of frames from 29 bytes up.
const HTTP2_CONNECTION_WINDOW: u32 = 16 * HTTP2_WINDOW;

/// A client that comes back within this time is a busy one, whose buffers are kept as long.
const WARM: Duration = Duration::from_millis(250);
const LONGEST_LINGER: Duration = Duration::from_secs(120);

pub(super) struct Connection<'a> {
    slot: Slot,
    wide_buffers: &'a Semaphore,
    activity: Arc<Activity>,
}

impl<'a> Connection<'a> {
    pub(super) fn new(slot: Slot, wide_buffers: &'a Semaphore) -> Self {
        Self { slot, wide_buffers, activity: Arc::default() }
    }

    fn limits(&self) -> ConnectionLimits {
        self.slot.slots.limits()
    }

    /// A connection that fails is its client's affair: nothing half sent is stored.
    pub(super) async fn serve(&self, stream: Box<dyn Duplex>, peer: Peer, routes: Routes) {
        let connection_info =
            ConnectionInfo { peer, over_limit: self.slot.over_limit, read_buffer: 0.into() };
        let handler = Handler {
            routes,
            connection_info: Arc::new(connection_info),
            activity: Arc::clone(&self.activity),
        };
        let mut wire =
            Wire::new(stream, Arc::clone(&handler.connection_info), Arc::clone(&self.activity));
        let sniff = async {
            while HTTP2_PREFACE[..HTTP2_PREFACE.len() - 1].starts_with(wire.unread()) {
                if !wire.read_ahead().await {
                    return None;
                }
            }
            Some(wire.unread().starts_with(HTTP2_PREFACE))
        };
        match self.wait(self.limits().read_timeout, sniff).await {
            Ok(Some(true)) => Box::pin(self.serve_http2(&mut wire, &handler)).await,
            Ok(Some(false)) => self.serve_http1(&mut wire, &handler).await,
            Err(GaveUp::Late) => self.refuse_late_head(&mut wire).await,
            Ok(None) | Err(GaveUp::Unwanted) => {}
        }
    }

    fn wait<T>(
        &self,
        limit: Duration,
        step: impl Future<Output = T>,
    ) -> impl Future<Output = Result<T, GaveUp>> {
        self.slot.wait(limit, self.activity.requests() == 0, step)
    }

    async fn serve_http1(&self, wire: &mut Wire, handler: &Handler) {
        let mut rest = Duration::ZERO;
        while in_place(Box::pin(self.answer_http1(wire, handler, rest))).await {
            let since = Instant::now();
            if !wire.has_request() {
                let next = self.wait(self.limits().idle_timeout, wire.next_request()).await;
                if !matches!(next, Ok(true)) {
                    return drop(timeout(GRACE, wire.shutdown()).await);
                }
            }
            rest = if since.elapsed() < WARM { WARM } else { Duration::ZERO };
        }
    }

    /// Answers requests until none has come for `rest`. Returns whether more may come.
    async fn answer_http1(&self, wire: &mut Wire, handler: &Handler, rest: Duration) -> bool {
        let activity = &self.activity;
        let wait_limit = self.limits().read_timeout;
        let wide = (!rest.is_zero()).then(|| self.wide_buffers.try_acquire().ok()).flatten();
        let mut http = http1::Builder::new()
            .half_close(true)
            .header_read_timeout(None)
            .max_header_size(LARGEST_HEAD)
            .max_buf_size(if wide.is_some() { WIDE_BUFFER } else { NARROW_BUFFER })
            .serve_connection(TokioIo::new(&mut *wire), handler);
        macro_rules! drive {
            () => {
                |context: &mut Context<'_>| http.poll_without_shutdown(context).map(drop)
            };
        }
        let mut is_open = match self.wait(wait_limit, activity.until_busy(drive!())).await {
            Ok(is_open) => is_open,
            Err(GaveUp::Unwanted) => return false,
            Err(GaveUp::Late) => {
                drop(http);
                self.refuse_late_head(wire).await;
                return false;
            }
        };
        if is_open {
            let quiet = activity.until_quiet(drive!(), rest, wait_limit);
            is_open = self.slot.stop.run_until_cancelled(quiet).await.unwrap_or(true);
        }
        if is_open && self.slot.stop.is_cancelled() {
            Pin::new(&mut http).graceful_shutdown();
            activity.until_quiet(drive!(), Duration::ZERO, GRACE).await;
            is_open = false;
        }
        let unread = http.into_parts().read_buf;
        if is_open && !activity.is_cut_short() && !activity.is_write_blocked() {
            wire.put_back(&unread);
            return true;
        }
        drop((unread, wide));
        self.linger(wire).await;
        false
    }

    async fn serve_http2(&self, wire: &mut Wire, handler: &Handler) {
        let activity = &self.activity;
        let is_wide = self.slot.open_on_port() <= WIDE_CONNECTIONS as u64;
        wire.yield_after(if is_wide { WIDE_BUFFER } else { NARROW_BUFFER });
        let greeting = Box::pin(
            h2::server::Builder::new()
                .max_concurrent_streams(HTTP2_STREAMS)
                .max_header_list_size(LARGEST_HEAD as u32)
                .max_frame_size(if is_wide { WIDE_FRAME } else { NARROW_FRAME })
                .max_send_buffer_size(64 << 10)
                .initial_window_size(HTTP2_WINDOW)
                .initial_connection_window_size(HTTP2_CONNECTION_WINDOW)
                .handshake(wire),
        );
        let Ok(Ok(mut http)) = self.wait(self.limits().read_timeout, greeting).await else {
            return;
        };
        macro_rules! drive {
            () => {
                |context: &mut Context<'_>| http2::poll_requests(&mut http, handler, context)
            };
        }
        let mut wait_limit = self.limits().read_timeout;
        let is_open = loop {
            match self.wait(wait_limit, activity.until_busy(drive!())).await {
                Ok(true) => wait_limit = self.limits().idle_timeout,
                ended => break ended.is_err(),
            }
            let quiet = activity.until_quiet(drive!(), WARM, self.limits().read_timeout);
            match self.slot.stop.run_until_cancelled(quiet).await {
                Some(true) => {}
                ended => break ended.is_none(),
            }
        };
        if is_open {
            http.graceful_shutdown();
            // Under crowding, a connection that is slow to go would keep its successor out.
            let rest = if self.slot.stop.is_cancelled() { GRACE } else { WARM / 2 };
            activity.until_quiet(drive!(), rest, GRACE).await;
        }
    }

    async fn refuse_late_head(&self, wire: &mut Wire) {
        self.slot.slots.count(Dropped::SlowHead);
        let limit = humantime::format_duration(self.limits().read_timeout);
        let detail = format!("the head took longer than the limit of {limit} (--read-timeout)");
        let body = problem::body(StatusCode::REQUEST_TIMEOUT, detail);
        let answer = format!(
            "HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-type: {}\r\n\
             content-length: {}\r\n\r\n{body}",
            problem::CONTENT_TYPE,
            body.len(),
        );
        let goodbye = async {
            wire.write_all(answer.as_bytes()).await?;
            wire.shutdown().await
        };
        let _ = timeout(GRACE, goodbye).await;
    }

    /// Hears the client out. Closing with unread input sends a reset, which can destroy the answer
    /// before a client that writes first and reads later has seen it.
    async fn linger(&self, wire: &mut Wire) {
        let silence =
            if self.slot.stop.is_cancelled() { GRACE } else { self.limits().read_timeout };
        let rest = async {
            let _ = timeout(silence, wire.shutdown()).await;
            while timeout(silence, wire.skip()).await == Ok(true) {}
        };
        match (self.slot.over_limit, self.slot.stop.is_cancelled() && self.activity.is_cut_short())
        {
            (None, false) => drop(self.wait(LONGEST_LINGER, rest).await),
            _ => drop(timeout(3 * GRACE, rest).await),
        }
    }
}
