use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Command, Stdio};

use gateway::api::AppendRequest;

use crate::support::*;

/// Returns the status and the body of the answer.
fn curl(gateway: &Gateway, host: &Host, protocol: &str, body: &[u8]) -> (String, String) {
    let file = host.folder.path().join("body");
    std::fs::write(&file, body).unwrap();
    let mut curl = Command::new("curl");
    curl.args(["-sS", "--noproxy", "*", protocol, "-w", "\n%{http_code}", "--data-binary"]);
    let (_, output, _) = run(curl
        .arg(format!("@{}", file.display()))
        .arg(format!("{}/v1/vehicles/TT0124", gateway.url)));
    let (body, status) = output.rsplit_once('\n').unwrap();
    (status.to_owned(), body.to_owned())
}

#[test]
fn from_curl_up_to_the_limit() {
    let topic = Broker::shared().topic();
    let host = Host::new(&topic.flags());
    let gateway = host.start("");
    let mut sent = Vec::new();
    for protocol in ["--http1.1", "--http2-prior-knowledge"] {
        for len in [214_832, 272_306, 1_000_000] {
            sent.push(blob(fastrand::u64(..), len));
            assert_eq!(curl(&gateway, &host, protocol, sent.last().unwrap()).0, "202");
        }
        for len in [1_000_001, 3_081_195] {
            let (status, body) = curl(&gateway, &host, protocol, &blob(0, len));
            assert_eq!(status, "413", "{protocol} {len}");
            assert_contains(&body, "limit of 1000000 bytes");
        }
    }
    gateway.wait_until_drained();
    let messages = topic.read();
    assert!(messages.iter().all(|message| message.key == "TT0124"));
    assert!(messages.iter().map(|message| &message.value).eq(&sent));
}

#[test]
fn whatever_their_bytes_and_content_type() {
    let topic = Broker::shared().topic();
    let host = Host::new(&topic.flags());
    let gateway = host.start("");
    let bodies: [&[u8]; 4] = [&Vec::from_iter(0..=255), b"\xff\xfe\xc3", b"{}\r\n", b"\0"];
    let types =
        ["application/json", "text/plain; charset=utf-8", "multipart/form-data", "nonsense"];
    let mut sent = Vec::new();
    for (body, kind) in bodies.into_iter().flat_map(|body| types.map(|kind| (body, kind))) {
        gateway.post("car", &[("content-type", kind)], body).id();
        sent.push((body.to_vec(), kind.to_owned()));
    }
    gateway.wait_until_drained();
    let found = topic.read().into_iter().map(|it| (it.value, it.headers["content-type"].clone()));
    assert_eq!(found.collect::<Vec<_>>(), sent);
}

#[test]
fn with_their_id_time_and_headers_and_never_a_credential() {
    let (telemetry, logs) = (Broker::shared().topic(), Broker::shared().topic());
    let host = Host::new(&format!("{} --route logs={}", telemetry.flags(), logs.name));
    let gateway = host.start("");
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let headers = [
        ("Content-Encoding", "gzip"),
        ("traceparent", "00-1-2-01"),
        ("Ce-Type", "door%20open"),
        ("Authorization", "Bearer secret"),
        ("Cookie", "secret"),
        ("pmgate-id", "forged"),
    ];
    let before = now();
    let id = gateway.post("B%C3%BCs%2F7/logs/?unknown=1", &headers, b"not gzip").id();
    let after = now();
    gateway.wait_until_drained();

    assert_eq!(telemetry.read().len(), 0);
    let [message] = &logs.read()[..] else { panic!("expected one message") };
    assert_eq!((&message.key[..], &message.value[..]), ("Büs/7", &b"not gzip"[..]));
    let time = message.timestamp.unwrap();
    assert!((before..=after).contains(&time));
    let expected = [
        ("pmgate-id", &id[..]),
        ("pmgate-stream", "logs"),
        ("pmgate-time", &time.to_string()),
        ("content-encoding", "gzip"),
        ("traceparent", "00-1-2-01"),
        ("ce_type", "door open"),
    ];
    assert_eq!(
        message.headers,
        BTreeMap::from(expected.map(|(name, value)| (name.into(), value.into())))
    );
}

#[test]
fn cloudevents_attributes_are_unquoted_and_stay_utf8() {
    let topic = Broker::shared().topic();
    let host = Host::new(&topic.flags());
    let gateway = host.start("");
    let cases = [
        (r#""a \"b\"""#, r#"a "b""#),
        (r#""back\\slash%21""#, r"back\slash!"),
        (r#""""#, ""),
        ("%22once%2520%22", r#""once%20""#),
        (r#""a" and "b""#, r#""a" and "b""#),
        (r#""open\""#, r#""open\""#),
        ("100%", "100%"),
        ("%C0%A0", "%C0%A0"),
        ("%E2%82%AC%20%FF", "€ %FF"),
    ];
    let link = Link::open(&gateway, None);
    for (sent, _) in cases {
        gateway.post("car", &[("ce-subject", sent)], b"blob").id();
        let headers = [("ce-subject".to_owned(), sent.to_owned())].into();
        link.append(&AppendRequest { headers, ..request("car", b"blob") }).unwrap();
    }
    gateway.wait_until_drained();
    let found = Vec::from_iter(topic.read().iter().map(|it| it.headers["ce_subject"].clone()));
    assert_eq!(found, cases.map(|(_, expected)| [expected; 2]).concat());
}

#[test]
fn on_the_partition_that_the_java_producer_chooses() {
    let broker = Broker::shared();
    let [ours, theirs] = [(); 2].map(|()| broker.create(&Topic::new_name(), 25, &[]));
    let vehicles: Vec<_> =
        (0..1000).map(|n| format!("{}{n}", ["TT", "wägen-", "V"][n % 3])).collect();

    let mut producer = broker.tool("org.apache.kafka.tools.ConsoleProducer");
    producer.args(["--topic", &theirs.name, "--reader-property", "parse.key=true"]);
    producer.env("JAVA_TOOL_OPTIONS", "-Dfile.encoding=UTF-8");
    let mut producer = producer.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let lines: String = vehicles.iter().map(|vehicle| format!("{vehicle}\tblob\n")).collect();
    producer.stdin.take().unwrap().write_all(lines.as_bytes()).unwrap();

    let host = Host::new(&ours.flags());
    let gateway = host.start("--media emulated");
    for vehicle in &vehicles {
        gateway.post(&vehicle.replace('ä', "%C3%A4"), &[], b"blob").id();
    }
    gateway.wait_until_drained();
    assert!(producer.wait().unwrap().success());
    let places = |topic: &Topic| {
        BTreeMap::from_iter(topic.read().into_iter().map(|it| (it.key, it.partition)))
    };
    assert_eq!(places(&ours).len(), 1000);
    assert_eq!(places(&ours), places(&theirs));
}
