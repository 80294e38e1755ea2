//! `Content-Digest`, as RFC 9530 has it.

use aws_lc_rs::digest::{Algorithm, Context, SHA256, SHA512};
use base64::prelude::*;
use bytes::Bytes;

use super::Refusal;

pub(super) const HEADER: &str = "content-digest";

static ALGORITHMS: [(&str, &Algorithm); 2] = [("sha-256", &SHA256), ("sha-512", &SHA512)];

/// What the body is to hash to, by each of [`ALGORITHMS`]. Others are ignored, as the RFC allows.
#[derive(Default)]
pub(super) struct Digests([Option<Vec<u8>>; 2]);

impl Digests {
    /// Takes those of one header or trailer.
    pub(super) fn add(&mut self, value: &[u8]) -> Result<(), Refusal> {
        let malformed =
            || Refusal::Invalid("Content-Digest is not of the form sha-256=:BASE64:".into());
        let value = str::from_utf8(value).ok().filter(|it| it.is_ascii()).ok_or_else(malformed)?;
        for member in value.split(',') {
            let (name, value) = member.trim().split_once('=').ok_or_else(malformed)?;
            let known = ALGORITHMS.iter().position(|(known, _)| known.eq_ignore_ascii_case(name));
            let Some(index) = known else { continue };
            let (text, _parameters) =
                value.strip_prefix(':').and_then(|it| it.split_once(':')).ok_or_else(malformed)?;
            let digest = BASE64_STANDARD_NO_PAD
                .decode(text.trim_end_matches('='))
                .map_err(|_| malformed())?;
            if self.0[index].as_ref().is_some_and(|other| *other != digest) {
                return Err(Refusal::Invalid(format!("Content-Digest has two values for {name}")));
            }
            self.0[index] = Some(digest);
        }
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }

    pub(super) fn check(&self, body: &[Bytes]) -> Result<(), Refusal> {
        for ((name, algorithm), expected) in ALGORITHMS.iter().zip(&self.0) {
            let Some(expected) = expected else { continue };
            let mut context = Context::new(algorithm);
            body.iter().for_each(|part| context.update(part));
            let found = context.finish();
            if found.as_ref() != expected {
                let found = BASE64_STANDARD.encode(found);
                return Err(Refusal::Invalid(format!(
                    "the body does not match its Content-Digest; it has {name}=:{found}:"
                )));
            }
        }
        Ok(())
    }
}
