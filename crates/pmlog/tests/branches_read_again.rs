//! A branch lets a reader give records back and come for them later, in the ring and in the spill.
#![allow(clippy::unwrap_used, reason = "helpers of tests are tests too")]

use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use pmlog::{Branch, Cursor, Log, MediaKind, Options, Record};

const RECORDS: u8 = 12;

fn read_all(cursor: &mut Cursor, branch: Branch) -> Vec<Record> {
    let mut records = Vec::new();
    loop {
        match cursor.poll_read_branch(branch, &mut Context::from_waker(Waker::noop())) {
            Poll::Ready(record) => records.push(record.unwrap()),
            Poll::Pending if cursor.is_caught_up(branch) => return records,
            Poll::Pending => {}
        }
    }
}

fn numbers(records: &[Record]) -> Vec<u8> {
    records.iter().map(|record| record.payload()[0]).collect()
}

fn give_back_and_read_again(len: usize, is_spilled: bool) {
    let folder = tempfile::tempdir().unwrap();
    let options = Options::new().size(16 << 20).media(MediaKind::Emulated);
    let spill = tempfile::tempdir().unwrap();
    let log = Log::open(folder.path().join("log"), &options.spill(spill.path(), 1 << 30)).unwrap();
    let lane = log.lane("a").unwrap();
    for number in 0..RECORDS {
        let payload = vec![number; len];
        pollster::block_on(async { log.append(lane, b"", &[&payload]).await?.durable().await })
            .unwrap();
    }
    let deadline = Instant::now() + Duration::from_secs(60);
    while is_spilled && log.status().spilled().records < 4 {
        assert!(Instant::now() < deadline, "nothing was spilled");
        std::thread::sleep(Duration::from_millis(5));
    }

    let mut cursor = log.cursor(lane).unwrap();
    let mut records = read_all(&mut cursor, Branch::default());
    assert_eq!(records[2].is_in_ring(), !is_spilled);
    let branch = cursor.branch_at(&records[2]);
    let kept = records.remove(3);
    records.into_iter().for_each(|record| cursor.release(record));
    assert_eq!(log.status().backlog().records, 10, "the cursor passes no branch");

    let again = read_all(&mut cursor, branch);
    assert_eq!(numbers(&again), [2, 4, 5, 6, 7, 8, 9, 10, 11], "a loan is not lent twice");
    again.into_iter().for_each(|record| cursor.release(record));
    cursor.end_branch(branch);
    assert_eq!(log.status().backlog().records, 9, "the cursor passes no loan");
    cursor.release(kept);
    assert_eq!((log.status().backlog().records, log.status().damaged_records), (0, 0));
}

#[test]
fn a_branch_reads_released_records_again_from_the_ring() {
    give_back_and_read_again(1000, false);
}

#[test]
fn a_branch_reads_released_records_again_from_the_spill() {
    give_back_and_read_again(1_040_000, true);
}

#[test]
fn a_record_released_as_damaged_counts_once_though_a_branch_reads_it_again() {
    let folder = tempfile::tempdir().unwrap();
    let options = Options::new().size(16 << 20).media(MediaKind::Emulated);
    let log = &Log::open(folder.path().join("log"), &options).unwrap();
    let lane = log.lane("a").unwrap();
    let append = |number| async move { log.append(lane, b"", &[&[number]]).await?.durable().await };
    let ids = [0, 1, 2].map(|number| pollster::block_on(append(number)).unwrap());
    let mut cursor = log.cursor(lane).unwrap();
    let mut records = read_all(&mut cursor, Branch::default());
    let branch = cursor.branch_at(&records[0]);

    cursor.release_as_damaged(records.remove(1));
    let status = log.status();
    assert_eq!((status.damaged_records, status.lanes[0].cursor), (1, ids[0].position()));

    records.into_iter().for_each(|record| cursor.release(record));
    cursor.end_branch(Branch::default());
    read_all(&mut cursor, branch).into_iter().for_each(|record| cursor.release(record));
    let status = log.status();
    assert_eq!((status.damaged_records, status.lanes[0].cursor), (1, status.end));
}
