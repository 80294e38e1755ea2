//! A power-failure simulator under the production code of appending and recovery.
//!
//! A kill keeps the CPU's caches and the page cache, so it cannot find a missing flush. Here a
//! [`device`] knows what is durable. A seeded [`workload`] drives the log on it; at every step
//! the [`world`] cuts the power on a copy, and [`check`] recovers that and compares it with the
//! [`promises`] made so far.
//!
//! `PMLOG_CRASH_STATES` sets how many crashes are checked, and `PMLOG_SEED` plays one history.

mod check;
mod device;
mod files;
mod folder;
mod media;
mod promises;
mod scenarios;
mod workload;
mod world;

use std::collections::BTreeSet;
use std::io::Write;

use workload::{Cursors, play};

fn number_from(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|text| text.replace('_', "").parse().expect("a number"))
}

/// Past the test runner, which would keep it to itself.
fn announce(line: String) {
    writeln!(std::io::stderr(), "{line}").expect("standard error is open");
}

#[test]
fn every_crash_keeps_every_promise() {
    let only_seed = number_from("PMLOG_SEED");
    let mut states = 0;
    let mut histories = 0;
    let wanted =
        if only_seed.is_some() { 1 } else { number_from("PMLOG_CRASH_STATES").unwrap_or(200_000) };
    while states < wanted {
        let seed = only_seed.unwrap_or(histories);
        let repeat = format!("repeat it with PMLOG_SEED={seed}");
        let machine = std::panic::catch_unwind(|| play(seed, None, Cursors::MoveBackToo))
            .unwrap_or_else(|_| panic!("{repeat}"));
        let world = machine.lock();
        if let Some(violation) = &world.violation {
            panic!("on {:?}, {violation}; {repeat}", world.device.hardware);
        }
        states += world.crash_states;
        histories += 1;
    }
    announce(format!("checked {states} crash states of {histories} histories"));
}

#[test]
fn every_flush_fence_and_sync_is_missed_when_left_out() {
    // Moving a cursor back has no sync of its own.
    let play = |seed, left_out| play(seed, left_out, Cursors::OnlyAdvance);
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
