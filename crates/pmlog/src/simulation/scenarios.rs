//! Single histories, written out, that a seeded workload meets too seldom or not at all.

use std::sync::Arc;
use std::task::{Poll, Waker};

use fastrand::Rng;
use pollster::block_on;

use super::check;
use super::device::{Device, Hardware, INDEX_BLOCKS, SLOTS};
use super::world::Shared;
use crate::create::write_empty_log;
use crate::format::{LogId, Superblock};
use crate::position::BLOCK;
use crate::ring::{Entering, Plan, Ring, Shape};
use crate::{Keyed, RecordId};

const SIZE: u64 = 64 * BLOCK;
const PAYLOAD: &[u8] = &[7; 1000];

fn formatted(hardware: Hardware, random: &mut Rng) -> Shared {
    let device = Device::new(hardware, SIZE as _, SIZE as _, random);
    let machine = Shared::new(device, random.fork(), check::check);
    let superblock = Superblock::new(LogId(1), 1, 1, BLOCK, INDEX_BLOCKS * BLOCK, SIZE);
    write_empty_log(&machine, &superblock).unwrap();
    machine
}

fn open(machine: &Shared, entering: Entering, random: &mut Rng) -> Ring {
    let plan = Plan { entering, ..check::plan(machine, None, random) };
    Ring::open(Box::new(machine.clone()), plan).unwrap()
}

/// Returns once the record is durable.
fn append(ring: &Ring, key: Option<&[u8]>) -> RecordId {
    let key = key.map(|key| ring.key(key, 1));
    let reservation = key.and_then(|key| block_on(ring.reserve(key, &[])).unwrap().ok());
    let lane = ring.lane("lane").unwrap();
    let shape = Shape {
        lane,
        keyed: key.is_some(),
        meta_len: 0,
        payload_len: PAYLOAD.len(),
        leave_free: 0,
    };
    let Poll::Ready(Ok(mut claim)) = ring.poll_claim(shape, Waker::noop()) else {
        panic!("the ring has room")
    };
    claim.fill(key.zip(reservation), &[], &[PAYLOAD]);
    let pending = claim.commit();
    if ring.area.commits_in_groups() {
        ring.commit_group(ring.sequencer.seal());
    }
    block_on(pending.durable()).unwrap()
}

/// The record that a repeat of `key` would be answered with.
fn first_with(ring: &Ring, key: &[u8]) -> Option<RecordId> {
    match block_on(ring.reserve(ring.key(key, 1), &[PAYLOAD])).unwrap() {
        Ok(_) => None,
        Err(Keyed::Duplicate(id)) => Some(id),
        Err(_) => panic!("the key is neither new nor a duplicate"),
    }
}

fn garble(machine: &Shared, record: RecordId, random: &mut Rng) {
    let payload = (SLOTS + INDEX_BLOCKS) * BLOCK + record.position().get() + 500;
    machine.lock().device.garble(payload..payload + 8, random);
}

/// A recovery enters a key, and the power fails while it pads the block of that key's record.
#[test]
fn no_key_outlives_its_record() {
    let random = &mut Rng::with_seed(0);
    let machine = formatted(Hardware::Sectors, random);
    let ring = open(&machine, Entering::IfQuick, random);
    let kept = append(&ring, Some(b"kept"));
    ring.checkpoint().unwrap();
    let lost = append(&ring, Some(b"lost"));
    ring.enter_keys();
    garble(&machine, lost, random);

    let ring = open(&machine, Entering::IfQuick, random);
    assert_eq!(ring.status().backlog().records, 1);
    assert_eq!([first_with(&ring, b"kept"), first_with(&ring, b"lost")], [Some(kept), None]);
}

#[test]
fn a_key_that_checkpoints_have_passed_survives_one_power_cut_after_another() {
    let random = &mut Rng::with_seed(0);
    let mut machine = formatted(Hardware::Sectors, random);
    let ring = open(&machine, Entering::OnlyIfOverdue, random);
    let first = append(&ring, Some(b"key"));
    for _ in 0..2 {
        append(&ring, None);
        ring.checkpoint().unwrap();
    }
    let hash = ring.key(b"key", 1).hash.to_le_bytes();
    for _ in 0..3 {
        let device = machine.lock().device.after_power_cut(random);
        let index = &device.visible[(SLOTS * BLOCK) as usize..][..(INDEX_BLOCKS * BLOCK) as usize];
        assert!(!index.chunks(64).any(|entry| entry.starts_with(&hash)), "it is entered");
        machine = Shared::new(device, random.fork(), check::check);
        let ring = open(&machine, Entering::OnlyIfOverdue, random);
        assert_eq!(first_with(&ring, b"key"), Some(first));
    }
}

/// No real device here can report an unsafe shutdown.
#[test]
fn an_unsafe_shutdown_has_the_whole_backlog_verified() {
    let folder = tempfile::tempdir().unwrap();
    let random = &mut Rng::with_seed(0);
    let machine = formatted(Hardware::CacheLines, random);
    let mut open = || {
        let plan =
            Plan { damage_dir: Some(folder.path().into()), ..check::plan(&machine, None, random) };
        Arc::new(Ring::open(Box::new(machine.clone()), plan).unwrap())
    };
    let set_aside = || std::fs::read_dir(&folder).unwrap().count();

    let ring = open();
    let record = append(&ring, None);
    ring.checkpoint().unwrap();
    garble(&machine, record, &mut Rng::with_seed(0));

    assert_eq!((open().status().unsafe_shutdown, set_aside()), (false, 0));
    machine.lock().device.unsafe_shutdowns += 1;
    assert_eq!((open().status().unsafe_shutdown, set_aside()), (true, 1));
    assert!(!open().status().unsafe_shutdown);
}
