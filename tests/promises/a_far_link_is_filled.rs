use crate::support::*;

const VEHICLES: usize = 256;
const LEN: usize = 20_000;

/// 48 partitions 100 ms away. Their batches are so small that round trips limit a producer to
/// 5 MB/s, far below what the CPU of a busy machine allows.
fn far_topic() -> (Network<'static>, Topic, Host) {
    let network = Pair::shared().network();
    network.delay_ms(100);
    let topic = Pair::shared().topic(48, &[("max.message.bytes", "110000")]);
    let host = Host::new(&format!("--log-size 128MiB --media emulated --topic {}", topic.name));
    (network, topic, host)
}

#[track_caller]
fn wait_for_more_producers(gateway: &Gateway) {
    wait_until("a second producer", || {
        assert_ne!(gateway.backlog(), (0, 0), "one producer sent all of the backlog");
        gateway.figure("producers") > 1
    });
}

#[test]
fn by_more_producers_in_order_and_with_no_repeats() {
    let (network, topic, host) = far_topic();
    let acked = host.start("").store_rounds(VEHICLES, 10, LEN);
    let gateway = host.start(&network.flags());
    wait_for_more_producers(&gateway);
    gateway.wait_until_drained();
    assert_eq!(assert_delivered(&acked, &topic.read()), 0);
}

#[test]
fn by_more_producers_in_order_across_kills() {
    let (network, topic, host) = far_topic();
    let mut acked = Vec::new();
    for _ in 0..3 {
        let gateway = host.start("");
        let waiting = gateway.backlog().0 as usize / VEHICLES;
        acked.extend(gateway.store_rounds(VEHICLES, 10_usize.saturating_sub(waiting), LEN));
        gateway.kill();

        let gateway = host.start(&network.flags());
        wait_for_more_producers(&gateway);
        let requests = network.produce_requests() + seeded().usize(20..120);
        wait_until("more requests", || {
            network.produce_requests() >= requests || gateway.backlog() == (0, 0)
        });
        gateway.kill();
    }
    network.delay_ms(0);
    host.start(&network.flags()).wait_until_drained();
    assert_delivered(&acked, &topic.read());
}

#[test]
fn yet_a_lone_blob_on_an_idle_lane_waits_for_no_other() {
    let (network, topic, host) = far_topic();
    let gateway = host.start(&network.flags());
    let mut acked = Vec::new();
    for _ in 0..3 {
        acked.push(gateway.store("car", 100));
        gateway.wait_until_drained();
    }
    assert_eq!(assert_delivered(&acked, &topic.read()), 0);
    assert_eq!((network.produce_requests(), gateway.figure("producers")), (3, 1));
}

#[test]
fn by_few_transactions_over_many_partitions() {
    let (network, topic) = (Pair::shared().network(), Pair::shared().topic(100, &[]));
    let progress = Pair::shared().topic(1, &[("cleanup.policy", "compact")]);
    network.delay_ms(120);
    let host = Host::new(&format!(
        "--log-size 64MiB --media emulated --delivery exactly-once --topic {} --progress-topic {}",
        topic.name, progress.name
    ));
    let acked = host.start("").store_rounds(1000, 10, 500);
    host.start(&network.flags()).wait_until_drained();

    assert_eq!(assert_delivered(&acked, &topic.read()), 0);
    let transactions = progress.read().len();
    assert!((1..=8).contains(&transactions), "5 MB took {transactions} transactions");
}
