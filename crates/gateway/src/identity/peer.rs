//! What a client shows, and the verdicts on it that its connection keeps.

use std::net::SocketAddr;
use std::sync::Mutex;

use tokio_rustls::rustls::pki_types::CertificateDer;

use super::denial::{Fault, Flaw};
use super::tls::Handshake;
use super::tokens::Digest;
use super::trust::Trust;
use super::verdict::{Grant, Verdict};
use super::verified::Fingerprint;
use super::{jwt, x509};
use crate::util::lock;
use crate::util::text::printable;

/// The other end of a connection.
pub(crate) struct Peer {
    pub address: SocketAddr,
    chain: Vec<CertificateDer<'static>>,
    verdicts: Mutex<Verdicts>,
}

#[derive(Default)]
struct Verdicts {
    on_chain: Option<Verdict>,
    on_token: Option<Verdict>,
    /// The signature on the client's own certificate, once it is known to be valid.
    signature: Option<Fingerprint>,
}

/// All that a client shows, on any protocol: its connection's certificate, and perhaps a token.
#[derive(Clone, Copy)]
pub(crate) struct Credential<'a> {
    pub peer: &'a Peer,
    pub token: Option<&'a str>,
}

impl Peer {
    pub(crate) fn in_clear_text(address: SocketAddr) -> Self {
        Self { address, chain: Vec::new(), verdicts: Mutex::default() }
    }

    pub(crate) fn after(
        handshake: &Handshake,
        address: SocketAddr,
        chain: Vec<CertificateDer<'static>>,
    ) -> Self {
        let (on_chain, signature) = handshake.finish();
        let verdicts = Verdicts { on_chain, on_token: None, signature };
        Self { address, chain, verdicts: Mutex::new(verdicts) }
    }

    /// The vehicle whose credential this peer last showed, unless that also stands for `name`.
    pub(crate) fn vehicle_other_than(&self, name: &str) -> Option<String> {
        let Verdicts { on_chain, on_token, .. } = &*lock(&self.verdicts);
        let mut grants = on_chain.iter().chain(on_token).filter_map(Verdict::grant);
        if grants.clone().any(|grant| grant.covers(Some(name))) {
            return None;
        }
        grants.find_map(|grant| match grant {
            Grant::Vehicles(names) => names.first().cloned(),
            Grant::Relay => None,
        })
    }

    /// A denial comes with what is wrong with each credential. Nothing is logged here, under the lock.
    pub(super) fn judge(
        &self,
        trust: &Trust,
        token: Option<&str>,
        vehicle: Option<&str>,
        now: u64,
        warning: &mut Option<String>,
    ) -> Result<u64, (Flaw, String)> {
        let Verdicts { on_chain, on_token, signature } = &mut *lock(&self.verdicts);
        let by_chain = trust.verifier.as_ref().filter(|_| !self.chain.is_empty()).map(|verifier| {
            let judge = || verifier.judge(&self.chain, signature, now, warning);
            Verdict::recall(on_chain, (trust.generation, None), now, judge)
        });
        let by_token = token.filter(|_| trust.takes_tokens()).map(|token| {
            let digest = Digest::of(token);
            let judge = || trust.judge_token(token, &digest);
            let keys = trust.remote_keys().map_or(0, |it| it.generation());
            Verdict::recall(on_token, (trust.generation, Some((keys, digest))), now, judge)
        });

        let verdicts = || by_chain.into_iter().chain(by_token);
        let covering = verdicts().flatten().filter(|(grant, _)| grant.covers(vehicle));
        if let Some(expiry) = covering.map(|(_, expiry)| *expiry).max() {
            return Ok(expiry);
        }
        let reasons = verdicts().filter_map(|verdict| match verdict {
            Ok((Grant::Vehicles(names), _)) => {
                Some(format!("the credential is for \"{}\"", printable(&names.join(", "))))
            }
            Ok((Grant::Relay, _)) => None,
            Err(flaw) => Some(flaw.text.clone()),
        });
        let reasons = Vec::from_iter(reasons).join("; ");
        // A vehicle's own token that has run out is worth renewing, whatever else it showed.
        let flaw = match verdicts().filter_map(|verdict| verdict.as_ref().err()).next_back() {
            Some(flaw) => flaw.clone(),
            None if verdicts().next().is_some() => Fault::OtherVehicle.because(format!(
                "the credential is another vehicle's: {}",
                reasons.replace("the credential is", "it is")
            )),
            None => return Err((Fault::Absent.because(trust.wanted()), trust.wanted().into())),
        };
        Err((flaw, reasons))
    }
}

impl Credential<'_> {
    pub(super) fn describe(&self, trust: &Trust) -> Option<String> {
        let certificate = self.peer.chain.first().map(|own| x509::describe(own));
        let shown = Vec::from_iter(
            certificate
                .into_iter()
                .chain(self.token.map(|it| jwt::describe(it, trust.keys.as_deref()))),
        );
        (!shown.is_empty()).then(|| shown.join(" and "))
    }
}
