use super::large::LARGE;
use super::*;

/// One gateway, whose records take 2 KiB in the store. Kafka is away for the peak and 200 s more.
const COPIED: &str = "--size 1856 --outage 300s";

#[test]
fn a_healthy_kafka_costs_the_replica_store_only_heartbeats_and_listings() {
    let report = report("--peak-factor 1 --link 400Mbit/s");
    let store = &report.plan.replica_store;
    assert_eq!(report.plan.gateways, 2);
    assert_eq!(store.healthy_requests_per_day, 2.0 * (17_280.0 + 3.0 * 1440.0));
    assert_eq!(store.watch_requests_per_day, 2.0 * 17_280.0);
    assert_eq!([store.outage_bytes, store.catch_up_bytes, store.held_bytes], [0.0; 3]);
    assert_eq!([store.ack_local.total(), store.ack_replicated.total()], [0.0; 2]);
    assert!(!report.to_string().contains("Copying to it"));
}

#[test]
fn an_outage_writes_each_blob_once_and_the_level_of_ack_sets_the_requests() {
    let report = report(COPIED);
    let store = &report.plan.replica_store;
    assert_eq!([store.outage_bytes, store.held_bytes], [600_000.0 * 2048.0; 2]);
    assert_eq!(store.peak_bytes_per_second_of_each_gateway, 4000.0 * 2048.0);
    assert_eq!([store.ack_local.outage_writes, store.ack_replicated.outage_writes], [300.0, 6e3]);

    let json = serde_json::to_value(&report).unwrap();
    assert_eq!(json["replica_store"]["ack_replicated"]["peak"]["writes_per_second"], 20.0);
    assert!(report.to_string().contains("20/s × 1m 40s + 20/s × 3m 20s"));
}

#[test]
fn copying_goes_on_until_the_backlog_is_gone() {
    // With no outage, the peak alone leaves a backlog, which takes 200 s more to drain.
    let store = plan("").replica_store;
    assert_eq!(store.outage_bytes, 0.0);
    assert_eq!(store.catch_up_bytes, 600_000.0 * 100_352.0);
    assert_eq!(store.held_bytes, 200_000.0 * 100_352.0);

    let plan = plan(COPIED);
    let seconds = plan.after_outage_in_peak.drain_seconds;
    let local = &plan.replica_store.ack_local;
    assert_eq!([local.catch_up_writes, local.deletes], [seconds, 300.0 + seconds]);
}

#[test]
fn an_object_is_cut_by_time_or_by_size_and_is_never_empty() {
    for (flags, local, replicated) in [
        ("--lanes 3", 3.0, 60.0),
        ("--replicate-after 250ms --store-latency 10ms", 4.0, 100.0),
        // One blob in 10 s.
        ("--vehicles 1", 0.1, 0.1),
        // 10 MB in 5 s is two parts, a beginning and a completion.
        ("--replicate-after 5s", 0.8, 20.0),
        // 64 MiB a second is two full objects of four parts, or with 8 lanes eight of one part.
        ("--vehicles 10240 --size 65344", 12.0, 160.0),
        ("--vehicles 10240 --size 65344 --lanes 8 --replicate-after 1min", 8.0, 160.0),
        // Eight objects of two parts overlap, and each takes three half seconds.
        ("--vehicles 10240 --size 65344 --store-latency 500ms", 12.0, 21.3),
    ] {
        let store = plan(&format!("{COPIED} {flags}")).replica_store;
        let writes = [store.ack_local, store.ack_replicated].map(|it| it.usual.writes_per_second);
        assert_eq!(writes.map(|it| (it * 10.0).round() / 10.0), [local, replicated], "{flags}");
    }
}

#[test]
fn a_staged_blob_is_copied_as_an_object_of_its_own() {
    let store = plan(LARGE).replica_store;
    assert_eq!(store.bytes_per_blob, 50e6 + 768.0);
    // Six parts and two more requests for the file, and one for its record.
    let usual = &store.ack_local.usual;
    assert_eq!([usual.objects_per_second, usual.writes_per_second], [2.0, 9.0]);
}
