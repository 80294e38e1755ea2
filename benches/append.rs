//! One thread appends to a log, checksum included, against PMDK with none.
//!
//! Criterion runs one side after the other, and a machine drifts. So with `--ratios` the sides take
//! turns instead, and their times are printed as JSON for `scripts/bench`.

#[path = "support/pmdk.rs"]
mod pmdk;
mod support;

use std::time::Duration;

use criterion::Throughput;
use pmlog::MediaKind;
use serde_json::{Value, json};
use support::{OneLane, SIZES, in_batches, timed};

const TURNS: usize = 15;

fn time(log: &mut OneLane, count: u64, payload: &[u8]) -> Duration {
    in_batches(count, payload.len(), |batch| {
        let time = timed(|| log.append(batch, payload));
        log.free_the_ring();
        time
    })
}

fn take_turns(
    log: &mut OneLane,
    size: usize,
    against: &str,
    mut theirs: impl FnMut(u64, &[u8]) -> Duration,
) -> Value {
    let (payload, count) = (support::payload(size), (1 << 30) / (size as u64 + 4096));
    let turns: [_; TURNS] = std::array::from_fn(|turn| {
        let early = (turn % 2 == 1).then(|| theirs(count, &payload));
        [time(log, count, &payload), early.unwrap_or_else(|| theirs(count, &payload))]
    });
    let [ours, theirs] =
        [0, 1].map(|side| turns.map(|turn| turn[side].as_nanos() as f64 / count as f64));
    json!({ "size": size, "against": against, "append_ns": ours, "against_ns": theirs })
}

fn main() {
    if support::media() == MediaKind::Emulated {
        #[allow(unsafe_code)]
        // SAFETY: this is the only thread.
        unsafe {
            pmdk::emulate();
        }
    }
    let folder = support::folder();
    let mut memcpy = pmdk::Memcpy::new(folder.path()).expect("libpmem2 is installed");
    let mut pmemlog = pmdk::PmemLog::new(folder.path()).expect("libpmemlog is installed");
    let mut log = OneLane::open(&folder.path().join("log"));

    if std::env::args().any(|argument| argument == "--ratios") {
        let mut rows = Vec::new();
        for size in SIZES {
            rows.push(take_turns(&mut log, size, "pmem2_memcpy", |n, it| memcpy.time(n, it)));
        }
        for size in [256, 512, 1024] {
            rows.push(take_turns(&mut log, size, "libpmemlog", |n, it| pmemlog.time(n, it)));
        }
        return println!("{}", json!({ "method": log.log.media().method, "rows": rows }));
    }

    let mut criterion = support::criterion();
    for payload in &SIZES.map(support::payload) {
        let mut group =
            criterion.benchmark_group(format!("append {} B, {}", payload.len(), support::media()));
        group.throughput(Throughput::Bytes(payload.len() as u64));
        group.bench_function("pmlog", |it| it.iter_custom(|n| time(&mut log, n, payload)));
        group.bench_function("pmem2_memcpy", |it| it.iter_custom(|n| memcpy.time(n, payload)));
        group.bench_function("libpmemlog", |it| it.iter_custom(|n| pmemlog.time(n, payload)));
    }
}
