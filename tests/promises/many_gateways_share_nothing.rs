use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};

use crate::support::*;

/// Real HAProxy, on one of the shipped configurations.
struct Balancer {
    process: Child,
    address: String,
    mqtt_address: String,
}

impl Balancer {
    fn start(file: &str, gateways: &[Gateway]) -> Self {
        let port = Broker::free_ports();
        let [address, mqtt_address] = [port, port + 1].map(|it| format!("127.0.0.1:{it}"));
        let mut command = tethered("haproxy");
        command.arg("-f").arg(format!("{}/deploy/haproxy/{file}", env!("CARGO_MANIFEST_DIR")));
        command.env("PMGATE_BIND", &address).stdout(Stdio::null()).stderr(Stdio::null());
        for (number, gateway) in (1..).zip(gateways) {
            command.env(format!("PMGATE_{number}"), gateway.address());
            command
                .env(format!("PMGATE_{number}_ADMIN"), gateway.admin.rsplit(':').next().unwrap());
            if let Some(mqtt) = mqtt_address_of(gateway) {
                command.env("PMGATE_MQTT_BIND", &mqtt_address);
                command.env(format!("PMGATE_{number}_MQTT"), mqtt);
            }
        }
        let process = spawn(command);
        wait_until("HAProxy to listen", || TcpStream::connect(&address).is_ok());
        Self { process, address, mqtt_address }
    }
}

impl Drop for Balancer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn mqtt_address_of(gateway: &Gateway) -> Option<String> {
    let output = gateway.output();
    let (_, url) = output.split_once("MQTT is on ")?;
    let (_, rest) = url.split_once("://")?;
    Some(rest.chars().take_while(|it| it.is_ascii_digit() || ['.', ':'].contains(it)).collect())
}

/// An MQTT 3.1.1 packet of under 128 bytes, whose fields are `before`, `text` and `after`.
fn short_packet(kind: u8, before: &[u8], text: &str, after: &[u8]) -> Vec<u8> {
    let text_len = u16::try_from(text.len()).unwrap().to_be_bytes();
    let rest = [before, &text_len[..], text.as_bytes(), after].concat();
    [vec![kind, u8::try_from(rest.len()).unwrap()], rest].concat()
}

/// Connects with a clean session, and returns once a publish is acknowledged.
fn publish_through(balancer: &Balancer, client_id: &str, vehicle: &str) -> Option<TcpStream> {
    let mut socket = TcpStream::connect(&balancer.mqtt_address).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    socket.set_nodelay(true).unwrap();
    let hello = short_packet(0x10, b"\0\x04MQTT\x04\x02\0\0", client_id, b"");
    let publish = short_packet(0x32, b"", &format!("v1/vehicles/{vehicle}"), b"\0\x01blob");
    // In pieces, so that the balancer may have to wait for the client id.
    for piece in hello.chunks(5).chain([&publish[..]]) {
        socket.write_all(piece).ok()?;
    }
    let mut answers = [0; 8];
    socket.read_exact(&mut answers).ok()?;
    assert_eq!(answers, [0x20, 2, 0, 0, 0x40, 2, 0, 1], "a CONNACK and a PUBACK");
    Some(socket)
}

/// Which of the gateways stores the blob that `send` sends.
fn home_of(gateways: &[Gateway], send: impl FnOnce()) -> usize {
    let before = Vec::from_iter(gateways.iter().map(|it| it.backlog().0));
    send();
    gateways.iter().zip(before).position(|(it, before)| it.backlog().0 > before).unwrap()
}

/// Each keeps its ports from one start to the next.
fn three_hosts(flags: &str) -> [Host; 3] {
    [(); 3].map(|()| Broker::free_ports()).map(|port| {
        Host::new(&format!(
            "--listen 127.0.0.1:{port} --admin-listen 127.0.0.1:{} {flags}",
            port + 1
        ))
    })
}

#[test]
#[ignore = "three brokers: run by scripts/test --full"]
fn and_lose_nothing_when_one_of_them_and_a_broker_are_killed() {
    let brokers = Broker::three();
    let addresses = Vec::from_iter(brokers.iter().map(Broker::address)).join(",");
    let topic = Topic { brokers: addresses, ..brokers[0].topic() };
    let hosts = three_hosts(&format!("--spill-size 1GB {}", topic.flags()));
    let mut gateways = Vec::from_iter(hosts.iter().map(|host| host.start("")));
    let balancer = Balancer::start("haproxy.cfg", &gateways);
    let fleet = Fleet::through(&format!("http://{}", balancer.address), &gateways[0].agent);
    let go_on = || fleet.wait_for(fleet.count() + 500);
    let has_forwarded = |gateway: &Gateway| gateway.figure("delivered_records") > 20;
    wait_until("all three to forward", || gateways.iter().all(has_forwarded));

    brokers[1].kill();
    go_on();
    gateways.remove(0).kill();
    go_on();
    gateways.push(hosts[0].start(""));
    brokers[1].start();
    wait_until("its vehicles to return", || gateways[2].figure("accepted_records") > 20);
    go_on();

    let acked = fleet.stop();
    gateways.iter().for_each(Gateway::wait_until_drained);
    // Order holds only within a gateway.
    assert_arrived(&acked, &topic.read());
}

#[test]
fn and_the_balancer_keeps_a_vehicle_on_one_until_that_drains() {
    let topic = Broker::shared().topic();
    let hosts = three_hosts(&format!("--topic {}", topic.name));
    let mut gateways = hosts.each_ref().map(|host| host.start(""));
    let balancer = Balancer::start("haproxy.cfg", &gateways);
    let agent = gateways[0].agent.clone();
    let post = |vehicle: &str, seed: u64| {
        let url = format!("http://{}/v1/vehicles/{vehicle}", balancer.address);
        let answer = Answer::of(agent.post(url).send(&blob(seed, 100))).unwrap();
        (answer.status == 202).then(|| Acked {
            vehicle: vehicle.into(),
            seed,
            len: 100,
            id: answer.id(),
        })
    };
    let (mut acked, mut homes) = (Vec::new(), HashMap::new());
    for seed in 0..90 {
        let backlogs = || gateways.each_ref().map(|it| it.backlog().0);
        let (vehicle, before) = (format!("car-{}", seed % 30), backlogs());
        acked.push(post(&vehicle, seed).unwrap());
        let home = backlogs().iter().zip(before).position(|(now, before)| *now > before);
        assert_eq!(*homes.entry(vehicle).or_insert(home), home);
    }
    assert!(gateways.iter().all(|it| it.backlog().0 > 0));

    let mut drain = pmgate(&format!("drain --admin {}", gateways[0].admin));
    drain.stdout(Stdio::null()).stderr(Stdio::null());
    let mut drain = spawn(drain);
    wait_until("the drain to begin", || gateways[0].get("/readyz").status == 503);
    for (seed, vehicle) in (100..).zip(homes.keys()) {
        acked.push(wait_for("another gateway", || post(vehicle, seed)));
    }
    assert!(drain.try_wait().unwrap().is_none(), "Kafka is away, so the drain is not over");
    hosts.iter().for_each(|host| host.door.open_onto(Broker::shared()));
    assert_eq!((drain.wait().unwrap().code(), gateways[0].wait_for_exit()), (Some(0), Some(0)));
    gateways[1..].iter().for_each(Gateway::wait_until_drained);
    assert_arrived(&acked, &topic.read());
}

#[test]
fn and_the_balancer_keeps_an_mqtt_client_on_one_until_that_is_full() {
    let hosts = three_hosts("--mqtt-listen 127.0.0.1:0");
    let gateways = hosts.each_ref().map(|host| host.start(""));
    let balancer = Balancer::start("haproxy.cfg", &gateways);
    let mut clients = Vec::new();
    for vehicle in (0..30).map(|number| format!("car-{number}")) {
        let url = format!("http://{}/v1/vehicles/{vehicle}", balancer.address);
        let over_http = home_of(&gateways, || {
            assert_eq!(Answer::of(gateways[0].agent.post(url).send("blob")).unwrap().status, 202);
        });
        let mut socket = None;
        let home = home_of(&gateways, || socket = publish_through(&balancer, &vehicle, &vehicle));
        assert_eq!(home, over_http, "{vehicle}");
        clients.push((vehicle, home, socket.unwrap()));
    }
    assert!(gateways.iter().all(|it| it.backlog().0 > 0));

    // Without a client id, the source address decides.
    let nameless = || home_of(&gateways, || drop(publish_through(&balancer, "", "car")));
    let first = nameless();
    assert_eq!([(); 5].map(|()| nameless()), [first; 5]);

    // A full gateway keeps an idle connection, so it is the balancer that cuts these.
    while gateways[0].try_store("filler", BLOB).is_ok() {}
    wait_until("the cut", || gateways[0].metric("port_connections{port=\"mqtt\"}") < 1.0);
    for (vehicle, home, mut socket) in clients {
        if home == 0 {
            let moved = home_of(&gateways, || drop(publish_through(&balancer, &vehicle, &vehicle)));
            assert_ne!(moved, 0, "{vehicle}");
        } else {
            let mut pingresp = [0; 2];
            socket.write_all(&[0xC0, 0]).unwrap();
            socket.read_exact(&mut pingresp).unwrap();
            assert_eq!(pingresp, [0xD0, 0], "{vehicle} has no reason to move");
        }
    }
}

#[test]
fn and_a_certificate_passes_through_the_balancer() {
    let hosts = three_hosts(&format!("{TLS} {CERTIFICATES} --mqtt-listen 127.0.0.1:0"));
    let authority = Authority::new(&hosts[0]);
    authority.card("car").save(hosts[0].folder.path(), "car.pem", "car.key");
    let gateways = hosts.each_ref().map(|host| {
        let mut serve = host.serve(&format!("--state-dir {}", host.state_dir().display()));
        serve.current_dir(&hosts[0].folder);
        host.launch(serve)
    });
    let balancer = Balancer::start("haproxy-tls-passthrough.cfg", &gateways);
    let flags = "--tls-ca ca.pem --tls-cert car.pem --tls-key car.key --count 9 --size 100";
    let https = format!("--url https://{}", balancer.address);
    let mqtts = format!("--mqtt --url mqtts://{}", balancer.mqtt_address);
    for target in [https, mqtts] {
        let load = format!("load {target} {flags} --duration 2min");
        assert_eq!(run(&mut hosts[0].pmgate(&load)).0, 0, "{load}");
    }
    let mut backlogs = gateways.each_ref().map(|it| it.backlog().0);
    backlogs.sort_unstable();
    assert_eq!(backlogs, [0, 0, 18]);
}

#[test]
fn and_a_drain_finishes_the_uploads_under_way() {
    let topic = Broker::shared().topic();
    let host = Host::new(&topic.flags());
    let (mut gateway, body) = (host.start(""), blob(1, 1000));
    let mut socket = send_head(&gateway, "Content-Length: 1000");
    socket.write_all(&body[..500]).unwrap();
    wait_until("the upload to begin", || gateway.figure("inflight_bytes") > 0);
    let order = Answer::of(gateway.agent.post(format!("{}/v1/drain", gateway.admin)).send_empty());
    assert_eq!(order.unwrap().status, 202);
    assert_contains(&gateway.post("car", &[], b"late").text, "stopping");
    socket.write_all(&body[500..]).unwrap();
    assert_contains(&read_head(&mut socket), " 202 ");
    assert_eq!(gateway.wait_for_exit(), Some(0));
    assert_eq!(Vec::from_iter(topic.read().into_iter().map(|it| it.value)), [body]);
}
