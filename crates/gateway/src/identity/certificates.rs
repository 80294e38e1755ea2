//! Client certificates: their authorities, revocation lists and names.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, CertificateRevocationListDer, UnixTime};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::server::danger::ClientCertVerifier;
use tokio_rustls::rustls::{CertificateError, Error, RootCertStore};
use x509_parser::extensions::GeneralName;
use x509_parser::{parse_x509_certificate, parse_x509_crl};

use super::{Grant, Judgement, in_file, read_text};

pub(super) struct Authorities {
    verifier: Arc<dyn ClientCertVerifier>,
    pub expiry: u64,
    /// When a revocation list is due to be replaced. It stays in force after that.
    pub next_update: Option<u64>,
}

/// The certificates of a PEM file, and the Unix second at which the first of them expires.
pub(super) fn read_certificates(
    path: &Path,
) -> Result<(Vec<CertificateDer<'static>>, u64), String> {
    let found: Result<Vec<_>, _> =
        CertificateDer::pem_slice_iter(read_text(path)?.as_bytes()).collect();
    let found = found.map_err(|error| format!("not PEM: {error}"))?;
    let expiry = expiry_of(&found).ok_or("it has no certificate in PEM, or a malformed one")?;
    Ok((found, expiry))
}

fn expiry_of(chain: &[CertificateDer<'_>]) -> Option<u64> {
    let expiry = |der: &CertificateDer<'_>| {
        Some(parse_x509_certificate(der).ok()?.1.validity().not_after.timestamp().max(0) as u64)
    };
    chain.iter().map(expiry).min()?
}

/// The vehicles that a certificate names: its common name, and then its DNS names.
pub fn vehicles_of(certificate: &[u8]) -> Vec<String> {
    let Ok((_, certificate)) = parse_x509_certificate(certificate) else { return Vec::new() };
    let common = certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok());
    let others = certificate.subject_alternative_name().ok().flatten();
    let dns = others.iter().flat_map(|it| &it.value.general_names).filter_map(|name| match name {
        GeneralName::DNSName(name) => Some(*name),
        _ => None,
    });
    common.chain(dns).map(str::to_owned).collect()
}

fn read_lists(path: &Path) -> Result<Vec<CertificateRevocationListDer<'static>>, String> {
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read it: {error}"))?;
    if parse_x509_crl(&bytes).is_ok() {
        return Ok(vec![bytes.into()]);
    }
    let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
    let lists: Result<Vec<_>, _> = CertificateRevocationListDer::pem_slice_iter(text).collect();
    let mut lists =
        lists.ok().filter(|it| !it.is_empty()).ok_or("it has no revocation list in PEM or DER")?;
    // Only an issuer's first list is consulted, and people append the new one.
    lists.sort_by_cached_key(|der| {
        std::cmp::Reverse(
            parse_x509_crl(der).ok().map(|(_, it)| (it.last_update(), it.crl_number().cloned())),
        )
    });
    Ok(lists)
}

impl Authorities {
    pub(super) fn read(path: &Path, revoked: Option<&Path>) -> Result<Self, String> {
        let (certificates, expiry) =
            read_certificates(path).map_err(in_file("--tls-client-ca", path))?;
        let mut roots = RootCertStore::empty();
        for certificate in certificates {
            roots.add(certificate).map_err(in_file("--tls-client-ca", path))?;
        }
        let lists = revoked.map(|path| read_lists(path).map_err(in_file("--tls-crl", path)));
        let lists = lists.transpose()?.unwrap_or_default();
        let due = lists.iter().filter_map(|der| parse_x509_crl(der).ok()?.1.next_update());
        let next_update = due.map(|time| time.timestamp().max(0) as u64).min();
        // An authority that has revoked nothing may have no list.
        let builder =
            WebPkiClientVerifier::builder_with_provider(roots.into(), default_provider().into())
                .allow_unknown_revocation_status();
        let verifier = builder.with_crls(lists).build().map_err(|error| {
            in_file("--tls-crl", revoked.unwrap_or(path))(format!(
                "{error}; it must be of version 2"
            ))
        })?;
        Ok(Self { verifier, expiry, next_update })
    }

    pub(super) fn judge(&self, chain: &[CertificateDer<'_>], now: u64) -> Judgement {
        use CertificateError::{
            BadSignature, Expired, ExpiredContext, NotValidYet, NotValidYetContext, Revoked,
            UnknownIssuer,
        };
        let (own, intermediates) = chain.split_first().ok_or("there is no client certificate")?;
        let now = UnixTime::since_unix_epoch(Duration::from_secs(now));
        let problem = match self.verifier.verify_client_cert(own, intermediates, now) {
            Ok(_) => return Ok((Grant::Vehicles(vehicles_of(own)), expiry_of(chain).unwrap_or(0))),
            Err(Error::InvalidCertificate(error)) => match error {
                Expired | ExpiredContext { .. } => "has expired".to_owned(),
                NotValidYet | NotValidYetContext { .. } => "is not valid yet".to_owned(),
                Revoked => "is revoked".to_owned(),
                UnknownIssuer | BadSignature => "is not from a known authority".to_owned(),
                other => format!("is not valid: {other}"),
            },
            Err(other) => format!("is not valid: {other}"),
        };
        Err(format!("the client certificate {problem}"))
    }
}
