//! `Content-Digest`, as RFC 9530 has it.

use aws_lc_rs::digest::{Algorithm, Context, SHA256, SHA512};
use axum::http::HeaderMap;
use base64::prelude::*;
use bytes::Bytes;

use super::Refusal;
use super::refusal::Failure;
use crate::staging::Draft;

pub(super) const HEADER: &str = "content-digest";

static ALGORITHMS: [(&str, &Algorithm); 2] = [("sha-256", &SHA256), ("sha-512", &SHA512)];

/// What the body is to hash to, by each of [`ALGORITHMS`]. Others are ignored, as the RFC allows.
#[derive(Clone, Default)]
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

    pub(super) fn add_trailers(&mut self, trailers: Option<&HeaderMap>) -> Result<(), Refusal> {
        let mut values = trailers.into_iter().flat_map(|it| it.get_all(HEADER));
        values.try_for_each(|value| self.add(value.as_bytes()))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }

    /// Whether checking needs more of a body than its SHA-256.
    pub(super) fn needs_bytes(&self) -> bool {
        self.0[1].is_some()
    }

    pub(super) fn check(&self, body: &[Bytes]) -> Result<(), Refusal> {
        self.compare(|algorithm| {
            let mut context = Context::new(algorithm);
            body.iter().for_each(|part| context.update(part));
            Ok(context.finish().as_ref().to_vec())
        })
    }

    /// It blocks if it [needs the bytes](Self::needs_bytes).
    pub(super) fn check_file(&self, body: &Draft) -> Result<(), Failure> {
        self.compare(|algorithm| {
            if algorithm == &SHA256 {
                return Ok(body.summary().sha256.to_vec());
            }
            let mut context = Context::new(algorithm);
            body.visit(|bytes| context.update(bytes))?;
            Ok(context.finish().as_ref().to_vec())
        })
    }

    fn compare<E: From<Refusal>>(
        &self,
        hash: impl Fn(&'static Algorithm) -> Result<Vec<u8>, E>,
    ) -> Result<(), E> {
        for ((name, algorithm), expected) in ALGORITHMS.iter().zip(&self.0) {
            let Some(expected) = expected else { continue };
            let found = hash(algorithm)?;
            if found != *expected {
                let found = BASE64_STANDARD.encode(found);
                let problem =
                    format!("the body does not match its Content-Digest; it has {name}=:{found}:");
                return Err(Refusal::Invalid(problem).into());
            }
        }
        Ok(())
    }
}
