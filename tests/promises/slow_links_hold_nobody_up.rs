use std::io::{Read, Write};

use rustix::process::{Resource, getrlimit, setrlimit};
use tonic::Code;

use crate::support::*;

#[test]
fn when_3000_uploads_stall_halfway() {
    let mut files = getrlimit(Resource::Nofile);
    files.current = files.maximum;
    setrlimit(Resource::Nofile, files).unwrap();
    let host = Host::new("--max-inflight 64MiB --read-timeout 10min");
    let gateway = host.start("");
    let (mut stalled, mut memory) = (Vec::new(), 0);
    for number in 0..3000 {
        let mut socket = send_head(&gateway, &format!("Content-Length: {BLOB}"));
        // One that is refused may find its connection closed.
        let _ = socket.write_all(&[7; BLOB / 2]);
        stalled.push(socket);
        if number % 50 == 0 {
            memory = memory.max(gateway.memory("RssAnon"));
        }
    }
    let refused = || gateway.metric(r#"refused_requests_total{reason="memory_full"}"#);
    // Those that stay have three quarters of the budget, and are charged at least for their bytes.
    wait_until("the gateway to have seen them all stall", || {
        refused() >= 3000.0 - ((48 << 20) / (BLOB / 2)) as f64
            && gateway.figure("inflight_bytes") <= 48 << 20
    });
    gateway.store_many(20, BLOB);
    memory = memory.max(gateway.memory("RssAnon"));
    assert!(memory < 256, "{memory} MiB");
    assert_eq!(gateway.backlog().0, 20);
    drop(stalled);
    wait_until("the memory to be free", || gateway.figure("inflight_bytes") == 0);
}

#[test]
fn but_one_that_never_ends_its_head_or_handshake_is_given_up() {
    let host = Host::new("--read-timeout 300ms");
    let gateway = host.start("");
    for start in ["", "POST /v1/vehicles/car HTTP/1.1\r\nHost: gate"] {
        let mut socket = connect(&gateway);
        socket.write_all(start.as_bytes()).unwrap();
        assert_contains(&read_to_close(socket), "head took longer than the limit of 300ms");
    }
    let mut socket = connect(&gateway);
    socket.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").unwrap();
    read_to_close(socket);
    drop(gateway);

    Authority::new(&host);
    let gateway = host.start(TLS);
    assert_eq!(read_to_close(connect(&gateway)), "");
    let dropped = r#"dropped_connections_total{reason="handshake"}"#;
    wait_until("it to be counted", || gateway.metric(dropped) == 1.0);
}

#[test]
fn as_is_one_that_is_idle_or_whose_body_never_ends() {
    let host = Host::new("--idle-timeout 300ms --body-timeout 2s");
    let gateway = host.start("");
    let mut socket = send_head(&gateway, "Content-Length: 4\r\n\r\nblob");
    assert_contains(&read_head(&mut socket), " 202 ");
    // A line break after a body begins no request.
    let _ = socket.write_all(b"\r\n");
    let mut rest = Vec::new();
    let _ = socket.read_to_end(&mut rest);
    assert!(rest.ends_with(b"\"}"), "{}", String::from_utf8_lossy(&rest));
    let mut stream = Link::open(&gateway, None).call("AppendStream", &[]);
    assert_refused(stream.receive(), Code::DeadlineExceeded, "--idle-timeout");
    assert_contains(&read_to_close(send_head(&gateway, "Content-Length: 4")), "--body-timeout");
    wait_until("all to be closed", || gateway.figure("connections") == 0);
}

#[test]
fn nor_does_a_large_head() {
    let host = Host::new("");
    let gateway = host.start("");
    for headers in [format!("Cookie: {}", "x".repeat(33 << 10)), ["A: b"; 101].join("\r\n")] {
        assert_contains(&read_head(&mut send_head(&gateway, &headers)), " 431 ");
    }
    assert_eq!(gateway.post("car", &[("cookie", &"x".repeat(30 << 10))], b"blob").status, 202);
}

#[test]
fn nor_a_crowd_of_connections() {
    let host = Host::new("--max-connections 4");
    let gateway = host.start("");
    let mut busy =
        [(); 4].map(|()| send_head(&gateway, "Expect: 100-continue\r\nContent-Length: 4"));
    busy.iter_mut().for_each(|socket| assert_contains(&read_head(socket), " 100 "));
    let answer = gateway.post("car", &[], b"blob");
    assert_eq!((answer.status, answer.headers.contains_key("retry-after")), (503, true));
    assert_contains(&answer.text, "limit of 4 connections");

    for socket in &mut busy {
        socket.write_all(b"blob").unwrap();
        assert_contains(&read_head(socket), " 202 ");
    }
    wait_for("an idle one to give up its place", || gateway.try_store("car", 100).ok());
}

#[test]
fn nor_a_vehicle_over_its_rate() {
    let host = Host::new("--vehicle-rate 3/h");
    let gateway = host.start("");
    (0..3).for_each(|_| drop(gateway.store("eager", 100)));
    let answer = gateway.post("eager", &[], b"blob");
    assert_eq!(answer.status, 429);
    let wait: u32 = answer.headers["retry-after"].to_str().unwrap().parse().unwrap();
    assert!((1000..1400).contains(&wait), "{wait}");
    let outcome = Link::open(&gateway, None).append(&request("eager", b"blob"));
    assert_refused(outcome, Code::ResourceExhausted, "--vehicle-rate");
    gateway.store("calm", 100);
    assert_eq!(gateway.backlog().0, 4);
}
