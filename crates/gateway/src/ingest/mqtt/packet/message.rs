//! What a publish and a will have in common.

use super::fields::{Fault, Fields, Properties, property};

const LONGEST_TOPIC: usize = 1024;
/// A tiny one takes ten times its size in memory, and a connection keeps those of its will.
const MOST_USER_PROPERTIES: usize = 128;

pub(super) const PROPERTIES: [u8; 5] = [
    property::PAYLOAD_FORMAT,
    property::MESSAGE_EXPIRY,
    property::CONTENT_TYPE,
    property::RESPONSE_TOPIC,
    property::CORRELATION_DATA,
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Message {
    pub topic: String,
    /// The user properties, under names in lower case, and the content type.
    pub headers: Vec<(String, String)>,
}

/// A topic's name, which may be empty.
pub(super) fn topic<'a>(fields: &mut Fields<'a>) -> Result<&'a str, Fault> {
    if usize::from(Fields(fields.0).short()?) > LONGEST_TOPIC {
        return Err(Fault::Oversized("the bytes of its topic", LONGEST_TOPIC));
    }
    without_wildcards(fields.text()?)
}

fn without_wildcards(topic: &str) -> Result<&str, Fault> {
    let has_wildcard = topic.bytes().any(|byte| matches!(byte, b'+' | b'#'));
    if has_wildcard { Err(Fault::Forbidden("a topic's name has a wildcard")) } else { Ok(topic) }
}

impl Message {
    pub(super) fn new(topic: &str, properties: &Properties<'_>) -> Result<Self, Fault> {
        properties.text(property::RESPONSE_TOPIC).map(without_wildcards).transpose()?;
        if properties.pairs().count() > MOST_USER_PROPERTIES {
            return Err(Fault::Oversized("its user properties", MOST_USER_PROPERTIES));
        }
        let pairs =
            properties.pairs().map(|(name, value)| (name.to_ascii_lowercase(), value.into()));
        let mut headers = Vec::from_iter(pairs);
        if let Some(content_type) = properties.text(property::CONTENT_TYPE) {
            headers.retain(|(name, _)| name != "content-type");
            headers.push(("content-type".to_owned(), content_type.to_owned()));
        }
        Ok(Self { topic: topic.to_owned(), headers })
    }
}
