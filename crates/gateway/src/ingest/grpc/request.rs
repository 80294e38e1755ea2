//! One `AppendRequest`, as a submission.

use std::collections::BTreeMap;

use axum::http::request::Parts;
use bytes::{Buf, BufMut, Bytes};
use prost::Message;

use super::messages::WRAPPING;
use crate::api::AppendRequest;
use crate::ingest::admit::{Admitted, Caller, Submission};
use crate::ingest::rope::Rope;
use crate::ingest::upload::Whole;
use crate::ingest::{Ingest, Refusal, Via, discard, headers};
use crate::server::Origin;
use crate::settings::DEFAULT_STREAM;

/// The key of the field `payload`: its number, and the type of what has a length.
const PAYLOAD: usize = 3 << 3 | 2;

pub(super) fn caller(call: &Parts) -> Caller<'_> {
    let origin = Origin::of(call);
    let credential = origin.credential(&call.headers);
    Caller { via: Via::Grpc, credential, over_limit: origin.over_limit }
}

/// Returns the blob's head and its payload.
pub(super) async fn admit<'a>(
    ingest: &'a Ingest,
    call: &Parts,
    mut message: Whole<'a>,
) -> Result<(Admitted<'a>, Whole<'a>), Refusal> {
    let mut request;
    (request, message.parts) = parse(&message.parts)?;
    let vehicle = std::mem::take(&mut request.vehicle).into_bytes();
    let headers = headers_of(&request, call)?;
    let submission = Submission {
        headers: headers.iter().map(|(name, value)| (&name[..], *value)),
        stream: if request.stream.is_empty() { DEFAULT_STREAM } else { &request.stream },
        vehicle,
        declared_len: Some(message.len()),
        wait_for_kafka: request.wait_for_kafka,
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

/// The payload stays in the buffers in which it came. prost gets the other fields.
fn parse(message: &[Bytes]) -> Result<(AppendRequest, Vec<Bytes>), Refusal> {
    let malformed = |why: &dyn std::fmt::Display| {
        Refusal::Invalid(format!("the message is not an AppendRequest: {why}"))
    };
    let varint = |rope: &mut Rope<'_>| {
        prost::decode_length_delimiter(rope).map_err(|error| malformed(&error))
    };
    let (mut rope, mut others, mut payload) = (Rope::new(message), Vec::new(), Vec::new());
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

/// A field wins over a header of its name.
fn headers_of<'a>(
    request: &'a AppendRequest,
    call: &'a Parts,
) -> Result<Vec<(String, &'a [u8])>, Refusal> {
    let fields = [
        ("content-type", &request.content_type),
        ("content-encoding", &request.content_encoding),
        ("idempotency-key", &request.idempotency_key),
    ];
    let fields = fields.into_iter().filter(|(_, value)| !value.is_empty());
    let mut by_name = BTreeMap::new();
    for (name, value) in
        request.headers.iter().map(|(name, value)| (&name[..], value)).chain(fields)
    {
        headers::check_characters(name, value)?;
        by_name.insert(name.to_ascii_lowercase(), value.as_bytes());
    }
    // Tracing libraries put these on the call.
    if by_name.contains_key("traceparent") {
        return Ok(Vec::from_iter(by_name));
    }
    let mut of_the_call = Vec::new();
    for name in ["traceparent", "tracestate"] {
        for value in call.headers.get_all(name) {
            by_name.remove(name);
            of_the_call.push((name.to_owned(), value.as_bytes()));
        }
    }
    Ok(by_name.into_iter().chain(of_the_call).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::with_cases(2000) })]

        #[test]
        fn agrees_with_prost_however_a_message_is_cut_or_bent(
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
