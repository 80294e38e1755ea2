//! A seeded simulation of forwarding: the real dispatchers and pool against a model of the log, of the
//! blob store, of librdkafka and of brokers that delay, refuse, lose answers, forget producers, move leaders and
//! lose topics, with restarts of the gateway.
//!
//! At every step it [checks](check) that nothing is lost, that each vehicle's first copies are in
//! order, and that nothing confirmed is sent again. Once the faults end, the backlog must go.
//!
//! `PMGATE_SEEDS=A..B` chooses the seeds.

mod brokers;
mod check;
mod client;
mod faults;
mod log;
mod network;
mod ports;
mod record;
mod scenarios;
mod store;
mod storm;
mod world;

use std::ops::Range;

use super::rules::{LEFT_OUT, Rule};
use storm::simulate;

fn seeds() -> Range<u64> {
    let given = std::env::var("PMGATE_SEEDS").unwrap_or_else(|_| "0..1000".to_owned());
    let (from, to) = given.split_once("..").expect("PMGATE_SEEDS is A..B");
    from.parse().unwrap()..to.parse().unwrap()
}

#[test]
fn forwarding_keeps_its_promises_under_random_faults() {
    let failures =
        seeds().filter_map(|seed| Some(format!("seed {seed}: {}", simulate(seed).err()?)));
    assert_eq!(Vec::from_iter(failures.take(10)), [""; 0]);
}

#[test]
fn leaving_out_any_rule_breaks_a_promise() {
    let unnoticed = Rule::ALL.into_iter().filter(|&rule| {
        let play = |seed, left_out| {
            LEFT_OUT.set(left_out);
            simulate(seed)
        };
        let breach = (0..5000).find_map(|seed| {
            let breach = play(seed, Some(rule)).err()?;
            play(seed, None).is_ok().then_some((seed, breach))
        });
        println!("without {rule:?}: {breach:?}");
        breach.is_none()
    });
    assert_eq!(Vec::from_iter(unnoticed), []);
}
