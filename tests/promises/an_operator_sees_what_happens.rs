use std::io::Write;

use serde_json::Value;

use crate::support::*;

#[test]
fn in_the_metrics_and_the_status_through_an_outage() {
    let topic = Broker::shared().topic();
    let host = Host::new(&format!("--topic {}", topic.name));
    let gateway = host.start("");
    let of_the_lane = |name| gateway.metric(&format!(r#"{name}{{topic="{}"}}"#, topic.name));
    let mut stored = 0.0;
    wait_until("a forecast", || {
        gateway.store("secret-vehicle", 1000);
        stored += 1.0;
        gateway.status()["seconds_until_full"].is_u64()
    });
    gateway.post("car/secret-stream", &[], b"blob");
    gateway.wait_for_lane(&topic.name, "retrying", "");
    assert_eq!(gateway.metric("accepted_records_total"), stored);
    assert_eq!(gateway.metric("ack_seconds_count"), stored);
    assert_eq!(gateway.metric(r#"refused_requests_total{reason="unknown_stream"}"#), 1.0);
    assert_eq!(
        ["backlog_records", "backlog_bytes", "kafka_up"].map(of_the_lane),
        [stored, stored * 1000.0, 0.0]
    );
    assert!(of_the_lane("backlog_age_seconds") >= 2.0);
    assert!(!gateway.get("/metrics").text.contains("secret"));
    let text = gateway.command("status");
    assert_contains(&text, &format!("{}: retrying, backlog {stored} blobs", topic.name));
    assert_contains(&text, "last error: ");

    host.door.open_onto(Broker::shared());
    gateway.wait_until_drained();
    wait_until("the deliveries to be counted", || of_the_lane("delivery_seconds_count") >= stored);
    assert_eq!(
        ["backlog_records", "backlog_age_seconds", "kafka_up"].map(of_the_lane),
        [0.0, 0.0, 1.0]
    );
    let status: Value = serde_json::from_str(&gateway.command("status --json")).unwrap();
    assert_eq!(
        (&status["backlog_records"], status.get("seconds_until_full")),
        (&0.into(), Some(&Value::Null))
    );
}

#[test]
fn and_is_promised_no_end_of_the_backlog_while_a_lane_is_stuck() {
    let topic = Broker::shared().topic();
    let host =
        Host::new(&format!("--route stuck=no-such-topic --forward-rate 100KB/s {}", topic.flags()));
    let gateway = host.start("");
    gateway.store("car/stuck", 1000);
    gateway.store_many(200, 50_000);
    gateway.wait_for_lane("no-such-topic", "retrying", "");
    let status = wait_for("the other lane's drain to be the trend", || {
        let status = gateway.status();
        (status["in_bytes_per_second"] == 0 && status["out_bytes_per_second"].as_u64().unwrap() > 0)
            .then_some(status)
    });
    assert_eq!(status.get("seconds_until_drained"), Some(&Value::Null));
    gateway.command(&format!("lane redirect no-such-topic {}", topic.name));
    wait_until("a forecast", || gateway.status()["seconds_until_drained"].is_u64());
}

#[test]
fn in_logs_of_json_that_sum_up_repeats() {
    let host = Host::new("--log-format json --tokens tokens");
    let tokens = std::fs::File::create(host.folder.path().join("tokens")).unwrap();
    (&tokens).write_all(b"relay").unwrap();
    let mut gateway = host.start("");
    tokens.set_len(0).unwrap();
    wait_until("a summary", || {
        gateway.signal(rustix::process::Signal::HUP);
        gateway.output().contains("more like this")
    });
    gateway.signal(rustix::process::Signal::TERM);
    gateway.wait_for_exit();
    let lines = Vec::from_iter(
        gateway.output().lines().map(|it| serde_json::from_str::<Value>(it).unwrap()),
    );
    assert!(lines.iter().all(|it| it["timestamp"].is_string() && it["level"].is_string()));
    let shown =
        lines.iter().filter(|it| it["message"].as_str().unwrap().starts_with("cannot reload"));
    let summed = Vec::from_iter(lines.iter().filter_map(|it| it["repeats"].as_u64()));
    assert!(shown.count() <= summed.len() + 1 && !summed.is_empty());
}

#[test]
fn and_is_told_of_a_backlog_that_a_new_log_would_leave_behind() {
    let (host, topic) = (Host::new(""), Broker::shared().topic());
    host.start("").store("car", 100);
    assert_eq!(run(&mut host.pmgate("log format --log new --log-size 16MiB")).0, 0);
    assert_contains(&host.fail_to_start("--log new").1, "Drain pmgate-data/log first");
    for (log, problem) in
        [("new", "Drain pmgate-data/log first"), ("unmounted/log", "does not exist")]
    {
        let findings = host.doctor(&format!("--log {log} {}", topic.flags())).1;
        assert_contains(findings.lines().find(|it| it.starts_with("fail log")).unwrap(), problem);
    }
}

#[test]
fn and_of_blobs_that_a_drain_finds_damaged() {
    let (host, topic) = (Host::new("--media emulated"), Broker::shared().topic());
    let gateway = host.start(&format!("--topic {}", topic.name));
    let acked = gateway.store_many(3, 1000);
    host.overwrite(host.find(&acked[2]) + 500, b"rot!rot!");
    let mut drain = pmgate(&format!("drain --admin {}", gateway.admin));
    let drain = std::thread::spawn(move || run(&mut drain));
    wait_until("the drain to begin", || gateway.status()["draining"] == true);
    host.door.open_onto(Broker::shared());
    let (status, output, _) = drain.join().unwrap();
    assert_eq!(status, 1);
    assert_contains(&output, "This log has lost 1 blob to damage");
}

#[test]
fn from_the_doctor_who_changes_nothing() {
    let (host, topic) = (Host::new(""), Broker::shared().topic());
    topic.read();
    let (status, findings) = host.doctor(&topic.flags());
    assert_eq!(status, 0, "{findings}");
    for finding in [
        "ok media",
        "ok log",
        "page granularity",
        "ok libpmem2",
        "ok flush",
        " numa",
        "ok space",
        " descriptors",
        " clock",
        "ok brokers",
        "ok size limit",
        "ok compaction",
        "warn replication",
    ] {
        assert_contains(&findings, finding);
    }
    assert_eq!(std::fs::read_dir(&host.folder).unwrap().count(), 0);

    let unfit = [
        ("cleanup.policy", "compact"),
        ("max.message.bytes", "300000"),
        ("unclean.leader.election.enable", "true"),
    ];
    let topic = Broker::shared().create(&Topic::new_name(), 1, &unfit);
    topic.read();
    Authority::new(&host).certify_gateway(2020);
    let flags =
        format!("{} --route video=absent --media dax --log-size 900TB {TLS}", topic.flags());
    let (status, findings) = host.doctor(&flags);
    assert_eq!(status, 1);
    for check in
        ["media", "space", "certificates", "compaction", "size limit", "elections", "topic: absent"]
    {
        assert_contains(&findings, &format!("fail {check}"));
    }
    assert_contains(&host.doctor(&format!("--brokers {}", host.door.address())).1, "fail brokers");
}
