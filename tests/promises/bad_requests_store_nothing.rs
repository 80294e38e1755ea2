use std::io::Write;
use std::net::Shutdown;

use h2::Reason;

use crate::support::*;

fn refusals(gateway: &Gateway, reason: &str) -> u64 {
    gateway.metric(&format!(r#"refused_requests_total{{reason="{reason}"}}"#)) as u64
}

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
    for path in ["/v1/vehicles/", "/v1/vehicles/car", "/v1/vehicles/car/telemetry"] {
        let answer = get(path);
        assert_eq!((answer.status, answer.headers["allow"].to_str().unwrap()), (405, "POST, PUT"));
    }
    assert_eq!(get("/v1/status").status, 404);
    assert_eq!(gateway.backlog(), (0, 0));
    gateway.store(&long[..128], 1000);
}

const HALF_BODIES: [(&str, &str); 2] =
    [("Content-Length: 8", "half"), ("Transfer-Encoding: chunked", "4\r\nhalf\r\n")];

#[test]
fn a_body_that_falls_silent_gets_408() {
    let host = Host::new("--read-timeout 1s");
    let gateway = host.start("");
    for (framing, half) in HALF_BODIES {
        let mut socket = send_head(&gateway, framing);
        socket.write_all(half.as_bytes()).unwrap();
        assert_contains(&read_head(&mut socket), " 408 ");
    }
    assert_eq!(gateway.backlog(), (0, 0));
}

#[test]
fn a_link_that_breaks_in_mid_upload_is_not_counted_as_invalid() {
    let host = Host::new("--read-timeout 10min");
    let gateway = host.start("");
    for (framing, half) in HALF_BODIES {
        let mut socket = send_head(&gateway, framing);
        socket.write_all(half.as_bytes()).unwrap();
        socket.shutdown(Shutdown::Write).unwrap();
        assert_contains(&read_head(&mut socket), " 400 ");
    }
    // Closing with the 100 unread resets the connection.
    let socket = send_head(&gateway, "Expect: 100-continue\r\nContent-Length: 8");
    socket.peek(&mut [0]).unwrap();
    drop(socket);
    wait_until("all to be refused", || gateway.figure("refused_requests") == 3);
    assert_eq!((refusals(&gateway, "invalid"), refusals(&gateway, "broken_link")), (0, 3));
    assert_eq!(gateway.backlog(), (0, 0));
}

#[test]
fn a_body_with_bad_framing_is_invalid() {
    let host = Host::new("");
    let gateway = host.start("");
    for chunks in ["zz\r\nblob\r\n", "2\r\nblob\r\n"] {
        let mut socket = send_head(&gateway, "Transfer-Encoding: chunked");
        socket.write_all(chunks.as_bytes()).unwrap();
        assert_contains(&read_head(&mut socket), " 400 ");
    }
    let link = Link::open(&gateway, None);
    wait_until("them to be dropped", || gateway.figure("inflight_bytes") == 0);
    let mut overlong = link.begin("/v1/vehicles/car", &[("content-length", "3")]);
    wait_until("it to be admitted", || gateway.figure("inflight_bytes") > 0);
    overlong.write(b"blob");
    wait_until("all to be refused", || gateway.figure("refused_requests") == 3);
    assert_eq!(refusals(&gateway, "invalid"), 3);
    assert_eq!(gateway.backlog(), (0, 0));
}

#[test]
fn over_http2_only_a_body_that_is_wanted_is_invited() {
    let host = Host::new("");
    let gateway = host.start("");
    let link = Link::open(&gateway, None);
    let offer = |len| {
        link.begin("/v1/vehicles/car", &[("expect", "100-continue"), ("content-length", len)])
    };
    let mut too_large = offer("1000001");
    assert_eq!((too_large.interim_status(), too_large.answer().status), (None, 413));

    let mut waiting = offer("4");
    assert_eq!(waiting.interim_status(), Some(100));
    waiting.write(b"blob").end().answer().id();
    offer("4").write(b"blob").end().answer().id();
    assert_eq!(gateway.backlog(), (2, 8));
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
    wait_until("all to be counted", || refusals(&gateway, "broken_link") == 8);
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
