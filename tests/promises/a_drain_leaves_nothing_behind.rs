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

fn first_parked(gateway: &Gateway) -> String {
    gateway.get("/v1/parked").json()[0]["id"].as_str().unwrap().to_owned()
}

#[test]
fn since_a_replay_during_it_is_refused() {
    let (host, topic) = parked(2);
    let mut gateway = host.start(&format!("--brokers {}", host.door.address()));
    let acked = gateway.store("car", 100);
    assert_eq!(order(&gateway, "/v1/drain").status, 202);

    let replay = order(&gateway, &format!("/v1/parked/{}/replay", first_parked(&gateway)));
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
    let id = first_parked(&gateway);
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
