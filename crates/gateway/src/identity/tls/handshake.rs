//! What rustls calls during one connection's handshake.
//!
//! The handshake checks only that the client has its certificate's key. Whether to trust that
//! certificate is for the gate to say, with each request and in words. So a resumed session is judged
//! like any other, and its ticket spares it only the arithmetic of a signature that was verified.

use std::fmt;
use std::sync::{Arc, Mutex, Weak};

use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::ProducesTickets;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use tokio_rustls::rustls;

use super::proof;
use super::session::Session;
use crate::identity::chain::Verifier;
use crate::identity::verified::Fingerprint;
use crate::identity::x509::ALGORITHMS;
use crate::util::{lock, unix_seconds};

pub(crate) struct Handshake {
    keys: Arc<dyn ProducesTickets>,
    /// The names to show, which may be none. `None` if no certificate is asked for.
    authorities: Option<Arc<[DistinguishedName]>>,
    /// Weak, since the connection may keep this long after a reload.
    verifier: Weak<Verifier>,
    state: Mutex<State>,
}

struct State {
    session: Session,
    /// The chain of a full handshake, until its signatures are verified.
    unverified: Vec<CertificateDer<'static>>,
}

impl Handshake {
    pub(super) fn new(
        keys: Arc<dyn ProducesTickets>,
        authorities: Option<Arc<[DistinguishedName]>>,
        verifier: Weak<Verifier>,
    ) -> Self {
        let asked_for_certificate = authorities.is_some();
        let session = Session { began: unix_seconds(), asked_for_certificate, signature: None };
        let state = Mutex::new(State { session, unverified: Vec::new() });
        Self { keys, authorities, verifier, state }
    }

    /// The signature on the client's certificate, if it is known to be valid.
    pub(in crate::identity) fn finish(&self) -> Option<Fingerprint> {
        let mut state = lock(&self.state);
        state.unverified = Vec::new();
        state.session.signature
    }
}

impl fmt::Debug for Handshake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handshake").finish_non_exhaustive()
    }
}

impl ProducesTickets for Handshake {
    fn enabled(&self) -> bool {
        true
    }

    fn lifetime(&self) -> u32 {
        // Zero would mean no limit in TLS 1.2.
        lock(&self.state).session.seconds_left(unix_seconds()).clamp(1, self.keys.lifetime())
    }

    /// rustls calls this once the client has proved that it has its key.
    fn encrypt(&self, rustls_state: &[u8]) -> Option<Vec<u8>> {
        let State { session, unverified } = &mut *lock(&self.state);
        let chain = std::mem::take(unverified);
        if let Some(verifier) = self.verifier.upgrade().filter(|_| !chain.is_empty()) {
            session.signature = verifier.verify_signature(&chain, unix_seconds());
        }
        self.keys.encrypt(&session.prepend_to(rustls_state))
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        let content = self.keys.decrypt(ticket)?;
        let (session, rustls_state) = Session::split_from(&content)?;
        // Or a client would go on being refused for a certificate that it was never asked for.
        let must_ask = self.authorities.is_some() && !session.asked_for_certificate;
        if must_ask || session.seconds_left(unix_seconds()) == 0 {
            return None;
        }
        lock(&self.state).session = session;
        Some(rustls_state.to_vec())
    }
}

impl ClientCertVerifier for Handshake {
    fn offer_client_auth(&self) -> bool {
        self.authorities.is_some()
    }

    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.authorities.as_deref().unwrap_or_default()
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let chain = [own].into_iter().chain(intermediates).map(|it| it.clone().into_owned());
        // rustls may have opened a ticket and then not resumed its session.
        let session =
            Session { began: now.as_secs(), asked_for_certificate: true, signature: None };
        *lock(&self.state) = State { session, unverified: chain.collect() };
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        proof::in_tls12(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        proof::in_tls13(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        ALGORITHMS.supported_schemes()
    }
}
