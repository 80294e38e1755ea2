//! The verdict on a client's chain of certificates, and the true reason for a refusal.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use tokio_rustls::rustls::pki_types::{CertificateDer, UnixTime};
use webpki::{EndEntityCert, Error, KeyUsage, VerifiedPath};
use x509_parser::certificate::X509Certificate;
use x509_parser::x509::X509Version;

use super::certificates::{Authorities, parse_all};
use super::denial::{Fault, Flaw};
use super::naming;
use super::revocation::Revocations;
use super::signature::algorithm_name;
use super::verdict::Judgement;
use super::verified::{Fingerprint, VerifiedIntermediates};
use super::x509::{self, Name};
use crate::settings::{CertificateField, Naming};

const OWN: &str = "the client certificate";

pub(super) struct Verifier {
    pub authorities: Arc<Authorities>,
    /// `None` without `--tls-crl`.
    pub revocations: Option<Revocations>,
    pub requires_list: bool,
    pub naming: Vec<Naming<CertificateField>>,
    pub verified: VerifiedIntermediates,
}

impl Verifier {
    /// `signature` is that on the client's own certificate, once it is known to be valid.
    /// May leave a `warning` for the caller to log, once it holds no lock.
    pub(super) fn judge(
        &self,
        chain: &[CertificateDer<'_>],
        signature: &mut Option<Fingerprint>,
        now: u64,
        warning: &mut Option<String>,
    ) -> Judgement {
        let explain = |error| {
            let has_expired = matches!(error, Error::CertExpired { .. });
            let fault = if has_expired { Fault::Expired } else { Fault::Invalid };
            fault.because(explain(&error, chain, &self.authorities, now))
        };
        let absent = || Fault::Absent.because("there is no client certificate");
        let (own, intermediates) = chain.split_first().ok_or_else(absent)?;
        let leaf = EndEntityCert::try_from(own).map_err(explain)?;
        let objection = Cell::new(None);
        let check = |path: &VerifiedPath<'_>| {
            self.check_revocation(path).map_err(|reason| {
                objection.set(Some(reason));
                Error::CertRevoked
            })
        };
        let verified = self.verified.with_algorithms(own, signature, |algorithms| {
            leaf.verify_for_usage(
                algorithms,
                &self.authorities.anchors,
                intermediates,
                UnixTime::since_unix_epoch(Duration::from_secs(now)),
                KeyUsage::client_auth(),
                None,
                Some(&check),
            )
        });
        let path = verified.map_err(|error| objection.take().unwrap_or_else(|| explain(error)))?;
        self.check_coverage(&path, now, warning)?;

        let own = x509::parse(own).ok_or_else(|| format!("{OWN} is malformed"))?;
        let grant = naming::by_certificate(&own, &self.naming)?;
        let expiries = path
            .intermediate_certificates()
            .filter_map(|it| x509::parse(&it.der()).as_ref().map(x509::expiry_of));
        Ok((grant, expiries.fold(x509::expiry_of(&own), u64::min)))
    }

    /// The place in the bundle of the authority at which `path` ends.
    fn anchor_of(&self, path: &VerifiedPath<'_>) -> usize {
        let mut anchors = self.authorities.anchors.iter();
        anchors.position(|it| std::ptr::eq(it, path.anchor())).expect("webpki was given these")
    }

    /// The certificates above the client's own, from its issuer up.
    fn issuers_on<'a>(
        &'a self,
        path: &'a VerifiedPath<'a>,
    ) -> impl Iterator<Item = CertificateDer<'a>> {
        let anchor = &self.authorities.certificates[self.anchor_of(path)];
        path.intermediate_certificates().map(|it| it.der()).chain([anchor[..].into()])
    }

    fn check_revocation(&self, path: &VerifiedPath<'_>) -> Result<(), Flaw> {
        let Some(revocations) = &self.revocations else { return Ok(()) };
        let serials = path.intermediate_certificates().map(|it| it.serial());
        let serials = std::iter::once(path.end_entity().serial()).chain(serials);
        let mut subject = OWN.to_owned();
        for (serial, issuer) in serials.zip(self.issuers_on(path)) {
            let issuer = revocations
                .issuer(&issuer)
                .ok_or_else(|| format!("the issuer of {subject} is malformed"))?;
            if issuer.has_revoked(serial) {
                return Err(Fault::Revoked.because(format!("{subject} is revoked")));
            }
            subject = authority(&issuer.name);
            if issuer.has_forged_list {
                return Err(
                    format!("{subject} has a list in --tls-crl whose signature is wrong").into()
                );
            }
        }
        match revocations.revoked_at_or_above(self.anchor_of(path)) {
            Some(name) => Err(Fault::Revoked.because(format!("{} is revoked", authority(name)))),
            None => Ok(()),
        }
    }

    /// Whether the client's certificate would be on one of the lists if it were revoked.
    fn check_coverage(
        &self,
        path: &VerifiedPath<'_>,
        now: u64,
        warning: &mut Option<String>,
    ) -> Result<(), Flaw> {
        let Some(revocations) = &self.revocations else { return Ok(()) };
        let issuer = self.issuers_on(path).next().and_then(|it| revocations.issuer(&it));
        let Some(issuer) = issuer.filter(|it| !it.covers_vehicles) else { return Ok(()) };
        let lack = "has no revocation list for its vehicles in --tls-crl";
        if self.requires_list {
            return Err(format!("{} {lack} (--tls-crl-required)", authority(&issuer.name)).into());
        }
        if issuer.is_due_a_reminder(now) {
            *warning = Some(format!(
                "the authority \"{}\" {lack}, so revoked ones are let in. \
                 Add its list, or refuse them all with --tls-crl-required",
                issuer.name
            ));
        }
        Ok(())
    }
}

fn authority(name: &Name) -> String {
    format!("the authority \"{name}\" of {OWN}")
}

/// webpki says what is wrong, but not with which certificate, and often in terms of its own limits.
fn explain(
    error: &Error,
    chain: &[CertificateDer<'_>],
    authorities: &Authorities,
    now: u64,
) -> String {
    let mut suspects = parse_all(chain);
    let Some(issuer) = chain.first().and_then(|it| x509::parse(it)).map(|it| Name::of(it.issuer()))
    else {
        return format!("{OWN} is malformed");
    };
    // Of an authority in the bundle, only its key and its name constraints count.
    if let Error::NameConstraintViolation
    | Error::InvalidSignatureForPublicKey
    | Error::UnsupportedSignatureAlgorithmForPublicKeyContext(_) = error
    {
        let mut above = parse_all(&authorities.certificates);
        above.retain(|it| suspects.iter().any(|below| below.issuer() == it.subject()));
        suspects.extend(above);
    }
    let mut flaws = suspects.iter().map(|it| flaw_behind(error, it, now)).enumerate();
    match flaws.find_map(|(index, flaw)| Some((index, flaw?))) {
        Some((0, flaw)) => format!("{OWN} {flaw}"),
        Some((index, flaw)) => {
            format!("{} {flaw}", authority(&Name::of(suspects[index].subject())))
        }
        None => format!("{OWN} {}", flaw_of_the_path(error, &issuer)),
    }
}

/// What `certificate` has that would cause `error`.
fn flaw_behind(error: &Error, certificate: &X509Certificate<'_>, now: u64) -> Option<String> {
    let start = x509::unix_seconds(certificate.validity().not_before);
    let version = certificate.version();
    match error {
        Error::CertExpired { .. } if x509::expiry_of(certificate) < now => {
            Some("has expired".into())
        }
        Error::CertNotValidYet { .. } if start > now => Some("is not valid yet".into()),
        Error::UnsupportedCertVersion if version != X509Version::V3 => {
            Some(format!("is of X.509 version {}, and not 3", version.0.saturating_add(1)))
        }
        Error::UnsupportedCriticalExtension => x509::unsupported_extension(certificate)
            .map(|name| format!("has the critical extension {name}, which is not supported")),
        Error::NameConstraintViolation if x509::constrains_directory_names(certificate) => {
            Some("constrains directory names, which is not supported".into())
        }
        Error::InvalidSignatureForPublicKey
        | Error::UnsupportedSignatureAlgorithmForPublicKeyContext(_) => {
            x509::unsupported_key(certificate.public_key().raw).map(|key| format!("has {key}"))
        }
        _ => None,
    }
}

fn flaw_of_the_path(error: &Error, issuer: &Name) -> String {
    let flaw = match error {
        Error::UnknownIssuer
        | Error::InvalidSignatureForPublicKey
        | Error::UnsupportedSignatureAlgorithmForPublicKeyContext(_) => {
            return format!("is not from a known authority: it names \"{issuer}\" as its issuer");
        }
        Error::UnsupportedSignatureAlgorithmContext(it) => {
            let name = algorithm_name(&it.signature_algorithm_id);
            return format!("has a signature by {name} in its chain, which is not supported");
        }
        Error::CaUsedAsEndEntity => "is a CA certificate",
        Error::EndEntityUsedAsCa => "has an issuer that is not a CA",
        Error::PathLenConstraintViolated => "has more intermediates than one of them allows",
        Error::RequiredEkuNotFoundContext(_) | Error::EmptyEkuExtension => {
            "or an intermediate has an extended key usage without clientAuth"
        }
        Error::NameConstraintViolation => {
            "has a name outside its authority's name constraints, or constrained and neither DNS nor IP"
        }
        other => return format!("is not valid: {other}"),
    };
    flaw.to_owned()
}
