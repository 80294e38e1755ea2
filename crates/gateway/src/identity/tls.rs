//! The server's side of TLS.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ProducesTickets, ServerSessionMemoryCache, StoresServerSessions};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, ServerConfig, SignatureScheme};
use tokio_rustls::rustls;

use super::certificates::read_certificates;
use super::{in_file, read_text};
use crate::settings::KeyPair;

pub(super) struct Tls {
    pub config: Arc<ServerConfig>,
    pub expiry: u64,
}

/// Outlasts reloads. That is safe because a resumed session's certificate is judged like any other.
pub(super) struct Resumption {
    tickets: Arc<dyn ProducesTickets>,
    /// For clients of TLS 1.2 that take no tickets.
    sessions: Arc<dyn StoresServerSessions>,
}

impl Resumption {
    pub(super) fn new() -> Result<Self, String> {
        let tickets = aws_lc_rs::Ticketer::new()
            .map_err(|error| format!("no key for TLS tickets: {error}"))?;
        Ok(Self { tickets, sessions: ServerSessionMemoryCache::new(1024) })
    }
}

impl Tls {
    pub(super) fn read(
        files: &KeyPair,
        asks_clients: bool,
        resumption: &Resumption,
    ) -> Result<Self, String> {
        let (chain, expiry) =
            read_certificates(&files.cert).map_err(in_file("--tls-cert", &files.cert))?;
        let key = read_text(&files.key).and_then(|text| {
            PrivateKeyDer::from_pem_slice(text.as_bytes())
                .map_err(|_| "it has no unencrypted private key in PEM".to_owned())
        });
        let key = key.map_err(in_file("--tls-key", &files.key))?;
        let provider = aws_lc_rs::default_provider();
        let verifier = Arc::new(ProofOfKey(provider.signature_verification_algorithms));
        let builder = ServerConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| error.to_string())?;
        let builder = if asks_clients {
            builder.with_client_cert_verifier(verifier)
        } else {
            builder.with_no_client_auth()
        };
        let mut config = builder.with_single_cert(chain, key).map_err(|error| {
            in_file("--tls-key", &files.key)(format!("it does not go with --tls-cert: {error}"))
        })?;
        config.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
        config.ticketer = Arc::clone(&resumption.tickets);
        config.session_storage = Arc::clone(&resumption.sessions);
        Ok(Self { config: Arc::new(config), expiry })
    }
}

/// Asks for a certificate, and checks only that the client has its key. Whether to trust it is
/// for the gate to say, with each request and in words.
#[derive(Debug)]
struct ProofOfKey(WebPkiSupportedAlgorithms);

impl ClientCertVerifier for ProofOfKey {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
