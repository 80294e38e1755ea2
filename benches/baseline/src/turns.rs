//! What the producers share: each line of input asks for a turn, and a line of JSON gives its cost.

use std::time::{Duration, Instant};

use anyhow::Context;
use rustix::time::{ClockId, clock_gettime};

/// The cost of a turn's timed part.
pub(crate) struct Cost {
    elapsed: Duration,
    /// Of all threads.
    cpu: Duration,
}

impl Cost {
    pub(crate) fn of(work: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<Self> {
        let cpu_before = process_cpu()?;
        let start = Instant::now();
        work()?;
        Ok(Self { elapsed: start.elapsed(), cpu: process_cpu()? - cpu_before })
    }
}

fn process_cpu() -> anyhow::Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

/// Calls `turn` with the number of blobs on each line of standard input, until the input ends.
pub(crate) fn take(mut turn: impl FnMut(usize) -> anyhow::Result<Cost>) -> anyhow::Result<()> {
    for line in std::io::stdin().lines() {
        let line = line?;
        let blobs: std::num::NonZeroUsize =
            line.parse().with_context(|| format!("{line:?} is not a number of blobs"))?;
        let cost = turn(blobs.get())?;
        let rate = blobs.get() as f64 / cost.elapsed.as_secs_f64();
        let cpu_us = cost.cpu.as_secs_f64() * 1e6 / blobs.get() as f64;
        println!(r#"{{"blobs_per_second": {rate}, "cpu_us": {cpu_us}}}"#);
    }
    Ok(())
}

/// The key that `pmgate load` gives a vehicle.
pub(crate) fn key(vehicle: usize) -> String {
    format!("car-{vehicle:06}")
}
