//! What the Criterion benchmarks share.
#![allow(dead_code, unreachable_pub, reason = "each benchmark uses its own part")]

use std::path::Path;
use std::time::Duration;

use criterion::Criterion;
use pmlog::{Cursor, Keyed, Lane, Log, MediaKind, NewRecord, Options};
use tempfile::TempDir;

pub const BLOB: usize = 245_760;
pub const SIZES: [usize; 3] = [256, 8 << 10, BLOB];
/// Far larger than any cache.
pub const RING: usize = 1 << 30;

pub fn criterion() -> Criterion {
    let brief = Criterion::default().sample_size(20).warm_up_time(Duration::from_millis(500));
    brief.measurement_time(Duration::from_secs(3)).configure_from_args()
}

/// In `$PMGATE_BENCH_DIR`, or else on tmpfs, which stands in for persistent memory and is not that.
pub fn folder() -> TempDir {
    let parent = std::env::var_os("PMGATE_BENCH_DIR").unwrap_or("/dev/shm".into());
    tempfile::tempdir_in(parent).expect("the folder is writable")
}

/// `emulated`, unless `$PMGATE_BENCH_MEDIA` says that the folder is on `dax`.
pub fn media() -> MediaKind {
    let is_dax = std::env::var_os("PMGATE_BENCH_MEDIA").is_some_and(|it| it == "dax");
    if is_dax { MediaKind::Dax } else { MediaKind::Emulated }
}

pub fn payload(len: usize) -> Vec<u8> {
    std::iter::repeat_with(|| fastrand::u8(..)).take(len).collect()
}

/// Adds up the times of `count` steps of `size` bytes, done in rounds that each fill at most half a ring.
pub fn in_rounds(count: u64, size: usize, time: impl FnMut(u64) -> Duration) -> Duration {
    let most = (RING / 2 / (size + 512)) as u64;
    (0..count).step_by(most as usize).map(|done| most.min(count - done)).map(time).sum()
}

/// A log with one lane.
pub struct OneLane {
    pub log: Log,
    lane: Lane,
    cursor: Cursor,
}

impl OneLane {
    pub fn options() -> Options {
        Options::new().size(RING as u64).media(media())
    }

    pub fn open(path: &Path) -> Self {
        let log = Log::open(path, &Self::options()).expect("the log opens");
        let lane = log.lane("bench").expect("it has room for a lane");
        Self { cursor: log.cursor(lane).expect("the lane is free"), log, lane }
    }

    /// Each is durable before the next begins.
    pub fn append(&self, count: u64, payload: &[u8]) {
        pollster::block_on(async {
            for _ in 0..count {
                let pending = self.log.append(self.lane, &[], &[payload]).await;
                pending.expect("there is room").durable().await.expect("the media works");
            }
        });
    }

    /// Appends `count` batches of `len` records. Each batch is durable before the next begins.
    pub fn append_batches(&self, count: u64, len: usize, payload: &[u8]) {
        let record =
            NewRecord { lane: self.lane, key: None, meta: &[], payload: &[payload], leave_free: 0 };
        let batch = vec![record; len];
        pollster::block_on(async {
            for _ in 0..count {
                let outcomes = self.log.append_batch(&batch).await.expect("there is room");
                assert_eq!(outcomes.len(), len, "the log takes the whole batch");
                for outcome in outcomes {
                    let Keyed::New(pending) = outcome else { unreachable!("no record has a key") };
                    pending.durable().await.expect("the media works");
                }
            }
        });
    }

    /// Reads, checks and releases every record.
    pub fn read_all(&mut self) {
        while let Some(record) = self.cursor.read().expect("the media works") {
            self.cursor.release(record);
        }
    }

    pub fn free_the_ring(&mut self) {
        self.read_all();
        self.log.checkpoint().expect("the media works");
    }
}

pub fn timed(work: impl FnOnce()) -> Duration {
    let start = std::time::Instant::now();
    work();
    start.elapsed()
}
