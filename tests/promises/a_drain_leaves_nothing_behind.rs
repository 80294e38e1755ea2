use crate::support::*;

/// A host with `count` parked blobs, and a topic that would take them.
fn parked(count: usize) -> (Host, Topic) {
    let narrow = Broker::shared().create(&Topic::new_name(), 1, &[("max.message.bytes", "1000")]);
    let wide = Broker::shared().topic();
    let host = Host::new(&narrow.flags());
    let gateway = host.start("");
    gateway.store_many(count, 5000);
    gateway.wait_until_drained();
    gateway.command(&format!("lane redirect {} {}", narrow.name, wide.name));
    gateway.stop();
    (host, wide)
}

fn order(gateway: &Gateway, path: &str) -> Answer {
    Answer::of(gateway.agent.post(format!("{}{path}", gateway.admin)).send_empty()).unwrap()
}

fn parked_ids(gateway: &Gateway) -> Vec<String> {
    let parked = gateway.get("/v1/parked").json();
    parked.as_array().unwrap().iter().map(|it| it["id"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn since_a_replay_during_it_is_refused() {
    let (host, topic) = parked(2);
    let mut gateway = host.start(&format!("--brokers {}", host.door.address()));
    let acked = gateway.store("car", 100);
    assert_eq!(order(&gateway, "/v1/drain").status, 202);

    let replay = order(&gateway, &format!("/v1/parked/{}/replay", parked_ids(&gateway)[0]));
    assert_eq!(replay.status, 409);
    assert_contains(&replay.text, "draining");
    assert_eq!((gateway.backlog().0, gateway.figure("parked_records")), (1, 2));

    host.door.open_onto(Broker::shared());
    assert_eq!(gateway.wait_for_exit(), Some(0));
    assert_delivered(&[acked], &topic.read());
}

#[test]
fn since_it_waits_for_a_replay_that_began_before_it() {
    let (host, topic) = parked(1);
    let faults = "replay-renamed=sleep(2000)";
    let mut gateway = host.start_with_faults(faults, "");
    let id = parked_ids(&gateway).remove(0);
    let mut replay = spawn(pmgate(&format!("parked replay {id} --admin {}", gateway.admin)));
    let parked_file = host.state_dir().join(format!("parked/{id}.parked"));
    wait_until("the replay to begin", || !parked_file.exists());

    gateway.command("drain");
    assert_eq!(gateway.wait_for_exit(), Some(0));
    assert!(replay.wait().unwrap().success());
    assert_eq!(Vec::from_iter(topic.read().iter().map(Message::id)), [id]);
}

#[test]
fn since_it_waits_for_a_blob_whose_vehicle_hung_up_before_the_sync() {
    let host = Host::new("--media file");
    let gateway = host.start_with_faults("log-committer=pause", "");
    let link = Link::open(&gateway, None);
    let mut post = link.begin("/v1/vehicles/car", &[]);
    post.write(b"blob").end();
    wait_until("the append", || gateway.figure("accepted_records") == 1);
    post.reset(h2::Reason::CANCEL);
    // Each answer takes a second, and an empty gateway would have ended within the first.
    (0..3).for_each(|_| assert_eq!(order(&gateway, "/v1/drain").status, 202));
    assert_eq!(gateway.post("car", &[], b"blob").status, 503);
}

#[test]
fn since_it_waits_for_a_failed_disk_to_recover() {
    let topic = Broker::shared().topic();
    let host = Host::new(&format!("--media file {}", topic.flags()));
    // Each attempt to recover takes up one of these failures.
    let mut gateway = host.start_with_faults("log-group=4*return->off", "");
    assert_eq!(gateway.post("car", &[], b"blob").status, 503);
    gateway.command("drain");
    assert_eq!((gateway.wait_for_exit(), topic.read().len()), (Some(0), 1));
    assert_eq!(host.start("").backlog(), (0, 0));
}

#[test]
fn or_fails_aloud_if_the_disk_never_does() {
    let host = Host::new("--media file");
    let mut gateway = host.start_with_faults("log-group=return", "");
    assert_eq!(gateway.post("car", &[], b"blob").status, 503);
    let (status, _, errors) = run(&mut pmgate(&format!("drain --admin {}", gateway.admin)));
    assert_eq!((status, gateway.wait_for_exit()), (1, Some(0)), "{errors}");
    assert_contains(&errors, "the log's disk has failed");
}

#[test]
fn since_it_finishes_the_replay_that_a_failed_disk_cut_off_and_no_other() {
    let (host, topic) = parked(2);
    let mut gateway = host.start_with_faults("log-group=7*return->off", "");
    let ids = parked_ids(&gateway);
    let replay = |id| order(&gateway, &format!("/v1/parked/{id}/replay"));
    let [cut_off, refused] = [&ids[0], &ids[1]].map(replay);
    assert_eq!((cut_off.status, refused.status), (503, 503));
    assert_contains(&cut_off.text, "the replay ends by itself");
    assert_eq!((gateway.figure("parked_records"), &parked_ids(&gateway)), (2, &ids));
    gateway.command(&format!("parked export --out {}/out", host.folder.path().display()));

    assert_contains(&gateway.command("drain"), "still has 1 parked blob.");
    assert_eq!(gateway.wait_for_exit(), Some(0));
    assert_eq!(Vec::from_iter(topic.read().iter().map(Message::id)), ids[..1]);
}

#[test]
fn and_a_drop_that_had_to_wait_long_drops_nothing() {
    let (host, _topic) = parked(2);
    let gateway = host.start_with_faults("replay-renamed=sleep(10000)", "");
    let ids = parked_ids(&gateway);
    let mut replay = spawn(pmgate(&format!("parked replay {} --admin {}", ids[0], gateway.admin)));
    let parked_file = host.state_dir().join(format!("parked/{}.parked", ids[0]));
    wait_until("the replay to begin", || !parked_file.exists());

    let drop = gateway.agent.delete(format!("{}/v1/parked/{}", gateway.admin, ids[1])).call();
    assert_eq!(Answer::of(drop).unwrap().status, 409);
    assert!(replay.wait().unwrap().success());
    assert_eq!(parked_ids(&gateway), ids[1..]);
}
