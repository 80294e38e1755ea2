use std::io::Write;
use std::net::TcpStream;
use std::process::Stdio;

use prost::Message;
use tonic::Code;

use crate::support::*;

const CONNECTIONS: u64 = 3000;
const BUDGET_MIB: u64 = 32;

/// Has every connection post a usual blob at once, to a slow disk. Returns how far the gateway's
/// memory went beyond its budget, in KiB for each connection.
fn burst(flags: &str, load_flags: &str) -> u64 {
    let host =
        Host::new(&format!("--log-size 128MiB --spill-size 0 --max-inflight {BUDGET_MIB}MiB"));
    Authority::new(&host);
    let gateway = host.start_with_faults("log-committer=sleep(100)", flags);
    let load = |flags: &str| {
        host.pmgate(&format!("load --url {} --duration 2min {flags} {load_flags}", gateway.url))
    };
    // This fills the log's own buffers.
    assert_eq!(run(&mut load("--connections 64 --count 128")).0, 0);
    let before = gateway.memory("RssAnon");
    let mut fleet = load(&format!("--connections {CONNECTIONS} --count {CONNECTIONS}"));
    fleet.stdout(Stdio::null()).stderr(Stdio::null());
    let mut fleet = spawn(fleet);
    let mut peak = 0;
    wait_until("the fleet to be answered", || {
        peak = gateway.memory("RssAnon").max(peak);
        gateway.figure("refused_requests") >= CONNECTIONS
    });
    fleet.kill().unwrap();
    fleet.wait().unwrap();
    wait_until("the budget to be free", || gateway.figure("inflight_bytes") == 0);
    (peak.saturating_sub(before + BUDGET_MIB) << 10) / CONNECTIONS
}

#[test]
fn a_burst_over_http1_takes_little_beyond_the_budget() {
    let each = burst("", "");
    assert!(each <= 16, "{each} KiB a connection");
}

#[test]
fn a_burst_over_http2_takes_little_beyond_the_budget() {
    let each = burst("", "--http2");
    assert!(each <= 48, "{each} KiB a connection");
}

#[test]
fn a_burst_over_grpc_with_tls_takes_little_beyond_the_budget() {
    let each = burst(TLS, "--grpc --tls-ca ca.pem");
    assert!(each <= 64, "{each} KiB a connection");
}

/// Three quarters of this budget hold four uploads of [`LARGE`] bytes.
const ROOM_FOR_FOUR: &str =
    "--log-size 64MiB --max-body 5MB --max-inflight 28MB --read-timeout 10min";
const LARGE: usize = 5_000_000;

/// Offers a large body. Returns the connection if it is invited, and else the refusal.
fn offer(gateway: &Gateway) -> Result<TcpStream, String> {
    let mut socket =
        send_head(gateway, &format!("Expect: 100-continue\r\nContent-Length: {LARGE}"));
    let head = read_head(&mut socket);
    if head.contains(" 100 ") { Ok(socket) } else { Err(head) }
}

#[test]
fn an_upload_that_cannot_finish_is_refused_on_its_head_and_the_others_finish() {
    let host = Host::new(ROOM_FOR_FOUR);
    // A busy machine must not make these uploads seem stalled.
    let gateway = host.start_with_faults("uploads-never-stall=return", "");
    let offers = [(); 8].map(|()| offer(&gateway));
    for refusal in &offers[4..] {
        assert_contains(refusal.as_ref().expect_err("it is not invited"), " 503 ");
    }
    let message = framed(false, &request("car", &vec![7; LARGE]).encode_to_vec());
    let mut call = Link::open(&gateway, None).call("Append", &[]);
    assert_refused(call.write(&message[..5]).receive(), Code::Unavailable, "--max-inflight");

    let mut admitted = Vec::from_iter(offers.into_iter().take(4).map(Result::unwrap));
    for piece in blob(1, LARGE).chunks(LARGE / 10) {
        gateway.store("van", BLOB);
        admitted.iter_mut().for_each(|socket| socket.write_all(piece).unwrap());
    }
    admitted.iter_mut().for_each(|socket| assert_contains(&read_head(socket), " 202 "));
}

#[test]
fn a_stalled_upload_loses_what_it_only_declared_and_may_still_finish() {
    let host = Host::new(ROOM_FOR_FOUR);
    let gateway = host.start("");
    let body = blob(1, LARGE);
    let (start, rest) = body.split_at(100_000);
    let mut stalled = [(); 4].map(|()| offer(&gateway).unwrap());
    stalled.iter_mut().for_each(|socket| socket.write_all(start).unwrap());
    wait_until("the reservations to end", || gateway.figure("inflight_bytes") < 1_000_000);
    gateway.store("van", LARGE);
    for socket in &mut stalled {
        socket.write_all(rest).unwrap();
        assert_contains(&read_head(socket), " 202 ");
    }
}
