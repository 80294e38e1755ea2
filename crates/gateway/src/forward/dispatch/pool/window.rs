//! How many bytes may be in flight to one broker: about twice what the link moves in a round trip.
//!
//! The rate is measured over each round trip. The delay is the quickest recent answer, and since a
//! full window makes every answer slow, the window is cut for a moment every few seconds.

use std::time::{Duration, Instant};

const FIRST: usize = 16 << 20;
pub(crate) const MOST: usize = 128 << 20;
/// On a near link, what keeps the broker busy while a thread waits for a core. A slow link gets no
/// more of it than it moves in a second.
const RESERVE: usize = 6 << 20;
/// A transaction's first batch for a partition waits for a round trip or two, in which the client
/// adds the partition. Other batches must keep the link busy meanwhile.
const DEPTH_FOR_TRANSACTIONS: usize = 4;
/// A shorter round says little about the rate.
const SHORTEST_ROUND: Duration = Duration::from_millis(20);
/// A longer one shows the rate beyond doubt. A shorter one can only halve the window.
const LONG_ROUND: Duration = Duration::from_secs(1);
const PROBE_INTERVAL: Duration = Duration::from_secs(5);
const ROUNDS_BETWEEN_PROBES: u32 = 50;

pub(super) struct Window {
    bytes: usize,
    depth: usize,
    /// The time that a batch takes when it waits behind no other.
    delay: Option<Duration>,
    /// What batches take at present, smoothed.
    latency: Option<Duration>,
    /// Until batches first wait behind each other, the window grows in larger steps.
    is_starting: bool,
    round: Round,
    /// The quickest answer since the last probe.
    quickest: Duration,
    probed_at: Instant,
    is_probing: bool,
}

/// Lasts until a batch that was sent within it is confirmed.
struct Round {
    start: Instant,
    confirmed: usize,
    was_full: bool,
}

impl Round {
    fn new(start: Instant) -> Self {
        Self { start, confirmed: 0, was_full: false }
    }
}

impl Window {
    pub(super) fn new(delay: Option<Duration>, now: Instant) -> Self {
        Self {
            bytes: FIRST,
            depth: 1,
            delay,
            latency: None,
            is_starting: true,
            round: Round::new(now),
            quickest: Duration::MAX,
            probed_at: now,
            is_probing: false,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        if self.is_probing { self.bytes / 3 } else { MOST.min(self.bytes * self.depth) }
    }

    pub(super) fn note_transaction(&mut self) {
        self.depth = DEPTH_FOR_TRANSACTIONS;
    }

    pub(super) fn delay(&self) -> Option<Duration> {
        self.delay
    }

    pub(super) fn latency(&self) -> Option<Duration> {
        self.latency
    }

    /// Whether batches wait behind each other, so that sending more at once would gain nothing.
    pub(super) fn is_queueing(&self) -> bool {
        self.latency.zip(self.delay).is_some_and(|(latency, delay)| latency > delay * 3 / 2)
    }

    /// There was more to send than could be in flight.
    pub(super) fn note_full(&mut self) {
        self.round.was_full = true;
    }

    /// Time without traffic says nothing about the rate.
    pub(super) fn note_idle(&mut self, now: Instant) {
        if !self.round.was_full {
            self.round = Round::new(now);
        }
    }

    /// A batch that had to wait for its connection says nothing about the delay.
    pub(super) fn confirm(&mut self, bytes: usize, sent_at: Instant, is_cold: bool, now: Instant) {
        self.round.confirmed += bytes;
        if !is_cold {
            let time = now - sent_at;
            self.quickest = self.quickest.min(time);
            // The first delay was a guess, from a request that the broker need not store.
            let known = self.delay.filter(|_| self.latency.is_some());
            self.delay = Some(known.map_or(time, |delay| delay.min(time)));
            self.latency = Some(self.latency.map_or(time, |latency| (latency * 7 + time) / 8));
        }
        if sent_at >= self.round.start && now - self.round.start >= SHORTEST_ROUND {
            self.end_round(now);
        }
    }

    fn end_round(&mut self, now: Instant) {
        let round = std::mem::replace(&mut self.round, Round::new(now));
        let Some(delay) = self.delay.filter(|_| self.latency.is_some()) else { return };
        if std::mem::take(&mut self.is_probing) {
            self.delay = Some(self.quickest).filter(|&it| it < Duration::MAX).or(self.delay);
            self.quickest = Duration::MAX;
            self.probed_at = now;
            return;
        }
        self.is_probing = now - self.probed_at > PROBE_INTERVAL.max(delay * ROUNDS_BETWEEN_PROBES);
        self.is_starting &= !self.is_queueing();

        let rate = round.confirmed as f64 / (now - round.start).as_secs_f64();
        let gain = if self.is_starting { 8.0 } else { 2.0 };
        let wanted = (gain * rate * delay.as_secs_f64()).max(rate.min(RESERVE as f64)) as usize;
        let least = match round.was_full && self.is_queueing() {
            true if now - round.start > LONG_ROUND => 0,
            true => self.bytes / 2,
            false => self.bytes,
        };
        self.bytes = wanted.clamp(least, MOST);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const BATCH: usize = 250_000;

    /// Keeps the window full for a minute. Returns the share of the link's rate that was used, and
    /// the largest window of the second half.
    fn drive(window: &mut Window, now: &mut Instant, rate: f64, delay: Duration) -> (f64, usize) {
        let start = *now;
        let mut link_free_at = *now;
        let mut flights = VecDeque::new();
        let mut confirmed = 0;
        let mut largest = 0;
        while *now - start < Duration::from_secs(60) {
            while flights.len() * BATCH < window.bytes().max(1) {
                link_free_at =
                    link_free_at.max(*now) + Duration::from_secs_f64(BATCH as f64 / rate);
                flights.push_back((*now, link_free_at + delay));
            }
            window.note_full();
            let sent_at;
            (sent_at, *now) = flights.pop_front().unwrap();
            window.confirm(BATCH, sent_at, false, *now);
            confirmed += BATCH;
            if *now - start > Duration::from_secs(30) {
                largest = largest.max(window.bytes());
            }
        }
        (confirmed as f64 / 60.0 / rate, largest)
    }

    #[test]
    fn the_window_fills_a_link_with_a_few_round_trips_of_bytes_and_follows_its_changes() {
        let mut now = Instant::now();
        let mut window = Window::new(None, now);
        for (rate, millis) in [(400e6, 100), (20e6, 100), (800e6, 1), (300e6, 150), (5e6, 30)] {
            let delay = Duration::from_millis(millis);
            let (used, largest) = drive(&mut window, &mut now, rate, delay);
            assert!(used > 0.8, "{used} of {rate} B/s at {delay:?}");
            let enough = (3.0 * rate * delay.as_secs_f64()) as usize + RESERVE;
            assert!(largest <= enough, "{largest} bytes for {rate} B/s at {delay:?}");
        }
    }
}
