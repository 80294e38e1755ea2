//! Counting on the hot path. Each thread adds to cache lines of its own, and a reader sums them.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

const SHARDS: usize = 32;

/// How many messages standard error did not take. Whoever writes the messages counts them here.
pub static DROPPED_LOG_LINES: AtomicU64 = AtomicU64::new(0);

#[repr(align(128))]
struct Shard<const N: usize>([AtomicU64; N]);

/// `N` counters.
pub(crate) struct Counters<const N: usize>(Box<[Shard<N>]>);

impl<const N: usize> Default for Counters<N> {
    fn default() -> Self {
        Self((0..SHARDS).map(|_| Shard(std::array::from_fn(|_| AtomicU64::new(0)))).collect())
    }
}

impl<const N: usize> Counters<N> {
    pub(crate) fn add(&self, counter: usize, amount: u64) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static SHARD: usize = THREADS.fetch_add(1, Relaxed) % SHARDS);
        self.0[SHARD.with(|shard| *shard)].0[counter].fetch_add(amount, Relaxed);
    }

    pub(crate) fn read(&self) -> [u64; N] {
        std::array::from_fn(|counter| {
            self.0.iter().map(|shard| shard.0[counter].load(Relaxed)).sum()
        })
    }
}

/// The upper bounds of a histogram's buckets, in microseconds.
pub(crate) type Bounds = [u64; 15];

pub(crate) struct Histogram {
    bounds: &'static Bounds,
    /// One for each bound, one for what is beyond them, and the sum.
    counters: Counters<17>,
}

impl Histogram {
    pub(crate) fn new(bounds: &'static Bounds) -> Self {
        Self { bounds, counters: Counters::default() }
    }

    pub(crate) fn record(&self, time: Duration) {
        let micros = time.as_micros() as u64;
        self.counters.add(self.bounds.partition_point(|&bound| bound < micros), 1);
        self.counters.add(self.bounds.len() + 1, micros);
    }

    /// The sum in seconds, and each bucket's bound in seconds with its own count.
    pub(crate) fn read(&self) -> (f64, Vec<(f64, u64)>) {
        let [counts @ .., sum] = self.counters.read();
        let bounds = self.bounds.iter().map(|&micros| micros as f64 / 1e6).chain([f64::MAX]);
        (sum as f64 / 1e6, bounds.zip(counts).collect())
    }
}
