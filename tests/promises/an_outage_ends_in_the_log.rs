use std::time::{Duration, Instant};

use crate::support::*;

fn fill_and_drain(media: &str, kill_between: bool) {
    const LOG_SIZE: u64 = 64 << 20;
    let topic = Broker::shared().topic();
    let host = Host::new(&format!("--media {media} --log-size {LOG_SIZE} --topic {}", topic.name));
    let mut gateway = host.start("");
    assert_eq!(gateway.get("/readyz").status, 200);

    let mut acked = Vec::new();
    let refusal = loop {
        match gateway.try_store(&format!("car-{}", acked.len() % 7), BLOB) {
            Ok(blob) => acked.push(blob),
            Err(refusal) => break refusal,
        }
    };
    assert_eq!(refusal.status, 503);
    assert_contains(&refusal.text, "the log is full");
    let (records, bytes) = (acked.len() as u64, (acked.len() * BLOB) as u64);
    assert!(bytes > LOG_SIZE * 85 / 100, "only {bytes} bytes of payload fit");

    // Twice the ring again: all refused, with waits that vary, in memory that does not grow.
    let waits: std::collections::HashSet<_> = (0..2 * records)
        .map(|_| gateway.try_store("car-0", BLOB).unwrap_err().headers["retry-after"].clone())
        .collect();
    assert!(waits.len() > 1, "{waits:?}");
    assert!(gateway.memory("RssAnon") < 60, "{} MiB", gateway.memory("RssAnon"));
    assert_eq!((gateway.get("/readyz").status, gateway.get("/healthz").status), (503, 200));

    if kill_between {
        gateway.kill();
        gateway = host.start("");
    }
    assert_eq!(gateway.backlog(), (records, bytes));
    host.door.open_onto(Broker::shared());
    gateway.wait_until_drained();
    assert_eq!(gateway.get("/readyz").status, 200);
    acked.extend(gateway.store_many(10, BLOB));
    gateway.wait_until_drained();
    assert_eq!(assert_delivered(&acked, &topic.read()), 0);
}

#[test]
fn on_a_file() {
    fill_and_drain("file", false);
    fill_and_drain("file", true);
}

#[test]
fn on_emulated_media() {
    fill_and_drain("emulated", false);
    fill_and_drain("emulated", true);
}

#[test]
fn however_long_it_is_beside_the_clients_message_timeout() {
    let broker = Broker::own();
    let topic = broker.create(&Topic::new_name(), 1, &[]);
    let host = Host::new(&topic.flags());
    let gateway = host.start("-X message.timeout.ms=300");
    let mut acked = gateway.store_many(5, 1000);
    gateway.wait_until_drained();

    let restarts = gateway.lane_figure("producer_restarts");
    broker.kill();
    let outage = Instant::now();
    acked.extend(gateway.store_many(40, 1000));
    wait_until("a timeout, and ten times its length", || {
        gateway.lane_figure("producer_restarts") > restarts
            && outage.elapsed() > Duration::from_secs(3)
    });
    assert_eq!(gateway.backlog().0, 40);
    broker.start();
    gateway.wait_until_drained();
    assert_delivered(&acked, &topic.read());
}

#[test]
fn and_sigterm_does_not_wait_for_a_broker_that_is_gone_or_silent() {
    let topic = Broker::shared().topic();
    let host = Host::new(&topic.flags());
    let mut acked = Vec::new();
    for door in [Door::closed(), Door::silent()] {
        let gateway = host.start(&format!("--brokers {}", door.address()));
        acked.extend(gateway.store_many(5, BLOB));
        wait_until("a call to the broker", || door.knocks() > 0);
        gateway.stop();
    }

    host.start("").wait_until_drained();
    assert_delivered(&acked, &topic.read());
}

#[test]
fn nor_for_one_that_falls_silent_with_blobs_in_flight() {
    let (cluster, topic) = mock_cluster();
    let host = Host::new(&topic.flags());
    let gateway = host.start("");
    gateway.store_many(5, 1000);
    gateway.wait_until_drained();
    cluster.broker_round_trip_time(1, TIMEOUT).unwrap();
    gateway.store_many(5, 1000);
    gateway.stop();
    assert_eq!(host.start(&format!("--brokers {}", host.door.address())).backlog(), (5, 5000));
}
