//! `--vehicle-rate`, in a table of fixed size.
//!
//! Each entry is the time at which a vehicle's allowance is whole again. A full set forgets the
//! entry that is nearest to that, so a large fleet can make the limit lenient but never wrong, and
//! the vehicles that press hardest are the last to be forgotten.

use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::Refusal;
use crate::settings::Rate;
use crate::util::lock;

/// With 16 bytes an entry, about 8 MiB.
const SETS: usize = 1 << 16;
const WAYS: usize = 8;

#[derive(Clone, Copy, Default)]
struct Entry {
    vehicle: u64,
    /// Nanoseconds from the start.
    whole_at: u64,
}

pub(super) struct RateLimit {
    rate: Rate,
    start: Instant,
    /// Keyed, so that nobody can choose names that push another out.
    hasher: RandomState,
    sets: Box<[Mutex<[Entry; WAYS]>]>,
}

impl RateLimit {
    pub(super) fn new(rate: Rate) -> Self {
        let sets = (0..SETS).map(|_| Mutex::default()).collect();
        Self { rate, start: Instant::now(), hasher: RandomState::new(), sets }
    }

    /// A vehicle may use a whole period's requests at once.
    pub(super) fn spend(&self, vehicle: impl Hash, now: Instant) -> Result<(), Refusal> {
        let vehicle = self.hasher.hash_one(vehicle);
        let now = (now - self.start).as_nanos() as u64;
        let period = self.rate.period.as_nanos() as u64;
        let mut set = lock(&self.sets[vehicle as usize % SETS]);
        let way = (0..WAYS).min_by_key(|&way| (set[way].vehicle != vehicle, set[way].whole_at));
        let entry = &mut set[way.unwrap_or(0)];
        let owed_until = if entry.vehicle == vehicle { entry.whole_at.max(now) } else { now };
        let whole_at = owed_until + period / self.rate.count;
        if whole_at > now + period {
            return Err(Refusal::OverRate(
                self.rate,
                Duration::from_nanos(whole_at - now - period),
            ));
        }
        *entry = Entry { vehicle, whole_at };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limiter_holds_one_vehicle_to_its_rate_among_millions_that_it_never_refuses() {
        let limit = RateLimit::new(Rate { count: 10, period: Duration::from_secs(1) });
        let at = |millis| limit.start + Duration::from_millis(millis);
        let allowed = |millis| (0..50).filter(|_| limit.spend("loud", at(millis)).is_ok()).count();
        assert_eq!(allowed(0), 10);
        for number in 0..2_000_000 {
            limit.spend(number.to_string(), at(1)).unwrap();
        }
        assert_eq!([allowed(2), allowed(300), allowed(5000)], [0, 3, 10]);
        let wait = limit.spend("loud", at(5040));
        assert!(
            matches!(wait, Err(Refusal::OverRate(_, wait)) if wait == Duration::from_millis(60))
        );
    }
}
