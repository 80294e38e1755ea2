//! The signature of a revocation list, which may have to be verified long after the list was read:
//! an intermediate's key is unknown until a vehicle shows it.

use aws_lc_rs::digest::{self, Context, Digest, SHA256, SHA384, SHA512};
use aws_lc_rs::signature::{self as lc, UnparsedPublicKey, VerificationAlgorithm};
use thiserror::Error;
use tokio_rustls::rustls::pki_types::{AlgorithmIdentifier, SubjectPublicKeyInfoDer, alg_id};
use webpki::RawPublicKeyEntity;
use x509_parser::asn1_rs::{FromDer, Oid};
use x509_parser::certificate::X509Certificate;
use x509_parser::x509::SubjectPublicKeyInfo;

use super::der::{content_of, fields_of};
use super::x509::{ALGORITHMS, name_of_oid};

type Verifiers = &'static [&'static dyn VerificationAlgorithm];

/// The algorithms that sign a digest, so that the message itself need not be kept.
#[rustfmt::skip]
static OVER_A_DIGEST: &[(AlgorithmIdentifier, &digest::Algorithm, Verifiers)] = &[
    (alg_id::ECDSA_SHA256, &SHA256, &[&lc::ECDSA_P256_SHA256_ASN1, &lc::ECDSA_P384_SHA256_ASN1, &lc::ECDSA_P521_SHA256_ASN1]),
    (alg_id::ECDSA_SHA384, &SHA384, &[&lc::ECDSA_P256_SHA384_ASN1, &lc::ECDSA_P384_SHA384_ASN1, &lc::ECDSA_P521_SHA384_ASN1]),
    (alg_id::ECDSA_SHA512, &SHA512, &[&lc::ECDSA_P256_SHA512_ASN1, &lc::ECDSA_P384_SHA512_ASN1, &lc::ECDSA_P521_SHA512_ASN1]),
    (alg_id::RSA_PKCS1_SHA256, &SHA256, &[&lc::RSA_PKCS1_2048_8192_SHA256]),
    (alg_id::RSA_PKCS1_SHA384, &SHA384, &[&lc::RSA_PKCS1_2048_8192_SHA384]),
    (alg_id::RSA_PKCS1_SHA512, &SHA512, &[&lc::RSA_PKCS1_2048_8192_SHA512]),
    (alg_id::RSA_PSS_SHA256, &SHA256, &[&lc::RSA_PSS_2048_8192_SHA256]),
    (alg_id::RSA_PSS_SHA384, &SHA384, &[&lc::RSA_PSS_2048_8192_SHA384]),
    (alg_id::RSA_PSS_SHA512, &SHA512, &[&lc::RSA_PSS_2048_8192_SHA512]),
];

/// With the name of a signature's algorithm.
#[derive(Debug, Error)]
#[error("it is signed with {0}, which is not supported")]
pub(super) struct UnsupportedAlgorithm(String);

/// Signed bytes while they are read.
pub(super) enum Message {
    Whole { bytes: Vec<u8>, algorithm: Vec<u8> },
    Hashed(Context, Verifiers),
}

pub(super) struct Signature {
    value: Vec<u8>,
    signed: Signed,
}

enum Signed {
    Whole { bytes: Vec<u8>, algorithm: Vec<u8> },
    Digest(Digest, Verifiers),
}

impl Message {
    pub(super) fn new() -> Self {
        Self::Whole { bytes: Vec::new(), algorithm: Vec::new() }
    }

    pub(super) fn extend(&mut self, more: &[u8]) {
        match self {
            Self::Whole { bytes, .. } => bytes.extend(more),
            Self::Hashed(context, _) => context.update(more),
        }
    }

    /// Takes the content of the AlgorithmIdentifier, which is itself a few bytes into the message.
    pub(super) fn set_algorithm(&mut self, id: &[u8]) -> Result<(), UnsupportedAlgorithm> {
        const NULL: &[u8] = &[0x05, 0x00];
        let Self::Whole { bytes, algorithm } = self else { return Ok(()) };
        let is_it = |known: &[u8]| known == id || known.strip_suffix(NULL) == Some(id);
        if let Some((_, hash, verifiers)) = OVER_A_DIGEST.iter().find(|it| is_it(&it.0)) {
            let mut context = Context::new(hash);
            context.update(bytes);
            *self = Self::Hashed(context, verifiers);
        } else if ALGORITHMS.all.iter().any(|it| it.signature_alg_id().as_ref() == id) {
            *algorithm = id.to_vec();
        } else {
            return Err(UnsupportedAlgorithm(algorithm_name(id)));
        }
        Ok(())
    }

    pub(super) fn signed_with(self, value: &[u8]) -> Signature {
        let signed = match self {
            Self::Whole { bytes, algorithm } => Signed::Whole { bytes, algorithm },
            Self::Hashed(context, verifiers) => Signed::Digest(context.finish(), verifiers),
        };
        Signature { value: value.to_vec(), signed }
    }
}

/// Names the content of an AlgorithmIdentifier.
pub(super) fn algorithm_name(id: &[u8]) -> String {
    Oid::from_der(id).map_or("a malformed algorithm".into(), |(_, oid)| name_of_oid(&oid))
}

impl Signature {
    /// `None` if its algorithm is not supported.
    pub(super) fn of(certificate: &X509Certificate<'_>) -> Option<Self> {
        let mut message = Message::new();
        message.set_algorithm(content_of(fields_of(certificate.as_raw()).nth(1)?)?).ok()?;
        message.extend(certificate.tbs_certificate.as_ref());
        Some(message.signed_with(&certificate.signature_value.data))
    }

    /// `key` is a SubjectPublicKeyInfo.
    pub(super) fn is_by(&self, key: &[u8]) -> bool {
        match &self.signed {
            Signed::Digest(digest, verifiers) => {
                let Ok((_, key)) = SubjectPublicKeyInfo::from_der(key) else { return false };
                verifiers.iter().any(|verifier| {
                    let key = UnparsedPublicKey::new(*verifier, &key.subject_public_key.data);
                    key.verify_digest(digest, &self.value).is_ok()
                })
            }
            Signed::Whole { bytes, algorithm } => {
                let key = SubjectPublicKeyInfoDer::from(key);
                let Ok(key) = RawPublicKeyEntity::try_from(&key) else { return false };
                ALGORITHMS.all.iter().any(|verifier| {
                    verifier.signature_alg_id().as_ref() == algorithm
                        && key.verify_signature(*verifier, bytes, &self.value).is_ok()
                })
            }
        }
    }
}
