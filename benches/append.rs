//! One thread appends to a log on `emulated`, checksum included, against `pmem2_memcpy` with none.
#![allow(unsafe_code, reason = "the baseline is a C library")]

mod support;

use std::ffi::{c_int, c_uint, c_void};
use std::os::fd::AsRawFd;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput};
use pmlog::{Cursor, Lane, Log, MediaKind, Options};
use support::{BLOB, median, memory_folder, verdict};

/// Far larger than any cache.
const RING: usize = 1 << 30;
const TURNS: usize = 15;

struct Appender {
    log: Log,
    lane: Lane,
    cursor: Cursor,
}

impl Appender {
    fn new(folder: &std::path::Path) -> Self {
        let options = Options::new().size(RING as u64).media(MediaKind::Emulated);
        let log = Log::open(folder.join("log"), &options).expect("the log opens");
        let lane = log.lane("bench").expect("it has room for a lane");
        Self { cursor: log.cursor(lane).expect("the lane is free"), log, lane }
    }

    /// The time of `count` appends, without that of emptying the ring between them.
    fn time(&mut self, count: u64, payload: &[u8]) -> Duration {
        let batch = (RING / 2 / (payload.len() + 512)) as u64;
        let batches = (0..count).step_by(batch as usize).map(|done| batch.min(count - done));
        let times = batches.map(|batch| {
            let start = Instant::now();
            pollster::block_on(async {
                for _ in 0..batch {
                    let pending = self.log.append(self.lane, &[], &[payload]).await;
                    pending.expect("there is room").durable().await.expect("the media is sound");
                }
            });
            let time = start.elapsed();
            while let Some(record) = self.cursor.read().expect("the media is sound") {
                self.cursor.release(record);
            }
            self.log.checkpoint().expect("the media is sound");
            time
        });
        times.sum()
    }
}

type Handle = *mut c_void;
type Memcpy = unsafe extern "C" fn(*mut u8, *const u8, usize, c_uint) -> *mut u8;

/// A ring of `pmem2_memcpy` calls, each of which flushes and fences.
struct Baseline {
    memcpy: Memcpy,
    ring: *mut u8,
    offset: usize,
    _library: libloading::Library,
}

impl Baseline {
    fn new(folder: &std::path::Path) -> Result<Self, Box<dyn std::error::Error>> {
        const CACHE_LINE: c_int = 1;
        let file = tempfile::tempfile_in(folder)?;
        file.set_len(RING as u64)?;
        let (mut source, mut config, mut map) = (null_mut(), null_mut(), null_mut());
        // SAFETY: no other thread exists yet, the signatures are those of `libpmem2/base.h`, and
        // each result is checked before its handle is used.
        unsafe {
            std::env::set_var("PMEM2_FORCE_GRANULARITY", "CACHE_LINE");
            let library = libloading::Library::new("libpmem2.so.1")?;
            macro_rules! call {
                ($name:literal($($value:expr => $kind:ty),*) -> $result:ty) => {
                    library.get::<unsafe extern "C" fn($($kind),*) -> $result>($name)?($($value),*)
                };
            }
            assert_eq!(
                call!(b"pmem2_source_from_fd"(&mut source => *mut Handle, file.as_raw_fd() => c_int) -> c_int),
                0
            );
            assert_eq!(call!(b"pmem2_config_new"(&mut config => *mut Handle) -> c_int), 0);
            assert_eq!(
                call!(b"pmem2_config_set_required_store_granularity"(config => Handle, CACHE_LINE => c_int) -> c_int),
                0
            );
            assert_eq!(
                call!(b"pmem2_map_new"(&mut map => *mut Handle, config => Handle, source => Handle) -> c_int),
                0
            );
            let ring = call!(b"pmem2_map_get_address"(map => Handle) -> *mut u8);
            let memcpy = call!(b"pmem2_get_memcpy_fn"(map => Handle) -> Memcpy);
            ring.write_bytes(0, RING);
            Ok(Self { memcpy, ring, offset: 0, _library: library })
        }
    }

    fn time(&mut self, count: u64, payload: &[u8]) -> Duration {
        let start = Instant::now();
        for _ in 0..count {
            if self.offset + payload.len() > RING {
                self.offset = 0;
            }
            // SAFETY: the payload fits in the mapping at this offset.
            unsafe {
                (self.memcpy)(self.ring.add(self.offset), payload.as_ptr(), payload.len(), 0)
            };
            self.offset += payload.len().next_multiple_of(256);
        }
        start.elapsed()
    }
}

fn main() {
    let folder = memory_folder();
    let mut baseline = Baseline::new(folder.path()).expect("libpmem2 is installed");
    let mut appender = Appender::new(folder.path());
    let mut payload = vec![0; BLOB];
    fastrand::fill(&mut payload);

    let mut criterion =
        Criterion::default().measurement_time(Duration::from_secs(3)).configure_from_args();
    for size in [256, 8 << 10, BLOB] {
        let payload = &payload[..size];
        let mut group = criterion.benchmark_group(format!("{size} bytes"));
        group.throughput(Throughput::Bytes(size as u64)).warm_up_time(Duration::from_millis(500));
        group.bench_function("append", |it| it.iter_custom(|count| appender.time(count, payload)));
        group.bench_function("pmem2_memcpy", |it| {
            it.iter_custom(|count| baseline.time(count, payload))
        });
    }

    // Criterion runs one after the other, and the machine drifts. So the ratio comes from turns.
    let micros = |time: Duration| time.as_secs_f64() * 1e6 / 8000.0;
    let turns = [(); TURNS]
        .map(|()| [appender.time(8000, &payload), baseline.time(8000, &payload)].map(micros));
    let [ours, theirs] = [0, 1].map(|side| median(turns.map(|turn| turn[side])));
    println!("Emulated media on tmpfs, not persistent memory: {}", appender.log.media().method);
    println!("240 KiB, medians of {TURNS} turns: append {ours:.1} µs, pmem2_memcpy {theirs:.1} µs");
    verdict(
        "rate of append / rate of pmem2_memcpy",
        theirs / ours,
        "0.55 or more",
        theirs / ours >= 0.55,
    );
}
