//! How long a request to the store may take. No fixed time suits both a data centre, where a silent
//! request should be repeated soon, and an edge box whose uplink needs minutes for a part.

use std::sync::Mutex;
use std::time::Duration;

use crate::util::lock;

const SHORTEST: Duration = Duration::from_secs(30);
const LONGEST: Duration = Duration::from_secs(2 * 3600);

pub(crate) struct AdaptiveTimeout(Mutex<Duration>);

impl Default for AdaptiveTimeout {
    fn default() -> Self {
        Self(Mutex::new(SHORTEST))
    }
}

impl AdaptiveTimeout {
    pub(crate) fn limit(&self) -> Duration {
        *lock(&self.0)
    }

    /// Requests that ran out of the same `limit` together raise it once.
    pub(crate) fn note_timeout(&self, limit: Duration) {
        let mut own = lock(&self.0);
        *own = (2 * limit).clamp(*own, LONGEST);
    }

    /// It falls slowly, since a small request says little about a large one.
    pub(crate) fn note_answer(&self, time: Duration) {
        let mut own = lock(&self.0);
        *own = (4 * time).max(*own * 15 / 16).clamp(SHORTEST, LONGEST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_store_timeout_grows_until_a_slow_link_fits_and_shrinks_on_a_quick_one() {
        let timeout = AdaptiveTimeout::default();
        let part = Duration::from_secs(200);
        let mut rounds = 0;
        while timeout.limit() < part {
            let limit = timeout.limit();
            (0..6).for_each(|_| timeout.note_timeout(limit));
            rounds += 1;
        }
        assert_eq!((rounds, timeout.limit()), (3, 8 * SHORTEST));
        timeout.note_answer(part);
        (0..10).for_each(|_| timeout.note_answer(Duration::ZERO));
        assert!(timeout.limit() > part, "small requests between the parts");
        (0..100).for_each(|_| timeout.note_answer(Duration::ZERO));
        assert_eq!(timeout.limit(), SHORTEST);
    }
}
