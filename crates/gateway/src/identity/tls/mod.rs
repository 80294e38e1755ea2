//! The server's side of TLS.

mod ciphers;
mod handshake;
mod own;
mod proof;
mod session;
mod ticket_keys;

use std::sync::{Arc, Weak};

use rustls::crypto::aws_lc_rs::Ticketer;
use rustls::server::{
    ClientHello, ProducesTickets, ResolvesServerCert, ServerSessionMemoryCache,
    StoresServerSessions,
};
use rustls::sign::SingleCertAndKey;
use rustls::{DistinguishedName, ServerConfig};
use tokio_rustls::rustls;

use super::chain::Verifier;
use crate::settings::SettingsError;
pub(crate) use handshake::Handshake;
pub(super) use own::{Identity, read_chain};
pub(super) use ticket_keys::TicketKeys;

/// What a port makes of the protocols that a client offers in its handshake.
#[derive(Clone, Copy)]
pub(crate) enum Alpn {
    Http,
    /// For a port with one protocol, whose clients offer all sorts of names for it.
    Ignored,
}

/// How sessions resume on one gateway alone. It outlasts reloads.
pub(super) struct Resumption {
    /// They are in memory only, and change every six hours.
    keys: Arc<dyn ProducesTickets>,
    /// For clients of TLS 1.2 that take no tickets.
    sessions: Arc<dyn StoresServerSessions>,
}

impl Resumption {
    pub(super) fn new() -> Result<Self, SettingsError> {
        let keys = Ticketer::new()
            .map_err(|error| SettingsError(format!("no key for TLS tickets: {error}")))?;
        Ok(Self { keys, sessions: ServerSessionMemoryCache::new(1024) })
    }
}

/// What all handshakes share until the next reload.
pub(crate) struct Tls {
    certificate: Arc<dyn ResolvesServerCert>,
    authorities: Option<Arc<[DistinguishedName]>>,
    verifier: Weak<Verifier>,
    keys: Arc<dyn ProducesTickets>,
    sessions: Arc<dyn StoresServerSessions>,
}

impl Tls {
    /// With a `verifier`, clients are asked for a certificate.
    pub(super) fn new(
        identity: &Identity,
        verifier: Option<&Arc<Verifier>>,
        shared_keys: Option<Arc<TicketKeys>>,
        resumption: &Resumption,
    ) -> Self {
        Self {
            certificate: Arc::new(SingleCertAndKey::from(Arc::clone(&identity.certified))),
            authorities: verifier.map(|it| it.authorities.hints().into()),
            verifier: verifier.map(Arc::downgrade).unwrap_or_default(),
            keys: shared_keys.map_or_else(|| Arc::clone(&resumption.keys), |it| it as _),
            sessions: Arc::clone(&resumption.sessions),
        }
    }

    /// The configuration for the one client that has sent `hello`.
    pub(crate) fn answer(
        &self,
        hello: &ClientHello<'_>,
        alpn: Alpn,
    ) -> (ServerConfig, Arc<Handshake>) {
        let keys = Arc::clone(&self.keys);
        let handshake =
            Arc::new(Handshake::new(keys, self.authorities.clone(), self.verifier.clone()));
        let groups = hello.named_groups().unwrap_or_default();
        let mut config = ServerConfig::builder_with_provider(Arc::clone(&ciphers::PROVIDER))
            .with_safe_default_protocol_versions()
            .expect("the default provider has suites for the default versions")
            .with_client_cert_verifier(Arc::clone(&handshake) as _)
            .with_cert_resolver(Arc::clone(&self.certificate));
        config.ignore_client_order = ciphers::prefers_aes_128(groups, hello.cipher_suites());
        config.ticketer = Arc::clone(&handshake) as _;
        // A ticket holds the client's chain, and a vehicle has one connection at a time.
        config.send_tls13_tickets = 1;
        config.session_storage = Arc::clone(&self.sessions);
        if let Alpn::Http = alpn {
            config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
        }
        (config, handshake)
    }
}
