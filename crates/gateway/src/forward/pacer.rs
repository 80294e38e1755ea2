//! Bounds the bytes a second that all lanes together send, and shares them fairly.
//!
//! Time is booked in equal slices, one for each lane that waits, and a lane sends a record once its
//! slices have paid for it. So lanes get equal bytes whatever the size of their records, and a
//! lane with nothing to send leaves its share to the others.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::lock;

const SLICE: Duration = Duration::from_millis(5);
/// How much lost time may be made up, so that waking late does not lower the rate.
const SLACK: Duration = Duration::from_millis(30);

pub(crate) struct Pacer(Mutex<Schedule>);

struct Schedule {
    rate: Option<u64>,
    booked_until: Option<Instant>,
}

/// One lane's dealings with the pacer.
#[derive(Default)]
pub(super) struct Share {
    credit: u64,
    /// When its slice ends, and what that will pay for.
    booked: Option<(Instant, u64)>,
}

impl Pacer {
    pub(super) fn new(rate: Option<u64>) -> Self {
        Self(Mutex::new(Schedule { rate, booked_until: None }))
    }

    pub(crate) fn rate(&self) -> Option<u64> {
        lock(&self.0).rate
    }

    pub(crate) fn set_rate(&self, rate: Option<u64>) {
        *lock(&self.0) = Schedule { rate, booked_until: None };
    }

    /// Pays for `bytes`, or says how long to wait before asking again.
    pub(super) fn pay(&self, share: &mut Share, bytes: u64, now: Instant) -> Result<(), Duration> {
        let mut schedule = lock(&self.0);
        let Some(rate) = schedule.rate else { return Ok(()) };
        while share.credit < bytes {
            match share.booked.take() {
                Some((end, slice)) if end <= now => share.credit += slice,
                Some((end, slice)) => {
                    share.booked = Some((end, slice));
                    return Err(end - now);
                }
                None => {
                    let slice = ((rate as f64 * SLICE.as_secs_f64()) as u64).max(1);
                    let earliest = now.checked_sub(SLACK).unwrap_or(now);
                    let start = schedule.booked_until.map_or(now, |until| until.max(earliest));
                    let end = start + Duration::from_secs_f64(slice as f64 / rate as f64);
                    (schedule.booked_until, share.booked) = (Some(end), Some((end, slice)));
                }
            }
        }
        share.credit -= bytes;
        Ok(())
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
        let mut lanes = Vec::from_iter(sizes.iter().map(|_| (start, Share::default())));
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
    fn holds_the_rate_in_every_second_and_saves_nothing_up_while_idle() {
        let (pacer, start) = (Pacer::new(Some(RATE)), Instant::now());
        assert_each_near(&simulate(&pacer, start, &[245_760], 10)[0], RATE);
        assert_each_near(
            &simulate(&pacer, start + Duration::from_secs(3600), &[245_760], 10)[0],
            RATE,
        );
    }

    #[test]
    fn gives_lanes_equal_bytes_whatever_their_records() {
        for lane in simulate(&Pacer::new(Some(RATE)), Instant::now(), &[440, 8192, 245_760], 10) {
            assert_each_near(&lane, RATE / 3);
        }
    }

    #[test]
    fn follows_a_new_rate_and_lets_a_record_larger_than_a_second_through() {
        let (pacer, start) = (Pacer::new(Some(RATE)), Instant::now());
        pacer.set_rate(Some(1000));
        assert_eq!(simulate(&pacer, start, &[2500], 6)[0], [0, 0, 2500, 0, 0, 2500]);
        pacer.set_rate(None);
        assert_eq!(pacer.pay(&mut Share::default(), u64::MAX, start), Ok(()));
    }
}
