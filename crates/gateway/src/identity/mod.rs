//! Who may post for which vehicle.
//!
//! Credentials are judged for each blob, never once for a connection, so an expiry or a reload
//! reaches connections and streams that are open. A verdict is kept with its connection until then.

mod certificates;
mod chain;
mod crl;
mod der;
mod jwks;
mod jwt;
mod lists;
mod pem;
mod revocation;
mod signature;
mod source;
mod tls;
mod tokens;
mod trust;
mod verdict;
mod x509;

use std::net::SocketAddr;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwap;
use axum::http::{HeaderMap, header};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::CertificateDer;

use crate::lock;
use crate::settings::{Credentials, SettingsError};
pub(crate) use certificates::Authority;
pub use certificates::certificates_in;
use tls::Resumption;
use tokens::Digest;
pub use tokens::tokens_in;
use trust::Trust;
use verdict::{Grant, Verdict};
use x509::printable;
pub use x509::vehicles_of;

pub(crate) struct Gate {
    files: Credentials,
    resumption: Resumption,
    trust: ArcSwap<Trust>,
}

/// The other end of a connection.
pub(crate) struct Peer {
    pub address: SocketAddr,
    /// The limit on connections, if this one is over it.
    pub over_limit: Option<u64>,
    /// The size of the buffer of the latest read, which earlier requests may have grown.
    pub read_buffer: AtomicU64,
    chain: Vec<CertificateDer<'static>>,
    verdicts: Mutex<[Option<Verdict>; 2]>,
}

#[derive(Debug)]
pub(crate) enum Denial {
    Unauthenticated(String),
    OtherVehicle,
}

impl Peer {
    pub(crate) fn new(
        address: SocketAddr,
        chain: Vec<CertificateDer<'static>>,
        over_limit: Option<u64>,
    ) -> Self {
        Self { address, over_limit, read_buffer: 0.into(), chain, verdicts: Mutex::default() }
    }

    /// A denial comes with what is wrong with each credential. Nothing is logged here, under the lock.
    fn judge(
        &self,
        trust: &Trust,
        token: Option<&str>,
        vehicle: Option<&str>,
        warning: &mut Option<String>,
    ) -> Result<(), (Denial, String)> {
        let now = unix_seconds();
        let [on_chain, on_token] = &mut *lock(&self.verdicts);
        let by_chain = trust.verifier.as_ref().filter(|_| !self.chain.is_empty()).map(|verifier| {
            let judge = || verifier.judge(&self.chain, now, warning);
            Verdict::recall(on_chain, (trust.generation, None), now, judge)
        });
        let by_token = token.filter(|_| trust.takes_tokens()).map(|token| {
            let digest = Digest::of(token);
            let judge = || trust.judge_token(token, &digest);
            Verdict::recall(on_token, (trust.generation, Some(digest)), now, judge)
        });

        let verdicts = || by_chain.into_iter().chain(by_token);
        if verdicts().flatten().any(|grant| grant.covers(vehicle)) {
            return Ok(());
        }
        // A vehicle's own token that has run out is worth renewing, whatever else it showed.
        let denial = match verdicts().filter_map(|verdict| verdict.as_ref().err()).next_back() {
            Some(reason) => Denial::Unauthenticated(reason.clone()),
            None if verdicts().next().is_some() => Denial::OtherVehicle,
            None => {
                return Err((
                    Denial::Unauthenticated(trust.wanted().into()),
                    trust.wanted().into(),
                ));
            }
        };
        let reasons = verdicts().filter_map(|verdict| match verdict {
            Ok(Grant::Vehicles(names)) => {
                Some(format!("the credential is for \"{}\"", printable(&names.join(", "))))
            }
            Ok(Grant::Relay) => None,
            Err(reason) => Some(reason.clone()),
        });
        Err((denial, Vec::from_iter(reasons).join("; ")))
    }
}

/// The token of an `Authorization: Bearer` header.
fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn unix_seconds() -> u64 {
    crate::unix_millis() / 1000
}

impl Gate {
    pub(crate) fn new(files: Credentials) -> Result<Self, SettingsError> {
        let resumption = Resumption::new().map_err(SettingsError)?;
        let gate = Self { files, resumption, trust: ArcSwap::default() };
        gate.reload().map(|()| gate).map_err(SettingsError)
    }

    /// Reads every file again, and logs their [warnings](Self::warnings). A file that is bad leaves
    /// its old content in force. This blocks, for as long as the files take to read.
    pub(crate) fn reload(&self) -> Result<(), String> {
        let trust = self.trust.load_full().renewed(&self.files, &self.resumption, unix_seconds());
        let trust = Arc::new(trust);
        self.trust.store(Arc::clone(&trust));
        trust.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        trust.problem.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn reload_problem(&self) -> Option<String> {
        self.trust.load().problem.clone()
    }

    /// What the files had, when they were last read, that is not used or not as it stands.
    pub(crate) fn warnings(&self) -> Vec<String> {
        self.trust.load().warnings.clone()
    }

    pub(crate) fn tls(&self) -> Option<Arc<ServerConfig>> {
        self.trust.load().tls.clone()
    }

    /// Each setting whose file runs out, with the Unix second at which the first part of it does.
    /// An authority that has expired counts only if all have.
    pub(crate) fn expiries(&self) -> Vec<(&'static str, u64)> {
        let trust = self.trust.load();
        let verifier = trust.verifier.as_ref();
        let all = [
            ("tls-cert", trust.identity.as_ref().and_then(|it| it.expiry)),
            ("tls-client-ca", verifier.and_then(|it| it.authorities.expiry(unix_seconds()))),
            ("tls-crl", verifier.and_then(|it| it.revocations.as_ref()?.next_update())),
        ];
        all.into_iter().filter_map(|(setting, expiry)| Some((setting, expiry?))).collect()
    }

    /// Those of `--tls-client-ca`.
    pub(crate) fn authorities(&self) -> Vec<Authority> {
        let trust = self.trust.load();
        trust.verifier.as_ref().map(|it| it.authorities.summaries.clone()).unwrap_or_default()
    }

    /// Whether a request bears one of the admin tokens.
    pub(crate) fn is_operator(&self, headers: &HeaderMap) -> bool {
        let trust = self.trust.load();
        let shown = trust.admin_tokens.as_ref().zip(bearer(headers));
        shown.is_some_and(|(tokens, token)| tokens.contain(&Digest::of(token)))
    }

    /// Whether one of the credentials stands for `vehicle`, or with `None` for any at all.
    /// A refusal is logged.
    pub(crate) fn check(
        &self,
        peer: &Peer,
        headers: &HeaderMap,
        vehicle: Option<&str>,
    ) -> Result<(), Denial> {
        if !self.files.are_required() {
            return Ok(());
        }
        let mut warning = None;
        let outcome = peer.judge(&self.trust.load(), bearer(headers), vehicle, &mut warning);
        if let Some(warning) = warning {
            tracing::warn!("{warning}");
        }
        outcome.map_err(|(denial, reasons)| {
            let claim = vehicle.map(|it| format!(" as \"{}\"", printable(it))).unwrap_or_default();
            // Without the port, so that one client's repeats are summed up and hide no other's.
            tracing::warn!("refused a request from {}{claim}: {reasons}", peer.address.ip());
            denial
        })
    }
}
