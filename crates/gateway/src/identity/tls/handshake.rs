//! What rustls calls during one connection's handshake.
//!
//! A handshake fails only if the client lacks its certificate's key. Whether to trust that
//! certificate is for the gate to say, with each request and in words. So a resumed session is judged
//! like any other, and its ticket spares it only the arithmetic of a signature that was verified.

use std::fmt;
use std::sync::{Arc, Mutex, Weak};

use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ProducesTickets, StoresServerSessions};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use tokio_rustls::rustls;

use super::proof;
use super::session::Session;
use crate::identity::chain::Verifier;
use crate::identity::verdict::Verdict;
use crate::identity::verified::Fingerprint;
use crate::identity::x509::ALGORITHMS;
use crate::util::{lock, unix_seconds};

/// What all handshakes share until the next reload.
pub(super) struct Shared {
    pub keys: Arc<dyn ProducesTickets>,
    pub sessions: Arc<dyn StoresServerSessions>,
    /// The names to show, which may be none. `None` if no certificate is asked for.
    pub authorities: Option<Vec<DistinguishedName>>,
    /// Weak, since a connection may keep its handshake long after a reload.
    pub verifier: Weak<Verifier>,
    /// That of the trust which has the verifier.
    pub generation: u64,
}

pub(crate) struct Handshake {
    shared: Arc<Shared>,
    state: Mutex<State>,
}

struct State {
    session: Session,
    /// What the client has shown in a full handshake.
    chain: Vec<CertificateDer<'static>>,
    verdict: Option<Verdict>,
}

impl Handshake {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        let session = Session::new(unix_seconds(), shared.authorities.is_some());
        Self { shared, state: Mutex::new(State { session, chain: Vec::new(), verdict: None }) }
    }

    /// The verdict on the client's chain, and the valid signature on its certificate, if known.
    pub(in crate::identity) fn finish(&self) -> (Option<Verdict>, Option<Fingerprint>) {
        let mut state = lock(&self.state);
        state.chain = Vec::new();
        (state.verdict.take(), state.session.signature)
    }

    /// What a ticket or a session id is to stand for. rustls asks once the client has proved that it
    /// has its key. A refused certificate gets no session, so that its successor is asked for.
    fn save(&self, rustls_state: &[u8]) -> Option<Vec<u8>> {
        let mut warning = None;
        let saved = {
            let State { session, chain, verdict } = &mut *lock(&self.state);
            if !chain.is_empty() {
                let verifier = self.shared.verifier.upgrade()?;
                let now = unix_seconds();
                let judge = || verifier.judge(chain, &mut session.signature, now, &mut warning);
                let judgement =
                    Verdict::recall(verdict, (self.shared.generation, None), now, judge);
                session.expiry = judgement.as_ref().map_or(0, |(_, expiry)| *expiry);
            }
            (session.expiry > 0).then(|| session.prepend_to(rustls_state))
        };
        if let Some(warning) = warning {
            tracing::warn!("{warning}");
        }
        saved
    }

    /// The state of rustls within `saved`, if that session may be resumed.
    fn restore(&self, saved: &[u8]) -> Option<Vec<u8>> {
        let (session, rustls_state) = Session::split_from(saved)?;
        // Or a client would go on being refused for a certificate that it was never asked for.
        let must_ask = self.shared.authorities.is_some() && !session.asked_for_certificate;
        if must_ask || session.seconds_left(unix_seconds()) == 0 {
            return None;
        }
        lock(&self.state).session = session;
        Some(rustls_state.to_vec())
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
        let left = lock(&self.state).session.seconds_left(unix_seconds());
        // Zero would mean no limit in TLS 1.2.
        left.clamp(1, self.shared.keys.lifetime())
    }

    fn encrypt(&self, rustls_state: &[u8]) -> Option<Vec<u8>> {
        self.shared.keys.encrypt(&self.save(rustls_state)?)
    }

    fn decrypt(&self, ticket: &[u8]) -> Option<Vec<u8>> {
        self.restore(&self.shared.keys.decrypt(ticket)?)
    }
}

impl StoresServerSessions for Handshake {
    fn put(&self, id: Vec<u8>, rustls_state: Vec<u8>) -> bool {
        self.save(&rustls_state).is_some_and(|saved| self.shared.sessions.put(id, saved))
    }

    fn get(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.restore(&self.shared.sessions.get(id)?)
    }

    fn take(&self, id: &[u8]) -> Option<Vec<u8>> {
        self.restore(&self.shared.sessions.take(id)?)
    }

    fn can_cache(&self) -> bool {
        true
    }
}

impl ClientCertVerifier for Handshake {
    fn offer_client_auth(&self) -> bool {
        self.shared.authorities.is_some()
    }

    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.shared.authorities.as_deref().unwrap_or_default()
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let chain = [own].into_iter().chain(intermediates).map(|it| it.clone().into_owned());
        // rustls may have opened a ticket and then not resumed its session.
        let session = Session::new(now.as_secs(), true);
        *lock(&self.state) = State { session, chain: chain.collect(), verdict: None };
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
