//! When a lane's records became durable, by this machine's monotonic clock.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

const MOST_SAMPLES: usize = 512;

#[derive(Default)]
pub(super) struct Lag {
    /// The records before each ordinal, and after the one before it, came at that time or later.
    samples: VecDeque<(u64, Instant)>,
    /// The records before this ordinal have had their time.
    pub overdue: u64,
}

impl Lag {
    /// The lane has `appended` records, the new ones of which came after `since`. The age of those
    /// before `safe` matters no more once they are overdue.
    pub(super) fn sample(
        &mut self,
        appended: u64,
        safe: u64,
        since: Instant,
        now: Instant,
        after: Duration,
    ) {
        if appended > self.samples.back().map_or(self.overdue, |&(ordinal, _)| ordinal) {
            self.samples.push_back((appended, since));
        }
        let due = self.samples.partition_point(|&(_, time)| now - time >= after);
        if let Some(last) = due.checked_sub(1) {
            self.overdue = self.samples[last].0;
        }
        let needless =
            self.samples.partition_point(|&(ordinal, _)| ordinal <= safe.min(self.overdue));
        self.samples.drain(..needless);
        if self.samples.len() > MOST_SAMPLES {
            // Each pair keeps the earlier time, so an age is never understated.
            let pairs = self.samples.make_contiguous().chunks(2);
            self.samples = pairs.map(|pair| (pair[pair.len() - 1].0, pair[0].1)).collect();
        }
    }

    pub(super) fn age_of(&self, ordinal: u64, now: Instant) -> Duration {
        let sample = self.samples.iter().find(|&&(end, _)| ordinal < end);
        sample.map_or(Duration::ZERO, |&(_, time)| now - time)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn a_long_outage_takes_bounded_memory_and_keeps_the_age_of_the_oldest() {
        let start = Instant::now();
        let mut lag = Lag::default();
        let at = |tick: u64| start + SECOND / 10 * tick as u32;
        (0..100_000).for_each(|tick| lag.sample(tick + 1, 0, at(tick), at(tick + 1), SECOND));
        assert!(lag.samples.len() <= MOST_SAMPLES);
        assert_eq!(lag.age_of(0, at(100_000)), SECOND * 10_000);
        assert!(lag.age_of(50_000, at(100_000)) >= SECOND * 5000);
        assert!((99_991..=100_000).contains(&lag.overdue), "{}", lag.overdue);
    }

    #[test]
    fn a_record_is_due_for_a_second_copy_only_after_its_time() {
        let start = Instant::now();
        let mut lag = Lag::default();
        lag.sample(3, 0, start, start + SECOND / 2, SECOND);
        assert_eq!(lag.overdue, 0);
        lag.sample(5, 3, start + SECOND / 2, start + SECOND, SECOND);
        assert_eq!((lag.overdue, lag.age_of(3, start + SECOND)), (3, SECOND / 2));
    }
}
