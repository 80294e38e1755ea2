//! Files of certificates, and the authorities of client certificates.

use std::path::Path;

use tokio_rustls::rustls::DistinguishedName;
use tokio_rustls::rustls::pki_types::{CertificateDer, TrustAnchor};
use x509_parser::certificate::X509Certificate;
use x509_parser::x509::X509Version;

use super::error::InvalidFile;
use super::pem::{self, Kind};
use super::source::Source;
use super::x509::{self, Name};

/// Java picks its certificate by the authorities that the handshake names, but some vehicles send
/// none when shown a long list. So a list beyond either of these limits is not shown.
const MOST_NAMED: usize = 10;
const MOST_NAMED_BYTES: usize = 1024;

pub(super) struct Authorities {
    pub certificates: Vec<CertificateDer<'static>>,
    /// In the same order.
    pub anchors: Vec<TrustAnchor<'static>>,
    pub summaries: Vec<Authority>,
}

/// What an operator is told of an authority.
#[derive(Clone, PartialEq)]
pub(crate) struct Authority {
    pub name: String,
    /// In hexadecimal.
    pub serial: String,
    pub expiry: u64,
}

/// The certificates of a PEM file, of which there is at least one, whatever else it has.
pub fn certificates_in(path: &Path) -> Result<Vec<CertificateDer<'static>>, InvalidFile> {
    read_certificates(&mut Source::new(path, Vec::new(), true))
}

pub(super) fn read_certificates(
    source: &mut Source<'_>,
) -> Result<Vec<CertificateDer<'static>>, InvalidFile> {
    let mut found = Vec::new();
    pem::for_each_block(pem::open(source.path)?, |block, body| {
        if block.kind() != Kind::Certificate {
            return source.pass_over(block);
        }
        let der = pem::content(body)?;
        if x509::parse(&der).is_none_or(|it| it.as_raw().len() != der.len()) {
            return Err(InvalidFile::new("it is not one well-formed certificate"));
        }
        found.push(der.into());
        Ok(())
    })?;
    if found.is_empty() { Err(InvalidFile::new("it has no certificate in PEM")) } else { Ok(found) }
}

/// Parses what [`read_certificates`] returned, all of which is well formed.
pub(super) fn parse_all<'a>(certificates: &'a [CertificateDer<'_>]) -> Vec<X509Certificate<'a>> {
    certificates.iter().filter_map(|der| x509::parse(der)).collect()
}

impl Authority {
    pub(super) fn of(certificate: &X509Certificate<'_>) -> Self {
        Self {
            name: Name::of(certificate.subject()).to_string(),
            serial: format!("{:X}", certificate.serial),
            expiry: x509::expiry_of(certificate),
        }
    }
}

impl std::fmt::Display for Authority {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "the authority \"{}\" (serial {})", self.name, self.serial)
    }
}

impl Authorities {
    pub(super) fn read(source: &mut Source<'_>, now: u64) -> Result<Self, InvalidFile> {
        let certificates = read_certificates(source)?;
        let mut anchors = Vec::new();
        let mut summaries = Vec::new();
        for (der, certificate) in certificates.iter().zip(parse_all(&certificates)) {
            let authority = Authority::of(&certificate);
            let anchor = webpki::anchor_from_trusted_cert(der).map_err(|error| {
                InvalidFile::new(format!("{authority} cannot be used: {error}"))
            })?;
            for flaw in flaws_of(&certificate, now) {
                source.warn(format!("{authority} {flaw}"));
            }
            anchors.push(anchor.to_owned());
            // A certificate that is in the file twice is one series in the metrics.
            if !summaries.contains(&authority) {
                summaries.push(authority);
            }
        }
        Ok(Self { certificates, anchors, summaries })
    }

    /// The next expiry that is still to come. It is in the past only when all have expired.
    pub(super) fn expiry(&self, now: u64) -> Option<u64> {
        let expiries = self.summaries.iter().map(|it| it.expiry);
        expiries.clone().filter(|expiry| *expiry >= now).min().or(expiries.max())
    }

    /// The names that the handshake shows to clients.
    pub(super) fn hints(&self) -> Vec<DistinguishedName> {
        let mut names = Vec::from_iter(self.anchors.iter().map(|it| it.subject.as_ref()));
        names.sort_unstable();
        names.dedup();
        let bytes: usize = names.iter().map(|name| name.len()).sum();
        if names.len() > MOST_NAMED || bytes > MOST_NAMED_BYTES {
            return Vec::new();
        }
        names.into_iter().map(DistinguishedName::in_sequence).collect()
    }
}

/// The ways in which an authority is not taken as its certificate says.
fn flaws_of(authority: &X509Certificate<'_>, now: u64) -> impl Iterator<Item = String> {
    const TRUSTED: &str = "It is trusted for as long as it is in this file";
    const REFUSED: &str = "Its vehicles are refused";
    let end = authority.validity().not_after.to_datetime().date();
    let is_leaf = authority.version() == X509Version::V3 && !authority.is_ca();
    let flaws = [
        (x509::expiry_of(authority) < now).then(|| format!("expired on {end}. {TRUSTED}")),
        is_leaf.then(|| format!("is not a CA certificate. {TRUSTED}")),
        x509::unsupported_extension(authority)
            .map(|name| format!("has the critical extension {name}, which is not enforced")),
        x509::unsupported_key(authority.public_key().raw)
            .map(|key| format!("has {key}. {REFUSED}")),
        x509::constrains_directory_names(authority)
            .then(|| format!("constrains directory names, which is not supported. {REFUSED}")),
    ];
    flaws.into_iter().flatten()
}
