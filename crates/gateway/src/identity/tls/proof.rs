//! Whether a client has the private key of the certificate that it shows.

use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::{CertificateError, DigitallySignedStruct, Error, crypto};
use tokio_rustls::rustls;
use webpki::RawPublicKeyEntity;

use crate::identity::x509::{self, ALGORITHMS};

/// Takes only the key from `certificate`. webpki would refuse a certificate of version 1, or with an
/// unknown critical extension, and its client could then neither learn why nor show a token.
fn prove(
    certificate: &[u8],
    verify: impl FnOnce(&SubjectPublicKeyInfoDer<'_>) -> Result<HandshakeSignatureValid, Error>,
) -> Result<HandshakeSignatureValid, Error> {
    let key = x509::key_of(certificate).ok_or(CertificateError::BadEncoding)?;
    verify(&key.into()).map_err(|error| match x509::unsupported_key(key) {
        Some(key) => Error::General(format!("the client certificate has {key}")),
        None => error,
    })
}

pub(super) fn in_tls12(
    message: &[u8],
    certificate: &[u8],
    signature: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    prove(certificate, |key| {
        let key = RawPublicKeyEntity::try_from(key).map_err(|_| CertificateError::BadEncoding)?;
        // In TLS 1.2 a scheme does not name the curve, so it stands for several algorithms.
        let schemes = ALGORITHMS.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
        let is_valid = schemes.flat_map(|(_, algorithms)| *algorithms).any(|algorithm| {
            key.verify_signature(*algorithm, message, signature.signature()).is_ok()
        });
        is_valid
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    })
}

pub(super) fn in_tls13(
    message: &[u8],
    certificate: &[u8],
    signature: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    prove(certificate, |key| {
        crypto::verify_tls13_signature_with_raw_key(message, key, signature, &ALGORITHMS)
    })
}
