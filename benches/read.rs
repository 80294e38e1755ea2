//! A cursor reads records in place, checks their checksums and releases them.

mod support;

use criterion::Throughput;
use support::{OneLane, SIZES, in_rounds, timed};

fn main() {
    let folder = support::folder();
    let (mut log, mut criterion) =
        (OneLane::open(&folder.path().join("log")), support::criterion());
    let mut group = criterion.benchmark_group(format!("read, {}", support::media()));
    for payload in &SIZES.map(support::payload) {
        let mut time = |batch| {
            log.append(batch, payload);
            let time = timed(|| log.read_all());
            log.free_the_ring();
            time
        };
        group.throughput(Throughput::Bytes(payload.len() as u64));
        group.bench_function(format!("{} B", payload.len()), |it| {
            it.iter_custom(|count| in_rounds(count, payload.len(), &mut time))
        });
    }
}
