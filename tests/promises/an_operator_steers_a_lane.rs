use crate::support::*;

#[test]
fn by_pausing_it_and_changing_the_rate() {
    let topic = Broker::shared().topic();
    let host = Host::new(&topic.flags());
    let gateway = host.start("--forward-rate 1B/s");
    let mut acked = gateway.store_many(3, 100_000);
    assert_contains(
        &gateway.command("lane list"),
        &format!("{}: forwarding, backlog 3 blobs", topic.name),
    );
    assert_contains(&gateway.command("lane rate 50MB/s"), "rate limit 50.0 MB/s");
    gateway.wait_until_drained();

    assert_contains(&gateway.command(&format!("lane pause {}", topic.name)), "paused");
    acked.extend(gateway.store_many(3, 1000));
    assert_eq!(topic.read().len(), 3);
    gateway.command("lane rate none");
    gateway.command(&format!("lane resume {}", topic.name));
    gateway.wait_until_drained();
    assert_delivered(&acked, &topic.read());
    assert!(gateway.status()["forward_rate"].is_null());

    let (status, message) = fail(pmgate(&format!("lane pause unknown --admin {}", gateway.admin)));
    assert_eq!(status, 1);
    assert_contains(&message, "no lane \"unknown\"");
}

#[test]
fn by_redirecting_it_for_good_and_back() {
    let (own, other) = (Topic::new_name(), Broker::shared().topic());
    let host = Host::new(&format!("--brokers {} --topic {own}", other.brokers));
    let gateway = host.start("");
    let mut acked = gateway.store_many(5, 1000);
    gateway.wait_for_lane(&own, "retrying", "Unknown topic");
    gateway.command(&format!("lane redirect {own} {}", other.name));
    gateway.wait_until_drained();
    gateway.kill();

    let gateway = host.start("");
    acked.extend(gateway.store_many(5, 1000));
    gateway.wait_until_drained();
    assert_delivered(&acked, &other.read());

    let own = Broker::shared().create(&own, 1, &[]);
    gateway.command(&format!("lane redirect {0} {0}", own.name));
    let acked = gateway.store_many(2, 1000);
    gateway.wait_until_drained();
    assert_delivered(&acked, &own.read());
}

#[test]
fn but_a_web_page_or_a_stranger_cannot() {
    let host = Host::new("--admin-tokens tokens");
    std::fs::write(host.folder.path().join("tokens"), "secret\n").unwrap();
    let gateway = host.start("");
    let pause = |headers: &[(&str, &str)]| {
        let request =
            gateway.agent.post(format!("{}/v1/lanes/vehicle-telemetry/pause", gateway.admin));
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        Answer::of(request.send_empty()).unwrap().status
    };
    assert_eq!(pause(&[("origin", "https://page.example")]), 403);
    assert_eq!(pause(&[("host", "gateway.example"), ("authorization", "Bearer guess")]), 401);
    assert_eq!(gateway.status()["lanes"][0]["state"], "idle");
    assert_eq!(pause(&[("host", "gateway.example"), ("authorization", "Bearer secret")]), 200);
    assert_eq!(gateway.status()["lanes"][0]["state"], "paused");
}
