//! The headers that travel with a blob to Kafka. Only those named here do, so no credential can.

use axum::http::HeaderMap;
use percent_encoding::percent_decode;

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
            Some(attribute) => (format!("ce_{attribute}"), percent_decode(value).collect()),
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
