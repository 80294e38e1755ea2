use std::collections::HashMap;
use std::io::Write;
use std::process::{Child, Stdio};

use crate::support::*;

/// Real HAProxy, on one of the shipped configurations.
struct Balancer {
    process: Child,
    address: String,
}

impl Balancer {
    fn start(file: &str, gateways: &[Gateway]) -> Self {
        let address = format!("127.0.0.1:{}", Broker::free_ports());
        let mut command = tethered("haproxy");
        command.arg("-f").arg(format!("{}/deploy/haproxy/{file}", env!("CARGO_MANIFEST_DIR")));
        command.env("PMGATE_BIND", &address).stdout(Stdio::null()).stderr(Stdio::null());
        for (number, gateway) in (1..).zip(gateways) {
            command.env(format!("PMGATE_{number}"), gateway.address());
            command
                .env(format!("PMGATE_{number}_ADMIN"), gateway.admin.rsplit(':').next().unwrap());
        }
        let process = spawn(command);
        wait_until("HAProxy to listen", || std::net::TcpStream::connect(&address).is_ok());
        Self { process, address }
    }
}

impl Drop for Balancer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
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
fn and_a_certificate_passes_through_the_balancer() {
    let hosts = three_hosts(&format!("{TLS} {CERTIFICATES}"));
    let authority = Authority::new(&hosts[0]);
    authority.card("car").save(hosts[0].folder.path(), "car.pem", "car.key");
    let gateways = hosts.each_ref().map(|host| {
        let mut serve = host.serve(&format!("--state-dir {}", host.state_dir().display()));
        serve.current_dir(&hosts[0].folder);
        host.launch(serve)
    });
    let balancer = Balancer::start("haproxy-tls-passthrough.cfg", &gateways);
    let flags = "--tls-ca ca.pem --tls-cert car.pem --tls-key car.key --count 9 --size 100";
    let load = format!("load --url https://{} {flags} --duration 2min", balancer.address);
    assert_eq!(run(&mut hosts[0].pmgate(&load)).0, 0);
    let mut backlogs = gateways.each_ref().map(|it| it.backlog().0);
    backlogs.sort_unstable();
    assert_eq!(backlogs, [0, 0, 9]);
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
