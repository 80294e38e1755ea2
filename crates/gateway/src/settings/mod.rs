//! The settings of `serve`, parsed once into typed values. Each part of the gateway gets its own.

pub mod parse;
mod sources;
mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgMatches, Command};
use pmlog::MediaKind;
use thiserror::Error;

use crate::forward;
use sources::Sources;

/// The stream of a request that names none.
pub(crate) const DEFAULT_STREAM: &str = "telemetry";
const LARGEST_BODY: u64 = 64 << 20;

/// A setting is wrong. The message says where it was given.
#[derive(Debug, Error)]
#[error("{0}")]
pub struct SettingsError(pub(crate) String);

/// All that a gateway is told.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub(crate) storage: Storage,
    pub(crate) listen: SocketAddr,
    pub(crate) admin_listen: SocketAddr,
    /// The topic of each stream.
    pub(crate) routes: BTreeMap<String, String>,
    pub(crate) limits: Limits,
    pub(crate) forwarding: Forwarding,
    pub(crate) admin_tokens: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Storage {
    pub state_dir: PathBuf,
    pub log: PathBuf,
    pub log_size: Option<u64>,
    pub media: Option<MediaKind>,
    pub spill_size: u64,
    pub parked_size: u64,
    pub idempotency_keys: Option<u64>,
}

/// What one request may take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Limits {
    pub max_body: u64,
    pub max_inflight: u64,
    pub read_timeout: Duration,
    pub ack_timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Forwarding {
    pub kafka: Kafka,
    /// With one, delivery is exactly once.
    pub progress_topic: Option<String>,
    pub rate: Option<u64>,
}

/// How to reach Kafka.
#[derive(Clone, Debug, PartialEq)]
pub struct Kafka {
    pub(crate) brokers: String,
    pub(crate) properties: BTreeMap<String, String>,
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
        let sources = Sources::collect(flags, variables)?;
        let storage = storage(&sources, variables)?;
        let routes = routes(&sources)?;
        let anonymous = sources.optional("allow_anonymous", parse::switch)?.unwrap_or(false);
        Ok(Self {
            listen: sources.get("listen", |text| match parse::address(text)? {
                address if address.ip().to_canonical().is_loopback() || anonymous => Ok(address),
                _ => Err("is beyond loopback, where anyone could post as any vehicle; \
                          add --allow-anonymous if that is meant"
                    .to_owned()),
            })?,
            admin_listen: sources.get("admin_listen", parse::address)?,
            limits: limits(&sources, &storage)?,
            forwarding: forwarding(&sources, &routes)?,
            admin_tokens: sources.optional("admin_tokens", parse::path)?,
            routes,
            storage,
        })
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
}

fn storage(
    sources: &Sources,
    variables: &BTreeMap<String, String>,
) -> Result<Storage, SettingsError> {
    // systemd joins several state directories with colons.
    let from_systemd = variables.get("STATE_DIRECTORY").and_then(|list| list.split(':').next());
    let default = from_systemd.filter(|path| !path.is_empty()).unwrap_or("pmgate-data");
    let state_dir = sources.optional("state_dir", parse::path)?.unwrap_or(default.into());
    Ok(Storage {
        log: sources.optional("log", parse::path)?.unwrap_or_else(|| state_dir.join("log")),
        log_size: sources.optional("log_size", parse::log_size)?,
        media: sources.get("media", parse::media)?,
        spill_size: sources.get("spill_size", parse::size)?,
        parked_size: sources.get("parked_size", parse::size)?,
        idempotency_keys: sources.optional("idempotency_keys", parse::count)?,
        state_dir,
    })
}

fn forwarding(
    sources: &Sources,
    routes: &BTreeMap<String, String>,
) -> Result<Forwarding, SettingsError> {
    let exactly_once =
        sources.get("delivery", |text| match &text.to_lowercase().replace('_', "-")[..] {
            "at-least-once" => Ok(false),
            "exactly-once" => Ok(true),
            _ => Err("is neither at-least-once nor exactly-once".to_owned()),
        })?;
    let progress_topic = sources.get("progress_topic", |text| match parse::topic(text)? {
        topic if routes.values().any(|routed| *routed == topic) => {
            Err("is also a stream's topic".to_owned())
        }
        topic => Ok(topic),
    })?;
    Ok(Forwarding {
        kafka: Kafka {
            brokers: sources.get("brokers", parse::brokers)?,
            properties: sources.pairs("kafka", forward::check_property)?,
        },
        progress_topic: exactly_once.then_some(progress_topic),
        rate: sources.get("forward_rate", parse::byte_rate)?,
    })
}

fn routes(sources: &Sources) -> Result<BTreeMap<String, String>, SettingsError> {
    let mut routes = sources.pairs("routes", |stream, topic| {
        if stream == DEFAULT_STREAM {
            return Err(format!("the topic of {DEFAULT_STREAM:?} is set by --topic"));
        }
        parse::stream(stream).map_err(|problem| format!("{stream:?} {problem}"))?;
        parse::topic(topic).map(drop).map_err(|problem| format!("{topic:?} {problem}"))
    })?;
    routes.insert(DEFAULT_STREAM.to_owned(), sources.get("topic", parse::topic)?);
    Ok(routes)
}

fn limits(sources: &Sources, storage: &Storage) -> Result<Limits, SettingsError> {
    let max_body =
        sources.get("max_body", |text| match (parse::size(text)?, storage.log_size) {
            (size, _) if !(1..=LARGEST_BODY).contains(&size) => {
                Err("is not from 1 byte to 64MiB".to_owned())
            }
            (size, Some(log)) if size > log / 8 => {
                Err(format!("is more than an eighth of the log's {log} bytes; raise --log-size"))
            }
            (size, _) => Ok(size),
        })?;
    let max_inflight = sources.get("max_inflight", |text| match parse::size(text)? {
        size if size < max_body => Err(format!("has no room for one body of {max_body} bytes")),
        size => Ok(size),
    })?;
    Ok(Limits {
        max_body,
        max_inflight,
        read_timeout: sources.get("read_timeout", parse::duration)?,
        ack_timeout: sources.get("ack_timeout", parse::duration)?,
    })
}
