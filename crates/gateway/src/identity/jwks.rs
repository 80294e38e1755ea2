//! The public keys of a JWKS.

use aws_lc_rs::signature::{self, ParsedPublicKey, VerificationAlgorithm};
use base64::prelude::*;
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde::Deserialize;
use serde_json::Value;
use thiserror::Error;

use super::error::InvalidFile;
use super::source::Source;
use super::x509::unsupported_modulus;
use crate::util::files::read_text;
use crate::util::text::printable;

pub(super) struct KeySet {
    pub keys: Vec<Key>,
    /// The id of each key that is not used, and the reason.
    pub unused: Vec<(String, String)>,
}

pub(super) struct Key {
    pub id: Option<String>,
    /// Those that it may be used with.
    pub algorithms: Vec<Algorithm>,
    pub key: DecodingKey,
}

#[derive(Deserialize)]
struct File {
    keys: Vec<Value>,
}

impl KeySet {
    pub(super) fn read(source: &mut Source<'_>) -> Result<Self, InvalidFile> {
        let (set, warnings) = Self::parse(&read_text(source.path)?)?;
        warnings.into_iter().for_each(|warning| source.warn(warning));
        Ok(set)
    }

    /// A provider's set may well have keys for other purposes, so those are only warned of.
    pub(super) fn parse(text: &str) -> Result<(Self, Vec<String>), InvalidFile> {
        let file: File = serde_json::from_str(text).map_err(|error| {
            InvalidFile::new(format!(
                "not a JWKS: {}",
                printable(&error.to_string().replace('"', "'"))
            ))
        })?;
        let mut warnings = Vec::new();
        let mut set = Self { keys: Vec::new(), unused: Vec::new() };
        let mut notes = Vec::new();
        for (index, entry) in file.keys.iter().enumerate() {
            let id = entry["kid"].as_str();
            let name = id.map_or_else(|| format!("key {}", index + 1), |id| format!("key {id:?}"));
            if entry.get("d").is_some() {
                warnings
                    .push(format!("{name} includes its private part, which is not needed here"));
            }
            match Key::parse(entry) {
                Ok(key) => set.keys.push(key),
                Err(reason) => {
                    notes.push(format!("{name} is not used: {reason}"));
                    set.unused.extend(id.map(|id| (id.to_owned(), reason.0)));
                }
            }
        }
        if set.keys.is_empty() {
            // An issuer's answer may be large, and this goes into the status.
            let mut notes =
                Vec::from_iter(notes.iter().take(10).map(|it| it.chars().take(300).collect()));
            notes.insert(0, String::from("it has no RSA, EC or Ed25519 public key for signatures"));
            return Err(InvalidFile::new(notes.join("; ")));
        }
        warnings.extend(notes);
        Ok((set, warnings))
    }

    pub(super) fn mentions(&self, id: &str) -> bool {
        let usable = self.keys.iter().filter_map(|key| key.id.as_deref());
        usable.chain(self.unused.iter().map(|(id, _)| &id[..])).any(|it| it == id)
    }
}

/// Why one key of a set is passed over.
#[derive(Debug, Error)]
#[error("{0}")]
struct UnusableKey(String);

impl UnusableKey {
    fn new(reason: impl Into<String>) -> Self {
        Self(reason.into())
    }
}

impl Key {
    fn parse(entry: &Value) -> Result<Self, UnusableKey> {
        let operations = entry["key_ops"].as_array().filter(|all| !all.is_empty());
        let signs = |operation: &Value| operation == "verify" || operation == "sign";
        if entry["use"] == "enc" || operations.is_some_and(|all| !all.iter().any(signs)) {
            return Err(UnusableKey::new("it is not for signatures"));
        }
        let mut algorithms = algorithms_for(entry)?;
        if let Some(only) = entry["alg"].as_str() {
            algorithms.retain(|it| only.parse::<Algorithm>().is_ok_and(|only| only == *it));
            if algorithms.is_empty() {
                return Err(UnusableKey::new(format!(
                    "the algorithm {only:?} is not supported with such a key"
                )));
            }
        }
        let jwk = Jwk::deserialize(entry)
            .map_err(|error| UnusableKey::new(format!("it is malformed: {error}")))?;
        let key = DecodingKey::from_jwk(&jwk)
            .map_err(|error| UnusableKey::new(format!("it is malformed: {error}")))?;
        Ok(Self { id: jwk.common.key_id, algorithms, key })
    }
}

/// jsonwebtoken takes any bytes for a key, and then finds every signature wrong. So this checks them.
fn algorithms_for(entry: &Value) -> Result<Vec<Algorithm>, UnusableKey> {
    let text = |name: &str| {
        entry[name].as_str().ok_or_else(|| UnusableKey::new(format!("it has no `{name}`")))
    };
    let bytes = |name: &str| {
        let decoded = BASE64_URL_SAFE_NO_PAD.decode(text(name)?);
        decoded
            .map_err(|_| UnusableKey::new(format!("its `{name}` is not Base64url without padding")))
    };
    let point = || Ok::<_, UnusableKey>([vec![4], bytes("x")?, bytes("y")?].concat());
    let on_curve = |algorithm, curve: &'static dyn VerificationAlgorithm, key: Vec<u8>| {
        let parsed = ParsedPublicKey::new(curve, key);
        parsed
            .map(|_| vec![algorithm])
            .map_err(|_| UnusableKey::new("it is not a point of its curve"))
    };
    match text("kty")? {
        "RSA" => {
            for name in ["n", "e"] {
                if bytes(name)?.starts_with(&[0]) {
                    return Err(UnusableKey::new(format!("its `{name}` starts with a zero byte")));
                }
            }
            match unsupported_modulus(&bytes("n")?) {
                Some(key) => Err(UnusableKey::new(format!("it is {key}"))),
                None => Ok(AlgorithmFamily::Rsa.algorithms().to_vec()),
            }
        }
        kind @ ("EC" | "OKP") => match (kind, text("crv")?) {
            ("EC", "P-256") => {
                on_curve(Algorithm::ES256, &signature::ECDSA_P256_SHA256_FIXED, point()?)
            }
            ("EC", "P-384") => {
                on_curve(Algorithm::ES384, &signature::ECDSA_P384_SHA384_FIXED, point()?)
            }
            ("OKP", "Ed25519") => on_curve(Algorithm::EdDSA, &signature::ED25519, bytes("x")?),
            (_, curve) => Err(UnusableKey::new(format!("the curve {curve:?} is not supported"))),
        },
        "oct" => Err(UnusableKey::new("it is a shared secret, and only public keys are supported")),
        kind => Err(UnusableKey::new(format!("the key type {kind:?} is not supported"))),
    }
}
