//! A blob's metadata as JSON, for exports and lists.

use base64::prelude::*;
use serde_json::{Value, json};

use crate::envelope::{Envelope, Payload, Summary};

/// Describes the record `id` of the lane `topic`, whose metadata is `envelope`.
pub fn describe(id: &str, topic: &str, envelope: &[u8]) -> Value {
    match Envelope::decode(envelope) {
        Ok(Envelope { time, vehicle, stream, headers, first_id, payload, .. }) => {
            let mut description = json!({
                "id": first_id.unwrap_or(id),
                "topic": topic,
                "vehicle": vehicle,
                "stream": stream,
                "time": time,
                "headers": Vec::from_iter(headers.into_iter().map(header)),
            });
            if let Payload::Stored(Summary { size, sha256 }) = payload {
                description["stored"] = json!({ "bytes": size, "sha256": hex::encode(sha256) });
            }
            description
        }
        Err(error) => json!({
            "id": id,
            "topic": topic,
            "error": error.to_string(),
            "envelope_base64": BASE64_STANDARD.encode(envelope),
        }),
    }
}

fn header((name, value): (&str, &[u8])) -> Value {
    match str::from_utf8(value) {
        Ok(text) => json!({ "name": name, "value": text }),
        Err(_) => json!({ "name": name, "value_base64": BASE64_STANDARD.encode(value) }),
    }
}
