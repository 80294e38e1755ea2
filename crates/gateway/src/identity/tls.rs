//! The server's side of TLS.

use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{self, aws_lc_rs};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ProducesTickets, ServerSessionMemoryCache, StoresServerSessions};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
};
use tokio_rustls::rustls;
use webpki::RawPublicKeyEntity;

use super::certificates::{parse_all, read_certificates};
use super::pem;
use super::source::Source;
use super::x509::{self, ALGORITHMS, Name};

/// The gateway's own chain and key.
pub(super) struct Identity {
    certified: Arc<CertifiedKey>,
    /// When the first certificate of the chain expires.
    pub expiry: Option<u64>,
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

pub(super) fn read_chain(
    source: &mut Source<'_>,
    now: u64,
) -> Result<Vec<CertificateDer<'static>>, String> {
    let chain = read_certificates(source)?;
    let parsed = parse_all(&chain);
    for (index, certificate) in parsed.iter().enumerate() {
        let name = format!("certificate {}, \"{}\",", index + 1, Name::of(certificate.subject()));
        if x509::expiry_of(certificate) < now {
            source.warn(format!("{name} has expired"));
        } else if x509::unix_seconds(certificate.validity().not_before) > now {
            source.warn(format!("{name} is not valid yet"));
        }
        if index > 0 && Name::of(parsed[index - 1].issuer()) != Name::of(certificate.subject()) {
            source
                .warn(format!("{name} did not issue the one before it, which some clients refuse"));
        }
    }
    Ok(chain)
}

fn read_key(source: &mut Source<'_>) -> Result<PrivateKeyDer<'static>, String> {
    let mut first = None;
    pem::for_each_block(pem::open(source.path)?, |block, body| {
        let key = match &block.label[..] {
            "PRIVATE KEY" => PrivateKeyDer::Pkcs8(pem::content(body)?.into()),
            "RSA PRIVATE KEY" => PrivateKeyDer::Pkcs1(pem::content(body)?.into()),
            "EC PRIVATE KEY" => PrivateKeyDer::Sec1(pem::content(body)?.into()),
            "ENCRYPTED PRIVATE KEY" => return Err("decrypt it with `openssl pkey`".into()),
            _ => return source.pass_over(block),
        };
        match first {
            Some(_) => source.warn(format!("{block} is not used, since only the first key is")),
            None => first = Some(key),
        }
        Ok(())
    })?;
    first.ok_or_else(|| "it has no unencrypted private key in PEM".into())
}

impl Identity {
    /// Reads the key for `chain`.
    pub(super) fn read(
        source: &mut Source<'_>,
        chain: Vec<CertificateDer<'static>>,
    ) -> Result<Self, String> {
        let key = aws_lc_rs::sign::any_supported_type(&read_key(source)?).map_err(|_| {
            "the key is malformed, or none of RSA with 2048 to 8192 bits, P-256, P-384, P-521 and Ed25519"
        })?;
        let certified = chain.first().and_then(|own| x509::key_of(own));
        if key.public_key().is_some_and(|key| Some(key.as_ref()) != certified) {
            return Err(
                "it does not go with --tls-cert, whose first certificate has another key".into()
            );
        }
        let expiry = parse_all(&chain).iter().map(x509::expiry_of).min();
        Ok(Self { certified: Arc::new(CertifiedKey::new(chain, key)), expiry })
    }
}

/// What a port makes of the protocols that a client offers in its handshake.
#[derive(Clone, Copy)]
pub(crate) enum Alpn {
    Http,
    /// For a port with one protocol, whose clients offer all sorts of names for it.
    Ignored,
}

/// One for each [`Alpn`]. With `authorities`, which are the names to show and may be none, they
/// ask clients for a certificate.
pub(super) fn server_configs(
    identity: &Identity,
    authorities: Option<Vec<DistinguishedName>>,
    resumption: &Resumption,
) -> [Arc<ServerConfig>; 2] {
    let builder = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("the default provider has suites for the default versions");
    let builder = match authorities {
        Some(authorities) => {
            builder.with_client_cert_verifier(Arc::new(ProofOfKey { authorities }))
        }
        None => builder.with_no_client_auth(),
    };
    let certified = SingleCertAndKey::from(Arc::clone(&identity.certified));
    let mut config = builder.with_cert_resolver(Arc::new(certified));
    config.ticketer = Arc::clone(&resumption.tickets);
    config.session_storage = Arc::clone(&resumption.sessions);
    let mut for_http = config.clone();
    for_http.alpn_protocols = ["h2", "http/1.1", "http/1.0"].map(Vec::from).into();
    [for_http, config].map(Arc::new)
}

/// Asks for a certificate, and checks only that the client has its key. Whether to trust it is
/// for the gate to say, with each request and in words.
#[derive(Debug)]
struct ProofOfKey {
    authorities: Vec<DistinguishedName>,
}

/// Takes only the key from `certificate`. webpki would refuse a certificate of version 1, or with an
/// unknown critical extension, and its client could then neither learn why nor show a token.
fn prove(
    certificate: &[u8],
    verify: impl FnOnce(&SubjectPublicKeyInfoDer<'_>) -> Result<HandshakeSignatureValid, Error>,
) -> Result<HandshakeSignatureValid, Error> {
    let key = x509::key_of(certificate).ok_or(CertificateError::BadEncoding)?;
    verify(&key.into()).map_err(|error| match x509::unsupported_key(key) {
        Some(key) => Error::General(format!("the client certificate has {key}")),
        None => error,
    })
}

impl ClientCertVerifier for ProofOfKey {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.authorities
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
        prove(certificate, |key| {
            let key =
                RawPublicKeyEntity::try_from(key).map_err(|_| CertificateError::BadEncoding)?;
            // In TLS 1.2 a scheme does not name the curve, so it stands for several algorithms.
            let schemes =
                ALGORITHMS.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
            let is_valid = schemes.flat_map(|(_, algorithms)| *algorithms).any(|algorithm| {
                key.verify_signature(*algorithm, message, signature.signature()).is_ok()
            });
            is_valid
                .then(HandshakeSignatureValid::assertion)
                .ok_or(CertificateError::BadSignature.into())
        })
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        prove(certificate, |key| {
            crypto::verify_tls13_signature_with_raw_key(message, key, signature, &ALGORITHMS)
        })
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        ALGORITHMS.supported_schemes()
    }
}
