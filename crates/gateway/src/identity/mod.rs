//! Who may post for which vehicle.
//!
//! Credentials are judged for each blob, never once for a connection, so an expiry or a reload
//! reaches connections and streams that are open. A verdict is kept with its connection until then.

mod certificates;
mod chain;
mod crl;
mod denial;
mod der;
mod error;
mod jwks;
mod jwt;
mod lists;
mod naming;
mod peer;
mod pem;
mod remote_keys;
mod revocation;
mod signature;
mod source;
mod tls;
mod tokens;
mod trust;
mod verdict;
mod verified;
mod x509;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arc_swap::ArcSwap;
use tokio::sync::{Notify, watch};
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::server::ClientHello;

use crate::issuer;
use crate::settings::{Credentials, SettingsError};
use crate::util::text::printable;
use crate::util::unix_seconds;
pub(crate) use certificates::Authority;
pub use certificates::certificates_in;
pub(crate) use denial::{Denial, Fault, NO_KEYS};
pub(crate) use error::CredentialsError;
pub use error::InvalidFile;
use error::KeysError;
pub(crate) use peer::{Credential, Peer};
use tls::Resumption;
pub(crate) use tls::{Alpn, Handshake};
use tokens::Digest;
pub use tokens::tokens_in;
use trust::Trust;
pub use x509::vehicles_of;

pub(crate) struct Gate {
    resumption: Resumption,
    trust: ArcSwap<Trust>,
    reloads: watch::Sender<()>,
    /// A reload fetches the issuer's keys too.
    refetch: Notify,
    /// The TLS handshakes that were completed: in full, and by resuming a session.
    handshakes: [AtomicU64; 2],
}

/// The files of other settings, read and found valid, and not yet in force.
pub(crate) struct Successor(Trust);

impl Gate {
    pub(crate) fn new(files: &Credentials) -> Result<Self, SettingsError> {
        let resumption = Resumption::new()?;
        let gate = Self {
            resumption,
            trust: Default::default(),
            reloads: Default::default(),
            refetch: Notify::new(),
            handshakes: Default::default(),
        };
        gate.reload(files).map(|()| gate).map_err(|error| SettingsError(error.to_string()))
    }

    /// Reads the files in force again, and logs their [warnings](Self::warnings). A file that is bad
    /// leaves its old content in force. This blocks, for as long as the files take to read.
    pub(crate) fn reload(&self, files: &Credentials) -> Result<(), CredentialsError> {
        let before = self.trust.load_full();
        let trust = before.renewed(files, before.remote_keys(), &self.resumption, unix_seconds());
        let outcome = trust.check_files();
        self.install(Successor(trust));
        outcome
    }

    /// Reads the files of other settings, for which nothing in force can stand in. It blocks.
    pub(crate) fn read_successor(
        &self,
        files: &Credentials,
    ) -> Result<Successor, CredentialsError> {
        let mut blank = Trust::default();
        let before = self.trust.load_full();
        blank.generation = before.generation;
        let mut trust =
            blank.renewed(files, before.remote_keys(), &self.resumption, unix_seconds());
        trust.check_files()?;
        // Or a wrong URL would lock out all who have a JWT.
        let had_keys = before.remote_keys().is_none_or(|it| it.set.load().is_some());
        if let Some(remote) = trust.remote_keys().filter(|it| had_keys && it.set.load().is_none()) {
            let warnings = issuer::block_on(remote.fetch()).map_err(KeysError::Runtime)??;
            trust.warnings.extend(warnings);
        }
        Ok(Successor(trust))
    }

    pub(crate) fn install(&self, Successor(trust): Successor) {
        let trust = Arc::new(trust);
        self.trust.store(Arc::clone(&trust));
        self.reloads.send_replace(());
        self.refetch.notify_one();
        trust.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    }

    /// Keeps the keys of `--jwks URL` up to date, through all reloads. It never ends.
    pub(crate) async fn follow_the_issuer(&self) {
        // The first reading of the files has notified it.
        self.refetch.notified().await;
        loop {
            let remote = self.trust.load().remote_keys().cloned();
            let Some(remote) = remote else {
                self.refetch.notified().await;
                continue;
            };
            let before = remote.generation();
            remote.refresh().await;
            if remote.generation() != before {
                self.reloads.send_replace(());
            }
            tokio::select! {
                () = self.refetch.notified() => {}
                () = remote.until_due() => {}
            }
        }
    }

    /// Fetches those keys once, and returns the warnings about them. It blocks, and writes nothing.
    pub(crate) fn fetch_keys(&self) -> Option<Result<Vec<String>, KeysError>> {
        let remote = self.trust.load().remote_keys().cloned()?;
        Some(issuer::block_on(remote.fetch()).map_err(KeysError::Runtime).flatten())
    }

    /// Why they were not fetched or not kept at the latest attempt, if so.
    pub(crate) fn keys_trouble(&self) -> Option<String> {
        self.trust.load().remote_keys()?.trouble()
    }

    /// Whether no vehicle can be let in until the issuer has given keys.
    pub(crate) fn awaits_keys(&self) -> bool {
        self.trust.load().awaits_keys()
    }

    /// A short wait for the issuer, if `token` names a key that may be new. It is to come before
    /// [`check`](Self::check).
    pub(crate) fn wait_for_key(&self, token: &str) -> Option<impl Future<Output = ()> + use<>> {
        let trust = self.trust.load();
        let remote = trust.remote_keys().filter(|it| it.lacks_key_of(token));
        let remote = Arc::clone(remote?);
        Some(async move { remote.demand().await })
    }

    /// What the files had, when they were last read, that is not used or not as it stands.
    pub(crate) fn warnings(&self) -> Vec<String> {
        self.trust.load().warnings.clone()
    }

    /// Tells of each later reload, after which a credential may no longer be valid.
    pub(crate) fn reloads(&self) -> watch::Receiver<()> {
        self.reloads.subscribe()
    }

    pub(crate) fn has_tls(&self) -> bool {
        self.trust.load().tls.is_some()
    }

    /// How to go on with the handshake that `hello` begins. `None` without a certificate to show.
    pub(crate) fn answer(
        &self,
        hello: &ClientHello<'_>,
        alpn: Alpn,
    ) -> Option<(ServerConfig, Arc<Handshake>)> {
        Some(self.trust.load().tls.as_ref()?.answer(hello, alpn))
    }

    pub(crate) fn count_handshake(&self, is_resumed: bool) {
        self.handshakes[usize::from(is_resumed)].fetch_add(1, Relaxed);
    }

    pub(crate) fn handshakes(&self, is_resumed: bool) -> u64 {
        self.handshakes[usize::from(is_resumed)].load(Relaxed)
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

    /// Whether `token` is one of the admin tokens.
    pub(crate) fn is_operator(&self, token: Option<&str>) -> bool {
        let trust = self.trust.load();
        let shown = trust.admin_tokens.as_ref().zip(token);
        shown.is_some_and(|(tokens, token)| tokens.contain(&Digest::of(token)))
    }

    /// Whether one of the credentials stands for `vehicle`, or with `None` for any at all.
    /// Returns the Unix second at which that ends. A refusal is logged.
    pub(crate) fn check(
        &self,
        credential: Credential<'_>,
        vehicle: Option<&str>,
    ) -> Result<u64, Denial> {
        let Credential { peer, token } = credential;
        let trust = self.trust.load();
        if !trust.is_required {
            return Ok(u64::MAX);
        }
        let mut warning = None;
        let outcome = peer.judge(&trust, token, vehicle, unix_seconds(), &mut warning);
        if let Some(warning) = warning {
            tracing::warn!("{warning}");
        }
        outcome.map_err(|(flaw, reasons)| {
            let claim = vehicle.map(|it| format!(" as \"{}\"", printable(it))).unwrap_or_default();
            // Without the port, so that one client's repeats are summed up and hide no other's.
            tracing::warn!("refused a request from {}{claim}: {reasons}", peer.address.ip());
            Denial { flaw, identity: credential.describe(&trust) }
        })
    }
}
