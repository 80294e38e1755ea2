//! Any bytes from an MQTT client read as the same packets, however they are cut into pieces, and
//! the reader never waits for more than its limit.
#![no_main]

// Compiled from its source, which spares the fuzzer a build of librdkafka.
#[allow(dead_code, unused_imports)]
#[path = "../../crates/gateway/src/ingest/mqtt/packet/mod.rs"]
mod packet;

use std::fmt::Debug;

use packet::{LARGEST_HEAD, Packet, Parsed, Version};

const LARGEST_PUBLISH: usize = 2 * LARGEST_HEAD;

/// What `parse` makes of all the bytes, which is also what it first makes of more and more of them.
fn in_pieces<T: PartialEq + Debug>(
    bytes: &[u8],
    piece: usize,
    parse: impl Fn(&[u8]) -> Parsed<T>,
) -> Option<(T, usize)> {
    let whole = parse(bytes);
    let mut lens = (0..bytes.len()).step_by(piece).chain([bytes.len()]);
    let first = lens.find_map(|len| parse(&bytes[..len]).transpose()).transpose();
    assert_eq!(first, whole);
    match &whole {
        Ok(None) => assert!(bytes.len() < LARGEST_HEAD),
        Ok(Some((_, len))) => assert!((2..=LARGEST_HEAD.min(bytes.len())).contains(len)),
        Err(_) => {}
    }
    whole.ok()?
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, mut bytes)) = input.split_first() else { return };
    let piece = 1 + usize::from(choice >> 1).pow(2) + bytes.len() / 64;
    let mut version = if choice & 1 == 0 { Version::V3 } else { Version::V5 };
    if let Some((connect, len)) = in_pieces(bytes, piece, packet::parse_connect) {
        (version, bytes) = (connect.version, &bytes[len..]);
    }
    let parse = |bytes: &[u8]| packet::parse(bytes, version, LARGEST_PUBLISH);
    while let Some((packet, mut len)) = in_pieces(bytes, piece, parse) {
        if let Packet::Publish(publish) = packet {
            len += publish.payload_len;
            assert!(len <= LARGEST_PUBLISH);
            assert!(!publish.message.topic.contains(['+', '#', '\0']));
            assert!(!publish.message.topic.is_empty() || publish.alias.is_some());
        }
        bytes = bytes.get(len..).unwrap_or_default();
    }
});
