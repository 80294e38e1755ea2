//! A partition as the limit is in `a_frozen_leader_holds_up_only_its_partition`.

use crate::support::*;

#[track_caller]
fn wait_for_limit(gateway: &Gateway, limit: &str) {
    wait_until(&format!("the {limit} to be the limit"), || {
        gateway.lane_field("limited_by") == limit
    });
    assert!(gateway.lane_field("limiting_partition").is_null());
}

#[test]
fn the_pace_and_nothing_once_the_lane_is_idle() {
    let topic = Broker::shared().topic();
    let host = Host::new(&format!("--forward-rate 20kB/s {}", topic.flags()));
    let gateway = host.start("");
    assert!(gateway.lane_field("limited_by").is_null());
    gateway.store_many(200, 10_000);
    wait_for_limit(&gateway, "pace");

    gateway.command("lane rate none");
    gateway.wait_until_drained();
    wait_until("the limit to go", || gateway.lane_field("limited_by").is_null());
    wait_until("nothing to be in flight", || gateway.lane_figure("in_flight_bytes") == 0);
}

#[test]
fn a_brokers_quota() {
    let (broker, topic) = (Broker::shared(), Broker::shared().topic());
    let mut quota = broker.tool("kafka.admin.ConfigCommand");
    quota.args(["--alter", "--add-config", "producer_byte_rate=300000"]);
    assert_eq!(run(quota.args(["--entity-type", "clients", "--entity-name", &topic.name])).0, 0);

    let host = Host::new(&format!("-X client.id={} {}", topic.name, topic.flags()));
    let gateway = host.start("--log-size 64MiB");
    gateway.store_many(120, BLOB);
    wait_for_limit(&gateway, "quota");
}

#[test]
fn the_link_with_its_round_trip_and_the_bytes_on_it() {
    let (network, topic) = (Pair::shared().network(), Pair::shared().topic(4, &[]));
    network.delay_ms(100);
    network.relays().iter().for_each(|relay| relay.limit_rate(500_000));
    let host = Host::new(&format!("{} --topic {}", network.flags(), topic.name));
    let gateway = host.start("--log-size 64MiB");
    gateway.store_rounds(32, 10, 100_000);
    wait_for_limit(&gateway, "link");
    wait_until("bytes in flight", || gateway.lane_figure("in_flight_bytes") >= 100_000);
    wait_until("a round trip of at least the delay", || {
        gateway.lane_field("round_trip_ms").as_f64().is_some_and(|millis| millis >= 100.0)
    });
}
