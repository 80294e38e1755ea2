use std::thread;
use std::time::Duration;

use crate::support::*;

/// The client's own timeouts, set beyond a test's timeout so that only the lane can end a silence.
const NO_TIMEOUTS: &str = "-X socket.timeout.ms=300000 -X transaction.timeout.ms=300000";

#[track_caller]
fn assert_delivered_as(delivery: &str, acked: &[Acked], topic: &Topic) {
    let repeats = assert_delivered(acked, &topic.read());
    assert!(delivery == "at-least-once" || repeats == 0, "{repeats} repeats");
}

#[test]
fn of_old_connections_while_new_ones_work() {
    in_both_modes(|delivery| {
        let (network, topic) = (Pair::shared().network(), Pair::shared().topic(6, &[]));
        let host = Host::new(&format!("{} {}", network.flags(), delivery_flags(delivery, &topic)));
        let gateway = host.start(NO_TIMEOUTS);
        let mut acked = gateway.store_many(10, 1000);
        gateway.wait_until_drained();

        let (connections, restarts) =
            (network.connections(), gateway.lane_figure("producer_restarts"));
        network.freeze_existing();
        acked.extend(gateway.store_many(50, 1000));
        gateway.wait_until_drained();
        assert!(network.connections() > connections);
        assert!(gateway.lane_figure("producer_restarts") > restarts);
        assert_delivered_as(delivery, &acked, &topic);
    });
}

/// Lasts long enough for each of the client's threads to begin a timed wait.
fn store_while_waits_begin(gateway: &Gateway) -> Vec<Acked> {
    let rounds = (0..30).flat_map(|_| {
        thread::sleep(Duration::from_millis(100));
        gateway.store_many(5, 1000)
    });
    rounds.collect()
}

#[test]
fn after_the_wall_clock_has_stepped_a_day_forward_and_back() {
    in_both_modes(|delivery| {
        let topic = Broker::shared().topic();
        let host = Host::new(&format!("{} {}", topic.flags(), delivery_flags(delivery, &topic)));
        let clock = WallClock::of(&host);
        let gateway = clock.start("");
        let mut acked = gateway.store_many(10, 1000);
        gateway.wait_until_drained();

        clock.set_ahead(DAY);
        let ahead = gateway.store("car-0", 1000);
        acked.push(ahead.clone());
        acked.extend(store_while_waits_begin(&gateway));
        clock.set_ahead(0);
        acked.extend(gateway.store_many(10, 1000));
        gateway.wait_until_drained();
        assert_delivered_as(delivery, &acked, &topic);

        let message = topic.read().into_iter().find(|it| it.id() == ahead.id).unwrap();
        let accepted = message.headers["pmgate-time"].parse::<u64>().unwrap() / 1000;
        assert!(accepted > unix_seconds() + DAY as u64 / 2, "the clock did not step");
    });
}

/// With no answer to end them, the client's waits last until the clock is a day ahead again.
#[test]
fn after_the_wall_clock_has_stepped_while_kafka_was_away() {
    in_both_modes(|delivery| {
        let topic = Broker::shared().topic();
        let host = Host::new(&delivery_flags(delivery, &topic));
        let clock = WallClock::of(&host);
        let gateway = clock.start("");
        let mut acked = gateway.store_many(10, 1000);
        wait_until("a call to the broker", || host.door.knocks() > 0);

        clock.set_ahead(DAY);
        acked.extend(store_while_waits_begin(&gateway));
        clock.set_ahead(0);
        host.door.open_onto(Broker::shared());
        gateway.wait_until_drained();
        assert_delivered_as(delivery, &acked, &topic);
    });
}

#[test]
#[ignore = "a long wait: run by scripts/test --full"]
fn of_a_client_that_ignores_a_lower_leader_epoch() {
    let pair = Pair::own();
    let topics = ["at-least-once", "exactly-once"]
        .map(|delivery| (pair.create(&Topic::new_name(), &[1], &[]), delivery));
    // This raises the epoch. An idle client might not learn that, so the gateways start afterwards.
    pair.brokers[1].kill();
    pair.brokers[1].start();
    let lanes = topics.map(|(topic, delivery)| {
        wait_until("a higher epoch", || pair.brokers[1].leader_epoch(&topic, 0) > Some(0));
        let host = Host::new(&format!("{} {}", topic.flags(), delivery_flags(delivery, &topic)));
        let gateway = host.start(NO_TIMEOUTS);
        gateway.store_many(5, 1000);
        gateway.wait_until_drained();
        (gateway, host, topic, delivery)
    });

    let acked = lanes.each_ref().map(|(gateway, _, topic, _)| {
        pair.delete(topic);
        pair.create(&topic.name, &[0], &[]);
        gateway.store_many(20, 1000)
    });
    for ((gateway, _, topic, delivery), acked) in lanes.iter().zip(acked) {
        gateway.wait_until_drained();
        assert_delivered_as(delivery, &acked, topic);
    }
}

#[test]
#[ignore = "a long wait: run by scripts/test --full"]
fn and_a_link_that_takes_seventy_seconds_over_a_blob_is_not_silent() {
    let network = Pair::shared().network();
    let topic = Pair::shared().topic(1, &[("max.message.bytes", "8000000")]);
    network.relays()[0].limit_rate(100_000);
    let host = Host::new(&format!("{} --topic {}", network.flags(), topic.name));
    let gateway = host.start("--log-size 64MiB --max-body 8MB");
    let acked = [7_000_000, 1000].map(|len| gateway.store("car", len));
    wait_until("the backlog to drain", || {
        assert!(network.produce_requests() <= acked.len(), "a blob was sent again");
        assert_eq!(gateway.lane_figure("producer_restarts"), 0);
        gateway.backlog() == (0, 0)
    });
    assert_eq!(assert_delivered(&acked, &topic.read()), 0);
}
