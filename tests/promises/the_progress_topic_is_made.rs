use crate::support::*;

fn exactly_once(topic: &Topic, progress: &str) -> Host {
    Host::new(&format!("--delivery exactly-once --progress-topic {progress} {}", topic.flags()))
}

#[test]
fn with_segments_that_hosted_clusters_allow() {
    let (topic, progress) = (Broker::shared().topic(), Topic::new_name());
    let host = exactly_once(&topic, &progress);
    let gateway = host.start("");
    gateway.store("car", 1000);
    gateway.wait_until_drained();

    assert_eq!(Broker::shared().setting(&progress, "cleanup.policy"), "compact");
    // The least that Confluent Cloud takes.
    let bytes: u64 = Broker::shared().setting(&progress, "segment.bytes").parse().unwrap();
    assert!(bytes >= 52_428_800, "segment.bytes is {bytes}");
}

#[test]
fn or_the_lane_gives_the_brokers_own_reason() {
    // Kafka refuses a name that differs from another only by a dot for an underscore.
    let topic = Broker::shared().create(&format!("{}_x", Topic::new_name()), 1, &[]);
    let host = exactly_once(&topic, &topic.name.replace('_', "."));
    let gateway = host.start("");
    gateway.store("car", 1000);
    let reason = format!("collides with existing topic: {}", topic.name);
    gateway.wait_for_lane(&topic.name, "retrying", &reason);
}
