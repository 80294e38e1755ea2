//! Times a call to the media while it lasts, so that one which hangs can be seen.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::mutex::lock;

#[derive(Default)]
pub(super) struct Stopwatch(Mutex<Option<Instant>>);

impl Stopwatch {
    pub(super) fn time<T>(&self, call: impl FnOnce() -> T) -> T {
        *lock(&self.0) = Some(Instant::now());
        let result = call();
        *lock(&self.0) = None;
        result
    }

    /// The call has made progress.
    pub(super) fn restart(&self) {
        *lock(&self.0) = Some(Instant::now());
    }

    /// Zero between calls.
    pub(super) fn elapsed(&self) -> Duration {
        lock(&self.0).map_or(Duration::ZERO, |since| since.elapsed())
    }
}
