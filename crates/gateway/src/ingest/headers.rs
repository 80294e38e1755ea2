//! The headers that travel with a blob to Kafka. Only those named here do, so no credential can.

use axum::http::HeaderMap;
use percent_encoding::{percent_decode, percent_encode_byte};

use super::Refusal;
use crate::envelope::MAX_HEADERS;

const AS_THEY_ARE: [&str; 4] = ["content-type", "content-encoding", "traceparent", "tracestate"];

/// Names and values as Kafka is to have them.
pub(super) type Headers = Vec<(String, Vec<u8>)>;

pub(super) fn pass_on(all: &HeaderMap) -> Result<Headers, Refusal> {
    let (mut passed, mut total) = (Headers::new(), 0);
    for (name, value) in all.iter().map(|(name, value)| (name.as_str(), value.as_bytes())) {
        let header = match name.strip_prefix("ce-") {
            // CloudEvents spells its attributes one way over HTTP and another in Kafka.
            Some(attribute) => (format!("ce_{attribute}"), attribute_value(value)),
            None if AS_THEY_ARE.contains(&name) => (name.to_owned(), value.to_vec()),
            None => continue,
        };
        total += header.0.len() + header.1.len();
        if total > MAX_HEADERS {
            let limit = format!("the headers to pass on exceed the limit of {MAX_HEADERS} bytes");
            return Err(Refusal::Invalid(limit));
        }
        passed.push(header);
    }
    Ok(passed)
}

/// Unquotes and then percent-decodes, as the CloudEvents HTTP binding says. The binding would
/// refuse what is not UTF-8. That would cost the vehicle its blob, so such bytes stay encoded.
fn attribute_value(value: &[u8]) -> Vec<u8> {
    let unquoted = unquote(value);
    let decoded = Vec::from_iter(percent_decode(unquoted.as_deref().unwrap_or(value)));
    let mut text = String::with_capacity(decoded.len());
    for chunk in decoded.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|&byte| percent_encode_byte(byte)));
    }
    text.into_bytes()
}

/// The content of a value that is one quoted string, as RFC 9110 has it.
fn unquote(value: &[u8]) -> Option<Vec<u8>> {
    let mut bytes = value.strip_prefix(b"\"")?.strip_suffix(b"\"")?.iter();
    let mut content = Vec::new();
    while let Some(&byte) = bytes.next() {
        content.push(match byte {
            b'"' => return None,
            b'\\' => *bytes.next()?,
            _ => byte,
        });
    }
    Some(content)
}
