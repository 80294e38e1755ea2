//! How a fleet reaches its gateway, and who it is there.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use base64::prelude::*;
use rustls::crypto::aws_lc_rs::{default_provider, kx_group};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio_rustls::rustls;

use super::target::Target;
use crate::admin_client::read_tokens;

const SYSTEM_AUTHORITIES: &str = "/etc/ssl/certs/ca-certificates.crt";

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// Sends by gRPC, with an AppendStream on each connection
    #[arg(long)]
    grpc: bool,
    /// Posts over HTTP/2
    #[arg(long, conflicts_with = "grpc")]
    http2: bool,
    /// Publishes by MQTT 5 with QoS 1, as an mqtt or mqtts URL does by itself
    #[arg(long, conflicts_with_all = ["grpc", "http2"])]
    mqtt: bool,
    /// Opens a new connection for each blob, with a full TLS handshake, as a vehicle that wakes does
    #[arg(long)]
    visits: bool,
    /// Each visit resumes the TLS session of the one before
    #[arg(long, requires = "visits")]
    resume_sessions: bool,
    /// The only key exchange that is offered [default: these, and X25519MLKEM768 first]
    #[arg(long, value_name = "CURVE")]
    tls_curve: Option<Curve>,
    /// The authority of the gateway's certificate, for an https or mqtts URL [default: the system's]
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Shows this client certificate, and posts as the vehicles that it names
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Posts as the vehicles of these JWTs, one a line
    #[arg(long, value_name = "FILE")]
    jwts: Option<PathBuf>,
    /// Posts as a relay, with the first token in this file
    #[arg(long, value_name = "FILE", conflicts_with = "jwts")]
    token_file: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Curve {
    X25519,
    P256,
    P384,
}

/// The TLS handshake of a fleet that opens a connection for each blob.
#[derive(Clone, Copy)]
pub(super) enum Visits {
    Full,
    Resumed,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Protocol {
    #[default]
    Http1,
    Http2,
    Grpc,
    Mqtt,
}

#[derive(Clone, Default)]
pub(crate) struct Access {
    pub(super) protocol: Protocol,
    pub(super) tls: Option<Arc<ClientConfig>>,
    /// With none, connections are kept alive.
    pub(super) visits: Option<Visits>,
    /// The vehicles that the credentials name. With none, any may be made up.
    pub(super) vehicles: Vec<String>,
    /// The token of each of them, or one for all.
    pub(super) tokens: Vec<String>,
}

impl Access {
    pub(crate) fn anonymous_mqtt() -> Self {
        Self { protocol: Protocol::Mqtt, ..Self::default() }
    }

    pub(crate) fn is_mqtt(&self) -> bool {
        self.protocol == Protocol::Mqtt
    }

    /// Whether a connection can have several blobs under way.
    pub(crate) fn is_pipelined(&self) -> bool {
        self.is_mqtt() && self.visits.is_none()
    }

    /// Whether a connection can send for one vehicle only, since it shows one token for good.
    pub(crate) fn binds_connections(&self) -> bool {
        self.is_pipelined() && self.tokens.len() > 1
    }
}

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    gateway::certificates_in(path).map_err(|problem| anyhow!("{}: {problem}", path.display()))
}

fn subject_of(jwt: &str) -> Option<String> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?).ok()?;
    Some(serde_json::from_slice::<serde_json::Value>(&claims).ok()?["sub"].as_str()?.to_owned())
}

impl Flags {
    pub(crate) fn access(
        &self,
        &Target { is_tls, is_mqtt, .. }: &Target,
    ) -> anyhow::Result<Access> {
        ensure!(!is_mqtt || !(self.grpc || self.http2), "--grpc and --http2 need an http URL");
        let protocol = match self {
            _ if self.mqtt || is_mqtt => Protocol::Mqtt,
            Self { grpc: true, .. } => Protocol::Grpc,
            Self { http2: true, .. } => Protocol::Http2,
            _ => Protocol::Http1,
        };
        let handshake = if self.resume_sessions { Visits::Resumed } else { Visits::Full };
        let visits = self.visits.then_some(handshake);
        let mut access = Access { protocol, visits, ..Access::default() };
        ensure!(
            is_tls || (self.tls_ca.is_none() && self.tls_cert.is_none()),
            "--tls-ca and --tls-cert need an https or mqtts URL"
        );
        ensure!(
            is_tls || (self.tls_curve.is_none() && !self.resume_sessions),
            "--tls-curve and --resume-sessions need an https or mqtts URL"
        );
        if is_tls {
            let mut config = self.tls_config(&mut access.vehicles)?;
            config.alpn_protocols = match protocol {
                Protocol::Http1 => vec!["http/1.1".into()],
                Protocol::Http2 | Protocol::Grpc => vec!["h2".into()],
                Protocol::Mqtt => Vec::new(),
            };
            access.tls = Some(Arc::new(config));
        }
        let mut tokens = Vec::new();
        if let Some(path) = &self.jwts {
            tokens = read_tokens(path)?;
            let subjects: Option<_> = tokens.iter().map(|jwt| subject_of(jwt)).collect();
            access.vehicles = subjects
                .with_context(|| format!("a line of {} is no JWT with a `sub`", path.display()))?;
        } else if let Some(path) = &self.token_file {
            tokens.push(read_tokens(path)?.swap_remove(0));
            access.vehicles.clear();
        }
        access.tokens = tokens;
        Ok(access)
    }

    fn tls_config(&self, vehicles: &mut Vec<String>) -> anyhow::Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        let path = self.tls_ca.as_deref().unwrap_or(SYSTEM_AUTHORITIES.as_ref());
        let (_, unusable) = roots.add_parsable_certificates(certificates(path)?);
        if unusable > 0 {
            tracing::warn!("{unusable} certificates in {} cannot be authorities", path.display());
        }
        let mut provider = default_provider();
        if let Some(curve) = self.tls_curve {
            provider.kx_groups = vec![match curve {
                Curve::X25519 => kx_group::X25519,
                Curve::P256 => kx_group::SECP256R1,
                Curve::P384 => kx_group::SECP384R1,
            }];
        }
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let Some((cert, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) else {
            return Ok(builder.with_no_client_auth());
        };
        let chain = certificates(cert)?;
        *vehicles = gateway::vehicles_of(&chain[0]);
        let key = PrivateKeyDer::from_pem_file(key)
            .with_context(|| format!("cannot read {}", key.display()))?;
        builder
            .with_client_auth_cert(chain, key)
            .context("--tls-cert and --tls-key do not go together")
    }
}
