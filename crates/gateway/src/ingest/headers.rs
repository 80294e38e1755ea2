//! What a blob's headers say, on any protocol. Only those named here or by the operator travel to Kafka, so no
//! credential can.

use std::borrow::Cow;

use percent_encoding::{percent_decode, percent_encode_byte};

use super::Refusal;
use super::decode::Coding;
use super::digest::{self, Digests};
use super::filename::{self, quoted};
use super::refusal::excerpt;
use crate::envelope::MAX_HEADERS;

const ENCODING: &str = "content-encoding";
const KEY: &str = "idempotency-key";
const DISPOSITION: &str = "content-disposition";
const FILENAME: &str = "pmgate-filename";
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

/// What the settings say about headers.
pub(super) struct HeaderRules {
    pub decodes: bool,
    /// Those that `--pass-header` names, in lower case.
    pub also_passed: Vec<String>,
}

impl HeaderRules {
    /// Whether a header of this name, in lower case, has any effect.
    pub(super) fn uses(&self, name: &str) -> bool {
        [KEY, digest::HEADER, DISPOSITION].contains(&name)
            || name.starts_with(CLOUD_EVENTS)
            || AS_THEY_ARE.contains(&name)
            || self.also_passes(name)
    }

    fn also_passes(&self, name: &str) -> bool {
        self.also_passed.iter().any(|passed| passed == name)
    }

    fn for_kafka(&self, name: &str, value: &[u8]) -> Option<(Cow<'static, str>, Vec<u8>)> {
        // CloudEvents spells its attributes one way over HTTP and another in Kafka.
        if let Some(attribute) = name.strip_prefix(CLOUD_EVENTS) {
            return Some((format!("ce_{attribute}").into(), attribute_value(value)));
        }
        let name = match AS_THEY_ARE.into_iter().find(|known| *known == name) {
            Some(known) => known.into(),
            None => self.also_passes(name).then(|| name.to_owned())?.into(),
        };
        Some((name, value.to_vec()))
    }
}

impl Metadata {
    /// The names are in lower case.
    pub(super) fn read<'a>(
        headers: impl Iterator<Item = (&'a str, &'a [u8])>,
        rules: &HeaderRules,
    ) -> Result<Self, Refusal> {
        let mut metadata = Self::default();
        let mut total = 0;
        for (name, value) in headers {
            match name {
                KEY => {
                    metadata.set_key(value)?;
                    continue;
                }
                digest::HEADER => metadata.digests.add(value)?,
                DISPOSITION => metadata.set_filename(&filename::in_disposition(value)),
                _ => {}
            }
            if let Some((name, value)) = rules.for_kafka(name, value) {
                total += name.len() + value.len();
                if total > MAX_HEADERS {
                    return Err(Refusal::Invalid(format!(
                        "the headers to pass on exceed the limit of {MAX_HEADERS} bytes"
                    )));
                }
                metadata.passed_on.push((name, value));
            }
        }
        if rules.decodes {
            let encodings = metadata.passed_on.iter().filter(|(name, _)| name == ENCODING);
            metadata.codings = Coding::listed(encodings.map(|(_, value)| &value[..]))?;
            metadata.passed_on.retain(|(name, _)| name != ENCODING);
        }
        Ok(metadata)
    }

    /// In place of an earlier one, unless it is empty.
    pub(super) fn set_filename(&mut self, name: &[u8]) {
        if let Some(name) = filename::as_text(name) {
            self.passed_on.retain(|(header, _)| header != FILENAME);
            self.passed_on.push((FILENAME.into(), name.into_bytes()));
        }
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
        self.passed_on.push((KEY.into(), key.to_vec()));
        Ok(())
    }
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

/// Unquotes and then percent-decodes, as the CloudEvents HTTP binding says. The binding would
/// refuse what is not UTF-8. That would cost the vehicle its blob, so such bytes stay encoded.
fn attribute_value(value: &[u8]) -> Vec<u8> {
    let unquoted = quoted(value).filter(|(_, rest)| rest.is_empty()).map(|(content, _)| content);
    let decoded = Vec::from_iter(percent_decode(unquoted.as_deref().unwrap_or(value)));
    let mut text = String::with_capacity(decoded.len());
    for chunk in decoded.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|&byte| percent_encode_byte(byte)));
    }
    text.into_bytes()
}
