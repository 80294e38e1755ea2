//! The heaviest senders of the last minutes, in a table of fixed size.
//!
//! Each set of the table keeps its frequent items as Misra and Gries do: a vehicle that has no entry
//! wears down the lightest one, and takes its place when that is used up. So a vehicle that outweighs
//! the others of its set keeps its entry, and no count is ever too high.

use std::hash::{BuildHasher, RandomState};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::util::{lock, unix_millis};

const SETS: usize = 1024;
const WAYS: usize = 4;
/// A request costs the gateway about as much as this many bytes of its body.
const REQUEST_WEIGHT: u64 = 16 << 10;
/// The counts are of this period and the last one.
const PERIOD: Duration = Duration::from_secs(300);

/// What one vehicle has sent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SenderReport {
    /// Its id, or what a refused client has claimed.
    pub vehicle: String,
    /// The bytes of its accepted blobs.
    pub bytes: u64,
    /// Its requests and publishes.
    pub requests: u64,
    /// Those of them that were refused.
    pub refused: u64,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    bytes: u64,
    requests: u64,
    refused: u64,
}

#[derive(Default)]
struct Entry {
    vehicle: CompactString,
    weight: u64,
    present: Counts,
    past: Counts,
}

pub(crate) struct Senders {
    /// Keyed, so that nobody can choose names that push another out.
    hasher: RandomState,
    sets: Box<[Mutex<[Entry; WAYS]>]>,
    periods: Mutex<Periods>,
}

struct Periods {
    ends_at: Instant,
    /// When each began, in Unix milliseconds.
    present: u64,
    past: u64,
}

impl Default for Senders {
    fn default() -> Self {
        let now = unix_millis();
        Self {
            hasher: RandomState::new(),
            sets: (0..SETS).map(|_| Mutex::default()).collect(),
            periods: Periods { ends_at: Instant::now() + PERIOD, present: now, past: now }.into(),
        }
    }
}

impl Senders {
    pub(super) fn count(&self, vehicle: &str, bytes: u64, is_refused: bool) {
        let weight = bytes + REQUEST_WEIGHT;
        let mut set = lock(&self.sets[self.hasher.hash_one(vehicle) as usize % SETS]);
        let way = (0..WAYS).min_by_key(|&way| (set[way].vehicle != vehicle, set[way].weight));
        let entry = &mut set[way.unwrap_or(0)];
        if entry.vehicle == vehicle {
            entry.weight += weight;
        } else if entry.weight > weight {
            entry.weight -= weight;
            return;
        } else {
            *entry = Entry { vehicle: vehicle.into(), weight, ..Entry::default() };
        }
        entry.present.bytes += bytes;
        entry.present.requests += 1;
        entry.present.refused += u64::from(is_refused);
    }

    /// Forgets the past period, if the present one is over.
    pub(crate) fn age(&self, now: Instant) {
        let mut periods = lock(&self.periods);
        if now < periods.ends_at {
            return;
        }
        *periods = Periods { ends_at: now + PERIOD, present: unix_millis(), past: periods.present };
        for set in &self.sets {
            for entry in lock(set).iter_mut() {
                entry.past = std::mem::take(&mut entry.present);
                let Counts { bytes, requests, .. } = entry.past;
                entry.weight = entry.weight.min(bytes + requests * REQUEST_WEIGHT);
            }
        }
    }

    /// When the counts begin, in Unix milliseconds, and the vehicles in no order.
    pub(crate) fn all(&self) -> (u64, Vec<SenderReport>) {
        let periods = lock(&self.periods);
        let mut all = Vec::new();
        for set in &self.sets {
            all.extend(lock(set).iter().map(|Entry { vehicle, present, past, .. }| SenderReport {
                vehicle: vehicle.to_string(),
                bytes: present.bytes + past.bytes,
                requests: present.requests + past.requests,
                refused: present.refused + past.refused,
            }));
        }
        all.retain(|sender| sender.requests > 0);
        (periods.past, all)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_any_shape_stands_out_among_a_million_vehicles_until_it_is_past() {
        let senders = Senders::default();
        for number in 0..1_000_000 {
            senders.count(&number.to_string(), 240_000, false);
            if number % 10 == 0 {
                senders.count("tiny", 0, true);
            }
            if number % 100 == 0 {
                senders.count("huge", 1_000_000, false);
            }
        }
        let top = |of: fn(&SenderReport) -> u64| senders.all().1.into_iter().max_by_key(of);
        let tiny = top(|it| it.refused).unwrap();
        let huge = top(|it| it.bytes).unwrap();
        assert_eq!([&tiny.vehicle, &huge.vehicle], ["tiny", "huge"]);
        assert!((90_000..=100_000).contains(&tiny.requests), "{tiny:?}");
        assert!((9_000..=10_000).contains(&huge.requests), "{huge:?}");

        senders.age(Instant::now() + PERIOD);
        assert_eq!(top(|it| it.bytes), Some(huge));
        senders.age(Instant::now() + 2 * PERIOD);
        assert_eq!(top(|it| it.bytes), None);
    }
}
