//! Bounds the bytes a second that all lanes together send, and shares them fairly.
//!
//! Each record takes its size's worth of time, and none goes before the last one's time is over.
//! Of the lanes that wait, the one that has sent least goes next. So lanes get equal bytes whatever
//! the size of their records, and a lane with nothing to send leaves its share to the others.
//!
//! Priority lanes have a schedule of their own, and what they send is taken from the others' too.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::util::lock;

/// How far a lane may get ahead of the others, so that small records go in runs.
const TURN: Duration = Duration::from_millis(5);
/// How much lost time may be made up, so that waking late does not lower the rate.
const SLACK: Duration = Duration::from_millis(30);
/// A lane that is this late to ask again holds nobody up.
const ABSENT: Duration = Duration::from_millis(25);
const RETRY: Duration = Duration::from_millis(1);

pub(crate) struct Pacer(Mutex<Schedules>);

#[derive(Default)]
struct Schedules {
    rate: Option<u64>,
    ordinary: Schedule,
    priority: Schedule,
}

#[derive(Default)]
struct Schedule {
    free_at: Option<Instant>,
    /// Each lane that has more to send, and when it is due to ask again.
    waiting: Vec<(Share, Instant)>,
    /// What the hindmost of them has sent. A lane that comes back starts there, with nothing saved up.
    floor: u64,
}

/// One lane's dealings with the pacer.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    id: u64,
    sent: u64,
    is_priority: bool,
}

impl Share {
    pub(crate) fn new() -> Self {
        Self { id: fastrand::u64(..), sent: 0, is_priority: false }
    }

    pub(crate) fn set_priority(&mut self, is_priority: bool) {
        if self.is_priority != is_priority {
            *self = Self { is_priority, ..Self::new() };
        }
    }
}

impl Pacer {
    pub(crate) fn new(rate: Option<u64>) -> Self {
        Self(Mutex::new(Schedules { rate, ..Schedules::default() }))
    }

    pub(crate) fn rate(&self) -> Option<u64> {
        lock(&self.0).rate
    }

    pub(crate) fn set_rate(&self, rate: Option<u64>) {
        let mut schedules = lock(&self.0);
        schedules.rate = rate;
        schedules.ordinary.free_at = None;
        schedules.priority.free_at = None;
    }

    /// Pays for `bytes`, or says how long to wait before asking again.
    pub(crate) fn pay(&self, share: &mut Share, bytes: u64, now: Instant) -> Result<(), Duration> {
        let Schedules { rate, ordinary, priority } = &mut *lock(&self.0);
        let Some(rate) = rate.map(|rate| rate as f64) else { return Ok(()) };
        if !share.is_priority {
            return ordinary.pay(share, bytes, rate, now);
        }
        priority.pay(share, bytes, rate, now)?;
        ordinary.take_time(bytes, rate, now);
        Ok(())
    }

    /// Takes back a payment for what was not sent after all.
    pub(super) fn refund(&self, share: &mut Share, bytes: u64) {
        let Schedules { rate: Some(rate), ordinary, priority } = &mut *lock(&self.0) else {
            return;
        };
        let time = Duration::from_secs_f64(bytes as f64 / *rate as f64);
        let charged = [ordinary].into_iter().chain(share.is_priority.then_some(priority));
        for free_at in charged.flat_map(|schedule| &mut schedule.free_at) {
            *free_at = free_at.checked_sub(time).unwrap_or(*free_at);
        }
        share.sent = share.sent.saturating_sub(bytes);
    }

    /// The lane has nothing that it could send now.
    pub(crate) fn leave(&self, share: &Share) {
        let Schedules { ordinary, priority, .. } = &mut *lock(&self.0);
        let own = if share.is_priority { priority } else { ordinary };
        own.waiting.retain(|(other, _)| other.id != share.id);
    }
}

impl Schedule {
    fn pay(
        &mut self,
        share: &mut Share,
        bytes: u64,
        rate: f64,
        now: Instant,
    ) -> Result<(), Duration> {
        self.waiting.retain(|(other, due)| other.id != share.id && now < *due + ABSENT);
        let least = self.waiting.iter().fold(share.sent, |least, (other, _)| least.min(other.sent));
        self.floor = self.floor.max(least);
        share.sent = share.sent.max(self.floor);

        let mut wait = self.free_at.map_or(Duration::ZERO, |at| at.saturating_duration_since(now));
        if (share.sent - self.floor) as f64 > rate * TURN.as_secs_f64() {
            wait = wait.max(RETRY);
        }
        if wait.is_zero() {
            self.take_time(bytes, rate, now);
            share.sent += bytes;
        }
        self.waiting.push((*share, now + wait));
        if wait.is_zero() { Ok(()) } else { Err(wait) }
    }

    fn take_time(&mut self, bytes: u64, rate: f64, now: Instant) {
        let start = self.free_at.map_or(now, |at| at.max(now.checked_sub(SLACK).unwrap_or(now)));
        self.free_at = Some(start + Duration::from_secs_f64(bytes as f64 / rate));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RATE: u64 = 10_000_000;

    /// Lanes that always have a record of their size, and wake up to 4 ms late, on a simulated
    /// clock. Returns each lane's bytes in each of the seconds.
    fn simulate(pacer: &Pacer, start: Instant, sizes: &[u64], seconds: usize) -> Vec<Vec<u64>> {
        let mut random = fastrand::Rng::with_seed(1);
        let mut lanes = Vec::from_iter(sizes.iter().map(|_| (start, Share::new())));
        let mut sent = vec![vec![0; seconds]; sizes.len()];
        loop {
            let (lane, (now, share)) =
                lanes.iter_mut().enumerate().min_by_key(|(_, lane)| lane.0).unwrap();
            let Some(second) = sent[lane].get_mut((*now - start).as_secs() as usize) else {
                return sent;
            };
            match pacer.pay(share, sizes[lane], *now) {
                Ok(()) => *second += sizes[lane],
                Err(wait) => *now += wait + Duration::from_micros(random.u64(..4000)),
            }
        }
    }

    #[track_caller]
    fn assert_each_near(seconds: &[u64], expected: u64) {
        assert!(
            seconds.iter().all(|bytes| bytes.abs_diff(expected) <= expected / 10),
            "{seconds:?}"
        );
    }

    #[test]
    fn the_pacer_holds_the_rate_in_every_second_and_saves_nothing_up_while_idle() {
        let pacer = Pacer::new(Some(RATE));
        let start = Instant::now();
        assert_each_near(&simulate(&pacer, start, &[245_760], 10)[0], RATE);
        assert_each_near(
            &simulate(&pacer, start + Duration::from_secs(3600), &[245_760], 10)[0],
            RATE,
        );
    }

    #[test]
    fn the_pacer_charges_only_for_what_was_sent() {
        let pacer = Pacer::new(Some(RATE));
        let mut share = Share::new();
        let now = Instant::now();
        pacer.pay(&mut share, 3 * RATE, now).unwrap();
        pacer.refund(&mut share, 2 * RATE);
        assert_eq!(pacer.pay(&mut share, 1, now), Err(Duration::from_secs(1)));
    }

    #[test]
    fn a_priority_lane_waits_only_for_itself_and_the_others_pay_for_it() {
        let pacer = Pacer::new(Some(RATE));
        let now = Instant::now();
        let mut bulk = Share::new();
        let mut urgent = Share::new();
        urgent.set_priority(true);
        pacer.pay(&mut bulk, 5 * RATE, now).unwrap();
        assert_eq!(pacer.pay(&mut urgent, RATE, now), Ok(()));
        assert_eq!(pacer.pay(&mut urgent, 1, now), Err(Duration::from_secs(1)));
        assert_eq!(pacer.pay(&mut bulk, 1, now), Err(Duration::from_secs(6)));
    }

    #[test]
    fn the_pacer_gives_lanes_equal_bytes_whatever_their_records() {
        for lane in simulate(&Pacer::new(Some(RATE)), Instant::now(), &[440, 8192, 245_760], 10) {
            assert_each_near(&lane, RATE / 3);
        }
    }

    #[test]
    fn paced_lanes_with_equal_records_do_not_send_together() {
        let lanes = simulate(&Pacer::new(Some(RATE)), Instant::now(), &[900_000; 30], 10);
        let seconds = Vec::from_iter((0..10).map(|second| lanes.iter().map(|it| it[second]).sum()));
        assert_each_near(&seconds, RATE);
    }

    #[test]
    fn the_pacer_follows_a_new_rate_and_lets_a_record_larger_than_a_second_through() {
        let pacer = Pacer::new(Some(RATE));
        let start = Instant::now();
        pacer.set_rate(Some(1000));
        assert_eq!(simulate(&pacer, start, &[2500], 6)[0], [2500, 0, 2500, 0, 0, 2500]);
        pacer.set_rate(None);
        assert_eq!(pacer.pay(&mut Share::new(), u64::MAX, start), Ok(()));
    }
}
