//! More writers than cores, and a reader for each lane, through many laps.
#![allow(clippy::unwrap_used, reason = "helpers of tests are tests too")]

use std::future::poll_fn;
use std::thread;

use pmlog::{AppendError, Log, MediaKind, Options};
use pollster::block_on;

const WRITERS: u8 = 8;
const EACH: u16 = 400;

fn payload(writer: u8, number: u16) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(u64::from(writer) << 16 | u64::from(number));
    let mut bytes = vec![0; random.usize(..100_000)];
    random.fill(&mut bytes);
    bytes
}

fn lap(media: MediaKind) {
    let folder = tempfile::tempdir().unwrap();
    let log =
        &Log::open(folder.path().join("log"), &Options::new().size(16 << 20).media(media)).unwrap();
    let lanes = [log.lane("even").unwrap(), log.lane("odd").unwrap()];
    thread::scope(|scope| {
        for writer in 0..WRITERS {
            scope.spawn(move || {
                for number in 0..EACH {
                    let lane = lanes[usize::from(writer % 2)];
                    let bytes = payload(writer, number);
                    let pending = loop {
                        match block_on(log.append(lane, &[writer], &[&bytes])) {
                            Err(AppendError::Full) => thread::yield_now(),
                            result => break result.unwrap(),
                        }
                    };
                    // Half of them do not wait, and so run into the bound on bytes in flight.
                    if writer < WRITERS / 2 {
                        block_on(pending.durable()).unwrap();
                    }
                }
            });
        }
        for lane in lanes {
            scope.spawn(move || {
                let mut cursor = log.cursor(lane).unwrap();
                let mut next = [0; WRITERS as usize];
                assert!(log.cursor(lane).is_none(), "a lane has one cursor");
                for _ in 0..u16::from(WRITERS / 2) * EACH {
                    let record = block_on(poll_fn(|context| cursor.poll_read(context))).unwrap();
                    let writer = record.meta()[0];
                    let number = &mut next[usize::from(record.meta()[0])];
                    assert!(record.payload() == payload(writer, *number));
                    *number += 1;
                    cursor.release(record);
                }
            });
        }
    });
    let status = log.status();
    assert_eq!((status.backlog().records, status.used, status.damaged_records), (0, 0, 0));
}

#[test]
fn many_writers_lap_the_ring_on_a_file() {
    lap(MediaKind::File);
}

#[test]
fn many_writers_lap_the_ring_on_emulated_media() {
    lap(MediaKind::Emulated);
}
