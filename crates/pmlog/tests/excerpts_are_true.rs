//! Excerpts are taken while appends lap the ring, and stand in for the spill that overflows to them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::thread;

use pmlog::{
    AppendError, Excerpt, ExcerptName, Fetched, Lane, Log, MediaKind, Options, Overflow, ReadError,
};

const RING: u64 = 16 << 20;
const SPILL: u64 = 4 << 20;
const COUNT: u64 = 1500;

/// By their lanes and the ordinals at which they end.
#[derive(Default)]
struct Shelf(Mutex<BTreeMap<(usize, u64), Excerpt>>);

impl Shelf {
    fn at_or_after(&self, lane: usize, ordinal: u64) -> Option<Excerpt> {
        let excerpts = self.0.lock().expect("no test panics under the lock");
        excerpts.range((lane, ordinal + 1)..(lane + 1, 0)).next().map(|(_, it)| it.clone())
    }

    fn put(&self, excerpt: Excerpt) {
        let key = (excerpt.name().lane(), excerpt.name().ordinals().end);
        self.0.lock().expect("as above").insert(key, excerpt);
    }
}

impl Overflow for Shelf {
    fn has(&self, lane: usize, ordinals: Range<u64>) -> bool {
        self.at_or_after(lane, ordinals.end - 1).is_some()
    }

    fn fetch(&self, lane: usize, ordinal: u64, _: &Waker) -> Fetched {
        match self.at_or_after(lane, ordinal) {
            Some(it) if it.name().ordinals().contains(&ordinal) => Fetched::Excerpt(it),
            next => Fetched::Missing(next.map_or(u64::MAX, |it| it.name().ordinals().start)),
        }
    }
}

fn payload_of(lane: usize, ordinal: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(2 * ordinal + lane as u64);
    let mut payload = vec![0; random.usize(1..80_000)];
    random.fill(&mut payload);
    payload
}

fn open(folder: &Path, media: MediaKind) -> (Log, [Lane; 2]) {
    std::fs::create_dir_all(folder.join("spill")).expect("the folder is writable");
    let options = Options::new().size(RING).media(media).spill(folder.join("spill"), SPILL);
    let log = Log::open(folder.join("log"), &options.expect_overflow(true)).expect("the log opens");
    let lanes = ["a", "b"].map(|name| log.lane(name).expect("it has room for a lane"));
    (log, lanes)
}

fn append(log: &Log, lane: Lane, payload: &[u8]) {
    let append = || {
        pollster::block_on(async { log.append(lane, b"meta", &[payload]).await?.durable().await })
    };
    while let Err(error) = append() {
        assert!(matches!(error, AppendError::Full), "{error}");
        thread::yield_now();
    }
}

/// Fills a log with several times what its ring and its spill hold.
fn overflow(folder: &Path, media: MediaKind) -> Arc<Shelf> {
    let (log, lanes) = open(folder, media);
    let shelf = Arc::new(Shelf::default());
    log.set_overflow(Arc::clone(&shelf) as _);
    thread::scope(|scope| {
        for (number, lane) in lanes.into_iter().enumerate() {
            let log = &log;
            let shelf = &shelf;
            scope.spawn(move || {
                (0..COUNT).for_each(|it| append(log, lane, &payload_of(number, it)))
            });
            scope.spawn(move || {
                let mut last = None::<ExcerptName>;
                while last.is_none_or(|it| it.ordinals().end < COUNT) {
                    let Some(excerpt) = log.excerpt(lane, last, 300_000).expect("it reads") else {
                        thread::yield_now();
                        continue;
                    };
                    assert_eq!(
                        excerpt.name().ordinals().start,
                        last.map_or(0, |it| it.ordinals().end)
                    );
                    assert!(log.wrote(excerpt.name()));
                    last = Some(excerpt.name());
                    shelf.put(excerpt);
                }
            });
        }
    });
    assert!(log.status().spill_used <= SPILL && log.status().backlog().bytes > 5 * (RING + SPILL));
    shelf
}

#[test]
fn cursors_read_every_record_back_from_the_overflow_after_a_reopening() {
    for media in [MediaKind::Emulated, MediaKind::File] {
        let folder = tempfile::tempdir().unwrap();
        let shelf = overflow(folder.path(), media);
        let (log, lanes) = open(folder.path(), media);
        log.set_overflow(shelf);
        for (number, lane) in lanes.into_iter().enumerate() {
            let mut cursor = log.cursor(lane).unwrap();
            for ordinal in 0..COUNT {
                let record = cursor.read().unwrap().unwrap();
                assert!(
                    record.ordinal() == ordinal && record.payload() == payload_of(number, ordinal)
                );
                cursor.release(record);
            }
        }
        assert_eq!((log.status().backlog().records, log.status().damaged_records), (0, 0));
    }
}

#[test]
fn without_its_overflow_a_lane_stops_and_passes_nothing() {
    let folder = tempfile::tempdir().unwrap();
    overflow(folder.path(), MediaKind::Emulated);
    let (log, lanes) = open(folder.path(), MediaKind::Emulated);
    let mut cursor = log.cursor(lanes[0]).unwrap();
    let error = loop {
        match cursor.read() {
            Ok(record) => cursor.release(record.expect("some records are only in the overflow")),
            Err(error) => break error,
        }
    };
    assert!(matches!(error, ReadError::Spill(_)), "{error}");
    assert_eq!(log.status().damaged_records, 0);
}

#[test]
fn damage_to_an_excerpt_yields_no_wrong_record() {
    let folder = tempfile::tempdir().unwrap();
    let (log, [lane, _]) = open(folder.path(), MediaKind::Emulated);
    (0..8).for_each(|ordinal| append(&log, lane, &[ordinal; 300]));
    let whole = log.excerpt(lane, None, u64::MAX).unwrap().unwrap();
    let ordinals_in = |bytes: Vec<u8>| {
        let excerpt = Excerpt::new(whole.name(), bytes.into());
        let mut offset = 0;
        let mut count = 0;
        while let Some(record) = excerpt.read(&mut offset).and_then(|it| it.to_record()) {
            assert_eq!(
                (record.meta(), record.payload()),
                (&b"meta"[..], &[record.ordinal() as u8; 300][..])
            );
            count += 1;
        }
        count
    };
    assert_eq!(ordinals_in(whole.bytes().to_vec()), 8);
    for at in 0..whole.bytes().len() {
        let mut flipped = whole.bytes().to_vec();
        flipped[at] ^= 0x80;
        assert!(
            if at < 512 { ordinals_in(flipped) == 0 } else { ordinals_in(flipped) >= 7 },
            "at {at}"
        );
        assert!(ordinals_in(whole.bytes()[..at].to_vec()) >= at.saturating_sub(512) / 512);
    }
}

#[test]
fn a_restored_log_knows_what_its_later_self_has_written() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("log");
    let backup = folder.path().join("backup");
    let run = |payload: &[u8]| {
        let (log, [lane, _]) = open(folder.path(), MediaKind::File);
        let before = log.bookmark_end();
        append(&log, lane, payload);
        (before, log.bookmark_end(), log.excerpt(lane, None, u64::MAX).unwrap().unwrap().name())
    };
    let (empty, first_end, first) = run(b"first");
    std::fs::copy(&path, &backup).unwrap();
    let (later_start, later_end, later) = run(b"later");
    std::fs::rename(&backup, &path).unwrap();
    run(b"other");

    let (log, _) = open(folder.path(), MediaKind::File);
    let passed = [empty, first_end, later_start, later_end].map(|end| log.has_passed(&end));
    assert_eq!(
        (passed, log.wrote(first), log.wrote(later)),
        ([true, true, false, false], true, false)
    );
}
