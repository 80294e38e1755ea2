use std::fs;
use std::thread;

use crate::support::*;

#[test]
fn after_failed_syncs_without_a_restart() {
    let topic = Broker::shared().topic();
    let host = Host::new(&format!("--media file {}", topic.flags()));
    let gateway = host.start_with_faults("log-sync=20*off->4*return->off", "");
    let mut acked = Vec::new();
    let failure = wait_for("the failure", || {
        match gateway.try_store("car", 1000) {
            Ok(blob) => acked.push(blob),
            Err(refusal) => assert_contains(&refusal.text, "storage has failed"),
        }
        gateway.status()["log_error"].as_str().map(str::to_owned)
    });
    assert_contains(&failure, "pmgate-data/log");
    assert_contains(&failure, "Input/output error");

    acked.extend(gateway.store_with_retries(10, 1000));
    assert_eq!(gateway.get("/readyz").status, 200);
    assert_eq!(gateway.status().get("log_error"), Some(&serde_json::Value::Null));
    gateway.kill();

    let gateway = host.start("");
    gateway.wait_until_drained();
    assert_eq!((gateway.figure("damaged_records"), gateway.figure("damaged_slots")), (0, 0));
    assert_delivered(&acked, &topic.read());
}

#[test]
fn and_the_retry_of_a_refused_blob_is_stored_once() {
    let host = Host::new("--media file");
    let gateway = host.start_with_faults("log-group=1*return->off", "");
    let post = || gateway.post("car", &[("Idempotency-Key", "key")], b"blob");
    assert_eq!(post().status, 503);
    let retry = wait_for("the recovery", || Some(post()).filter(|answer| answer.status == 202));
    assert_eq!(retry.json()["duplicate"], true);
    assert_eq!(gateway.backlog(), (1, 4));
}

#[test]
fn and_a_slow_one_is_not_called_a_full_log() {
    let host = Host::new("--media file --log-size 256MiB");
    let gateway = host.start_with_faults("log-committer=pause", "");
    let (answered, answers) = std::sync::mpsc::sync_channel(16);
    // More than may be unsynced at once.
    for _ in 0..16 {
        let request = gateway.agent.post(format!("{}/v1/vehicles/car", gateway.url));
        let answered = answered.clone();
        thread::spawn(move || answered.send(Answer::of(request.send(&blob(1, 900_000))).ok()));
    }
    let refusal = answers.recv_timeout(TIMEOUT).unwrap().unwrap();
    assert_eq!(refusal.status, 503);
    assert_contains(&refusal.text, "disk is slow");
    assert!(gateway.metric(r#"refused_requests_total{reason="slow_disk"}"#) > 0.0);
    assert_eq!(gateway.metric(r#"refused_requests_total{reason="log_full"}"#), 0.0);
}

#[test]
fn and_a_spill_without_room_writes_nothing() {
    let host = Host::new("--media emulated --log-size 64MiB --spill-size 1GB");
    let (gateway, filler) = host.start_with_full_volume("spill", "");
    // Room for half a segment.
    fs::File::options().write(true).open(&filler).unwrap().set_len(28 << 20).unwrap();
    gateway.store_many(200, BLOB);
    wait_until("the spill to be stuck", || {
        gateway.status()["spill_error"].as_str().is_some_and(|it| it.contains("No space left"))
    });

    // The filler's path leads through the gateway's folder in /proc.
    let counters = std::path::PathBuf::from_iter(filler.components().take(3)).join("io");
    let written = || {
        let counters = fs::read_to_string(&counters).unwrap();
        let bytes = counters.lines().find_map(|line| line.strip_prefix("wchar: ")).unwrap();
        bytes.parse::<u64>().unwrap()
    };
    let before = written();
    // Long enough for the spiller to look again eight times.
    thread::sleep(std::time::Duration::from_secs(2));
    assert!(written() - before < 1 << 20, "it wrote {} bytes", written() - before);
}

#[test]
fn and_a_spill_folder_that_hangs_stops_no_status_and_no_post() {
    let topic = Broker::shared().topic();
    let host = Host::new(&format!("--spill-size 1GB --topic {}", topic.name));
    host.start("").store_with_retries(50, BLOB);
    fs::remove_dir_all(host.state_dir().join("spill")).unwrap();

    // The start lists the folder once, and the lane again each time that it misses a segment.
    let gateway = host.start_with_faults("spill-list=2*off->pause", &topic.flags());
    wait_until("the lane to hang", || gateway.output().contains("hangs"));
    assert_eq!(gateway.backlog().0, 50);
    gateway.store("car", 1000);
}
