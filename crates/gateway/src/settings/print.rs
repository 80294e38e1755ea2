//! The settings in force, as a file that reads back the same, apart from its secrets.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use toml::{Table, Value};

use super::table::SETTINGS;
use super::{DEFAULT_STREAM, KeySource, NumaNode, Settings};
use crate::kafka::is_secret;

/// In the largest unit that is exact.
fn size(bytes: u64) -> String {
    let units = [
        ("TiB", 1 << 40),
        ("TB", 10u64.pow(12)),
        ("GiB", 1 << 30),
        ("GB", 10u64.pow(9)),
        ("MiB", 1 << 20),
        ("MB", 1_000_000),
        ("KiB", 1 << 10),
        ("KB", 1000),
    ];
    let unit = units.into_iter().find(|&(_, unit)| bytes > 0 && bytes.is_multiple_of(unit));
    unit.map_or(format!("{bytes}B"), |(name, unit)| format!("{}{name}", bytes / unit))
}

/// Its query or its user may be a secret.
fn without_secrets(url: &str) -> String {
    if url.contains('@') {
        return "(hidden)".to_owned();
    }
    url.split_once('?').map_or_else(|| url.to_owned(), |(rest, _)| format!("{rest}?(hidden)"))
}

fn list(items: &[impl ToString]) -> Option<Value> {
    Some(Vec::from_iter(items.iter().map(ToString::to_string)).into())
}

impl Settings {
    /// The keys of the settings that `other` has otherwise.
    pub(crate) fn changes_to(&self, other: &Self) -> Vec<&'static str> {
        let further_routes = |it: &Self| {
            let mut routes = it.routes.clone();
            routes.remove(DEFAULT_STREAM);
            routes
        };
        let differs = |key: &&str| match *key {
            "routes" => further_routes(self) != further_routes(other),
            "kafka" => self.kafka().properties != other.kafka().properties,
            key => self.value_of(key) != other.value_of(key),
        };
        SETTINGS.iter().map(|setting| setting.key).filter(differs).collect()
    }

    /// `None` for one that is not set, or whose content is shown in its place.
    fn value_of(&self, key: &str) -> Option<Value> {
        let Self { storage, limits, forwarding, credentials, mqtt, .. } = self;
        let path = |path: &Path| path.display().to_string();
        let time = |time: Duration| humantime::format_duration(time).to_string();
        let or_none = |text: Option<String>| text.unwrap_or_else(|| "none".to_owned());
        let number = |number: u64| Some(Value::Integer(number as i64));
        let text = match key {
            "state_dir" => path(&storage.state_dir),
            "log" => path(&storage.log),
            "log_size" => size(storage.log_size?),
            "media" => storage.media.map_or("auto".to_owned(), |media| media.to_string()),
            "listen" => self.listen.to_string(),
            "mqtt_listen" => mqtt.listen.map_or("off".to_owned(), |address| address.to_string()),
            "mqtt_topic" => return list(&mqtt.topics),
            "mqtt_subscribe" => if mqtt.grants_subscriptions { "grant" } else { "refuse" }.into(),
            "admin_listen" => self.admin_listen.to_string(),
            "brokers" => forwarding.kafka.brokers.clone(),
            "topic" => self.topic().to_owned(),
            "delivery" => forwarding.delivery().to_owned(),
            "progress_topic" => forwarding.progress_topic.clone()?,
            "ack_timeout" => time(limits.ack_timeout),
            "ack" => limits.ack().to_owned(),
            "replica_store" => self.replica_store().map_or("off".to_owned(), ToString::to_string),
            "replicate_after" => time(self.replica_store().map(|_| self.replication.after)?),
            "rescue_after" => self.replication.rescue_after.map_or("off".to_owned(), time),
            "forward_rate" => or_none(forwarding.rate.map(|rate| size(rate) + "/s")),
            "spill_size" => size(storage.spill_size),
            "parked_size" => size(storage.parked_size),
            "idempotency_keys" => return number(storage.idempotency_keys?),
            "blob_store" => self.blob_store().map_or("off".to_owned(), ToString::to_string),
            "max_inline" => size(limits.has_store.then_some(limits.max_inline)?),
            "staging_size" => size(storage.staging_size),
            "upload_expiry" => time(storage.upload_expiry),
            "pass_header" if self.pass_headers.is_empty() => return None,
            "pass_header" => return Some(self.pass_headers.clone().into()),
            "priority" if self.priority.is_empty() => return None,
            "priority" => return Some(Vec::from_iter(self.priority.iter().cloned()).into()),
            "access_log" => path(self.access_log.as_ref()?),
            "shutdown_grace" => time(self.shutdown_grace),
            "max_body" => size(limits.max_body),
            "max_inflight" => size(limits.max_inflight),
            "max_connections" => return number(self.connections.most),
            "read_timeout" => time(limits.read_timeout),
            "idle_timeout" => time(limits.idle_timeout),
            "body_timeout" => time(limits.body_timeout),
            "min_body_rate" => size(limits.min_body_rate) + "/s",
            "vehicle_rate" => or_none(limits.vehicle_rate.map(|rate| rate.to_string())),
            "decode" => return Some(limits.decode.into()),
            "tls_cert" => path(&credentials.tls.as_ref()?.cert),
            "tls_key" => path(&credentials.tls.as_ref()?.key),
            "tls_client_ca" => path(credentials.client_ca.as_ref()?),
            "tls_ticket_keys" => path(credentials.ticket_keys.as_ref()?),
            "tls_crl" => path(credentials.crl.as_ref()?),
            "tls_crl_required" => return Some(credentials.crl_required.into()),
            "tls_identity" => return credentials.client_ca.as_ref().and(list(&credentials.naming)),
            "jwks" => match &credentials.jwt.as_ref()?.keys {
                KeySource::File(file) => path(file),
                KeySource::Url { url, .. } => url.to_string(),
            },
            "jwt_claim" => return list(&credentials.jwt.as_ref()?.naming),
            "jwt_issuer" => credentials.jwt.as_ref()?.issuer.clone()?,
            "jwt_audience" => credentials.jwt.as_ref()?.audience.clone()?,
            "tokens" => path(credentials.tokens.as_ref()?),
            "admin_tokens" => path(credentials.admin_tokens.as_ref()?),
            "allow_anonymous" => return Some(credentials.allow_anonymous.into()),
            "copiers" => return number(limits.copiers?),
            "numa_node" => or_none(self.numa_node.map(|node| match node {
                NumaNode::Number(number) => number.to_string(),
                NumaNode::OfTheLog => "auto".to_owned(),
            })),
            "log_format" => if self.logs_json { "json" } else { "text" }.to_owned(),
            "log_level" => self.log_level.to_string(),
            "config" | "kafka_file" | "routes" | "kafka" => return None,
            _ => unreachable!("the setting {key} has no spelling"),
        };
        Some(text.into())
    }
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for setting in SETTINGS {
            let value = match (setting.key, self.value_of(setting.key)) {
                (_, None) => continue,
                ("jwks", Some(Value::String(url))) if url.contains("://") => {
                    without_secrets(&url).into()
                }
                (_, Some(value)) => value,
            };
            writeln!(f, "{} = {value}", setting.key)?;
        }
        let routes = self.routes.iter().filter(|(stream, _)| *stream != DEFAULT_STREAM);
        let routes =
            Table::from_iter(routes.map(|(stream, topic)| (stream.clone(), topic[..].into())));
        let kafka = Table::from_iter(self.kafka().properties.iter().map(|(name, value)| {
            let shown = if is_secret(name) {
                "(hidden)".to_owned()
            } else if name.ends_with(".url") {
                without_secrets(value)
            } else {
                value.clone()
            };
            (name.clone(), shown.into())
        }));
        write!(f, "\n[routes]\n{routes}\n[kafka]\n{kafka}")
    }
}
