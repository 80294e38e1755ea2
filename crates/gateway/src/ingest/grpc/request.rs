//! One `AppendRequest`, as a submission.

use std::collections::BTreeMap;

use axum::http::request::Parts;
use bytes::{Buf, BufMut, Bytes};
use prost::Message;

use super::messages::WRAPPING;
use crate::api::AppendRequest;
use crate::ingest::admit::{Admitted, Caller, Submission};
use crate::ingest::receipt::Ack;
use crate::ingest::rope::Rope;
use crate::ingest::upload::Whole;
use crate::ingest::{Ingest, Refusal, Via, discard, headers};
use crate::server::ConnectionInfo;
use crate::settings::DEFAULT_STREAM;
use crate::trace::Sender;

/// The key of the field `payload`: its number, and the type of what has a length.
const PAYLOAD: usize = 3 << 3 | 2;

pub(super) fn caller(call: &Parts) -> Caller<'_> {
    let connection_info = ConnectionInfo::of(call);
    let credential = connection_info.credential(&call.headers);
    Caller { via: Via::Grpc, credential, over_limit: connection_info.over_limit }
}

/// Returns the blob's head and its payload.
pub(super) async fn admit<'a>(
    ingest: &'a Ingest,
    call: &Parts,
    mut message: Whole<'a>,
    sender: &mut Sender,
) -> Result<(Admitted, Whole<'a>), Refusal> {
    let mut request;
    (request, message.parts) = parse(&message.parts)?;
    let vehicle = std::mem::take(&mut request.vehicle).into_bytes();
    sender.claim(&vehicle, stream_of(&request), Some(message.len()));
    let mut map = header_map(&request)?;
    let overriding = overriding_headers(&request, call, map.contains_key("traceparent"));
    for (name, _) in overriding.clone() {
        map.remove(name);
    }
    let submission = Submission {
        headers: map.iter().map(|(name, value)| (&name[..], *value)).chain(overriding),
        stream: stream_of(&request),
        vehicle,
        declared_len: Some(message.len()),
        ack: Ack { kafka: request.wait_for_kafka, replicated: request.wait_for_replica },
    };
    match ingest.admit(caller(call), submission) {
        Ok(blob) => Ok((blob, message)),
        Err(refusal) => {
            drop(message);
            tokio::time::sleep(discard::PAUSE).await;
            Err(refusal)
        }
    }
}

fn stream_of(request: &AppendRequest) -> &str {
    if request.stream.is_empty() { DEFAULT_STREAM } else { &request.stream }
}

/// The payload stays in the buffers in which it came. prost gets the other fields.
fn parse(message: &[Bytes]) -> Result<(AppendRequest, Vec<Bytes>), Refusal> {
    let malformed = |why: &dyn std::fmt::Display| {
        Refusal::Invalid(format!("the message is not an AppendRequest: {why}"))
    };
    let varint = |rope: &mut Rope<'_>| {
        prost::decode_length_delimiter(rope).map_err(|error| malformed(&error))
    };
    let mut rope = Rope::new(message);
    let mut others = Vec::new();
    let mut payload = Vec::new();
    while rope.has_remaining() {
        let field = rope.clone();
        let key = varint(&mut rope)?;
        let len = match key & 7 {
            0 => varint(&mut rope).map(|_| 0)?,
            1 => 8,
            2 => varint(&mut rope)?,
            5 => 4,
            _ => return Err(malformed(&"a field is of no known type")),
        };
        if len > rope.remaining() {
            return Err(malformed(&"a field is cut off"));
        }
        if key == PAYLOAD {
            payload = rope.split(len);
            continue;
        }
        rope.advance(len);
        let field_len = field.remaining() - rope.remaining();
        if (others.len() + field_len) as u64 > WRAPPING {
            return Err(Refusal::Invalid(format!(
                "besides its payload, a message has at most {WRAPPING} bytes"
            )));
        }
        others.put(field.take(field_len));
    }
    Ok((AppendRequest::decode(&others[..]).map_err(|error| malformed(&error))?, payload))
}

fn fields(request: &AppendRequest) -> impl Iterator<Item = (&str, &str)> + Clone {
    let all = [
        ("content-type", &request.content_type[..]),
        ("content-encoding", &request.content_encoding),
        ("idempotency-key", &request.idempotency_key),
    ];
    all.into_iter().filter(|(_, value)| !value.is_empty())
}

/// The request's `headers`, under names in lower case. It checks the fields too.
fn header_map(request: &AppendRequest) -> Result<BTreeMap<String, &[u8]>, Refusal> {
    let pairs = || request.headers.iter().map(|(name, value)| (&name[..], &value[..]));
    pairs()
        .chain(fields(request))
        .try_for_each(|(name, it)| headers::check_characters(name, it))?;
    Ok(pairs().map(|(name, value)| (name.to_ascii_lowercase(), value.as_bytes())).collect())
}

/// The fields, and unless the request `has_trace`, what tracing libraries put on the call.
fn overriding_headers<'a>(
    request: &'a AppendRequest,
    call: &'a Parts,
    has_trace: bool,
) -> impl Iterator<Item = (&'a str, &'a [u8])> + Clone {
    let of_the_call = call.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
    let trace =
        of_the_call.filter(|(name, _)| !has_trace && ["traceparent", "tracestate"].contains(name));
    fields(request).map(|(name, value)| (name, value.as_bytes())).chain(Vec::from_iter(trace))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::with_cases(2000) })]

        #[test]
        fn the_request_decoder_agrees_with_prost_on_split_and_corrupted_messages(
            vehicle in ".{0,9}",
            payload in prop::collection::vec(any::<u8>(), 0..300),
            bends in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 0..2),
            cut in 1..40usize,
        ) {
            let headers = [("ce-id".into(), vehicle.clone())].into();
            let request = AppendRequest { vehicle, payload: payload.into(), headers, wait_for_kafka: true, ..Default::default() };
            let mut bytes = request.encode_to_vec();
            bends.iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = *byte);
            let parts = Vec::from_iter(bytes.chunks(cut).map(Bytes::copy_from_slice));
            match parse(&parts) {
                Ok((rest, views)) => {
                    let in_place = |view: &Bytes| parts.iter().any(|part| part.as_ptr_range().contains(&view.as_ptr()));
                    prop_assert!(views.iter().all(in_place));
                    let ours = AppendRequest { payload: views.concat().into(), ..rest };
                    prop_assert_eq!(Ok(ours), AppendRequest::decode(&bytes[..]));
                }
                Err(_) => prop_assert!(!bends.is_empty()),
            }
        }
    }
}
