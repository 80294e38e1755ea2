use crate::support::*;

const RATE: usize = 2_000_000;

/// A topic whose timestamps say when each blob reached the broker.
fn timed_topic(broker: &Broker) -> Topic {
    broker.create(&Topic::new_name(), 3, &[("message.timestamp.type", "LogAppendTime")])
}

#[track_caller]
fn assert_never_faster_than_the_rate(messages: &[Message]) {
    const WINDOW_MS: i64 = 3000;
    for first in messages {
        let window = first.timestamp.unwrap()..first.timestamp.unwrap() + WINDOW_MS;
        let within = messages.iter().filter(|it| window.contains(&it.timestamp.unwrap()));
        let bytes: usize = within.map(|it| it.value.len()).sum();
        assert!(
            bytes <= RATE * WINDOW_MS as usize / 1000 * 11 / 10,
            "{bytes} bytes in {WINDOW_MS} ms"
        );
    }
}

#[test]
fn in_a_burst_at_ten_times_the_rate() {
    let topic = timed_topic(Broker::shared());
    let host = Host::new(&format!("--log-size 32MiB --forward-rate {RATE}/s {}", topic.flags()));
    let gateway = host.start("");
    let load = format!(
        "load --json --url {} --size 20000 --rate 1000 --count 800 --duration 2min",
        gateway.url
    );
    let result: serde_json::Value = serde_json::from_str(&run(&mut pmgate(&load)).1).unwrap();
    assert_eq!(
        (&result["accepted"], &result["last_error"]),
        (&800.into(), &serde_json::Value::Null)
    );
    gateway.wait_until_drained();
    let messages = topic.read();
    assert_eq!(messages.len(), 800);
    assert_never_faster_than_the_rate(&messages);
}

#[test]
fn in_the_catch_up_of_two_lanes_after_the_broker_was_frozen() {
    let broker = Broker::own();
    let [small, large] = [(); 2].map(|()| timed_topic(&broker));
    let host = Host::new(&format!(
        "--log-size 32MiB --forward-rate {RATE} {} --route large={}",
        small.flags(),
        large.name
    ));
    let gateway = host.start("");
    let store = |rounds| {
        (0..rounds)
            .for_each(|_| drop((gateway.store_many(5, 8000), gateway.store("car/large", 40_000))))
    };
    store(30);
    gateway.wait_until_drained();

    broker.signal(rustix::process::Signal::STOP);
    store(170);
    gateway.wait_for_lane(&small.name, "retrying", "");
    broker.signal(rustix::process::Signal::CONT);
    gateway.wait_until_drained();
    let messages = Vec::from_iter(small.read().into_iter().chain(large.read()));
    assert!(messages.len() >= 1200);
    assert_never_faster_than_the_rate(&messages);
}

#[test]
fn and_a_brokers_quota_only_slows_a_lane() {
    drain_under_a_quota("at-least-once");
}

#[test]
fn even_one_of_transactions() {
    drain_under_a_quota("exactly-once");
}

fn drain_under_a_quota(delivery: &str) {
    let (broker, topic) = (Broker::shared(), timed_topic(Broker::shared()));
    let mut quota = broker.tool("kafka.admin.ConfigCommand");
    quota.args([
        "--alter",
        "--add-config",
        "producer_byte_rate=500000",
        "--entity-type",
        "clients",
    ]);
    assert_eq!(run(quota.args(["--entity-name", &topic.name])).0, 0);

    let host = Host::new(&format!("-X client.id={} {}", topic.name, topic.flags()));
    let gateway = host.start(&format!("--delivery {delivery}"));
    let acked = gateway.store_many(45, BLOB);
    gateway.wait_until_drained();
    let messages = topic.read();
    assert_eq!(assert_delivered(&acked, &messages), 0);
    assert_eq!(gateway.status()["lanes"][0]["producer_restarts"], 0);
    // The broker lets ten seconds' worth through at once, and holds back the rest.
    let times = || messages.iter().map(|message| message.timestamp.unwrap());
    assert!(times().max().unwrap() - times().min().unwrap() > 2000, "the quota did not bind");
}
