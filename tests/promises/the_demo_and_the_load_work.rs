use serde_json::Value;

use crate::support::*;

fn demo(flags: &str) -> String {
    let folder = scratch();
    let mut demo = pmgate(&format!("demo {flags}"));
    let (status, output, errors) = run(demo.current_dir(&folder).env("TMPDIR", folder.path()));
    assert_eq!((status, &errors[..]), (0, ""), "{output}");
    assert_contains(&output, "450 over HTTP and 450 over MQTT");
    assert_contains(&output, "OK: all 900 blobs");
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0, "it left files behind");
    output
}

#[test]
fn the_demo_on_its_embedded_broker() {
    assert_contains(&demo(""), "on media `file`");
}

#[test]
fn the_demo_on_a_users_brokers() {
    let output = demo(&format!("--media emulated --brokers {}", Broker::shared().address()));
    assert_contains(&output, "holds its own forwarding");
    assert_contains(&output, "not a power cut");
}

fn load(gateway: &Gateway, flags: &str) -> (i32, Value) {
    let url = if flags.contains("--mqtt") { &gateway.mqtt_url() } else { &gateway.url };
    let (status, output, _) = run(&mut pmgate(&format!("load --json --url {url} {flags}")));
    (status, serde_json::from_str(&output).unwrap())
}

#[test]
fn the_load_counts_what_the_gateway_stored() {
    let topic = Broker::shared().topic();
    let host = Host::new(&topic.flags());
    let gateway = host.start("");
    let (status, result) =
        load(&gateway, "--count 100 --size 2KiB --vehicles 10 --connections 4 --duration 2min");
    assert_eq!(
        (status, &result["accepted"], &result["accepted_bytes"]),
        (0, &100.into(), &204_800.into())
    );
    gateway.wait_until_drained();
    let messages = topic.read();
    let vehicles: std::collections::HashSet<_> =
        messages.iter().map(|message| &message.key).collect();
    assert_eq!((messages.len(), vehicles.len()), (100, 10));
}

#[test]
fn the_load_counts_a_refusal_that_comes_before_the_end_of_its_body() {
    let host = Host::new("");
    let gateway = host.start("");
    for (protocol, code) in [("", "413"), ("--http2", "413"), ("--grpc", "400")] {
        let flags = format!("{protocol} --count 60 --size 8MB --connections 4 --duration 2min");
        let (status, result) = load(&gateway, &flags);
        let outcome = (status, &result["refused"][code], &result["unanswered"]);
        assert_eq!(outcome, (1, &60.into(), &0.into()), "{protocol}: {result}");
    }
}

#[test]
fn the_load_over_mqtt_sends_again_what_a_full_log_left_unanswered() {
    let topic = Broker::shared().topic();
    let host = Host::new(&topic.flags());
    let gateway = host.start("--mqtt-listen 127.0.0.1:0");
    gateway.command(&format!("lane pause {}", topic.name));
    let flags = "--mqtt --count 400 --size 100KB --connections 4 --in-flight 8 --duration 2min";
    let (status, result) = std::thread::scope(|scope| {
        let loading = scope.spawn(|| load(&gateway, flags));
        let refusals = || gateway.metric("mqtt_disconnects_total{reason=\"refused\"}");
        wait_for("a disconnect", || (refusals() > 0.0).then_some(()));
        gateway.command(&format!("lane resume {}", topic.name));
        loading.join().unwrap()
    });
    assert_eq!((status, &result["accepted"]), (0, &400.into()), "{result}");
    assert!(result["unanswered"].as_u64() > Some(0), "{result}");
    gateway.wait_until_drained();
    assert_eq!(topic.read().len(), 400);
}

#[test]
fn the_load_over_mqtt_gives_up_on_what_never_can_succeed() {
    let host = Host::new("");
    let gateway = host.start("--mqtt-listen 127.0.0.1:0 --max-body 1KB");
    // One gets a negative acknowledgement, and the other a disconnect.
    for size in ["2KB", "100KB"] {
        let flags = format!("--mqtt --count 12 --size {size} --connections 2 --in-flight 4");
        let (status, result) = load(&gateway, &flags);
        let outcome = (status, &result["refused"]["413"], &result["unanswered"]);
        assert_eq!(outcome, (1, &12.into(), &0.into()), "{size}: {result}");
    }
}

#[test]
fn the_load_heeds_retry_after() {
    let host = Host::new("");
    let gateway = host.start("");
    while gateway.try_store("car", BLOB).is_ok() {}
    // Each wait is a second or more.
    let (_, result) = load(&gateway, "--connections 2 --duration 1900ms");
    assert!((1..=4).contains(&result["refused"]["503"].as_u64().unwrap()), "{result}");
}

#[test]
fn the_load_measures_from_when_a_request_was_due() {
    let host = Host::new("");
    let gateway = host.start("");
    // All are due at once, so the last has waited for all the others.
    let (_, result) =
        load(&gateway, "--connections 1 --rate 1000000000 --count 300 --size 100 --duration 2min");
    let (median, most) = (&result["latency_ms"]["p50"], &result["latency_ms"]["max"]);
    assert!(median.as_f64() > Some(0.0) && median.as_f64() < most.as_f64(), "{result}");
    assert!(most.as_f64().unwrap() > result["seconds"].as_f64().unwrap() * 500.0, "{result}");
}
