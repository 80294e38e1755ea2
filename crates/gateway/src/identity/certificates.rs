//! Client certificates: their authorities, revocation lists and names.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, CertificateRevocationListDer, UnixTime};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::server::danger::ClientCertVerifier;
use tokio_rustls::rustls::{CertificateError, Error, RootCertStore};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::{GeneralName, ParsedExtension, X509Extension};
use x509_parser::revocation_list::CertificateRevocationList;
use x509_parser::{parse_x509_certificate, parse_x509_crl};

use super::{Grant, Judgement, in_file, read_text};

pub(super) struct Authorities {
    certificates: Vec<CertificateDer<'static>>,
    lists: Vec<CertificateRevocationListDer<'static>>,
    verifiers: Vec<Arc<dyn ClientCertVerifier>>,
    has_own_list: bool,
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

/// Whether `list` is from `authority`, which an old and a new key of one name make hard to tell.
fn is_issued_by(list: &CertificateRevocationList<'_>, authority: &X509Certificate<'_>) -> bool {
    fn key_id<'a>(extensions: &'a [X509Extension<'_>], of_issuer: bool) -> Option<&'a [u8]> {
        extensions.iter().find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::AuthorityKeyIdentifier(it) if of_issuer => {
                Some(it.key_identifier.as_ref()?.0)
            }
            ParsedExtension::SubjectKeyIdentifier(it) if !of_issuer => Some(it.0),
            _ => None,
        })
    }
    let keys = key_id(list.extensions(), true).zip(key_id(authority.extensions(), false));
    list.issuer() == authority.subject() && keys.is_none_or(|(signer, own)| signer == own)
}

fn revokes(list: &CertificateRevocationList<'_>, certificate: &X509Certificate<'_>) -> bool {
    list.issuer() == certificate.issuer()
        && list.iter_revoked_certificates().any(|it| *it.serial() == certificate.serial)
}

impl Authorities {
    /// The lists stay those of `before`.
    pub(super) fn read(path: &Path, before: Option<&Self>) -> Result<Self, String> {
        let lists = before.map(|it| it.lists.clone()).unwrap_or_default();
        let read = read_certificates(path).and_then(|(found, _)| Self::new(found, lists));
        read.map_err(in_file("--tls-client-ca", path))
    }

    pub(super) fn with_lists(&self, path: &Path) -> Result<Self, String> {
        let read = read_lists(path).and_then(|lists| Self::new(self.certificates.clone(), lists));
        let renewed = read.map_err(in_file("--tls-crl", path))?;
        if !renewed.has_own_list {
            tracing::warn!("no list in {} is from an authority in --tls-client-ca", path.display());
        }
        Ok(renewed)
    }

    fn new(
        certificates: Vec<CertificateDer<'static>>,
        lists: Vec<CertificateRevocationListDer<'static>>,
    ) -> Result<Self, String> {
        let parsed: Result<Vec<_>, _> =
            lists.iter().map(|der| parse_x509_crl(der).map(|it| it.1)).collect();
        let parsed = parsed.map_err(|error| format!("a revocation list is malformed: {error}"))?;
        // A verifier takes a list by its issuer's name alone, so namesakes need one each.
        let (mut roots_by_lists, mut has_own_list) = (BTreeMap::new(), false);
        let authorities: Result<Vec<_>, _> =
            certificates.iter().map(|der| parse_x509_certificate(der).map(|it| it.1)).collect();
        let authorities = authorities.map_err(|error| error.to_string())?;
        for (der, authority) in certificates.iter().zip(&authorities) {
            has_own_list |= parsed.iter().any(|list| is_issued_by(list, authority));
            // A verifier never asks whether one of its own roots, or one above that, is revoked.
            let above = |it: &&X509Certificate<'_>| {
                authorities.iter().find(|other| other.subject() == it.issuer())
            };
            let mut chain = std::iter::successors(Some(authority), above).take(authorities.len());
            if !chain.any(|it| parsed.iter().any(|list| revokes(list, it))) {
                let applies = |list: &CertificateRevocationList<'_>| {
                    list.issuer() != authority.subject() || is_issued_by(list, authority)
                };
                let roots = roots_by_lists.entry(Vec::from_iter(parsed.iter().map(applies)));
                let roots = roots.or_insert_with(RootCertStore::empty);
                roots.add(der.clone()).map_err(|error| error.to_string())?;
            }
        }
        let verifiers = roots_by_lists.into_iter().map(|(applying, roots)| {
            let own = lists.iter().zip(applying).filter(|it| it.1).map(|it| it.0.clone());
            let builder = WebPkiClientVerifier::builder_with_provider(
                roots.into(),
                default_provider().into(),
            );
            // An authority that has revoked nothing may have no list.
            let built = builder.allow_unknown_revocation_status().with_crls(own).build();
            built.map_err(|error| format!("{error}; a list must be of version 2"))
        });
        let due = parsed.iter().filter_map(CertificateRevocationList::next_update);
        Ok(Self {
            verifiers: verifiers.collect::<Result<_, _>>()?,
            has_own_list,
            expiry: expiry_of(&certificates).unwrap_or(0),
            next_update: due.map(|time| time.timestamp().max(0) as u64).min(),
            certificates,
            lists,
        })
    }

    pub(super) fn judge(&self, chain: &[CertificateDer<'_>], now: u64) -> Judgement {
        use CertificateError::{
            BadSignature, Expired, ExpiredContext, NotValidYet, NotValidYetContext, Revoked,
            UnknownIssuer,
        };
        let (own, intermediates) = chain.split_first().ok_or("there is no client certificate")?;
        let now = UnixTime::since_unix_epoch(Duration::from_secs(now));
        let verdicts =
            self.verifiers.iter().map(|it| it.verify_client_cert(own, intermediates, now));
        // That it is revoked counts before all else, and that it is a stranger's counts last.
        let verdict = verdicts.min_by_key(|verdict| match verdict {
            Err(Error::InvalidCertificate(Revoked)) => 0,
            Ok(_) => 1,
            Err(Error::InvalidCertificate(UnknownIssuer | BadSignature)) => 3,
            Err(_) => 2,
        });
        let problem = match verdict.unwrap_or(Err(UnknownIssuer.into())) {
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
