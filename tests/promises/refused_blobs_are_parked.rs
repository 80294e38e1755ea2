use serde_json::Value;

use crate::support::*;

fn narrow_topic() -> Topic {
    Broker::shared().create(&Topic::new_name(), 1, &[("max.message.bytes", "100000")])
}

fn parked(gateway: &Gateway) -> Vec<Value> {
    serde_json::from_str(&gateway.command("parked list --json")).unwrap()
}

#[test]
fn alone_and_can_be_listed_exported_replayed_and_dropped() {
    for delivery in ["at-least-once", "exactly-once"] {
        let topic = narrow_topic();
        let host = Host::new(&format!("--delivery {delivery} --topic {}", topic.name));
        let gateway = host.start("");
        let acked =
            [1000, 1000, BLOB, 1000, 150_000, 1000, 1000].map(|len| gateway.store("car", len));
        let (large, small): (Vec<_>, Vec<_>) = acked.into_iter().partition(|blob| blob.len > 1000);
        host.door.open_onto(Broker::shared());
        gateway.wait_until_drained();
        assert_eq!((assert_delivered(&small, &topic.read()), topic.read().len()), (0, 5));
        assert_contains(&gateway.output(), &format!("parked the blob {}", large[0].id));
        gateway.stop();

        let gateway = host.start("");
        assert_eq!(gateway.figure("parked_records"), 2);
        assert_contains(&gateway.get("/metrics").text, "pmgate_parked_records 2");
        let listed = parked(&gateway);
        assert_eq!(
            (&listed[0]["id"], &listed[0]["vehicle"], &listed[0]["bytes"]),
            (&large[0].id[..].into(), &"car".into(), &BLOB.into())
        );
        assert_contains(listed[0]["reason"].as_str().unwrap(), "too large");

        let out = host.folder.path().join("out");
        gateway.command(&format!("parked export --out {}", out.display()));
        assert!(
            exported(&out)
                .into_iter()
                .map(|it| it.1)
                .eq(large.iter().map(|it| blob(it.seed, it.len)))
        );

        gateway.command(&format!("parked drop {}", large[1].id));
        Broker::shared().alter(&topic, "max.message.bytes", "1000000");
        replay_until_delivered(&gateway);
        let messages = topic.read();
        assert_eq!((assert_delivered(&large[..1], &messages), messages.len()), (0, 6));
        assert_eq!(
            messages[5].headers["pmgate-time"],
            listed[0]["time"].as_u64().unwrap().to_string()
        );
        assert_eq!(
            fail(pmgate(&format!("parked drop {} --admin {}", large[1].id, gateway.admin))).0,
            1
        );
    }
}

/// A broker takes a moment to act on a new limit, and until then a replayed blob is parked again.
fn replay_until_delivered(gateway: &Gateway) {
    wait_until("the replay", || {
        gateway.command("parked replay");
        gateway.wait_until_drained();
        gateway.figure("parked_records") == 0
    });
}

#[test]
fn without_a_new_producer_for_each() {
    let topic = narrow_topic();
    let host = Host::new(&format!("--topic {}", topic.name));
    let gateway = host.start("");
    let small =
        Vec::from_iter((0..30).map(|_| (gateway.store("car", BLOB), gateway.store("car", 1000)).1));
    host.door.open_onto(Broker::shared());
    gateway.wait_until_drained();
    assert_delivered(&small, &topic.read());
    assert_eq!(gateway.figure("parked_records"), 30);
    assert!(gateway.lane_figure("producer_restarts") <= 4);
}

#[test]
fn up_to_a_bound_at_which_the_lane_waits() {
    let topic = narrow_topic();
    let host = Host::new(&format!("--parked-size 300KB {}", topic.flags()));
    let gateway = host.start("");
    let [first, second, small] = [BLOB, BLOB, 1000].map(|len| gateway.store("car", len));
    let lane = gateway.wait_for_lane(&topic.name, "held", "--parked-size");
    assert_contains(lane["last_error"].as_str().unwrap(), &second.id);
    assert_eq!((gateway.backlog().0, gateway.figure("parked_records")), (2, 1));

    gateway.command(&format!("parked drop {}", first.id));
    gateway.wait_until_drained();
    assert_delivered(&[small], &topic.read());
    assert_eq!(parked(&gateway)[0]["id"], second.id[..]);
}

#[test]
fn once_their_full_disk_has_room() {
    let topic = narrow_topic();
    let host = Host::new(&topic.flags());
    let (gateway, filler) = host.start_with_full_volume("parked", "");
    gateway.store("car", BLOB);
    gateway.wait_for_lane(&topic.name, "held", "No space left");
    assert_eq!((gateway.backlog().0, gateway.figure("parked_records")), (1, 0));
    std::fs::remove_file(filler).unwrap();
    gateway.wait_until_drained();
    assert_eq!(gateway.figure("parked_records"), 1);
}

#[test]
fn and_a_replay_that_is_cut_off_is_finished_once() {
    let topic = narrow_topic();
    let host = Host::new(&format!("--topic {}", topic.name));
    let gateway = host.start(&topic.flags());
    gateway.store("car", BLOB);
    gateway.wait_until_drained();
    gateway.stop();

    let gateway = host.start_with_faults("replay-appended=pause", "");
    let mut replay = spawn(pmgate(&format!("parked replay --admin {}", gateway.admin)));
    wait_until("the append", || gateway.backlog().0 == 1);
    gateway.kill();
    replay.wait().unwrap();

    let gateway = host.start("");
    assert_eq!((gateway.backlog(), gateway.figure("parked_records")), ((1, BLOB as u64), 0));
    assert_eq!(std::fs::read_dir(host.state_dir().join("parked")).unwrap().count(), 0);
}

#[test]
fn and_many_are_exported_replayed_or_dropped_over_one_connection() {
    const COUNT: usize = 40;
    let topic = Broker::shared().create(&Topic::new_name(), 1, &[("max.message.bytes", "1000")]);
    let host = Host::new(&topic.flags());
    let gateway = host.start("");
    let acked = gateway.store_many(COUNT, 2000);
    gateway.wait_until_drained();
    gateway.command(&format!("lane pause {}", topic.name));

    let some = Vec::from_iter(acked[..COUNT / 2].iter().map(|it| &it.id[..])).join(" ");
    for (command, done) in [
        ("export --out out".to_owned(), "exported 40 blobs"),
        (format!("replay {some}"), "replayed 20 blobs"),
        ("drop --all".to_owned(), "dropped 20 blobs"),
    ] {
        let door = Door::closed();
        door.open_onto_address(gateway.admin.trim_start_matches("http://"));
        let (_, output, errors) =
            run(&mut host.pmgate(&format!("parked {command} --admin {}", door.address())));
        assert_contains(&(output + &errors), done);
        assert_eq!(door.knocks(), 1, "{done}");
    }
    let found = exported(&host.folder.path().join("out"));
    assert_eq!(found.len(), COUNT);
    for ((meta, bytes), it) in found.iter().zip(&acked) {
        assert!(meta["id"] == it.id && *bytes == blob(it.seed, it.len), "{meta}");
    }
}
