//! A seeded simulation of forwarding: the real dispatchers and pool against a model of the log, of
//! librdkafka and of brokers that delay, refuse, lose answers, forget producers, move leaders and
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
mod storm;
mod world;

use std::ops::Range;
use std::time::Duration;

use super::Limit;
use super::pool::LARGEST_WINDOW;
use super::rules::{LEFT_OUT, Rule};
use network::Layout;
use storm::simulate;
use world::{Setup, World};

const BLOB: usize = 245_760;

fn seeds() -> Range<u64> {
    let given = std::env::var("PMGATE_SEEDS").unwrap_or_else(|_| "0..1000".to_owned());
    let (from, to) = given.split_once("..").expect("PMGATE_SEEDS is A..B");
    from.parse().unwrap()..to.parse().unwrap()
}

#[test]
fn every_promise_holds_through_every_storm() {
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

/// A lane with a backlog from 256 vehicles, and one broker that is 100 ms away.
fn far_world(partitions: usize, link_rate: f64, blobs: u32) -> World {
    let round_trip = Duration::from_millis(100);
    let layout = Layout { brokers: 1, partitions, round_trip, link_rate, tells_limits: true };
    let setup = Setup {
        layout,
        lanes: 1,
        is_exactly_once: false,
        records_expire: false,
        may_make_topics: false,
        budget: 1 << 30,
        pace: None,
    };
    let mut world = World::new(setup, fastrand::Rng::with_seed(1));
    (0..blobs).for_each(|serial| world.append(0, serial % 256, BLOB, false));
    world
}

#[test]
fn a_far_link_is_filled_whatever_the_partitions() {
    for partitions in [1, 4, 48, 1000] {
        let mut world = far_world(partitions, 100e6, 10_000);
        let time = world.run(|run| run.drain()).unwrap();
        let share = 10_000.0 * BLOB as f64 / time.as_secs_f64() / 100e6;
        assert!(share > 0.85, "{share} of the link, on {partitions} partitions");
    }
}

#[test]
fn transactions_fill_the_five_requests_that_their_producer_has_in_flight() {
    let mut world = far_world(48, 1e10, 10_000);
    world.setup.is_exactly_once = true;
    let time = world.run(|run| run.drain()).unwrap();
    let blobs_in_a_round_trip = 10_000.0 * 0.1 / time.as_secs_f64();
    let share = blobs_in_a_round_trip / (5 * (1_000_000 / BLOB)) as f64;
    assert!(share > 0.85, "{share} of what five full batches hold");
}

#[test]
fn a_frozen_broker_gets_no_more_than_the_window_and_costs_few_steps() {
    far_world(48, 1e10, 20_000).run(|run| {
        run.pass(Duration::from_secs(3)).unwrap();
        let until = run.world.now() + Duration::from_secs(100);
        run.world.network.borrow_mut().weather.frozen_until.insert(0, until);
        run.pass(Duration::from_secs(1)).unwrap();
        let steps_before = run.world.steps;
        for _ in 0..90 {
            let network = run.world.network.borrow();
            let held: usize = network.clients.values().map(client::Client::held_bytes).sum();
            assert!(held <= LARGEST_WINDOW + 48 * BLOB, "{held} bytes are in flight");
            drop(network);
            run.pass(Duration::from_secs(1)).unwrap();
        }
        assert!(
            run.world.steps - steps_before < 90 * 10,
            "{} steps",
            run.world.steps - steps_before
        );
        assert_eq!(run.world.lanes[0].outlook.limit, Some(Limit::Link));
        run.drain().unwrap();
    });
}

#[test]
fn a_partition_without_a_leader_holds_up_no_other_and_is_named() {
    let mut world = far_world(16, 1e9, 16_000);
    world.setup.budget = 64 << 20;
    world.network.borrow_mut().brokers.topics.get_mut("topic-0").unwrap()[5].leader = None;
    world.run(|run| {
        run.pass(Duration::from_secs(60)).unwrap();
        assert_eq!(run.world.network.borrow().brokers.history.len(), 15_000);
        let outlook = run.world.lanes[0].outlook;
        assert_eq!((outlook.limit, outlook.partition), (Some(Limit::Partition), Some(5)));
    });
}
