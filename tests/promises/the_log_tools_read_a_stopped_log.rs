use std::fs;

use serde_json::{Value, json};

use crate::support::*;

/// Runs `pmgate log ...`, and checks that the log is as it was.
fn tool(host: &Host, arguments: &str) -> (i32, Value) {
    let before = fs::read(host.log()).unwrap();
    let (status, output, errors) =
        run(&mut host.pmgate(&format!("log {arguments} --log pmgate-data/log --json")));
    assert!(fs::read(host.log()).unwrap() == before, "{arguments} changed the log");
    (status, serde_json::from_str(&output).unwrap_or(Value::String(errors)))
}

fn assert_exported(host: &Host, acked: &[Acked]) {
    let found = exported(&host.folder.path().join("out"))
        .into_iter()
        .map(|(meta, bytes)| (meta["id"].clone(), bytes));
    assert!(found.eq(acked.iter().map(|it| (json!(it.id), blob(it.seed, it.len)))));
}

#[test]
fn after_a_kill_and_only_its_undelivered_blobs() {
    let topic = Broker::shared().topic();
    let host = Host::new(&format!("{} --route stuck=absent", topic.flags()));
    let gateway = host.start("");
    let mut acked = vec![gateway.store("car/stuck", 1000)];
    gateway.store_many(3, 1000);
    gateway.wait_for_lane(&topic.name, "idle", "");
    gateway.stop();
    let gateway = host.start_with_faults("log-keeper=pause", "");
    acked.push(gateway.store("car/stuck", BLOB));
    assert_contains(tool(&host, "inspect").1.as_str().unwrap(), "holds its lock");
    gateway.kill();

    let (status, summary) = tool(&host, "inspect");
    assert_eq!(
        (status, &summary["backlog_records"], &summary["backlog_bytes"]),
        (0, &json!(2), &json!(BLOB + 1000))
    );
    let (status, verdict) = tool(&host, "verify");
    assert_eq!((status, &verdict["sound_records"], &verdict["damage"]), (0, &json!(2), &json!([])));
    assert_eq!(tool(&host, "export --out out").0, 0);
    assert_exported(&host, &acked);
    assert_contains(tool(&host, "export --out out").1.as_str().unwrap(), "not empty");
    assert_contains(
        &run(&mut host.pmgate("log inspect --state-dir pmgate-data")).1,
        "absent: 2 blobs",
    );
}

#[test]
fn under_names_that_no_vehicle_can_bend() {
    let host = Host::new("");
    let gateway = host.start("");
    let url = format!("{}/v1/vehicles/..%2F..%2Fescaped", gateway.url);
    let request = gateway.agent.post(url).header("ce-raw", "%FF");
    let id = Answer::of(request.header("content-type", &b"a/\xff"[..]).send(b"blob")).unwrap().id();
    gateway.kill();
    assert_eq!(tool(&host, "export --out out").0, 0);

    let names =
        fs::read_dir(host.folder.path().join("out")).unwrap().map(|it| it.unwrap().file_name());
    let mut names = Vec::from_iter(names);
    names.sort();
    assert_eq!(names, ["00000000000000000000.blob", "00000000000000000000.json"]);
    let (mut meta, bytes) = exported(&host.folder.path().join("out")).remove(0);
    assert!(meta.as_object_mut().unwrap().remove("time").unwrap().is_u64());
    let headers = json!([{ "name": "ce_raw", "value": "%FF" }, { "name": "content-type", "value_base64": "YS//" }]);
    let expected = json!({ "id": id, "topic": "vehicle-telemetry", "vehicle": "../../escaped", "stream": "telemetry", "headers": headers });
    assert_eq!((meta, &bytes[..]), (expected, &b"blob"[..]));
}

#[test]
fn past_damage_and_even_without_a_checkpoint() {
    let host = Host::new("");
    let gateway = host.start("");
    let mut acked = gateway.store_many(6, 20_000);
    gateway.stop();
    let (bad_header, bad_payload) = (acked.remove(3), acked.remove(1));
    host.overwrite(host.find(&bad_payload) + 100, b"rot!rot!");
    host.overwrite(host.find(&bad_header) / 256 * 256, b"rot!rot!");

    let (status, verdict) = tool(&host, "verify");
    let ids = verdict["damage"].as_array().unwrap().iter().map(|damage| damage.get("id").unwrap());
    assert_eq!((status, Vec::from_iter(ids)), (1, vec![&json!(bad_payload.id), &Value::Null]));

    host.overwrite(8192, &[0; 192 << 10]);
    assert_contains(&host.fail_to_start("").1, "`pmgate log export` can still save its blobs");
    let (status, result) = tool(&host, "export --out out");
    assert_eq!((status, &result["damaged_slots"]), (0, &json!(2)));
    assert_exported(&host, &acked);
    assert_eq!(fs::read_dir(host.folder.path().join("out")).unwrap().count(), 2 * 4 + 2);
}

#[test]
fn that_is_cut_off() {
    let host = Host::new("");
    let acked = host.start("").store_many(3, 1000);
    fs::File::options().write(true).open(host.log()).unwrap().set_len(4 << 20).unwrap();
    assert_eq!(tool(&host, "export --out out").1["cut_off_bytes"], 12 << 20);
    assert_exported(&host, &acked);
}

#[test]
fn and_format_destroys_a_backlog_only_by_force_and_a_foreign_file_never() {
    let host = Host::new("");
    let gateway = host.start("");
    gateway.store("car", 1000);
    let old_id = gateway.status()["log_id"].as_str().unwrap().to_owned();
    assert_contains(tool(&host, "format --force").1.as_str().unwrap(), "holds its lock");
    gateway.kill();
    assert_contains(tool(&host, "format").1.as_str().unwrap(), "a backlog of 1 records");

    assert_eq!(
        run(&mut host.pmgate("log format --log pmgate-data/log --log-size 16MiB --force")).0,
        0
    );
    let gateway = host.start("");
    assert_eq!(gateway.backlog(), (0, 0));
    assert_ne!(gateway.status()["log_id"].as_str().unwrap(), old_id);
    gateway.kill();

    fs::write(host.log(), "somebody's notes").unwrap();
    assert_contains(tool(&host, "format --force").1.as_str().unwrap(), "not a log");
}

#[test]
fn and_format_keeps_the_size_of_the_log_that_it_replaces() {
    let host = Host::new("");
    let format = |flags: &str| {
        let arguments = format!("log format --state-dir pmgate-data --json {flags}");
        let (_, output, errors) = run(&mut host.pmgate(&arguments));
        serde_json::from_str::<Value>(&output).expect(&errors)["log_bytes"].clone()
    };
    assert_eq!(format("--log-size 20MiB"), 20 << 20);
    assert_eq!(format(""), 20 << 20);

    for superblock in [0, 4096] {
        host.overwrite(superblock + 100, b"rot!rot!");
    }
    assert_eq!(format("--force"), 20 << 20);
    fs::File::options().write(true).open(host.log()).unwrap().set_len(4 << 20).unwrap();
    assert_eq!(format("--force"), 20 << 20);
    assert_eq!(format("--log-size 16MiB"), 16 << 20);
}

#[test]
fn and_export_saves_all_of_a_spill_that_two_logs_have_used() {
    let host = Host::new("--spill-size 1GB");
    let mut first_blobs = Vec::new();
    for _ in 0..2 {
        assert_eq!(
            run(&mut host.pmgate("log format --state-dir pmgate-data --log-size 16MiB")).0,
            0
        );
        let gateway = host.start("");
        first_blobs.push(gateway.store_with_retries(40, BLOB).remove(0));
        wait_until("a spill", || gateway.figure("spilled_bytes") > 0);
        gateway.kill();
        fs::remove_file(host.log()).unwrap();
    }

    let (status, output, errors) =
        run(&mut host.pmgate("log export --state-dir pmgate-data --out out --json"));
    assert_eq!(status, 0, "{errors}");
    let out = host.folder.path().join("out");
    let found = exported(&out);
    assert_eq!(serde_json::from_str::<Value>(&output).unwrap()["sound_records"], found.len());
    for first in first_blobs {
        let (_, bytes) = found.iter().find(|(meta, _)| meta["id"] == first.id).unwrap();
        assert!(*bytes == blob(first.seed, first.len));
    }
    for name in ["00000000000000000000.blob", "00000000000000000000-2.blob"] {
        assert!(out.join(name).exists(), "{name}");
    }
}
