//! Opening a log: empty, nearly full, and after a crash that left the most to scan.

mod support;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use criterion::SamplingMode;
use pmlog::Log;
use support::{BLOB, OneLane, RING};

/// What the log appends between two checkpoints.
const UNCHECKED: usize = 32 << 20;

fn time_of_opening(path: &Path, backlog: u64) -> Duration {
    let start = Instant::now();
    let log = Log::open(path, &OneLane::options()).expect("the log opens");
    let time = start.elapsed();
    assert_eq!(log.status().backlog().records, backlog);
    time
}

/// Appends `count` blobs to a new log, and takes the checkpoints back to before them.
fn crash(path: &Path, count: u64, payload: &[u8]) {
    let _ = std::fs::remove_file(path);
    let log = OneLane::open(path);
    let file = File::options().read(true).write(true).open(path).expect("the log is there");
    let status = log.log.status();
    let mut before_the_ring = vec![0; (status.size - status.capacity) as usize];
    file.read_exact_at(&mut before_the_ring, 0).expect("it can be read");
    log.append(count, payload);
    drop(log);
    file.write_all_at(&before_the_ring, 0).expect("it can be written");
}

fn main() {
    let (folder, payload) = (support::folder(), support::payload(BLOB));
    let (path, mut criterion) = (folder.path().join("log"), support::criterion());
    let mut group = criterion.benchmark_group(format!("open 1 GiB, {}", support::media()));
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    for (name, backlog) in [("empty", 0), ("nearly full", (RING / 10 * 9 / BLOB) as u64)] {
        OneLane::open(&path).append(backlog, &payload);
        group.bench_function(name, |it| {
            it.iter_custom(|count| (0..count).map(|_| time_of_opening(&path, backlog)).sum())
        });
    }
    let backlog = (UNCHECKED / BLOB) as u64;
    let after_a_crash = |_| {
        crash(&path, backlog, &payload);
        time_of_opening(&path, backlog)
    };
    group.bench_function("after a crash", |it| {
        it.iter_custom(|count| (0..count).map(after_a_crash).sum())
    });
}
