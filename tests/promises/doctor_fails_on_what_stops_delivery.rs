use crate::support::*;

/// A topic on the broker with ACLs, once that has taken it up.
fn guarded_topic() -> Topic {
    let topic = Broker::secured().create(&Topic::new_name(), 1, &[]);
    topic.read();
    topic
}

fn exactly_once(user: &str, topic: &Topic) -> String {
    let (credentials, name) = (Broker::secured().flags_of(user), &topic.name);
    format!("{credentials} --topic {name} --delivery exactly-once --progress-topic progress-{name}")
}

#[track_caller]
fn assert_fails(flags: &str, failures: &[&str]) {
    let (status, findings) = Host::new("").doctor(flags);
    let found = Vec::from_iter(findings.lines().filter(|it| it.starts_with("fail ")));
    assert_eq!((status, found.len()), (1, failures.len()), "{findings}");
    found.iter().zip(failures).for_each(|(found, failure)| assert_contains(found, failure));
}

#[test]
fn such_as_a_user_who_may_not_write_and_it_writes_nothing_itself() {
    let topic = guarded_topic();
    let flags = |user| format!("{} --topic {}", Broker::secured().flags_of(user), topic.name);
    assert_fails(&flags("watcher"), &[&format!("lacks the right Write on {}", topic.name)]);

    let host = Host::new("");
    let (status, findings) = host.doctor(&flags("writer"));
    assert_eq!(status, 0, "{findings}");
    let answer = host.start(&flags("writer")).post("car?ack=kafka", &[], b"the first record");
    assert_eq!(answer.json()["offset"], 0);
}

#[test]
fn such_as_missing_rights_on_the_transactional_id_and_the_progress_topic() {
    let topic = guarded_topic();
    let flags = exactly_once("writer", &topic);
    let transactional_id = "lacks the right Write on the transactional id";
    assert_fails(&flags, &["lacks the right Create on progress-", transactional_id]);

    let progress = format!("progress-{}", topic.name);
    Broker::secured().create(&progress, 1, &[("cleanup.policy", "compact")]).read();
    let [write, read] = ["Write", "Read"].map(|it| format!("lacks the right {it} on {progress}"));
    assert_fails(&flags, &[&write, &read, transactional_id]);
}

#[test]
fn but_passes_the_rights_in_the_manual_and_fences_no_running_gateway() {
    let topic = guarded_topic();
    let flags = exactly_once("transactor", &topic);
    let host = Host::new(&flags);
    let assert_passes = |finding| {
        let (status, findings) = host.doctor(&flags);
        assert_eq!(status, 0, "{findings}");
        assert_contains(&findings, finding);
    };
    // The second would find the topic, had the first made it.
    assert_passes("does not exist yet, and will be made");
    assert_passes("does not exist yet, and will be made");

    // A second start has progress to read.
    let mut acked = Vec::new();
    for _ in 0..2 {
        let gateway = host.start("");
        acked.extend(gateway.store_many(3, 1000));
        gateway.wait_until_drained();
        let restarts = gateway.lane_figure("producer_restarts");
        assert_passes("has the right Read on progress-");
        acked.extend(gateway.store_many(3, 1000));
        gateway.wait_until_drained();
        assert_eq!(gateway.lane_figure("producer_restarts"), restarts);
    }
    assert_eq!(assert_delivered(&acked, &topic.read()), 0);
}

#[test]
fn such_as_a_transaction_timeout_that_the_brokers_refuse() {
    let flags = exactly_once("gate", &guarded_topic());
    assert_fails(&format!("{flags} -X transaction.timeout.ms=3600000"), &["fail transactions"]);
}

#[test]
fn such_as_a_broker_that_advertises_a_wrong_address() {
    let brokers = Broker::secured().misadvertised_address();
    let flags = format!("--brokers {brokers} --topic {}", guarded_topic().name);
    assert_fails(&flags, &["fail leaders: cannot ask 127.0.0.1:"]);
}

#[test]
fn such_as_a_broker_that_is_down_and_it_gives_the_clients_own_reason() {
    // It holds the port, and does not listen.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    assert_fails(&format!("--brokers {}", socket.local_addr().unwrap()), &["Connection refused"]);
}
