use std::collections::HashSet;

use crate::support::*;

/// Deletes the topic while the lane is sending. Returns the blobs that may have gone with it.
fn delete_under_load(gateway: &Gateway, topic: &Topic) -> Vec<Acked> {
    let mut acked = gateway.store_rounds(8, 1, 1000);
    gateway.wait_until_drained();
    let fleet = Fleet::start(gateway, 2000, 500);
    fleet.wait_for(200);
    Pair::shared().delete(topic);
    acked.extend(fleet.stop());
    acked
}

/// The new topic has each vehicle's blobs from some point on, in order, with all of `later`.
#[track_caller]
fn assert_goes_on_in_order(earlier: Vec<Acked>, later: Vec<Acked>, topic: &Topic) {
    let messages = topic.read();
    let arrived = HashSet::<_>::from_iter(messages.iter().map(Message::id));
    let mut resumed = HashSet::new();
    let mut due = Vec::from_iter(earlier.into_iter().filter(|blob| {
        if arrived.contains(&blob.id[..]) {
            resumed.insert(blob.vehicle.clone());
        }
        resumed.contains(&blob.vehicle)
    }));
    due.extend(later);
    assert_delivered(&due, &messages);
}

#[track_caller]
fn wait_for_the_reason(gateway: &Gateway, topic: &Topic) {
    wait_until("the lane to say that its topic is gone", || {
        assert!(!Pair::shared().has(topic), "the topic was made again");
        let lane = &gateway.status()["lanes"][0];
        let error = lane["last_error"].as_str().unwrap_or_default();
        lane["state"] == "retrying"
            && error.contains("Unknown topic")
            && error.contains("allow.auto.create.topics")
    });
}

#[test]
fn even_after_a_restart_and_the_lane_goes_on_in_order_once_it_is_back() {
    in_both_modes(|delivery| {
        let pair = Pair::shared();
        let topic = pair.topic(6, &[]);
        let host = Host::new(&format!("{} {}", topic.flags(), delivery_flags(delivery, &topic)));
        let gateway = host.start("--log-size 64MiB");
        let earlier = delete_under_load(&gateway, &topic);
        let later = gateway.store_rounds(8, 10, 1000);
        wait_for_the_reason(&gateway, &topic);
        gateway.stop();

        let gateway = host.start("--log-size 64MiB");
        wait_for_the_reason(&gateway, &topic);
        let topic = pair.create(&topic.name, &[0; 6], &[]);
        gateway.wait_until_drained();
        assert_goes_on_in_order(earlier, later, &topic);
    });
}

#[test]
fn though_it_was_made_on_demand_for_the_first_blob() {
    let pair = Pair::shared();
    let topic =
        Topic { brokers: pair.brokers[0].address(), name: Topic::new_name(), partitions: 6 };
    let host = Host::new(&topic.flags());
    let gateway = host.start("");
    let acked = gateway.store_many(5, 1000);
    gateway.wait_until_drained();
    assert_delivered(&acked, &topic.read());
    gateway.stop();

    pair.delete(&topic);
    let gateway = host.start("");
    gateway.store_many(5, 1000);
    wait_for_the_reason(&gateway, &topic);
    assert_eq!(gateway.backlog().0, 5);
}

#[test]
fn unless_the_operator_allows_it_and_then_order_holds() {
    let topic = Pair::shared().topic(6, &[]);
    let host = Host::new(&format!("-X allow.auto.create.topics=true {}", topic.flags()));
    let gateway = host.start("--log-size 64MiB");
    let earlier = delete_under_load(&gateway, &topic);
    let later = gateway.store_rounds(8, 10, 1000);
    gateway.wait_until_drained();
    assert_goes_on_in_order(earlier, later, &topic);
}
