//! What the gateway reads in certificates: names, keys, and the features that it cannot check.

use std::sync::LazyLock;

use tokio_rustls::rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs};
use x509_parser::asn1_rs::{Any, FromDer, Oid, Tag};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::{GeneralName, ParsedExtension, X509Extension};
use x509_parser::num_bigint::BigUint;
use x509_parser::objects::{oid_registry, oid2sn};
use x509_parser::oid_registry::{OID_X509_COMMON_NAME, OID_X509_SERIALNUMBER};
use x509_parser::public_key::PublicKey;
use x509_parser::time::ASN1Time;
use x509_parser::x509::{SubjectPublicKeyInfo, X509Name};

use super::der::{content_of, fields_of};
use crate::settings::CertificateField;
use crate::util::text::printable;

pub(super) static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> =
    LazyLock::new(|| aws_lc_rs::default_provider().signature_verification_algorithms);

pub(super) fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    X509Certificate::from_der(der).ok().map(|(_, certificate)| certificate)
}

/// The SubjectPublicKeyInfo of a certificate of any version, whatever else is in it.
pub(super) fn key_of(certificate: &[u8]) -> Option<&[u8]> {
    const VERSION: u8 = 0xa0;
    let signed = fields_of(certificate).next()?;
    // The serial, the algorithm, the issuer, the dates and the subject come first.
    fields_of(signed).skip_while(|field| field[0] == VERSION).nth(5)
}

pub(super) fn unix_seconds(time: ASN1Time) -> u64 {
    time.timestamp().max(0) as u64
}

pub(super) fn expiry_of(certificate: &X509Certificate<'_>) -> u64 {
    unix_seconds(certificate.validity().not_after)
}

/// The vehicles that a certificate names by default: its common name, and then its DNS names.
pub fn vehicles_of(certificate: &[u8]) -> Vec<String> {
    let Some(certificate) = parse(certificate) else { return Vec::new() };
    CertificateField::USUAL.into_iter().flat_map(|field| values_of(&certificate, field)).collect()
}

/// What a client's certificate says of itself, proven or not.
pub(super) fn describe(certificate: &[u8]) -> String {
    parse(certificate).map_or("certificate".to_owned(), |it| {
        let uri = values_of(&it, CertificateField::Uri).into_iter().next();
        let uri = uri.map(|uri| format!(", uri \"{}\"", printable(&uri))).unwrap_or_default();
        format!("certificate \"{}\", serial {:X}{uri}", Name::of(it.subject()), it.serial)
    })
}

pub(super) fn values_of(certificate: &X509Certificate<'_>, field: CertificateField) -> Vec<String> {
    let in_subject = |kind| {
        let attributes =
            certificate.subject().iter_attributes().filter(|it| *it.attr_type() == kind);
        attributes.filter_map(|it| text_of(it.attr_value())).collect()
    };
    match field {
        CertificateField::CommonName => return in_subject(OID_X509_COMMON_NAME),
        CertificateField::SerialNumber => return in_subject(OID_X509_SERIALNUMBER),
        CertificateField::Dns | CertificateField::Uri => {}
    }
    let others = certificate.subject_alternative_name().ok().flatten();
    let names = others.iter().flat_map(|it| &it.value.general_names);
    let values = names.filter_map(|name| match (field, name) {
        (CertificateField::Dns, GeneralName::DNSName(value))
        | (CertificateField::Uri, GeneralName::URI(value)) => Some((*value).to_owned()),
        _ => None,
    });
    values.collect()
}

/// Decodes any of the string types that a name may use.
fn text_of(value: &Any<'_>) -> Option<String> {
    match value.tag() {
        Tag::BmpString => {
            let (units, []) = value.data.as_chunks() else { return None };
            char::decode_utf16(units.iter().copied().map(u16::from_be_bytes))
                .map(Result::ok)
                .collect()
        }
        Tag::UniversalString => {
            let (units, []) = value.data.as_chunks() else { return None };
            units.iter().copied().map(u32::from_be_bytes).map(char::from_u32).collect()
        }
        // In practice it holds Latin-1.
        Tag::T61String => Some(value.data.iter().copied().map(char::from).collect()),
        Tag::Utf8String
        | Tag::PrintableString
        | Tag::Ia5String
        | Tag::NumericString
        | Tag::VisibleString => str::from_utf8(value.data).ok().map(str::to_owned),
        _ => None,
    }
}

/// A distinguished name as text. Two are equal whatever their string types and letter case.
#[derive(Clone)]
pub(super) struct Name(String);

impl Name {
    pub(super) fn of(name: &X509Name<'_>) -> Self {
        let parts = name.iter_attributes().map(|part| {
            let kind = x509_parser::objects::oid2abbrev(part.attr_type(), oid_registry());
            let kind = kind.map_or_else(|_| part.attr_type().to_id_string(), str::to_owned);
            let value = part.attr_value();
            let text = text_of(value).unwrap_or_else(|| value.data.escape_ascii().to_string());
            format!("{kind}={text}")
        });
        Self(Vec::from_iter(parts).join(", "))
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.0.eq_ignore_ascii_case(&other.0)
    }
}

impl std::fmt::Display for Name {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&printable(&self.0))
    }
}

pub(super) fn name_of_oid(oid: &Oid<'_>) -> String {
    oid2sn(oid, oid_registry()).map_or_else(|_| printable(&oid.to_id_string()), str::to_owned)
}

/// The identifier of a certificate's own key.
pub(super) fn key_id<'a>(certificate: &'a X509Certificate<'_>) -> Option<&'a [u8]> {
    certificate.extensions().iter().find_map(|extension| match extension.parsed_extension() {
        ParsedExtension::SubjectKeyIdentifier(id) => Some(id.0),
        _ => None,
    })
}

/// The identifier of the key that signed a certificate or a list with these extensions.
pub(super) fn signer_id<'a>(extensions: &'a [X509Extension<'_>]) -> Option<&'a [u8]> {
    extensions.iter().find_map(|extension| match extension.parsed_extension() {
        ParsedExtension::AuthorityKeyIdentifier(it) => Some(it.key_identifier.as_ref()?.0),
        _ => None,
    })
}

/// The last number of an extension's identifier under 2.5.29, where the standard ones are.
pub(super) fn standard_number(extension: &X509Extension<'_>) -> Option<u8> {
    match extension.oid.as_bytes() {
        [0x55, 0x1d, number] => Some(*number),
        _ => None,
    }
}

/// The name of a critical extension that webpki does not know.
pub(super) fn unsupported_extension(certificate: &X509Certificate<'_>) -> Option<String> {
    // Key usage, alternative names, basic and name constraints, distribution points, extended usage.
    let is_known = |it| matches!(standard_number(it), Some(15 | 17 | 19 | 30 | 31 | 37));
    let found = certificate.extensions().iter().find(|it| it.critical && !is_known(it))?;
    Some(name_of_oid(&found.oid))
}

/// webpki refuses every certificate below such a constraint, even one that keeps to it.
pub(super) fn constrains_directory_names(certificate: &X509Certificate<'_>) -> bool {
    let Ok(Some(constraints)) = certificate.name_constraints() else { return false };
    let subtrees = [&constraints.value.permitted_subtrees, &constraints.value.excluded_subtrees];
    subtrees
        .into_iter()
        .flatten()
        .flatten()
        .any(|it| matches!(it.base, GeneralName::DirectoryName(_)))
}

/// Describes a SubjectPublicKeyInfo with which no signature can be verified.
pub(super) fn unsupported_key(key: &[u8]) -> Option<String> {
    let Ok((_, parsed)) = SubjectPublicKeyInfo::from_der(key) else {
        return Some("a malformed key".into());
    };
    if let Ok(PublicKey::RSA(rsa)) = parsed.parsed() {
        return unsupported_modulus(rsa.modulus);
    }
    let algorithm = fields_of(key).next().and_then(content_of);
    if ALGORITHMS.all.iter().any(|it| Some(it.public_key_alg_id().as_ref()) == algorithm) {
        return None;
    }
    let curve = parsed.algorithm.parameters().and_then(|it| it.as_oid().ok());
    let kind = name_of_oid(curve.as_ref().unwrap_or(&parsed.algorithm.algorithm));
    Some(format!("a key of the kind {kind}, which is not supported"))
}

pub(super) fn unsupported_modulus(modulus: &[u8]) -> Option<String> {
    let bits = BigUint::from_bytes_be(modulus).bits();
    let is_supported = (2048..=8192).contains(&bits.next_multiple_of(8));
    (!is_supported).then(|| format!("an RSA key of {bits} bits, where 2048 to 8192 are needed"))
}
