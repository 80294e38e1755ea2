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
use support::{OneLane, SIZES, in_rounds, timed};

const TURNS: usize = 15;
const SMALL_SIZES: [usize; 3] = [256, 512, 1024];
/// The gateway's pipeline ends a batch at 64 KiB, which is this many records of 1 KiB. Smaller
/// records fill longer batches there.
const BATCH: usize = 64;

/// Times `count` calls that each append `batch` records.
fn time(log: &mut OneLane, count: u64, batch: usize, payload: &[u8]) -> Duration {
    // A record takes up to 256 bytes of the ring beside its payload.
    in_rounds(count, batch * (payload.len() + 256), |calls| {
        let time = timed(|| match batch {
            1 => log.append(calls, payload),
            _ => log.append_batches(calls, batch, payload),
        });
        log.free_the_ring();
        time
    })
}

/// One row of `--ratios`. `theirs` is given the number of records to append in a turn.
fn take_turns(
    log: &mut OneLane,
    size: usize,
    batch: usize,
    against: &str,
    mut theirs: impl FnMut(u64, &[u8]) -> Duration,
) -> Value {
    let payload = support::payload(size);
    let calls = (1 << 30) / (size as u64 + 4096) / batch as u64;
    let records = calls * batch as u64;
    let turns: [_; TURNS] = std::array::from_fn(|turn| {
        let early = (turn % 2 == 1).then(|| theirs(records, &payload));
        [time(log, calls, batch, &payload), early.unwrap_or_else(|| theirs(records, &payload))]
    });
    let nanos = |side: usize| turns.map(|turn| turn[side].as_nanos() as f64 / records as f64);
    json!({
        "size": size,
        "batch": batch,
        "against": against,
        "append_ns": nanos(0),
        "against_ns": nanos(1),
    })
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
            rows.push(take_turns(&mut log, size, 1, "pmem2_memcpy", |n, it| memcpy.time(n, it)));
        }
        for batch in [1, BATCH] {
            for size in SMALL_SIZES {
                let one_at_a_time = |records, payload: &[u8]| pmemlog.time(records, payload);
                rows.push(take_turns(&mut log, size, batch, "libpmemlog", one_at_a_time));
            }
        }
        for size in SMALL_SIZES {
            let batched = |records, payload: &[u8]| {
                pmemlog.time_batches(records / BATCH as u64, BATCH, payload)
            };
            rows.push(take_turns(&mut log, size, BATCH, "pmemlog_appendv", batched));
        }
        return println!("{}", json!({ "method": log.log.media().method, "rows": rows }));
    }

    let mut criterion = support::criterion();
    for payload in &SIZES.map(support::payload) {
        let mut group =
            criterion.benchmark_group(format!("append {} B, {}", payload.len(), support::media()));
        group.throughput(Throughput::Bytes(payload.len() as u64));
        group.bench_function("pmlog", |it| it.iter_custom(|n| time(&mut log, n, 1, payload)));
        group.bench_function("pmem2_memcpy", |it| it.iter_custom(|n| memcpy.time(n, payload)));
        group.bench_function("libpmemlog", |it| it.iter_custom(|n| pmemlog.time(n, payload)));
    }
}
