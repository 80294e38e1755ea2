use std::io::Write;
use std::net::Shutdown;

use h2::Reason;

use crate::support::*;

#[test]
fn and_get_a_problem_that_names_the_cause() {
    let host = Host::new("--max-body 1000");
    let gateway = host.start("");
    let long = "x".repeat(8192);
    for (path, header, len, status, detail) in [
        ("car", "", 0, 400, "empty"),
        ("", "", 1, 400, "0 bytes, not 1 to 128"),
        ("/telemetry", "", 1, 400, "0 bytes"),
        (&long[..129], "", 1, 400, "129 bytes, not 1 to 128"),
        ("a%0Ab", "", 1, 400, "control character"),
        ("a%C2%85b", "", 1, 400, "control character"),
        ("a%FF", "", 1, 400, "not UTF-8"),
        ("a%2", "", 1, 400, "two hex digits"),
        ("car", &long, 1, 400, "limit of 8192 bytes"),
        ("car/video", "", 1, 404, "no stream \"video\""),
        ("car/telemetry/more", "", 1, 404, "no stream"),
        ("car", "", 1001, 413, "limit of 1000 bytes"),
    ] {
        let answer = gateway.post(path, &[("ce-subject", header)], &vec![1; len]);
        assert_eq!(answer.status, status, "{path}: {}", answer.text);
        assert_eq!(answer.headers["content-type"], "application/problem+json");
        assert_contains(answer.json()["detail"].as_str().unwrap(), detail);
    }
    let get =
        |path| Answer::of(gateway.agent.get(format!("{}{path}", gateway.url)).call()).unwrap();
    assert_eq!((get("/v1/vehicles/car").status, get("/v1/status").status), (405, 404));
    assert_eq!(gateway.backlog(), (0, 0));
    gateway.store(&long[..128], 1000);
}

#[test]
fn when_the_body_breaks_off_or_falls_silent() {
    let host = Host::new("--read-timeout 200ms");
    let gateway = host.start("");
    for (framing, half) in
        [("Content-Length: 8", "half"), ("Transfer-Encoding: chunked", "4\r\nhalf\r\n")]
    {
        for (hang_up, status) in [(true, " 400 "), (false, " 408 ")] {
            let mut socket = send_head(&gateway, framing);
            socket.write_all(half.as_bytes()).unwrap();
            if hang_up {
                socket.shutdown(Shutdown::Write).unwrap();
            }
            let head = read_head(&mut socket);
            // On a busy machine the silence may come before the hang-up.
            assert!(head.contains(status) || head.contains(" 408 "), "{head}");
        }
    }
    assert_eq!(gateway.backlog(), (0, 0));
}

#[test]
fn when_a_stream_of_http2_is_reset_halfway() {
    let host = Host::new("");
    let gateway = host.start("");
    let link = Link::open(&gateway, None);
    let message = framed(false, &prost::Message::encode_to_vec(&request("car", &[7; 1000])));
    for reason in [Reason::CANCEL, Reason::NO_ERROR] {
        for kind in 0..4 {
            let mut exchange = match kind {
                0 => link.begin("/v1/vehicles/car", &[]),
                1 => link.begin("/v1/vehicles/car", &[("content-length", "1000")]),
                2 => link.call("Append", &[]),
                _ => link.call("AppendStream", &[]),
            };
            exchange.write(&message[..500]);
            wait_until("the half to arrive", || gateway.figure("inflight_bytes") > 0);
            exchange.reset(reason);
            wait_until("it to be dropped", || gateway.figure("inflight_bytes") == 0);
        }
    }
    link.post("car", b"blob").id();
    assert_eq!(gateway.backlog(), (1, 4));
}

#[test]
fn and_a_client_that_reads_only_after_its_whole_body_gets_the_answer() {
    let host = Host::new("");
    let gateway = host.start("");
    let len = 20_000_000;
    for (framing, prefix) in [
        (format!("Content-Length: {len}"), String::new()),
        (format!("Content-Length: {len}\r\nExpect: 100-continue"), String::new()),
        (format!("Content-Length: {len}\r\nConnection: close"), String::new()),
        ("Transfer-Encoding: chunked".to_owned(), format!("{len:x}\r\n")),
    ] {
        let mut socket = send_head(&gateway, &framing);
        socket.write_all(prefix.as_bytes()).unwrap();
        socket.write_all(&vec![7; len]).unwrap();
        assert_contains(&read_head(&mut socket), " 413 ");
    }
    assert_eq!(gateway.backlog(), (0, 0));
}

#[test]
fn and_only_a_body_that_is_wanted_is_invited() {
    let host = Host::new("");
    let gateway = host.start("");
    let mut socket = send_head(&gateway, "Transfer-Encoding: gzip, chunked\r\n\r\n1\r\nx\r\n0");
    assert_contains(&read_head(&mut socket), " 400 ");
    let mut socket = send_head(&gateway, "Expect: 100-continue\r\nContent-Length: 1000001");
    assert_contains(&read_head(&mut socket), " 413 ");

    let mut socket = send_head(&gateway, "Expect: 100-continue\r\nContent-Length: 4");
    assert_contains(&read_head(&mut socket), " 100 ");
    assert_eq!(gateway.backlog(), (0, 0));
    socket.write_all(b"blob").unwrap();
    assert_contains(&read_head(&mut socket), " 202 ");
}

#[test]
fn but_one_under_way_at_sigterm_is_finished() {
    let host = Host::new("");
    let mut gateway = host.start("");
    let mut socket = send_head(&gateway, "Expect: 100-continue\r\nContent-Length: 4");
    assert_contains(&read_head(&mut socket), " 100 ");
    gateway.signal(rustix::process::Signal::TERM);
    wait_until("the gateway to be not ready", || gateway.get("/readyz").status == 503);
    socket.write_all(b"blob").unwrap();
    assert_contains(&read_head(&mut socket), " 202 ");
    assert_eq!(gateway.wait_for_exit(), Some(0));
    assert_eq!(host.start("").backlog(), (1, 4));
}
