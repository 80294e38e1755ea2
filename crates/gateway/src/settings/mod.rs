//! The settings of `serve`, parsed once into typed values. Each part of the gateway gets its own.

mod credentials;
pub mod defaults;
mod error;
mod inputs;
mod kafka;
mod limits;
mod memory;
mod naming;
pub mod parse;
mod print;
mod properties_file;
mod replication;
mod resolve;
mod sources;
mod stores;
mod table;
#[cfg(test)]
mod tests;
mod topic_pattern;
mod variables;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgMatches, Command};
use pmlog::MediaKind;
use tracing::level_filters::LevelFilter;
use url::Url;

use crate::blob_store::StoreUrl;
pub use crate::kafka::Kafka;
pub use error::{InvalidValue, SettingsError};
pub use inputs::Inputs;
pub(crate) use inputs::Revision;
pub(crate) use naming::{CertificateField, Claim, Naming};
use sources::Sources;
pub(crate) use topic_pattern::{Destination, TopicPattern};

/// The stream of a request that names none.
pub(crate) const DEFAULT_STREAM: &str = "telemetry";
pub(crate) const LARGEST_IN_MEMORY: u64 = 64 << 20;

/// All that a gateway is told.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub(crate) storage: Storage,
    pub(crate) listen: SocketAddr,
    pub(crate) mqtt: MqttSettings,
    pub(crate) admin_listen: SocketAddr,
    /// The topic of each stream.
    pub(crate) routes: BTreeMap<String, String>,
    /// The streams that `--priority` names.
    pub(crate) priority: BTreeSet<String>,
    pub(crate) limits: Limits,
    /// The names that `--pass-header` gives, in lower case.
    pub(crate) pass_headers: Vec<String>,
    pub(crate) forwarding: Forwarding,
    pub(crate) replication: Replication,
    pub(crate) connections: ConnectionLimits,
    pub(crate) credentials: Credentials,
    pub(crate) numa_node: Option<NumaNode>,
    pub(crate) access_log: Option<PathBuf>,
    pub(crate) shutdown_grace: Duration,
    /// Whether messages are to be JSON.
    pub logs_json: bool,
    /// The least severe messages that are shown.
    pub log_level: LevelFilter,
    /// What is odd in them, and no reason to stop.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Storage {
    pub state_dir: PathBuf,
    pub log: PathBuf,
    pub log_size: Option<u64>,
    pub media: Option<MediaKind>,
    pub spill_size: u64,
    pub parked_size: u64,
    pub staging_size: u64,
    pub upload_expiry: Duration,
    pub idempotency_keys: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MqttSettings {
    pub listen: Option<SocketAddr>,
    /// The first that matches counts.
    pub topics: Vec<TopicPattern>,
    pub grants_subscriptions: bool,
}

/// What one request may take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Limits {
    pub max_body: u64,
    /// The largest blob that goes into the ring. A larger one is staged, which needs a store.
    pub max_inline: u64,
    pub has_store: bool,
    pub max_inflight: u64,
    pub read_timeout: Duration,
    pub idle_timeout: Duration,
    pub body_timeout: Duration,
    pub min_body_rate: u64,
    /// Whether every acknowledgement waits for a second copy.
    pub acks_replicated: bool,
    pub ack_timeout: Duration,
    pub vehicle_rate: Option<Rate>,
    pub decode: bool,
    pub copiers: Option<u64>,
}

impl Limits {
    /// The largest blob that is held in memory whole, as those of gRPC and MQTT are.
    pub(crate) fn max_message(&self) -> u64 {
        self.max_body.min(LARGEST_IN_MEMORY).min(self.max_inflight)
    }

    /// As `--ack` spells it.
    pub(crate) fn ack(&self) -> &'static str {
        if self.acks_replicated { "replicated" } else { "local" }
    }

    /// The flag that sets `max_inline`.
    pub(crate) fn inline_flag(&self) -> &'static str {
        if self.has_store { "--max-inline" } else { "--max-body" }
    }

    /// For a log that cannot take blobs of `max_inline`.
    pub(crate) fn lower_inline(&mut self, largest: u64) {
        self.max_inline = largest;
        if !self.has_store {
            self.max_body = largest;
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ConnectionLimits {
    pub most: u64,
    pub read_timeout: Duration,
    pub idle_timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rate {
    pub count: u64,
    pub period: Duration,
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.count, humantime::format_duration(self.period))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum NumaNode {
    Number(u32),
    OfTheLog,
}

/// The files by which the gateway and the vehicles know each other.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Credentials {
    pub tls: Option<KeyPair>,
    pub ticket_keys: Option<PathBuf>,
    pub client_ca: Option<PathBuf>,
    pub crl: Option<PathBuf>,
    pub crl_required: bool,
    pub naming: Vec<Naming<CertificateField>>,
    pub jwt: Option<Jwt>,
    pub tokens: Option<PathBuf>,
    pub admin_tokens: Option<PathBuf>,
    pub allow_anonymous: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct KeyPair {
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Jwt {
    pub keys: KeySource,
    pub naming: Vec<Naming<Claim>>,
    pub issuer: Option<String>,
    pub audience: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum KeySource {
    File(PathBuf),
    Url { url: Url, kept_at: PathBuf },
}

impl Credentials {
    /// What is risky about vehicles connecting at `address`.
    pub(crate) fn warning_at(&self, address: SocketAddr) -> Option<&'static str> {
        let has_tokens = self.jwt.is_some() || self.tokens.is_some();
        (self.tls.is_none() && has_tokens && !is_loopback(address))
            .then_some("without --tls-cert, bearer tokens cross the network in clear text")
    }

    pub(crate) fn are_required(&self) -> bool {
        self.client_ca.is_some() || self.jwt.is_some() || self.tokens.is_some()
    }

    /// Whether vehicles may be served at `address`.
    pub(crate) fn check_address(&self, address: SocketAddr) -> Result<(), SettingsError> {
        if is_loopback(address) || self.are_required() || self.allow_anonymous {
            return Ok(());
        }
        Err(SettingsError(format!(
            "{address} is beyond loopback, where anyone could post as any vehicle; give \
             --tls-client-ca, --jwks or --tokens, or --allow-anonymous if that is meant"
        )))
    }
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Forwarding {
    pub kafka: Kafka,
    /// With one, delivery is exactly once.
    pub progress_topic: Option<String>,
    pub rate: Option<u64>,
    pub blob_store: Option<StoreUrl>,
    pub memory_limit: Option<u64>,
}

impl Forwarding {
    pub(crate) fn delivery(&self) -> &'static str {
        if self.progress_topic.is_some() { "exactly-once" } else { "at-least-once" }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Replication {
    pub store: Option<StoreUrl>,
    /// What Kafka has not confirmed by then is copied.
    pub after: Duration,
    pub rescue_after: Option<Duration>,
}

impl Settings {
    /// Adds the flags to `command`.
    pub fn flags(command: Command) -> Command {
        command.args(table::SETTINGS.iter().map(table::Setting::argument))
    }

    /// Reads the flags, the variables and the file that either names, winning in that order.
    pub fn resolve(
        flags: &ArgMatches,
        variables: &BTreeMap<String, String>,
    ) -> Result<Self, SettingsError> {
        resolve::settings(Sources::collect(flags, variables)?, variables)
    }

    /// Reads flags alone, given as on a command line.
    pub fn from_flags<S: AsRef<str>>(flags: &[S]) -> Result<Self, SettingsError> {
        let command = Self::flags(Command::new("serve").no_binary_name(true));
        let flags = command.try_get_matches_from(flags.iter().map(AsRef::as_ref));
        Self::resolve(&flags.map_err(|error| SettingsError(error.to_string()))?, &BTreeMap::new())
    }

    /// How the gateway reaches Kafka.
    pub fn kafka(&self) -> &Kafka {
        &self.forwarding.kafka
    }

    /// The topic of the default stream.
    pub fn topic(&self) -> &str {
        &self.routes[DEFAULT_STREAM]
    }

    /// Where large blobs go.
    pub fn blob_store(&self) -> Option<&StoreUrl> {
        self.forwarding.blob_store.as_ref()
    }

    /// Where second copies go.
    pub fn replica_store(&self) -> Option<&StoreUrl> {
        self.replication.store.as_ref()
    }
}
