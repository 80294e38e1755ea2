//! A power-failure simulator under the production code of appending and recovery.
//!
//! A kill keeps the CPU's caches and the page cache, so it cannot find a missing flush. Here a
//! [`device`] knows what is durable. A seeded [`workload`] drives the log on it; at every step
//! the [`world`] cuts the power on a copy, and [`check`] recovers that and compares it with the
//! [`promises`] made so far.
//!
//! `PMLOG_CRASH_STATES` sets the length of the run, and `PMLOG_SEED` plays one history.

mod check;
mod device;
mod folder;
mod media;
mod promises;
mod workload;
mod world;

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Arc;
use std::task::Waker;

use crate::format::{LogId, Superblock};
use crate::position::BLOCK;
use crate::ring::{self, Plan, Ring};
use device::{Device, Hardware};
use workload::play;
use world::Shared;

fn number_from(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.replace('_', "").parse().expect("a number"))
}

/// Past the test runner, which would keep it to itself.
fn announce(line: String) {
    writeln!(std::io::stderr(), "{line}").expect("standard error is open");
}

#[test]
fn every_crash_keeps_every_promise() {
    let (only_seed, mut states, mut histories) = (number_from("PMLOG_SEED"), 0, 0);
    let wanted =
        if only_seed.is_some() { 1 } else { number_from("PMLOG_CRASH_STATES").unwrap_or(200_000) };
    while states < wanted {
        let seed = only_seed.unwrap_or(histories);
        let repeat = format!("repeat it with PMLOG_SEED={seed}");
        let machine =
            std::panic::catch_unwind(|| play(seed, None)).unwrap_or_else(|_| panic!("{repeat}"));
        let world = machine.lock();
        if let Some(violation) = &world.violation {
            panic!("on {:?}, {violation}; {repeat}", world.device.hardware);
        }
        (states, histories) = (states + world.crash_states, histories + 1);
    }
    announce(format!("checked {states} crash states of {histories} histories"));
}

/// In this history the power fails while recovery pads a block that ends in a keyed record.
#[test]
fn no_key_outlives_its_record() {
    assert_eq!(play(1478, None).lock().violation, None);
}

#[test]
fn every_flush_fence_and_sync_is_missed_when_left_out() {
    let sites: BTreeSet<_> =
        (0..30).flat_map(|seed| play(seed, None).lock().sites.clone()).collect();
    assert!(sites.len() >= 30, "the workload reaches only {sites:?}");
    let fails = |seed, left_out| play(seed, left_out).lock().violation.is_some();
    let is_caught = |site| (0..300).any(|seed| fails(seed, Some(site)) && !fails(seed, None));
    let unnoticed: Vec<_> =
        sites.iter().filter(|&&site| !is_caught(site)).map(|it| it.to_string()).collect();
    assert!(unnoticed.is_empty(), "needless, or a hole in the simulator: {unnoticed:#?}");
    announce(format!("caught each of {} flushes, fences and syncs when left out", sites.len()));
}

/// No real device here can report an unsafe shutdown.
#[test]
fn an_unsafe_shutdown_has_the_whole_backlog_verified() {
    const SIZE: u64 = 32 * BLOCK;
    let (folder, random) = (tempfile::tempdir().unwrap(), &mut fastrand::Rng::with_seed(0));
    let machine =
        Shared::new(Device::new(Hardware::CacheLines, SIZE as _, SIZE as _, random), random.fork());
    ring::format(&machine, &Superblock::new(LogId(1), 1, 1, BLOCK, BLOCK, SIZE)).unwrap();
    let mut open = || {
        let plan =
            Plan { damage_dir: Some(folder.path().into()), ..check::plan(&machine, None, random) };
        Arc::new(Ring::open(Box::new(machine.clone()), plan).unwrap())
    };
    let set_aside = || std::fs::read_dir(&folder).unwrap().count();

    let ring = open();
    let claim = ring.poll_claim(ring.lane("lane").unwrap(), false, (0, 1000), Waker::noop());
    assert!(claim.map_ok(|claim| drop(claim.commit(None, &[], &[&[7; 1000]]))).is_ready());
    ring.checkpoint().unwrap();
    let body = (check::SLOTS + 1) * BLOCK + 500;
    machine.lock().device.garble(body..body + 8, &mut fastrand::Rng::with_seed(0));

    assert_eq!((open().status().unsafe_shutdown, set_aside()), (false, 0));
    machine.lock().device.unsafe_shutdowns += 1;
    assert_eq!((open().status().unsafe_shutdown, set_aside()), (true, 1));
    assert!(!open().status().unsafe_shutdown);
}
