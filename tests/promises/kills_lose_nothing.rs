use crate::support::*;

fn kill_again_and_again(media: &str) {
    let topic = Broker::shared().topic();
    let host = Host::new(&format!("--media {media} {}", topic.flags()));
    let mut acked = Vec::new();
    for round in 0..12 {
        let gateway = host.start("");
        let fleet = Fleet::start(&gateway, 400, 100_000);
        fleet.wait_for(seeded().usize(1..150));
        if round % 2 == 1 {
            // In every other round the kill comes in the middle of forwarding.
            let passed = || gateway.lane_figure("passed_records");
            let before = passed();
            wait_until("forwarding to begin", || passed() > before);
        }
        gateway.kill();
        acked.extend(fleet.stop());
    }
    let gateway = host.start("");
    gateway.wait_until_drained();
    assert_eq!(gateway.figure("damaged_records"), 0);
    assert_delivered(&acked, &topic.read());
}

#[test]
fn on_a_file() {
    kill_again_and_again("file");
}

#[test]
fn on_emulated_media() {
    kill_again_and_again("emulated");
}

#[test]
fn and_a_record_that_is_cut_short_is_never_sent() {
    for media in ["file", "emulated"] {
        let topic = Broker::shared().topic();
        let host = Host::new(&format!("--media {media} --topic {}", topic.name));
        let gateway = host.start("");
        let mut acked = gateway.store_many(5, BLOB);
        gateway.kill();
        let newest = acked.pop().unwrap();
        host.overwrite(host.find(&newest) + BLOB as u64 / 2, &[0; BLOB / 2]);

        let gateway = host.start(&topic.flags());
        acked.push(gateway.store("car-0", BLOB));
        gateway.wait_until_drained();
        let messages = topic.read();
        assert_delivered(&acked, &messages);
        assert!(messages.iter().all(|message| message.id() != newest.id));
    }
}

#[test]
fn nor_does_a_kill_of_the_broker() {
    let broker = Broker::own();
    let topic = broker.topic();
    let host = Host::new(&topic.flags());
    let gateway = host.start("--log-size 64MiB");
    let fleet = Fleet::start(&gateway, 1000, 10_000);
    wait_until("forwarding to begin", || gateway.lane_figure("passed_records") > 0);
    broker.kill();
    let mut acked = fleet.stop();
    acked.extend(gateway.store_many(10, 1000));
    gateway.wait_for_lane(&topic.name, "retrying", &broker.address());
    broker.start();
    gateway.wait_until_drained();
    assert_delivered(&acked, &topic.read());
}
