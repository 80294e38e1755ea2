//! Keeps a lasting trouble from flooding the log.

use std::time::{Duration, Instant};

/// A trouble that lasts is logged again after this long.
const INTERVAL: Duration = Duration::from_secs(30);

/// When one source of trouble was last logged.
#[derive(Clone, Default)]
pub(crate) struct LogThrottle {
    logged_at: Option<Instant>,
}

impl LogThrottle {
    /// Returns whether to log the trouble now. If so, the next interval begins.
    pub(crate) fn allow(&mut self) -> bool {
        let is_due = self.logged_at.is_none_or(|at| at.elapsed() > INTERVAL);
        if is_due {
            self.logged_at = Some(Instant::now());
        }
        is_due
    }

    /// Lets the next trouble be logged at once. Returns whether one was logged since the last reset.
    pub(crate) fn reset(&mut self) -> bool {
        self.logged_at.take().is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trouble_is_logged_once_until_the_throttle_is_reset() {
        let mut throttle = LogThrottle::default();
        assert!(!throttle.reset());
        assert!(throttle.allow());
        assert!(!throttle.allow());
        assert!(throttle.reset());
        assert!(throttle.allow());
    }
}
