use std::io::Read;

use aws_lc_rs::digest::{Algorithm, SHA256, SHA512, digest};
use base64::prelude::*;
use flate2::Compression;
use flate2::read::{DeflateEncoder, GzEncoder, ZlibEncoder};
use tonic::Code;

use crate::support::*;

fn all_of(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    all_of(GzEncoder::new(bytes, Compression::fast()))
}

fn base64_digest(algorithm: &'static Algorithm, bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(digest(algorithm, bytes))
}

#[test]
fn from_each_coding_to_the_same_blob() {
    let topic = Broker::shared().topic();
    let host = Host::new(&format!("--decode {}", topic.flags()));
    let (gateway, plain) = (host.start(""), blob(1, 1000).repeat(200));
    let zstd = zstd::encode_all(&plain[..], 1).unwrap();
    let bodies = [
        ("GZip", gzip(&plain)),
        ("gzip", [gzip(&plain[..77]), gzip(&plain[77..])].concat()),
        ("deflate", all_of(ZlibEncoder::new(&plain[..], Compression::fast()))),
        ("DEFLATE", all_of(DeflateEncoder::new(&plain[..], Compression::fast()))),
        ("zstd, gzip", gzip(&zstd)),
        ("zstd", zstd),
        ("identity", plain.clone()),
    ];
    for (coding, body) in &bodies {
        let of_the_sent = format!("sha-256=:{}:", base64_digest(&SHA256, body));
        let headers = [("content-encoding", *coding), ("content-digest", &of_the_sent)];
        gateway.post("car", &headers, body).id();
    }
    gateway.wait_until_drained();
    let messages = topic.read();
    assert_eq!(messages.len(), bodies.len());
    for message in messages {
        assert!(message.value == plain && !message.headers.contains_key("content-encoding"));
    }
}

#[test]
fn within_the_smallest_budget() {
    let host = Host::new("--decode --max-inflight 1MB");
    host.start("").post("car", &[("content-encoding", "gzip")], &gzip(&blob(1, 900_000))).id();
}

#[test]
fn or_refused_if_they_cannot_be() {
    let host = Host::new("--decode");
    let (gateway, valid) = (host.start(""), gzip(&blob(1, 1000)));
    for (coding, body, status, detail) in [
        ("br", &valid[..], 415, "none of gzip, deflate and zstd"),
        ("gzip", &valid[..500], 400, "not valid gzip"),
        ("zstd", &valid[..], 400, "not valid zstd"),
        ("gzip", &gzip(b""), 400, "empty"),
        ("gzip, gzip, gzip", &valid[..], 400, "more than 2 encodings"),
    ] {
        let answer = gateway.post("car", &[("content-encoding", coding)], body);
        assert_eq!(answer.status, status, "{}", answer.text);
        assert_contains(&answer.text, detail);
    }
    assert_eq!(gateway.backlog(), (0, 0));
}

#[test]
fn in_little_memory_when_they_would_expand_to_200_mb() {
    let host = Host::new("--decode");
    let gateway = host.start("");
    let (link, before) = (Link::open(&gateway, None), gateway.memory("VmHWM"));
    let zeros = || std::io::repeat(0).take(200_000_000);
    let zlib = all_of(ZlibEncoder::new(zeros(), Compression::default()));
    let gzip = all_of(GzEncoder::new(&[0; 10_000_000][..], Compression::default())).repeat(20);
    for (coding, bomb) in
        [("deflate", zlib), ("gzip", gzip), ("zstd", zstd::encode_all(zeros(), 1).unwrap())]
    {
        assert!(bomb.len() < 1_000_000, "it is the decoded size that must be refused");
        assert_eq!(gateway.post("car", &[("content-encoding", coding)], &bomb).status, 413);
        let mut call = link.call("Append", &[("grpc-encoding", coding)]);
        let outcome = call.write(&framed(true, &bomb)).end().receive();
        assert_refused(outcome, Code::InvalidArgument, "limit of 1000000 bytes");
    }
    assert!(gateway.memory("VmHWM") < before + 48);
    gateway.store("car", BLOB);
    assert_eq!(gateway.backlog().0, 1);
}

#[test]
fn against_their_content_digest() {
    let host = Host::new("");
    let (gateway, body) = (host.start(""), blob(1, BLOB));
    let [short, long] = [&SHA256, &SHA512].map(|it| base64_digest(it, &body));
    let wrong = base64_digest(&SHA512, b"another body");
    for (header, status) in [
        (format!("sha-256=:{short}:"), 202),
        (format!("sha-512=:{long}:, sha-256=:{short}:"), 202),
        ("md5=:AAAA:".to_owned(), 202),
        (format!("sha-256=:{short}:, sha-512=:{wrong}:"), 400),
        (format!("sha-256=:{long}:"), 400),
        (format!("sha-256={short}"), 400),
    ] {
        assert_eq!(
            gateway.post("car", &[("content-digest", &header)], &body).status,
            status,
            "{header}"
        );
    }
    assert_eq!(gateway.backlog().0, 3);
}
