//! Staging's own code on simulated folders, with a power cut at every step.
//!
//! A kill keeps the page cache, so it cannot find a missing sync. Here the [`disk`] knows what is
//! durable. A seeded [`workload`] posts, resumes, delivers, sweeps and restarts. After each change to
//! the disk or the log, [`check`] starts staging on what a power cut could leave, and holds that against
//! all that was promised. The log is a model of what `pmlog`'s own simulator shows of it.

mod check;
mod disk;
mod workload;
mod world;

use std::collections::BTreeSet;

use workload::play;

#[test]
fn staging_keeps_its_promises_at_every_power_cut() {
    let mut states = 0;
    for seed in 0..150 {
        let machine = play(seed, None);
        let world = machine.lock();
        assert_eq!(world.violation, None, "seed {seed}");
        states += world.crash_states;
    }
    assert!(states > 20_000, "only {states} crash states");
}

#[test]
fn leaving_out_any_sync_of_staging_breaks_a_promise() {
    let sites = BTreeSet::from_iter((0..20).flat_map(|seed| play(seed, None).lock().sites.clone()));
    assert!(sites.len() >= 9, "the workload reaches only {sites:?}");
    let is_caught = |site| (0..2000).any(|seed| play(seed, Some(site)).lock().violation.is_some());
    let unnoticed = Vec::from_iter(sites.into_iter().filter(|&site| !is_caught(site)));
    assert!(unnoticed.is_empty(), "needless, or a hole in the simulator: {unnoticed:#?}");
}
