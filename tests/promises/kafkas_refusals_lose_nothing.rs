use std::time::{Duration, Instant};

use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

use crate::support::*;

#[test]
fn batches_shrink_to_the_topics_limit() {
    let topic = Broker::shared().create(&Topic::new_name(), 2, &[("max.message.bytes", "300000")]);
    let host = Host::new(&format!("--log-size 64MiB --topic {}", topic.name));
    let gateway = host.start("");
    let acked = gateway.store_many(200, BLOB);
    host.door.open_onto(Broker::shared());
    gateway.wait_until_drained();

    assert_delivered(&acked, &topic.read());
    assert_eq!(gateway.lane_figure("producer_restarts"), 0, "the broker tells the limit");
}

#[test]
fn batches_shrink_to_a_limit_that_the_user_may_not_ask_for() {
    let broker = Broker::secured();
    let topic = broker.create(&Topic::new_name(), 2, &[("max.message.bytes", "300000")]);
    let host = Host::new(&format!("--log-size 64MiB --topic {}", topic.name));
    let acked = host.start("").store_many(60, BLOB);
    let gateway = host.start(&broker.flags_of("writer"));
    gateway.wait_until_drained();

    assert_delivered(&acked, &topic.read());
    let restarts = gateway.lane_figure("producer_restarts");
    assert!(restarts <= 3, "it took {restarts} producers to learn the limit");
}

#[test]
fn a_topic_that_is_made_late_holds_up_no_other() {
    let (broker, late) = (Broker::shared(), Topic::new_name());
    let topic = broker.topic();
    let host = Host::new(&format!("{} --route late={late}", topic.flags()));
    let gateway = host.start("");
    let (start, waiting) = (Instant::now(), [(); 3].map(|()| gateway.store("car/late", 1000)));
    gateway.wait_for_lane(&late, "retrying", "Unknown topic");

    // librdkafka gives up on an unknown topic after 30 s.
    let mut flowing = Vec::new();
    while start.elapsed() < Duration::from_secs(32) {
        flowing.push(gateway.store("car", 1000));
        gateway.wait_for_lane(&topic.name, "idle", "");
    }
    assert_delivered(&flowing, &topic.read());

    let late = broker.create(&late, 3, &[]);
    gateway.wait_until_drained();
    assert_delivered(&waiting, &late.read());
}

#[test]
fn a_timestamp_that_the_broker_refuses_is_left_out() {
    let topic =
        Broker::shared().create(&Topic::new_name(), 1, &[("message.timestamp.before.max.ms", "0")]);
    let host = Host::new(&topic.flags());
    let gateway = host.start("");
    let acked = gateway.store_many(5, 1000);
    gateway.wait_until_drained();
    let messages = topic.read();
    assert_delivered(&acked, &messages);
    assert_eq!(messages[0].timestamp, None);
    assert_contains(&gateway.output(), "clock");
}

/// Stores a backlog, and then delivers it to a broker that answers its first batches with `errors`.
fn deliver_despite(errors: &[RDKafkaRespErr]) -> (Host, Gateway) {
    let (cluster, topic) = mock_cluster();
    let host = Host::new(&format!("--topic {} -X batch.num.messages=1", topic.name));
    let gateway = host.start("");
    let acked = gateway.store_many(30, 1000);
    gateway.kill();

    cluster.request_errors(RDKafkaApiKey::Produce, errors);
    // Slow answers, so that later batches could be in flight behind the first.
    cluster.broker_round_trip_time(1, Duration::from_millis(30)).unwrap();
    let gateway = host.start(&topic.flags());
    gateway.wait_until_drained();
    assert_delivered(&acked, &topic.read());
    (host, gateway)
}

#[test]
fn a_new_producers_first_batch_meets_a_change_of_leader() {
    deliver_despite(&[RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION]);
}

#[test]
fn a_fatal_error_costs_one_producer() {
    use RDKafkaRespErr::*;
    let fatal = RD_KAFKA_RESP_ERR_OUT_OF_ORDER_SEQUENCE_NUMBER;
    let (_host, gateway) =
        deliver_despite(&[RD_KAFKA_RESP_ERR_NO_ERROR, RD_KAFKA_RESP_ERR_NO_ERROR, fatal]);
    let metrics = gateway.get("/metrics").text;
    let restarts = metrics.lines().find(|line| line.starts_with("pmgate_producer_restarts_total{"));
    assert!(restarts.unwrap().ends_with("} 1"), "{metrics}");
}

#[test]
fn a_broker_that_takes_seconds_over_every_answer_is_still_served() {
    let (cluster, topic) = mock_cluster();
    cluster.broker_round_trip_time(1, Duration::from_millis(1200)).unwrap();
    let host = Host::new(&topic.flags());
    let gateway = host.start("");
    let acked = gateway.store_many(3, 1000);
    gateway.wait_until_drained();
    assert!(!gateway.output().contains("within 20 s"), "a lookup outlasted its longest timeout");
    cluster.broker_round_trip_time(1, Duration::ZERO).unwrap();
    assert_delivered(&acked, &topic.read());
}
