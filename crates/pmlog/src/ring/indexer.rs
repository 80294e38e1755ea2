//! The threads that serve the index of keys on a disk.

use std::time::Duration;

use super::Ring;

/// How long a stop waits for the keys.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

impl Ring {
    /// Enters keys as they fall due, until the log closes.
    pub(crate) fn indexer_loop(&self) {
        fail::fail_point!("log-indexer");
        while self.keys.wait_for_demand() {
            self.enter_keys();
        }
    }

    /// One pass over the keys of all durable records.
    pub(crate) fn enter_keys(&self) {
        if self.sequencer.failure().is_none()
            && let Err(error) = self.keys.enter(&self.area, self.sequencer.snapshot().durable)
        {
            self.fail(error);
        }
    }

    /// Gives the indexer a moment to enter all keys, so that the next checkpoint needs no watermark.
    pub(crate) fn wait_for_indexer(&self) {
        if self.sequencer.failure().is_none() {
            self.keys.wait_until_entered(self.sequencer.snapshot().durable, LONGEST_WAIT);
        }
    }

    pub(crate) fn lookup_loop(&self) {
        self.keys.serve_lookups(&self.area);
    }

    pub(crate) fn warm_keys(&self, keep_going: impl Fn() -> bool) {
        self.keys.warm(&self.area, keep_going);
    }
}
