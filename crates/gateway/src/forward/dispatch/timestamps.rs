//! The timestamp that a blob gets in Kafka: the time of its acceptance, where the broker takes that.

use std::time::{Duration, Instant};

/// The start of 2025. A clock that says less was never set.
pub(crate) const EARLIEST_PLAUSIBLE: u64 = 1_735_689_600_000;
/// Kafka's "no timestamp", which a broker takes whatever its own clock says.
pub(crate) const NO_TIMESTAMP: i64 = -1;
/// A broker refuses a time that is an hour ahead of its own; this stays well within that.
const TOLERATED_LEAD: u64 = 30 * 60 * 1000;
/// A time that is this many milliseconds from the present counts as the present.
const PRESENT: u64 = 1000;
/// How long a refusal is remembered.
const MEMORY: Duration = Duration::from_secs(600);

pub(super) const TOO_OLD: &str = "the backlog is older than the topic's \
    message.timestamp.before.max.ms allows, so its records get the present time";
const WRONG_CLOCK: &str = "the present time is refused too, so records go without a timestamp. \
    Check this host's clock";

#[derive(Default)]
pub(super) struct Timestamps {
    /// How old a timestamp may be in milliseconds, if the broker has told.
    pub told_age: Option<u64>,
    past_refused_at: Option<Instant>,
    present_refused_at: Option<Instant>,
}

impl Timestamps {
    /// Retention counts from the timestamp, so a blob dated 1970 would be deleted on arrival.
    pub(super) fn of(&self, accepted: u64, unix_now: u64, now: Instant) -> i64 {
        let is_recent = |at: Option<Instant>| at.is_some_and(|at| now - at < MEMORY);
        let has_clock = unix_now >= EARLIEST_PLAUSIBLE;
        let is_usable = accepted >= EARLIEST_PLAUSIBLE
            && (accepted <= unix_now + TOLERATED_LEAD || !has_clock)
            && !self.is_too_old(accepted, unix_now)
            && !is_recent(self.past_refused_at);
        match (is_usable, has_clock) {
            _ if is_recent(self.present_refused_at) => NO_TIMESTAMP,
            (true, _) => i64::try_from(accepted).unwrap_or(NO_TIMESTAMP),
            (false, true) => unix_now as i64,
            (false, false) => NO_TIMESTAMP,
        }
    }

    /// With a margin, since the record grows older on its way.
    pub(super) fn is_too_old(&self, accepted: u64, unix_now: u64) -> bool {
        let age = unix_now.saturating_sub(accepted);
        self.told_age.is_some_and(|most| age > most - (most / 2).min(60_000))
    }

    pub(super) fn is_present(timestamp: i64, unix_now: u64) -> bool {
        timestamp.abs_diff(unix_now as i64) <= PRESENT
    }

    /// Learns from a refusal, and returns its cause.
    pub(super) fn learn(&mut self, was_present: bool, now: Instant) -> &'static str {
        if was_present {
            self.present_refused_at = Some(now);
            WRONG_CLOCK
        } else {
            self.past_refused_at = Some(now);
            TOO_OLD
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: u64 = 1_800_000_000_000;
    const DAY: u64 = 86_400_000;

    #[test]
    fn a_wrong_clock_gives_way_to_a_time_that_the_broker_takes() {
        for (accepted, now, expected) in [
            (NOW - DAY, NOW, (NOW - DAY) as i64),
            (NOW, 5_000, NOW as i64),
            (5_000, NOW, NOW as i64),
            (NOW + DAY, NOW, NOW as i64),
            (5_000, 9_000, NO_TIMESTAMP),
        ] {
            let timestamp = Timestamps::default().of(accepted, now, Instant::now());
            assert_eq!(timestamp, expected, "{accepted} at {now}");
        }
    }

    #[test]
    fn only_blobs_older_than_the_topics_limit_lose_their_time() {
        let timestamps = Timestamps { told_age: Some(DAY), ..Timestamps::default() };
        assert_eq!(timestamps.of(NOW - DAY / 2, NOW, Instant::now()), (NOW - DAY / 2) as i64);
        assert_eq!(timestamps.of(NOW - DAY, NOW, Instant::now()), NOW as i64);
    }

    #[test]
    fn refused_timestamps_lead_first_to_the_present_time_and_then_to_none() {
        let mut timestamps = Timestamps::default();
        let start = Instant::now();
        assert_eq!(timestamps.learn(false, start), TOO_OLD);
        assert_eq!(timestamps.of(NOW - DAY, NOW, start), NOW as i64);
        assert_eq!(timestamps.learn(true, start), WRONG_CLOCK);
        assert_eq!(timestamps.of(NOW - DAY, NOW, start), NO_TIMESTAMP);
        assert_eq!(timestamps.of(NOW - DAY, NOW, start + MEMORY), (NOW - DAY) as i64);
    }
}
