//! The wait after a failure, which doubles with each one in a row.

use std::time::{Duration, Instant};

const FIRST: Duration = Duration::from_millis(50);
const LONGEST: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(super) struct Backoff {
    wait: Duration,
    pub until: Instant,
}

impl Backoff {
    pub(super) fn after(earlier: Option<Self>, now: Instant) -> Self {
        let wait = earlier.map_or(FIRST, |earlier| (earlier.wait * 2).min(LONGEST));
        Self { wait, until: now + wait }
    }

    pub(super) fn is_over(self, now: Instant) -> bool {
        now >= self.until
    }
}
