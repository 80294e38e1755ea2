//! A history has all that the ring and the spill hold, and nothing that was overwritten.
#![allow(clippy::unwrap_used, reason = "helpers of tests are tests too")]

use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use pmlog::{
    AppendError, Cursor, History, Inspection, Lane, Log, MediaKind, NewRecord, Options, Past,
};
use pollster::block_on;

const MEDIA: [MediaKind; 2] = [MediaKind::Emulated, MediaKind::File];

fn open(folder: &Path, media: MediaKind, more: impl Fn(Options) -> Options) -> (Log, Lane) {
    let log = Log::open(folder.join("log"), &more(Options::new().size(16 << 20).media(media)));
    let log = log.unwrap();
    let lane = log.lane("lane").unwrap();
    (log, lane)
}

fn payload(number: u32) -> Vec<u8> {
    vec![number as u8; fastrand::Rng::with_seed(number.into()).usize(..200_000)]
}

fn number_of(past: &Past) -> u32 {
    u32::from_le_bytes(past.meta().try_into().unwrap())
}

/// With a cursor, each record is released at once.
fn append(log: &Log, lane: Lane, numbers: Range<u32>, mut cursor: Option<&mut Cursor>) {
    for number in numbers {
        let meta = number.to_le_bytes();
        let payload = payload(number);
        block_on(async { log.append(lane, &meta, &[&payload]).await?.durable().await }).unwrap();
        if let Some(cursor) = &mut cursor {
            let record = cursor.read().unwrap().unwrap();
            cursor.release(record);
        }
    }
}

/// Checks each payload too.
fn numbers(history: &mut History<'_>) -> Vec<u32> {
    let next = || {
        let number = number_of(&history.read().unwrap()?);
        assert!(history.payload().unwrap() == Some(payload(number)), "record {number}");
        Some(number)
    };
    std::iter::from_fn(next).collect()
}

#[test]
fn a_history_has_the_last_lap_in_any_number_of_parts_and_on_a_stopped_log() {
    for media in MEDIA {
        let folder = tempfile::tempdir().unwrap();
        let (log, lane) = open(folder.path(), media, |it| it);
        append(&log, lane, 0..400, log.cursor(lane).as_mut());
        let mut history = log.history();
        let all = numbers(&mut history);
        assert_eq!(all, Vec::from_iter(all[0]..400));
        let unbroken = history.unbroken();
        assert_eq!(unbroken.end, log.status().end);
        assert!(unbroken.end - unbroken.start > log.status().capacity - 210_000);
        for count in [1, 7, 500] {
            let parts = log.history().split(count);
            assert_eq!(Vec::from_iter(parts.into_iter().flat_map(|mut it| numbers(&mut it))), all);
        }
        drop(log);
        let stopped = Inspection::open(folder.path().join("log"), folder.path()).unwrap();
        assert_eq!(numbers(&mut stopped.history()), all);
    }
}

#[test]
fn a_reader_that_is_lapped_gets_no_overwritten_record_and_finds_the_backlog_in_the_spill() {
    for media in MEDIA {
        let folder = tempfile::tempdir().unwrap();
        let (log, lane) = open(folder.path(), media, |it| it.spill(folder.path(), 1 << 30));
        append(&log, lane, 0..20, log.cursor(lane).as_mut());
        append(&log, lane, 20..100, None);
        let mut history = log.history();
        assert_eq!(number_of(&history.read().unwrap().unwrap()), 0);
        append(&log, lane, 100..400, None);
        assert_eq!(history.payload().unwrap(), None);
        assert_eq!(numbers(&mut history), Vec::from_iter(20..100));
        for count in [1, 5] {
            let parts = log.history().split(count).into_iter();
            assert!(parts.flat_map(|mut it| numbers(&mut it)).eq(20..400));
        }
    }
}

#[test]
fn a_reader_at_the_heels_of_a_writer_never_sees_a_torn_record() {
    for media in MEDIA {
        let folder = tempfile::tempdir().unwrap();
        let (log, lane) = open(folder.path(), media, |it| it);
        let is_done = AtomicBool::new(false);
        thread::scope(|scope| {
            scope.spawn(|| {
                append(&log, lane, 0..1500, log.cursor(lane).as_mut());
                is_done.store(true, Ordering::Relaxed);
            });
            let mut whole = 0;
            while whole == 0 || !is_done.load(Ordering::Relaxed) {
                let mut history = log.history();
                let Some(oldest) = history.read().unwrap() else { continue };
                let number = number_of(&oldest);
                assert_eq!(oldest.payload_len(), payload(number).len() as u64);
                if let Some(bytes) = history.payload().unwrap() {
                    assert!(bytes == payload(number));
                    whole += 1;
                }
            }
        });
    }
}

#[test]
fn a_cursor_that_has_moved_back_keeps_its_records_through_a_full_ring_and_a_restart() {
    for media in MEDIA {
        let folder = tempfile::tempdir().unwrap();
        let (log, lane) = open(folder.path(), media, |it| it);
        let mut cursor = log.cursor(lane).unwrap();
        append(&log, lane, 0..1, Some(&mut cursor));
        let overwritten = log.history().read().unwrap().unwrap();
        append(&log, lane, 1..300, Some(&mut cursor));
        let oldest = log.history().read().unwrap().unwrap();
        assert!(!cursor.move_back(&overwritten, 0).unwrap());
        assert!(!cursor.move_back(&oldest, 1 << 20).unwrap());
        assert!(cursor.move_back(&oldest, 0).unwrap());
        assert!(matches!(log.check_room(500_000), Err(AppendError::Full)));
        drop((cursor, log));

        let (log, lane) = open(folder.path(), media, |it| it);
        let mut cursor = log.cursor(lane).unwrap();
        for number in number_of(&oldest)..300 {
            assert!(cursor.read().unwrap().unwrap().payload() == payload(number));
        }
        assert_eq!(log.status().damaged_records, 0);
    }
}

#[test]
fn a_resizing_breaks_the_history_where_records_have_moved() {
    let folder = tempfile::tempdir().unwrap();
    let (log, lane) = open(folder.path(), MediaKind::Emulated, |it| it);
    append(&log, lane, 0..200, log.cursor(lane).as_mut());
    drop(log);
    let (log, lane) = open(folder.path(), MediaKind::Emulated, |it| it.size(32 << 20));
    let resized_at = log.status().end;
    append(&log, lane, 200..210, None);
    let mut history = log.history();
    while history.read().unwrap().is_some() {}
    assert_eq!(history.unbroken(), resized_at..log.status().end);
}

#[test]
fn room_that_others_leave_free_takes_a_record_larger_than_the_open_allowed() {
    for media in MEDIA {
        let folder = tempfile::tempdir().unwrap();
        let (log, lane) = open(folder.path(), media, |it| it.record_ceiling(2 << 20));
        let offer = |len: usize, leave_free| {
            let payload = &[&vec![7; len][..]];
            let record = NewRecord { lane, key: None, meta: b"", payload, leave_free };
            block_on(log.append_record(record)).map(drop)
        };
        while offer(100_000, 3 << 20).is_ok() {}
        assert!(matches!(log.check_room_leaving(100_000, 3 << 20), Err(AppendError::Full)));
        assert!(matches!(offer(2 << 20, 0), Err(AppendError::TooLarge { .. })));
        assert!(matches!(log.raise_max_record(3 << 20), Err(AppendError::TooLarge { .. })));
        log.raise_max_record(2 << 20).unwrap();
        offer(2 << 20, 0).unwrap();
    }
}
