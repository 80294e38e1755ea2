use std::fs;

use rdkafka::ClientConfig;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use crate::support::*;

fn passed(gateway: &Gateway) -> u64 {
    gateway.lane_figure("passed_records")
}

#[test]
fn through_thirty_kills_and_a_restart_of_the_broker() {
    let broker = Broker::own();
    let topic = broker.topic();
    let host = Host::new(&format!("--delivery exactly-once --spill-size 1GB {}", topic.flags()));
    let mut acked = Vec::new();
    for round in 0..30 {
        let gateway = host.start("");
        let (before, fleet) = (passed(&gateway), Fleet::start(&gateway, 300, 4000));
        // Most kills come while transactions are under way, and the rest while the lane starts.
        if round % 3 > 0 {
            wait_until("a commit", || passed(&gateway) > before);
        }
        if round == 16 {
            broker.kill();
            broker.start();
        }
        fleet.wait_for((fleet.count() + seeded().usize(1..200)).min(2400));
        gateway.kill();
        acked.extend(fleet.stop());
    }
    host.start("").wait_until_drained();
    assert_eq!(assert_delivered(&acked, &topic.read()), 0);
}

/// Returns how many blobs came twice.
fn crash_before_the_checkpoint(before: &str, after: &str) -> usize {
    let topic = Broker::shared().topic();
    let host = Host::new(&topic.flags());
    let gateway = host.start_with_faults("log-keeper=pause", &format!("--delivery {before}"));
    let mut acked = gateway.store_many(20, 1000);
    gateway.wait_until_drained();
    gateway.kill();

    let gateway = host.start(&format!("--delivery {before} --brokers {}", host.door.address()));
    acked.extend(gateway.store_many(5, 1000));
    assert_eq!(gateway.backlog().0, 25);
    gateway.kill();
    host.start(&format!("--delivery {after}")).wait_until_drained();
    assert_delivered(&acked, &topic.read())
}

#[test]
fn where_a_crash_after_the_confirmation_makes_the_default_mode_repeat() {
    assert_eq!(crash_before_the_checkpoint("at-least-once", "at-least-once"), 20);
    assert_eq!(crash_before_the_checkpoint("exactly-once", "exactly-once"), 0);
}

#[test]
fn and_a_switch_of_mode_with_a_backlog_loses_nothing() {
    crash_before_the_checkpoint("at-least-once", "exactly-once");
    crash_before_the_checkpoint("exactly-once", "at-least-once");
}

#[test]
fn from_a_first_start_with_a_long_linger_and_no_false_alarm() {
    let topic = Broker::shared().topic();
    let progress = Topic::new_name();
    let host = Host::new(&format!("--delivery exactly-once --progress-topic {progress}"));
    let gateway = host.start(&format!("{} -X linger.ms=30000 -X batch.size=1000", topic.flags()));
    let acked = gateway.store_many(6, 2000);
    gateway.wait_until_drained();
    assert_eq!(assert_delivered(&acked, &topic.read()), 0);
    let log = gateway.output();
    assert!(
        !log.contains("will be ignored") && !log.contains(&format!("progress in {progress}")),
        "{log}"
    );
}

#[test]
fn and_a_copied_log_skips_nothing() {
    let topic = Broker::shared().topic();
    let [original, copy] =
        [(); 2].map(|()| Host::new(&format!("--delivery exactly-once --topic {}", topic.name)));
    let mut acked = original.start("").store_many(3, 1000);
    fs::create_dir(copy.state_dir()).unwrap();
    fs::copy(original.log(), copy.log()).unwrap();

    let gateway = original.start(&topic.flags());
    gateway.store_many(5, 1000);
    gateway.wait_until_drained();
    gateway.stop();

    // These lie at the very positions that the original's progress has passed.
    let gateway = copy.start(&topic.flags());
    acked.extend(gateway.store_many(4, 1000));
    gateway.wait_for_lane(&topic.name, "held", "pmgate log reidentify");
    assert_eq!(gateway.backlog().0, 7);
    let old_id = gateway.status()["log_id"].as_str().unwrap().to_owned();
    gateway.kill();

    assert_eq!(run(&mut copy.pmgate("log reidentify --log pmgate-data/log")).0, 0);
    let gateway = copy.start(&topic.flags());
    assert_ne!(gateway.status()["log_id"].as_str().unwrap(), old_id);
    gateway.wait_until_drained();
    assert_eq!(assert_delivered(&acked, &topic.read()), 3);
}

/// What every test here rests on.
#[test]
fn as_seen_by_a_reader_who_misses_no_commit_and_shows_no_aborted_or_open_record() {
    let topic = Broker::shared().create(&Topic::new_name(), 1, &[]);
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", &topic.brokers).set("transactional.id", &topic.name);
    // Longer than a test waits, so that a reader cannot just sit it out.
    let producer: BaseProducer = config.set("transaction.timeout.ms", "600000").create().unwrap();
    producer.init_transactions(TIMEOUT).unwrap();
    let send = |value: &str| {
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::to(&topic.name).key("car").payload(value)).unwrap();
        producer.flush(TIMEOUT).unwrap();
    };

    send("aborted");
    producer.abort_transaction(TIMEOUT).unwrap();
    for count in 1..=5 {
        send("committed");
        producer.commit_transaction(TIMEOUT).unwrap();
        assert_eq!(topic.read().len(), count);
    }
    send("open");
    assert_eq!(Vec::from_iter(topic.read().into_iter().map(|it| it.value)), [b"committed"; 5]);
}
