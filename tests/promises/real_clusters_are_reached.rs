use std::process::Command;

use crate::support::*;

/// A broker with a second listener that wants TLS and a password. Returns the flags to reach it.
fn secured_broker() -> (Broker, String) {
    let (folder, port) = (scratch().keep(), Broker::free_ports());
    let mut openssl = Command::new("openssl");
    openssl.args(
        "req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=broker -keyout key.pem -out ca.pem"
            .split(' '),
    );
    assert_eq!(
        run(openssl.args(["-addext", "subjectAltName=IP:127.0.0.1"]).current_dir(&folder)).0,
        0
    );
    let pem = ["key.pem", "ca.pem"].map(|name| std::fs::read_to_string(folder.join(name)).unwrap());
    std::fs::write(folder.join("store.pem"), pem.concat()).unwrap();

    let (path, secured, module) =
        (folder.display().to_string(), port + 2, "org.apache.kafka.common.security");
    let properties = vec![
        format!(
            "listeners=PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{},SASL_SSL://127.0.0.1:{secured}",
            port + 1
        ),
        "ssl.keystore.type=PEM".into(),
        format!("ssl.keystore.location={path}/store.pem"),
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512".into(),
        format!(
            "listener.name.sasl_ssl.plain.sasl.jaas.config={module}.plain.PlainLoginModule required user_gate=\"secret\";"
        ),
        format!(
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={module}.scram.ScramLoginModule required;"
        ),
    ];
    let broker = Broker::prepare(folder, port, properties);
    broker.start();
    let mut user = broker.tool("kafka.admin.ConfigCommand");
    user.args("--alter --add-config SCRAM-SHA-512=[password=secret] --entity-type users --entity-name gate".split(' '));
    assert_eq!(run(&mut user).0, 0);
    (
        broker,
        format!(
            "--brokers 127.0.0.1:{secured} -X security.protocol=sasl_ssl -X ssl.ca.location={path}/ca.pem -X sasl.username=gate"
        ),
    )
}

#[test]
fn over_sasl_and_tls_with_compression_once_the_password_is_right() {
    let (broker, flags) = secured_broker();
    for (mechanism, codec, delivery) in
        [("PLAIN", "zstd", "at-least-once"), ("SCRAM-SHA-512", "lz4", "exactly-once")]
    {
        // Far too small for the last blob below, unless it is compressed.
        let topic = broker.create(&Topic::new_name(), 1, &[("max.message.bytes", "50000")]);
        let host = Host::new(&format!(
            "{flags} --topic {} --delivery {delivery} -X sasl.mechanism={mechanism} -X compression.type={codec}",
            topic.name
        ));
        let gateway = host.start("-X sasl.password=not-the-one");
        let acked = gateway.store_many(5, 1000);
        gateway.wait_for_lane(&topic.name, "retrying", "Authentication failed");
        assert_eq!(gateway.backlog().0, 5);
        assert!(!(gateway.output() + &gateway.status().to_string()).contains("not-the-one"));
        gateway.kill();

        let gateway = host.start("-X sasl.password=secret");
        gateway.post("car", &[], &[7; BLOB]).id();
        gateway.wait_until_drained();
        let mut messages = topic.read();
        assert!(messages.pop().unwrap().value == [7; BLOB]);
        assert_delivered(&acked, &messages);
    }
}

#[test]
#[ignore = "three brokers: run by scripts/test --full"]
fn of_three_brokers_while_a_leader_is_killed() {
    let brokers = Broker::three();
    let addresses = Vec::from_iter(brokers.iter().map(Broker::address)).join(",");

    // Each broker leads two of a new topic's six partitions.
    let topics = [(); 2].map(|()| Topic { brokers: addresses.clone(), ..brokers[0].topic() });
    let hosts =
        topics.each_ref().map(|topic| Host::new(&format!("--spill-size 1GB {}", topic.flags())));
    let gateways = [hosts[0].start(""), hosts[1].start("--delivery exactly-once")];
    let fleets = gateways.each_ref().map(|gateway| Fleet::start(gateway, 4000, 2000));
    for gateway in &gateways {
        wait_until("forwarding", || {
            gateway.status()["lanes"][0]["passed_records"].as_u64() > Some(200)
        });
    }
    brokers[1].kill();
    fleets.iter().for_each(|fleet| fleet.wait_for((fleet.count() + 1000).min(32_000)));

    let acked = fleets.map(Fleet::stop);
    gateways.iter().for_each(Gateway::wait_until_drained);
    assert_delivered(&acked[0], &topics[0].read());
    assert_eq!(assert_delivered(&acked[1], &topics[1].read()), 0);
}
