//! What a blob's headers say, on any protocol. Only those named here travel to Kafka, so no
//! credential can.

use std::borrow::Cow;

use percent_encoding::{percent_decode, percent_encode_byte};

use super::Refusal;
use super::decode::Coding;
use super::digest::{self, Digests};
use super::refusal::excerpt;
use crate::envelope::MAX_HEADERS;

const ENCODING: &str = "content-encoding";
const KEY: &str = "idempotency-key";
const AS_THEY_ARE: [&str; 4] = ["content-type", ENCODING, "traceparent", "tracestate"];
const CLOUD_EVENTS: &str = "ce-";
const MAX_KEY_LEN: usize = 255;

#[derive(Default)]
pub(super) struct Metadata {
    /// Names and values as Kafka is to have them.
    pub passed_on: Vec<(Cow<'static, str>, Vec<u8>)>,
    pub key: Option<Vec<u8>>,
    pub digests: Digests,
    /// What to undo before storing, in that order.
    pub codings: Vec<Coding>,
}

impl Metadata {
    /// The names are in lower case.
    pub(super) fn read<'a>(
        headers: impl Iterator<Item = (&'a str, &'a [u8])>,
        decodes: bool,
    ) -> Result<Self, Refusal> {
        let mut metadata = Self::default();
        let mut total = 0;
        for (name, value) in headers {
            if name == KEY {
                metadata.set_key(value)?;
            } else if name == digest::HEADER {
                metadata.digests.add(value)?;
            } else if let Some((name, value)) = for_kafka(name, value) {
                total += name.len() + value.len();
                if total > MAX_HEADERS {
                    return Err(Refusal::Invalid(format!(
                        "the headers to pass on exceed the limit of {MAX_HEADERS} bytes"
                    )));
                }
                metadata.passed_on.push((name, value));
            }
        }
        if decodes {
            let encodings = metadata.passed_on.iter().filter(|(name, _)| name == ENCODING);
            metadata.codings = Coding::listed(encodings.map(|(_, value)| &value[..]))?;
            metadata.passed_on.retain(|(name, _)| name != ENCODING);
        }
        Ok(metadata)
    }

    fn set_key(&mut self, key: &[u8]) -> Result<(), Refusal> {
        let key = key.strip_prefix(b"\"").and_then(|key| key.strip_suffix(b"\"")).unwrap_or(key);
        if self.key.replace(key.to_vec()).is_some() {
            return Err(Refusal::Invalid("the request has more than one Idempotency-Key".into()));
        }
        if !(1..=MAX_KEY_LEN).contains(&key.len()) {
            let problem =
                format!("the idempotency key has {} bytes, not 1 to {MAX_KEY_LEN}", key.len());
            return Err(Refusal::Invalid(problem));
        }
        Ok(())
    }
}

/// Whether a header of this name, in lower case, has any effect.
pub(super) fn is_used(name: &str) -> bool {
    name == KEY
        || name == digest::HEADER
        || name.starts_with(CLOUD_EVENTS)
        || AS_THEY_ARE.contains(&name)
}

/// For protocols whose headers are any text: refuses one that HTTP could not have carried.
pub(super) fn check_characters(name: &str, value: &str) -> Result<(), Refusal> {
    let is_of_name = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    let is_of_value = |byte: u8| byte == b'\t' || !byte.is_ascii_control();
    if !name.is_empty() && name.bytes().all(is_of_name) && value.bytes().all(is_of_value) {
        return Ok(());
    }
    let name = excerpt(name);
    Err(Refusal::Invalid(format!("the header {name:?} has a character that HTTP forbids")))
}

fn for_kafka(name: &str, value: &[u8]) -> Option<(Cow<'static, str>, Vec<u8>)> {
    // CloudEvents spells its attributes one way over HTTP and another in Kafka.
    if let Some(attribute) = name.strip_prefix(CLOUD_EVENTS) {
        return Some((format!("ce_{attribute}").into(), attribute_value(value)));
    }
    let name = AS_THEY_ARE.into_iter().find(|known| *known == name)?;
    Some((name.into(), value.to_vec()))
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
