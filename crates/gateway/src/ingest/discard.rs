//! Reads the rest of a refused body while the answer goes out. Left unread, it would end the
//! connection or reset the stream, and some clients would never see the answer.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::Version;
use futures_util::FutureExt;
use http_body_util::BodyExt;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

const MOST_BYTES: usize = 128 << 20;
const LONGEST: Duration = Duration::from_secs(120);
const LONGEST_SILENCE: Duration = Duration::from_secs(2);
/// Each keeps a read buffer, or during its pause a whole window of HTTP/2. Beyond them HTTP/2 gets
/// no pause, and an HTTP/1.1 connection is closed, which hears its client out too.
const AT_ONCE: usize = 128;
/// Slows a client that retries at once, so that reading it does not take the CPU from the drain.
pub(super) const PAUSE: Duration = Duration::from_millis(25);

pub(super) struct Discarder(Arc<Semaphore>);

impl Discarder {
    pub(super) fn new() -> Self {
        Self(Arc::new(Semaphore::new(AT_ONCE)))
    }

    pub(super) fn discard(&self, mut body: Body, version: Version) {
        let turn = Arc::clone(&self.0).try_acquire_owned().ok();
        if turn.is_none() {
            if version < Version::HTTP_2 {
                return;
            }
            // In a burst the task below waits behind thousands of others.
            while let Some(Some(Ok(_))) = body.frame().now_or_never() {}
        }
        if body.is_end_stream() {
            return;
        }
        tokio::spawn(timeout(LONGEST, async move {
            if turn.is_some() {
                sleep(PAUSE).await;
            }
            let mut read = 0;
            while read < MOST_BYTES
                && let Ok(Some(Ok(frame))) = timeout(LONGEST_SILENCE, body.frame()).await
            {
                read += frame.data_ref().map_or(0, |data| data.len());
            }
            drop(turn);
        }));
    }
}
