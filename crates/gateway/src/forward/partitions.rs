//! Which partitions may have more than one record in flight.
//!
//! A broker with no state for a producer takes any first sequence number. Were a second batch to
//! land after the first met a retriable error, the first would be reported as delivered though
//! the topic lacks it. So a partition gets one record at a time until this producer has an offset
//! from it, and again once the broker may have forgotten.

use std::time::{Duration, Instant};

use super::producer::partition_of;

/// Brokers forget a producer after a day by default, and are sometimes set to less.
const BROKER_MEMORY: Duration = Duration::from_secs(3600);

/// One producer's dealings with the partitions of its topic.
pub(super) struct Partitions {
    partitions: Vec<Partition>,
    /// With a message timeout a record can expire under later ones, so none may be under others.
    records_expire: bool,
}

#[derive(Clone, Default)]
struct Partition {
    in_flight: usize,
    confirmed_at: Option<Instant>,
}

impl Partitions {
    pub(super) fn new(records_expire: bool) -> Self {
        Self { partitions: Vec::new(), records_expire }
    }

    /// 0 until the brokers have said.
    pub(super) fn count(&self) -> usize {
        self.partitions.len()
    }

    pub(super) fn grow_to(&mut self, count: usize) {
        self.partitions.resize(count.max(self.count()), Partition::default());
    }

    /// The partition for `vehicle`. `None` if it must wait.
    pub(super) fn open_for(&self, vehicle: &str, now: Instant) -> Option<i32> {
        let number = partition_of(vehicle.as_bytes(), self.count());
        let partition = self.partitions.get(number as usize)?;
        let known = partition.confirmed_at.is_some_and(|at| now - at < BROKER_MEMORY);
        (partition.in_flight == 0 || (known && !self.records_expire)).then_some(number)
    }

    pub(super) fn enter(&mut self, number: i32) {
        self.partitions[number as usize].in_flight += 1;
    }

    pub(super) fn leave(&mut self, number: i32, confirmed_at: Option<Instant>) {
        let partition = &mut self.partitions[number as usize];
        partition.in_flight -= 1;
        partition.confirmed_at = confirmed_at;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_record_goes_alone_at_first_and_after_an_hour_of_silence() {
        let (mut partitions, start) = (Partitions::new(false), Instant::now());
        assert_eq!(partitions.open_for("TT0124", start), None);
        partitions.grow_to(15);
        let mut burst = |now, confirmed| {
            let sent: Vec<_> = (0..3)
                .map_while(|_| {
                    partitions.open_for("TT0124", now).inspect(|&to| partitions.enter(to))
                })
                .collect();
            sent.iter().for_each(|&partition| partitions.leave(partition, confirmed));
            sent
        };
        assert_eq!(burst(start, Some(start)), [10]);
        assert_eq!(burst(start, Some(start)), [10, 10, 10]);
        assert_eq!(burst(start + BROKER_MEMORY, None), [10]);
    }
}
