//! Who may post for which vehicle.
//!
//! Credentials are judged for each blob, never once for a connection, so an expiry or a reload
//! reaches connections and streams that are open. A verdict is kept with its connection until then.

mod certificates;
mod jwt;
mod tls;
mod tokens;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwap;
use axum::http::{HeaderMap, header};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::CertificateDer;

use crate::files::read_text;
use crate::lock;
use crate::settings::{Credentials, SettingsError};
use certificates::Authorities;
pub use certificates::vehicles_of;
use jwt::Keys;
use tls::{Resumption, Tls};
pub use tokens::tokens_in;
use tokens::{Digest, Tokens};

/// A verdict that no expiry ends is kept for this many seconds, in case the clock was wrong.
const REVIEW: u64 = 10;

pub(crate) struct Gate {
    files: Credentials,
    resumption: Resumption,
    trust: ArcSwap<Trust>,
}

/// What the files held when each was last found sound.
#[derive(Clone, Default)]
struct Trust {
    generation: u64,
    tls: Option<Arc<Tls>>,
    authorities: Option<Arc<Authorities>>,
    keys: Option<Arc<Keys>>,
    tokens: Option<Arc<Tokens>>,
    admin_tokens: Option<Arc<Tokens>>,
    /// What was wrong at the latest reload.
    problem: Option<String>,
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

/// Whom a credential stands for.
enum Grant {
    Vehicles(Vec<String>),
    Relay,
}

/// A sound credential's grant and the Unix second at which it ends, or what is wrong with it.
type Judgement = Result<(Grant, u64), String>;

struct Verdict {
    /// The generation of the trust, and the token if it is on one.
    about: (u64, Option<Digest>),
    until: u64,
    grant: Result<Grant, String>,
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
}

/// The token of an `Authorization: Bearer` header.
fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

impl Gate {
    pub(crate) fn new(files: Credentials) -> Result<Self, SettingsError> {
        let resumption = Resumption::new().map_err(SettingsError)?;
        let gate = Self { files, resumption, trust: ArcSwap::default() };
        gate.reload().map(|()| gate).map_err(SettingsError)
    }

    /// Reads every file again. One that is bad leaves its old content in force, and no other's.
    pub(crate) fn reload(&self) -> Result<(), String> {
        fn renew<T>(part: &mut Option<Arc<T>>, read: Option<Result<T, String>>) -> Option<String> {
            read?.map(|new| *part = Some(Arc::new(new))).err()
        }
        let (files, mut trust) = (&self.files, Trust::clone(&self.trust.load()));
        let read_tls = |pair| Tls::read(pair, files.client_ca.is_some(), &self.resumption);
        let authorities = files
            .client_ca
            .as_deref()
            .map(|ca| Authorities::read(ca, trust.authorities.as_deref()));
        let of_authorities = renew(&mut trust.authorities, authorities);
        let with_lists = trust
            .authorities
            .as_ref()
            .zip(files.crl.as_deref())
            .map(|(it, crl)| it.with_lists(crl));
        let read_tokens =
            |flag, path: &Option<PathBuf>| path.as_deref().map(|it| Tokens::read(flag, it));
        let problems = [
            renew(&mut trust.tls, files.tls.as_ref().map(read_tls)),
            of_authorities,
            renew(&mut trust.authorities, with_lists),
            renew(&mut trust.keys, files.jwt.as_ref().map(Keys::read)),
            renew(&mut trust.tokens, read_tokens("--tokens", &files.tokens)),
            renew(&mut trust.admin_tokens, read_tokens("--admin-tokens", &files.admin_tokens)),
        ];
        let problem = problems.into_iter().flatten().reduce(|all, one| format!("{all}; {one}"));
        (trust.generation, trust.problem) = (trust.generation + 1, problem.clone());
        self.trust.store(Arc::new(trust));
        problem.map_or(Ok(()), Err)
    }

    pub(crate) fn reload_problem(&self) -> Option<String> {
        self.trust.load().problem.clone()
    }

    pub(crate) fn tls(&self) -> Option<Arc<ServerConfig>> {
        self.trust.load().tls.as_ref().map(|tls| Arc::clone(&tls.config))
    }

    /// Each setting whose file runs out, with the Unix second at which the first part of it does.
    pub(crate) fn expiries(&self) -> Vec<(&'static str, u64)> {
        let trust = self.trust.load();
        let authorities = trust.authorities.as_ref();
        let all = [
            ("tls-cert", trust.tls.as_ref().map(|tls| tls.expiry)),
            ("tls-client-ca", authorities.map(|it| it.expiry)),
            ("tls-crl", authorities.and_then(|it| it.next_update)),
        ];
        all.into_iter().filter_map(|(setting, expiry)| Some((setting, expiry?))).collect()
    }

    /// Whether a request bears one of the admin tokens.
    pub(crate) fn is_operator(&self, headers: &HeaderMap) -> bool {
        let trust = self.trust.load();
        let shown = trust.admin_tokens.as_ref().zip(bearer(headers));
        shown.is_some_and(|(tokens, token)| tokens.contain(&Digest::of(token)))
    }

    /// Whether one of the credentials stands for `vehicle`, or with `None` for any at all.
    pub(crate) fn check(
        &self,
        peer: &Peer,
        headers: &HeaderMap,
        vehicle: Option<&str>,
    ) -> Result<(), Denial> {
        if !self.files.are_required() {
            return Ok(());
        }
        let (trust, now) = (self.trust.load(), crate::unix_millis() / 1000);
        let [on_chain, on_token] = &mut *lock(&peer.verdicts);
        let by_chain = trust.authorities.as_ref().filter(|_| !peer.chain.is_empty()).map(|it| {
            Verdict::recall(on_chain, (trust.generation, None), now, || it.judge(&peer.chain, now))
        });
        let by_token = bearer(headers).filter(|_| trust.takes_tokens()).map(|token| {
            let digest = Digest::of(token);
            let judge = || trust.judge_token(token, &digest);
            Verdict::recall(on_token, (trust.generation, Some(digest)), now, judge)
        });

        let verdicts = || by_chain.into_iter().chain(by_token);
        let covers = |grant: &Grant| match (grant, vehicle) {
            (Grant::Vehicles(names), Some(vehicle)) => names.iter().any(|name| name == vehicle),
            _ => true,
        };
        if verdicts().flatten().any(covers) {
            return Ok(());
        }
        // A vehicle's own token that has run out is worth renewing, whatever else it showed.
        match verdicts().filter_map(|verdict| verdict.as_ref().err()).next_back() {
            Some(reason) => Err(Denial::Unauthenticated(reason.clone())),
            None if verdicts().next().is_some() => Err(Denial::OtherVehicle),
            None => Err(Denial::Unauthenticated(trust.wanted().to_owned())),
        }
    }
}

impl Trust {
    fn takes_tokens(&self) -> bool {
        self.keys.is_some() || self.tokens.is_some()
    }

    fn judge_token(&self, token: &str, digest: &Digest) -> Judgement {
        match (&self.tokens, &self.keys) {
            (Some(tokens), _) if tokens.contain(digest) => Ok((Grant::Relay, u64::MAX)),
            (_, Some(keys)) => keys.judge(token),
            _ => Err("the bearer token is not known".to_owned()),
        }
    }

    fn wanted(&self) -> &'static str {
        match (self.authorities.is_some(), self.takes_tokens()) {
            (true, true) => "this gateway needs a client certificate or a bearer token",
            (true, false) => "this gateway needs a client certificate",
            (false, _) => "this gateway needs a bearer token",
        }
    }
}

impl Verdict {
    fn recall(
        kept: &mut Option<Self>,
        about: (u64, Option<Digest>),
        now: u64,
        judge: impl FnOnce() -> Judgement,
    ) -> &Result<Grant, String> {
        kept.take_if(|it| it.about != about || !(it.until - REVIEW..it.until).contains(&now));
        let verdict = kept.get_or_insert_with(|| {
            let judgement = judge();
            let expiry = judgement.as_ref().map_or(u64::MAX, |(_, expiry)| *expiry);
            Self {
                about,
                until: expiry.min(now + REVIEW).max(REVIEW),
                grant: judgement.map(|it| it.0),
            }
        });
        &verdict.grant
    }
}

/// For `map_err`: says which setting and file a problem is with.
fn in_file<E: std::fmt::Display>(flag: &str, path: &std::path::Path) -> impl Fn(E) -> String {
    move |problem| format!("{flag} {}: {problem}", path.display())
}
