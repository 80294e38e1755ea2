use gateway::api::AppendRequest;
use tonic::Code;

use crate::support::*;

#[test]
fn on_a_stream_whose_blobs_reach_kafka_in_order() {
    let topic = Broker::shared().topic();
    let host = Host::new(&format!("--log-size 64MiB {}", topic.flags()));
    let gateway = host.start("");
    let mut stream = Link::open(&gateway, None).call("AppendStream", &[]);
    let sent = Vec::from_iter((0..400).map(|seed| {
        let (vehicle, len) = (format!("car-{}", seed % 3), [16, 440, 70_000, BLOB][seed % 4]);
        stream.send(&request(&vehicle, &blob(seed as u64, len)));
        (vehicle, seed as u64, len)
    }));
    stream.end();
    let acked = Vec::from_iter(sent.into_iter().map(|(vehicle, seed, len)| Acked {
        vehicle,
        seed,
        len,
        id: stream.receive().unwrap().id,
    }));
    assert_refused(stream.receive(), Code::Ok, "");
    gateway.wait_until_drained();
    assert_delivered(&acked, &topic.read());
}

#[test]
fn and_answers_a_client_that_reads_late() {
    let host = Host::new("--media emulated");
    let gateway = host.start("");
    let mut stream = Link::open(&gateway, None).call("AppendStream", &[]);
    // One at a time, so that each answer has a frame of its own.
    for count in 1..=300 {
        stream.send(&request("car", b"blob"));
        wait_until("the blob to be stored", || gateway.backlog().0 == count);
    }
    stream.end();
    (0..300).for_each(|_| _ = stream.receive().unwrap());
    assert_refused(stream.receive(), Code::Ok, "");
}

#[test]
fn and_stores_nothing_after_a_refusal() {
    let host = Host::new("--max-body 1000");
    let gateway = host.start("");
    let (link, valid) = (Link::open(&gateway, None), request("car", b"blob"));
    let keyed = |payload| AppendRequest { idempotency_key: "k".into(), ..request("car", payload) };
    let digest = [("content-digest".to_owned(), "sha-256=:AAAA:".to_owned())].into();
    gateway.post("car", &[("idempotency-key", "k")], b"blob").id();
    assert!(link.append(&keyed(b"blob")).unwrap().duplicate);
    for (bad, code, detail) in [
        (request("car", b""), Code::InvalidArgument, "empty"),
        (request("", b"blob"), Code::InvalidArgument, "0 bytes"),
        (request("a\n", b"blob"), Code::InvalidArgument, "control character"),
        (request("car", &[0; 1001]), Code::InvalidArgument, "limit of 1000 bytes"),
        (request("car", &[0; 3_000_000]), Code::InvalidArgument, "limit of 1000 bytes"),
        (keyed(b"other"), Code::InvalidArgument, "another body"),
        (AppendRequest { headers: digest, ..valid.clone() }, Code::InvalidArgument, "Digest"),
        (AppendRequest { stream: "video".into(), ..valid.clone() }, Code::NotFound, "video"),
    ] {
        let before = gateway.backlog().0;
        assert_refused(link.append(&bad), code, detail);
        let mut stream = link.call("AppendStream", &[]);
        stream.send(&valid).send(&bad).send(&valid).end().receive().unwrap();
        assert_refused(stream.receive(), code, detail);
        assert_eq!(gateway.backlog().0, before + 1);
    }
}

#[test]
fn and_says_when_to_return_to_a_full_log() {
    let host = Host::new("");
    let gateway = host.start("");
    while gateway.try_store("car", BLOB).is_ok() {}
    let status = Link::open(&gateway, None).append(&request("car", &[0; BLOB])).unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
    let pushback = status.metadata().get("grpc-retry-pushback-ms").unwrap();
    assert!((1000..=5000).contains(&pushback.to_str().unwrap().parse::<u32>().unwrap()));
}

#[test]
fn and_stops_reading_from_a_client_that_reads_no_answers() {
    let host = Host::new("--media emulated --read-timeout 1s");
    let gateway = host.start("");
    let mut stream = Link::open(&gateway, None).call("AppendStream", &[]);
    (0..20_000).for_each(|_| _ = stream.send(&request("car", &[7; 20])));
    let too_slow = r#"refused_requests_total{reason="too_slow"}"#;
    wait_until("the stream to be given up", || gateway.metric(too_slow) == 1.0);
    let answered = std::iter::from_fn(|| stream.receive().ok()).count() as u64;
    assert!(answered < 10_000);
    assert_eq!((gateway.backlog().0, gateway.figure("inflight_bytes")), (answered, 0));
}

#[test]
fn and_streams_that_wait_for_kafka_do_not_keep_others_out() {
    let host = Host::new("--media emulated --max-inflight 2MiB --ack-timeout 10min");
    let gateway = host.start("");
    let (link, waiting) = (
        Link::open(&gateway, None),
        AppendRequest { wait_for_kafka: true, ..request("car", b"blob") },
    );
    let mut streams = [(); 6].map(|()| link.call("AppendStream", &[]));
    streams.iter_mut().for_each(|stream| (0..130).for_each(|_| _ = stream.send(&waiting)));
    wait_until("their windows to be charged", || gateway.figure("inflight_bytes") == 6 << 18);
    assert_eq!(gateway.backlog().0, 6 * 128);
    wait_for("one of them to be shed", || gateway.try_store("car", 3 * BLOB).ok());
}

#[test]
fn and_a_stranger_who_reads_no_reflection_loses_the_connection() {
    let host = Host::new("--read-timeout 1s --idle-timeout 1s");
    let gateway = host.start("");
    let path = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
    let mut call = Link::open(&gateway, None).begin(path, &[("content-type", "application/grpc")]);
    // `file_containing_symbol`
    call.write(&framed(false, b"\x22\x10pmgate.v1.Ingest").repeat(3000));
    wait_until("it to connect", || gateway.figure("connections") == 1);
    wait_until("it to be closed", || gateway.figure("connections") == 0);
}

#[test]
fn and_ends_a_stream_between_two_blobs_at_sigterm() {
    let host = Host::new("");
    let gateway = host.start("");
    let mut stream = Link::open(&gateway, None).call("AppendStream", &[]);
    stream.send(&request("car", b"blob")).receive().unwrap();
    gateway.signal(rustix::process::Signal::TERM);
    assert_refused(stream.receive(), Code::Unavailable, "stopping");
}

#[test]
fn and_gives_no_200_to_a_client_of_plain_http() {
    let host = Host::new("");
    let gateway = host.start("");
    let link = Link::open(&gateway, None);
    assert_eq!(link.begin("/pmgate.v1.Ingest/Append", &[]).end().answer().status, 415);
    assert_refused(link.call("Delete", &[]).end().receive(), Code::Unimplemented, "");
    let garbage = link.call("Append", &[]).write(&framed(false, b"\xff\xff")).end().receive();
    assert_refused(garbage, Code::InvalidArgument, "not an AppendRequest");
}

#[test]
fn a_calls_metadata_is_used_in_full_or_refused() {
    let host = Host::new("--tokens tokens");
    std::fs::write(host.folder.path().join("tokens"), "a-relays-long-secret\n").unwrap();
    let gateway = host.start("");
    let link = Link::open(&gateway, None).bearing("a-relays-long-secret");
    // The credential comes last.
    let append_with = |states| {
        let mut call = link.call("Append", &vec![("tracestate", "vendor=1"); states]);
        call.send(&request("car", b"blob")).end().receive()
    };
    append_with(63).unwrap();
    assert_refused(append_with(64), Code::InvalidArgument, "limit of 64 values");
    assert_eq!(gateway.backlog().0, 1);
}
