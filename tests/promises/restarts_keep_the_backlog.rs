use crate::support::*;

#[test]
fn and_its_figures_from_the_first_answer() {
    for media in ["file", "emulated"] {
        let topic = Broker::shared().topic();
        let host = Host::new(&format!("--media {media} --topic {}", topic.name));
        let gateway = host.start("");
        let mut acked = gateway.store_many(7, 1001);
        gateway.stop();

        let gateway = host.start("");
        assert_eq!(gateway.backlog(), (7, 7007));
        acked.extend(gateway.store_many(3, BLOB));
        gateway.kill();

        let gateway = host.start("");
        assert_eq!(gateway.backlog(), (10, 7007 + 3 * BLOB as u64));
        host.door.open_onto(Broker::shared());
        gateway.wait_until_drained();
        gateway.stop();

        assert_eq!(host.start("").backlog(), (0, 0));
        assert_eq!(assert_delivered(&acked, &topic.read()), 0);
    }
}

#[test]
fn under_another_log_size_and_a_smaller_max_body() {
    let topic = Broker::shared().create(&Topic::new_name(), 6, &[("max.message.bytes", "4000000")]);
    let host = Host::new(&format!("--topic {}", topic.name));
    let size = || std::fs::metadata(host.log()).unwrap().len() >> 20;
    let mut acked = Vec::new();
    for (old, new) in [(32, 64), (64, 16)] {
        let gateway = host.start(&format!("--log-size {old}MiB --max-body 3MB"));
        acked.extend(gateway.store_many(4, 3_000_000));
        gateway.kill();

        let flags = format!("--log-size {new}MiB --max-body 1000 {}", topic.flags());
        let gateway = host.start(&flags);
        assert_contains(&gateway.output(), "takes effect at a start that finds the ring empty");
        assert_eq!(size(), old);
        gateway.wait_until_drained();
        let id = gateway.status()["log_id"].clone();
        gateway.stop();

        let gateway = host.start(&flags);
        assert_eq!((size(), &gateway.status()["log_id"]), (new, &id));
        acked.extend(gateway.store_many(4, 1000));
        gateway.wait_until_drained();
        gateway.stop();
    }
    assert_eq!(assert_delivered(&acked, &topic.read()), 0);
}

#[test]
fn of_a_route_that_has_left_the_settings() {
    let topic = Broker::shared().topic();
    let host = Host::new("");
    let gateway = host.start(&format!("--route old={}", topic.name));
    let acked = [gateway.store("car/old", 1000), gateway.store("car/old", 1000)];
    gateway.kill();

    let gateway = host.start(&format!("--brokers {}", topic.brokers));
    assert_eq!(gateway.try_store("car/old", 1000).unwrap_err().status, 404);
    gateway.wait_until_drained();
    assert_delivered(&acked, &topic.read());
}

#[test]
fn of_several_gib_without_reading_it() {
    let host = Host::new("--media file --log-size 2200MiB");
    let gateway = host.start("");
    let empty = gateway.memory("VmHWM");
    let load = format!("load --url {} --count 8700 --connections 16 --duration 2min", gateway.url);
    assert_eq!(run(&mut pmgate(&load)).0, 0);
    gateway.kill();

    // The peak counts the mapped pages too, so it shows how much of the log was read.
    let gateway = host.start("");
    assert_eq!(gateway.backlog(), (8700, 8700 * BLOB as u64));
    assert!(gateway.memory("VmHWM") < empty + 150, "{} MiB", gateway.memory("VmHWM"));
}
