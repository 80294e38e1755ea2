//! What the head of a tus request says.

use std::collections::BTreeMap;

use aws_lc_rs::digest::{Algorithm, Context, SHA1_FOR_LEGACY_USE_ONLY, SHA256, SHA512};
use axum::body::{Body, HttpBody};
use axum::http::{HeaderMap, StatusCode, header};
use base64::prelude::*;

use super::answers::{Rejection, VERSION};
use crate::ingest::Refusal;
use crate::ingest::refusal::excerpt;
use crate::server::problem::CHECKSUM_MISMATCH;

pub(super) static CHECKSUMS: [(&str, &Algorithm); 3] =
    [("sha1", &SHA1_FOR_LEGACY_USE_ONLY), ("sha256", &SHA256), ("sha512", &SHA512)];
const OF_A_BODY: &str = "application/offset+octet-stream";
const LONGEST_METADATA: usize = 4096;

fn invalid(problem: impl Into<String>) -> Refusal {
    Refusal::Invalid(problem.into())
}

/// The one value of a header that must be text.
fn text<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>, Refusal> {
    let mut values = headers.get_all(name).iter().map(|value| value.to_str().ok());
    match (values.next(), values.next()) {
        (None, _) => Ok(None),
        (Some(Some(text)), None) => Ok(Some(text)),
        _ => Err(invalid(format!("{name} must be given once, in ASCII"))),
    }
}

pub(super) fn number(headers: &HeaderMap, name: &str) -> Result<u64, Refusal> {
    let digits = text(headers, name)?.filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()));
    let number = digits.and_then(|digits| digits.parse().ok());
    number.ok_or_else(|| invalid(format!("the request needs {name}, as a number of bytes")))
}

pub(super) fn check_version(headers: &HeaderMap) -> Result<(), Rejection> {
    if headers.get("tus-resumable").is_some_and(|version| version == VERSION) {
        return Ok(());
    }
    let refusal = invalid(format!("a resumable upload needs the header Tus-Resumable: {VERSION}"));
    Err(Rejection::with(StatusCode::PRECONDITION_FAILED, refusal))
}

pub(super) fn length(headers: &HeaderMap) -> Result<u64, Refusal> {
    if headers.contains_key("upload-defer-length") {
        return Err(invalid("the length cannot be deferred; give Upload-Length"));
    }
    let length = Some(number(headers, "Upload-Length")?).filter(|&length| length > 0);
    length.ok_or_else(|| invalid("Upload-Length is 0; a blob has at least 1 byte"))
}

pub(super) fn raw_metadata(headers: &HeaderMap) -> Result<Option<String>, Refusal> {
    match text(headers, "Upload-Metadata")?.filter(|text| !text.is_empty()) {
        Some(text) if text.len() > LONGEST_METADATA => {
            Err(invalid(format!("Upload-Metadata exceeds the limit of {LONGEST_METADATA} bytes")))
        }
        text => Ok(text.map(str::to_owned)),
    }
}

fn base64(text: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD_NO_PAD.decode(text.trim().trim_end_matches('=')).ok()
}

/// The keys and values of `Upload-Metadata`.
pub(super) fn metadata(text: &str) -> Result<BTreeMap<&str, Vec<u8>>, Refusal> {
    let mut pairs = BTreeMap::new();
    for pair in text.split(',').map(str::trim).filter(|pair| !pair.is_empty()) {
        let (key, value) = pair.split_once(' ').unwrap_or((pair, ""));
        let fault = |what| invalid(format!("in Upload-Metadata, {:?} {what}", excerpt(key)));
        if pairs.insert(key, base64(value).ok_or_else(|| fault("has no base64 value"))?).is_some() {
            return Err(fault("comes twice"));
        }
    }
    Ok(pairs)
}

/// What a request says about the bytes that it carries.
pub(super) struct Chunk {
    pub declared_len: Option<u64>,
    pub checksum: Option<Checksum>,
}

pub(super) struct Checksum {
    pub context: Context,
    expected: Vec<u8>,
}

impl Chunk {
    pub(super) fn read(headers: &HeaderMap, body: &Body) -> Result<Self, Rejection> {
        let given = headers.get(header::CONTENT_TYPE).and_then(|it| it.to_str().ok());
        let media_type = given.and_then(|it| it.split(';').next()).unwrap_or_default();
        if !media_type.trim().eq_ignore_ascii_case(OF_A_BODY) {
            let refusal = invalid(format!("an upload's bytes need Content-Type: {OF_A_BODY}"));
            return Err(Rejection::with(StatusCode::UNSUPPORTED_MEDIA_TYPE, refusal));
        }
        let checksum = text(headers, "Upload-Checksum")?.map(Checksum::parse).transpose()?;
        Ok(Self { declared_len: body.size_hint().exact(), checksum })
    }
}

impl Checksum {
    fn parse(text: &str) -> Result<Self, Refusal> {
        let parsed = text.split_once(' ').and_then(|(name, value)| {
            let (_, algorithm) =
                CHECKSUMS.iter().find(|(known, _)| known.eq_ignore_ascii_case(name))?;
            Some(Self { context: Context::new(algorithm), expected: base64(value)? })
        });
        parsed.ok_or_else(|| {
            invalid("Upload-Checksum is not sha1, sha256 or sha512 with a value in base64")
        })
    }

    pub(super) fn check(self) -> Result<(), Rejection> {
        if self.context.finish().as_ref() == self.expected {
            return Ok(());
        }
        let mismatch = StatusCode::from_u16(CHECKSUM_MISMATCH).expect("it has three digits");
        Err(Rejection::with(
            mismatch,
            invalid("the bytes do not match Upload-Checksum, and are dropped"),
        ))
    }
}
