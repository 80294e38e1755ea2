//! The server's side of TLS.

mod ciphers;
mod handshake;
mod own;
mod proof;
mod session;
mod ticket_keys;

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::Ticketer;
use rustls::server::{
    ClientHello, ProducesTickets, ResolvesServerCert, ServerSessionMemoryCache,
    StoresServerSessions,
};
use rustls::sign::SingleCertAndKey;
use tokio_rustls::rustls;

use super::chain::Verifier;
use crate::settings::SettingsError;
pub(crate) use handshake::Handshake;
use handshake::Shared;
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

/// Answers clients' hellos until the next reload.
pub(crate) struct Tls {
    certificate: Arc<dyn ResolvesServerCert>,
    shared: Arc<Shared>,
}

impl Tls {
    /// With a `verifier`, which is of the trust of that `generation`, clients are asked for a certificate.
    pub(super) fn new(
        identity: &Identity,
        verifier: Option<&Arc<Verifier>>,
        generation: u64,
        shared_keys: Option<Arc<TicketKeys>>,
        resumption: &Resumption,
    ) -> Self {
        let shared = Shared {
            keys: shared_keys.map_or_else(|| Arc::clone(&resumption.keys), |it| it as _),
            sessions: Arc::clone(&resumption.sessions),
            authorities: verifier.map(|it| it.authorities.hints()),
            verifier: verifier.map(Arc::downgrade).unwrap_or_default(),
            generation,
        };
        let certificate = Arc::new(SingleCertAndKey::from(Arc::clone(&identity.certified)));
        Self { certificate, shared: Arc::new(shared) }
    }

    /// The configuration for the one client that has sent `hello`.
    pub(crate) fn answer(
        &self,
        hello: &ClientHello<'_>,
        alpn: Alpn,
    ) -> (ServerConfig, Arc<Handshake>) {
        let handshake = Arc::new(Handshake::new(Arc::clone(&self.shared)));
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
        config.session_storage = Arc::clone(&handshake) as _;
        if let Alpn::Http = alpn {
            config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
        }
        (config, handshake)
    }
}
