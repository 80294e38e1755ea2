use serde_json::json;

use crate::support::*;

fn post(gateway: &Gateway, path: &str, key: &str, body: &[u8]) -> Answer {
    gateway.post(path, &[("Idempotency-Key", key)], body)
}

#[test]
fn for_one_vehicle_stream_and_body() {
    let host = Host::new("--route logs=logs");
    let gateway = host.start("");
    let first = post(&gateway, "car", "key", b"blob");
    assert_eq!(first.json(), json!({ "id": first.id() }));
    for (path, key) in [("car", "key"), ("car/telemetry", "\"key\""), ("car?ack=kafka", "key")] {
        let repeat = post(&gateway, path, key, b"blob");
        assert_eq!(
            (repeat.status, repeat.json()),
            (202, json!({ "id": first.id(), "duplicate": true }))
        );
    }
    for body in [&b"blub"[..], b"blob\0"] {
        assert_eq!(post(&gateway, "car", "key", body).status, 422);
    }
    for key in ["", "\"\"", &"k".repeat(256)] {
        assert_eq!(post(&gateway, "car", key, b"blob").status, 400);
    }
    assert_eq!(gateway.backlog().0, 1);
    for (path, key) in
        [("bus", "key"), ("car/logs", "key"), ("car", "Key"), ("car", &"k".repeat(255))]
    {
        assert_ne!(post(&gateway, path, key, b"blob").id(), first.id());
    }
}

#[test]
fn across_stops_kills_laps_and_a_full_or_resized_log() {
    for media in ["file", "emulated"] {
        let topic = Broker::shared().topic();
        let host = Host::new(&format!("--media {media} --topic {}", topic.name));
        let mut ids = Vec::new();
        let mut check_and_add = |gateway: &Gateway| {
            for (key, id) in ids.iter().enumerate() {
                assert_eq!(
                    post(gateway, "car", &key.to_string(), b"blob").json(),
                    json!({ "id": id, "duplicate": true })
                );
            }
            let new = post(gateway, "car", &ids.len().to_string(), b"blob");
            ids.extend((new.status == 202).then(|| new.id()));
        };
        let gateway = host.start("");
        check_and_add(&gateway);
        gateway.kill();
        // No checkpoint enters this key, so recovery has to.
        check_and_add(&host.start_with_faults("log-keeper=pause", ""));

        let gateway = host.start("");
        for len in [BLOB, 4000, 16] {
            while gateway.try_store("bus", len).is_ok() {}
        }
        check_and_add(&gateway);
        host.door.open_onto(Broker::shared());
        gateway.store_with_retries(70, BLOB);
        gateway.wait_until_drained();
        gateway.stop();
        check_and_add(&host.start("--log-size 24MiB"));
        assert!(ids.len() >= 3);
    }
}

#[test]
fn as_far_back_as_the_status_says() {
    let host = Host::new("--idempotency-keys 32 --media emulated");
    let gateway = host.start("");
    assert_eq!(
        (gateway.figure("idempotency_keys"), &gateway.status()["idempotency_since"]),
        (32, &json!(null))
    );
    let ids =
        Vec::from_iter((0..100).map(|key| post(&gateway, "car", &key.to_string(), b"blob").id()));
    wait_until("keys to be forgotten", || gateway.status()["idempotency_since"].is_u64());
    gateway.kill();

    let gateway = host.start("");
    assert!(gateway.figure("idempotency_since") > 0);
    assert!((68..100).all(|key| post(&gateway, "car", &key.to_string(), b"blob").id() == ids[key]));
    assert_ne!(post(&gateway, "car", "0", b"blob").id(), ids[0]);
}

#[test]
fn and_is_not_called_a_duplicate_before_the_first_is_durable() {
    let host = Host::new("--media file");
    let gateway = host.start_with_faults("log-committer=pause", "");
    let url = format!("{}/v1/vehicles/car", gateway.url);
    let (answered, answers) = std::sync::mpsc::sync_channel(2);
    for _ in 0..2 {
        let (request, answered) =
            (gateway.agent.post(&url).header("Idempotency-Key", "key"), answered.clone());
        std::thread::spawn(move || {
            answered.send(Answer::of(request.send("blob")).map(|it| it.status).ok())
        });
    }
    // Whichever came first waits for a sync that never comes.
    assert_eq!(answers.recv_timeout(TIMEOUT), Ok(Some(409)));
    gateway.kill();
    assert_eq!(answers.recv_timeout(TIMEOUT), Ok(None));
    assert!(post(&host.start(""), "car", "key", b"blob").json()["duplicate"].is_null());
}
