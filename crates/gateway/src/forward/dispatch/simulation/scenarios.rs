//! Single situations on the model, each with what the dispatcher must make of it.

use std::task::Waker;
use std::time::Duration;

use super::network::Layout;
use super::record::Staged;
use super::world::{Setup, World};
use super::{brokers, client, ports};
use crate::forward::dispatch::Limit;
use crate::forward::dispatch::pool::LARGEST_WINDOW;
use crate::forward::dispatch::ports::{Cluster, Mailbox, Role};
use crate::forward::dispatch::transactions::Transactions;

const BLOB: usize = 245_760;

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
        has_store: true,
        compresses: false,
        budget: 1 << 30,
        pace: None,
        linger: ports::LINGER,
        transaction_timeout: Duration::from_secs(60),
    };
    let mut world = World::new(setup, fastrand::Rng::with_seed(1));
    (0..blobs).for_each(|ordinal| world.append(0, ordinal % 256, BLOB, false));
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
fn a_near_broker_gets_several_connections_only_for_a_backlog_without_a_pace() {
    let producers = |blobs, pace| {
        let mut world = far_world(4, 1e10, blobs);
        world.network.borrow_mut().layout.round_trip = Duration::from_millis(1);
        world.setup.pace = pace;
        world.run(|run| run.drain()).unwrap();
        world.network.borrow().clients.len()
    };
    assert_eq!(producers(4000, None), 4);
    assert_eq!(producers(4000, Some(50_000_000)), 1);
    assert_eq!(producers(8, None), 1);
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
        assert_eq!(run.world.lanes[0].send_status.limit, Some(Limit::Link));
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
        let send_status = run.world.lanes[0].send_status;
        assert_eq!((send_status.limit, send_status.partition), (Some(Limit::Partition), Some(5)));
    });
}

#[test]
fn a_blob_behind_a_slow_one_of_its_vehicle_costs_few_steps() {
    let mut world = far_world(1, 1e5, 0);
    world.network.borrow_mut().layout.round_trip = Duration::from_millis(1);
    (0..2).for_each(|_| world.append(0, 7, BLOB, false));
    world.run(|run| {
        run.pass(Duration::from_millis(900)).unwrap();
        assert_eq!(run.world.backlog(), 2);
        assert!(run.world.steps < 20, "{} steps", run.world.steps);
    });
}

#[test]
fn a_long_linger_is_no_silence() {
    let mut world = far_world(4, 1e9, 4);
    world.setup.linger = Duration::from_secs(60);
    world.run(|run| run.drain()).unwrap();
    assert_eq!(world.network.borrow().clients.len(), 1);
}

#[test]
fn a_lane_that_is_paused_ahead_of_its_cursor_has_its_progress_saved() {
    far_world(48, 1e8, 2000).run(|run| {
        run.pass(Duration::from_secs(2)).unwrap();
        run.world.set_paused(0, true);
        run.pass(Duration::from_secs(1)).unwrap();
        let delivered = run.world.network.borrow().brokers.history.len();
        assert!(delivered > 2000 - run.world.backlog());
        assert!(run.wants_hints(0));
    });
}

#[test]
fn two_lanes_to_one_topic_park_no_blob_for_the_size_of_both() {
    let mut setup = Setup { lanes: 2, ..far_world(1, 1e9, 0).setup };
    setup.layout.tells_limits = false;
    let mut world = World::new(setup, fastrand::Rng::with_seed(1));
    world.lanes[1].topic = world.lanes[0].topic.clone();
    (0..2).for_each(|lane| world.append(lane, 7, brokers::BATCH_LIMIT * 2 / 3, false));
    world.run(|run| run.drain()).unwrap();
    assert_eq!(world.network.borrow().brokers.history.len(), 2);
}

#[test]
fn a_longer_timeout_for_transactions_is_given_up_if_the_brokers_refuse_it() {
    let world = far_world(1, 1e9, 0);
    let cluster = ports::ModelCluster(world.network.clone());
    let mailbox = Mailbox::new(Waker::noop().clone());
    let mut transactions =
        Transactions::new("lane".to_owned(), 1 << 30, world.setup.transaction_timeout);
    let mut now = world.now();
    let mut fail_after_a_minute = |has_resumed| {
        now += Duration::from_secs(60);
        let spec = transactions.wanted(1_000_000, 0, now).unwrap();
        let was_longer = matches!(spec.role, Role::Transactional { is_link_slow: true, .. });
        transactions.resume(cluster.open(&spec, "topic", ports::LINGER), spec, &mailbox, now);
        if has_resumed {
            transactions.note_resumed();
            transactions.add("bookmark", BLOB, now);
        }
        now += Duration::from_secs(60);
        transactions.note_failure(now);
        transactions.close();
        was_longer
    };
    assert_eq!([true, false, true].map(&mut fail_after_a_minute), [false, true, false]);
}

#[test]
fn no_transaction_outlasts_its_timeout_under_a_slow_pace_or_a_long_backlog() {
    for (pace, blobs) in [(Some(10_000), 4), (None, 4000)] {
        let mut world = far_world(4, 1e8, blobs);
        let transaction_timeout = Duration::from_secs(5);
        world.setup = Setup { is_exactly_once: true, pace, transaction_timeout, ..world.setup };
        world.run(|run| {
            let mut closed_at = run.world.now();
            for _ in 0..5000 {
                run.pass(Duration::from_millis(20)).unwrap();
                if !run.world.network.borrow().brokers.has_open_transaction() {
                    closed_at = run.world.now();
                }
                assert!(run.world.now() - closed_at < transaction_timeout, "at the pace {pace:?}");
            }
            assert_eq!(run.world.backlog(), 0);
        });
    }
}

#[test]
fn a_far_link_keeps_up_with_the_pace_in_either_mode() {
    for is_exactly_once in [false, true] {
        let mut world = far_world(48, 1e9, 4000);
        world.setup = Setup { is_exactly_once, pace: Some(20_000_000), ..world.setup };
        let time = world.run(|run| run.drain()).unwrap();
        let share = 4000.0 * BLOB as f64 / time.as_secs_f64() / 20e6;
        assert!(
            (0.85..=1.0).contains(&share),
            "{share} of the pace; exactly once: {is_exactly_once}"
        );
    }
}

#[test]
fn brokers_that_are_away_from_the_start_count_as_the_link() {
    let mut world = far_world(4, 1e9, 4);
    let until = world.now() + Duration::from_secs(60);
    world.network.borrow_mut().weather.away_until = Some(until);
    world.run(|run| run.pass(Duration::from_secs(1))).unwrap();
    assert_eq!(world.lanes[0].send_status.limit, Some(Limit::Link));
}

#[test]
fn a_short_batch_does_not_shorten_all_that_follow_it() {
    let a_quarter_batch = brokers::BATCH_LIMIT * 24 / 100;
    far_world(1, 1e10, 0).run(|run| {
        let mut append_and_pass = |blobs, millis| {
            (0..blobs).for_each(|_| run.world.append(0, 7, a_quarter_batch, false));
            run.pass(Duration::from_millis(millis)).unwrap();
        };
        append_and_pass(1, 1000);
        append_and_pass(3, 10);
        append_and_pass(800, 0);
        let blobs_in_a_round_trip = 800.0 * 0.1 / run.drain().unwrap().as_secs_f64();
        assert!(blobs_in_a_round_trip > 7.0, "{blobs_in_a_round_trip}, of two full batches' 8");
    });
}

#[test]
fn a_slow_link_is_the_limit_even_if_the_window_holds_the_whole_backlog() {
    let mut world = far_world(1, 5e5, 0);
    (0..60).for_each(|_| world.append(0, 7, BLOB, false));
    world.run(|run| run.pass(Duration::from_secs(10))).unwrap();
    assert_eq!(world.lanes[0].send_status.limit, Some(Limit::Link));
}

fn delivered(world: &World) -> usize {
    world.network.borrow().brokers.history.len()
}

#[test]
fn a_blob_that_waits_for_the_store_holds_up_only_its_vehicle() {
    let mut world = far_world(1, 1e10, 0);
    world.stop_store_for(0, Duration::from_secs(60));
    world.append_staged(0, 0, Staged::Whole);
    (0..2000).for_each(|ordinal| world.append(0, ordinal % 10, BLOB, false));
    world.run(|run| {
        run.pass(Duration::from_secs(50)).unwrap();
        assert_eq!(delivered(run.world), 1800, "more than the lane reads ahead waits behind it");
        assert_eq!(run.world.lanes[0].send_status.limit, Some(Limit::Store));
        run.drain().unwrap();
    });
    assert_eq!(delivered(&world), 2001);
}

#[test]
fn too_much_behind_the_store_holds_up_only_its_partition_and_costs_few_steps() {
    let mut world = far_world(2, 1e10, 0);
    world.stop_store_for(0, Duration::from_secs(90));
    world.append_staged(0, 0, Staged::Whole);
    (0..4000).for_each(|ordinal| world.append(0, [0, 1, 0, 3][ordinal % 4], BLOB, false));
    world.run(|run| {
        run.pass(Duration::from_secs(60)).unwrap();
        assert_eq!(delivered(run.world), 2000);
        let before = run.world.steps;
        run.pass(Duration::from_secs(20)).unwrap();
        assert!(run.world.steps - before < 250, "{} steps", run.world.steps - before);
        run.drain().unwrap();
    });
    assert_eq!(delivered(&world), 4001);
}

#[test]
fn uploads_overlap_even_for_one_vehicle_and_in_transactions() {
    for is_exactly_once in [false, true] {
        let mut world = far_world(4, 1e10, 0);
        world.setup.is_exactly_once = is_exactly_once;
        world.stop_store_for(0, Duration::from_secs(10));
        for _ in 0..100 {
            world.append_staged(0, 7, Staged::Whole);
            world.append(0, 7, BLOB, false);
        }
        world.run(|run| {
            run.pass(Duration::from_secs(5)).unwrap();
            let under_way = run.world.lanes[0].stored.borrow().store.as_ref().unwrap().under_way();
            assert_eq!(under_way, 64, "exactly once: {is_exactly_once}");
            run.drain().unwrap();
        });
    }
}

#[test]
fn blobs_that_only_a_refusal_shows_too_large_all_get_through_transactions() {
    let mut world = far_world(1, 1e10, 0);
    world.setup.is_exactly_once = true;
    world.setup.compresses = true;
    (0..8).for_each(|ordinal| {
        world.append(0, 7, [600, brokers::BATCH_LIMIT + 9][ordinal % 2], false)
    });
    world.run(|run| run.drain()).unwrap();
    assert_eq!(delivered(&world), 8);
}
