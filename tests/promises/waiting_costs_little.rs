use std::thread;
use std::time::{Duration, Instant};

use crate::support::*;

const ROUTES: usize = 100;

#[track_caller]
fn assert_under_five_percent_of_a_core(gateway: &Gateway) {
    // The work of accepting and of a first try is not part of the wait.
    thread::sleep(Duration::from_secs(1));
    let (start, before) = (Instant::now(), gateway.cpu_time());
    thread::sleep(Duration::from_secs(5));
    let percent = 100.0 * (gateway.cpu_time() - before).div_duration_f64(start.elapsed());
    assert!(percent < 5.0, "{percent:.0}% of a core, on {} threads", gateway.threads());
}

/// The flags that send the stream `sN` to the Nth topic.
fn routes<'a>(topics: impl Iterator<Item = &'a String>) -> String {
    topics.enumerate().map(|(number, topic)| format!(" --route s{number}={topic}")).collect()
}

#[test]
fn for_a_hundred_routes_while_kafka_is_absent() {
    let topics = [(); ROUTES].map(|()| Topic::new_name());
    let host = Host::new(&routes(topics.iter()));
    let gateway = host.start("");
    for number in 0..ROUTES {
        gateway.store(&format!("car/s{number}"), 1000);
    }
    gateway.wait_for_lane(&topics[ROUTES - 1], "retrying", "");
    assert_under_five_percent_of_a_core(&gateway);
    let threads = gateway.threads();
    assert!(threads < 150, "{threads} threads");
}

#[test]
fn and_so_does_their_catching_up_from_the_spill() {
    let network = Pair::shared().network();
    let topics = [(); ROUTES].map(|()| Pair::shared().topic(1, &[]));
    let routes = routes(topics.iter().map(|topic| &topic.name));
    let host = Host::new(&format!("--log-size 32MiB --media emulated --spill-size 2GB {routes}"));
    let gateway = host.start("");
    // 470 MiB in all.
    let acked = Vec::from_iter((0..ROUTES).map(|number| {
        let store = || gateway.try_store(&format!("car/s{number}"), BLOB).ok();
        [(); 20].map(|()| wait_for("room", store))
    }));
    gateway.stop();

    // Slow answers let every lane read ahead as far as it will.
    network.delay_ms(100);
    let gateway = host.start(&format!("{} --topic {}", network.flags(), topics[0].name));
    let backlog = gateway.backlog().1;
    wait_until("the backlog to drain", || {
        let memory = gateway.memory("RssAnon");
        assert!(memory < 300, "{memory} MiB");
        let left = gateway.backlog().1;
        if left < backlog * 3 / 4 {
            network.delay_ms(0);
        }
        left == 0
    });
    for number in (0..ROUTES).step_by(11) {
        assert_delivered(&acked[number], &topics[number].read());
    }
}

/// Three vehicles leave at least one of the four partitions empty.
fn wait_for_a_frozen_broker(rounds: usize, len: usize) {
    let (network, topic) = (Pair::shared().network(), Pair::shared().topic(4, &[]));
    let host = Host::new(&format!("{} --topic {}", network.flags(), topic.name));
    let gateway = host.start("--log-size 64MiB --media emulated");
    let mut acked = gateway.store_rounds(3, 2, len);
    gateway.wait_until_drained();

    network.freeze();
    acked.extend(gateway.store_rounds(3, rounds, len));
    acked.extend(gateway.store_rounds(1, rounds, len));
    assert_under_five_percent_of_a_core(&gateway);
    network.thaw();
    gateway.wait_until_drained();
    assert_delivered(&acked, &topic.read());
}

#[test]
fn with_small_blobs_in_flight_to_a_frozen_broker() {
    wait_for_a_frozen_broker(500, 500);
}

#[test]
fn with_large_blobs_in_flight_to_a_frozen_broker() {
    wait_for_a_frozen_broker(25, BLOB);
}
