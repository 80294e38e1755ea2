//! From the text of each setting to its value, with the checks that span several.

use std::collections::BTreeMap;

use super::sources::Sources;
use super::{
    ConnectionLimits, Credentials, DEFAULT_STREAM, Forwarding, Jwt, Kafka, KeyPair, Limits,
    Settings, SettingsError, Storage, parse,
};
use crate::forward;

const LARGEST_BODY: u64 = 64 << 20;
const BYTES_OF_A_KEY: u64 = 128;

pub(super) fn settings(
    sources: Sources,
    variables: &BTreeMap<String, String>,
) -> Result<Settings, SettingsError> {
    let (storage, routes) = (storage(&sources, variables)?, routes(&sources)?);
    let limits = limits(&sources, &storage)?;
    let mut settings = Settings {
        listen: sources.get("listen", parse::address)?,
        admin_listen: sources.get("admin_listen", parse::address)?,
        connections: ConnectionLimits {
            most: sources.get("max_connections", parse::small_count)?,
            read_timeout: limits.read_timeout,
            idle_timeout: limits.idle_timeout,
        },
        credentials: credentials(&sources)?,
        forwarding: forwarding(&sources, &routes)?,
        numa_node: sources.get("numa_node", parse::numa_node)?,
        logs_json: sources.get("log_format", |text| match &text.to_lowercase()[..] {
            "text" => Ok(false),
            "json" => Ok(true),
            _ => Err("is neither text nor json".to_owned()),
        })?,
        limits,
        routes,
        storage,
        warnings: sources.warnings,
    };
    settings.credentials.check_address(settings.listen)?;
    settings.warnings.extend(settings.credentials.warning_at(settings.listen).map(String::from));
    if settings.credentials.jwt.as_ref().is_some_and(|jwt| jwt.issuer.is_none()) {
        settings
            .warnings
            .push("without --jwt-issuer, a JWT of any issuer with a key in --jwks is taken".into());
    }
    Ok(settings)
}

fn credentials(sources: &Sources) -> Result<Credentials, SettingsError> {
    for (key, needed) in [
        ("tls_cert", "tls_key"),
        ("tls_key", "tls_cert"),
        ("tls_client_ca", "tls_cert"),
        ("tls_crl", "tls_client_ca"),
        ("jwt_issuer", "jwks"),
        ("jwt_audience", "jwks"),
    ] {
        if sources.optional(needed, parse::words)?.is_none() {
            sources.optional(key, |_| {
                Err::<(), _>(format!("needs --{} too", needed.replace('_', "-")))
            })?;
        }
    }
    let crl = sources.path("tls_crl")?;
    let crl_required = sources.optional("tls_crl_required", |text| match parse::switch(text)? {
        true if crl.is_none() => Err("needs --tls-crl too".to_owned()),
        required => Ok(required),
    })?;
    let (issuer, audience) = (
        sources.optional("jwt_issuer", parse::words)?,
        sources.optional("jwt_audience", parse::words)?,
    );
    Ok(Credentials {
        tls: sources
            .path("tls_cert")?
            .zip(sources.path("tls_key")?)
            .map(|(cert, key)| KeyPair { cert, key }),
        client_ca: sources.path("tls_client_ca")?,
        crl,
        crl_required: crl_required.unwrap_or(false),
        jwt: sources.path("jwks")?.map(|keys| Jwt { keys, issuer, audience }),
        tokens: sources.path("tokens")?,
        admin_tokens: sources.path("admin_tokens")?,
        allow_anonymous: sources.optional("allow_anonymous", parse::switch)?.unwrap_or(false),
    })
}

fn storage(
    sources: &Sources,
    variables: &BTreeMap<String, String>,
) -> Result<Storage, SettingsError> {
    // systemd joins several state directories with colons.
    let from_systemd = variables.get("STATE_DIRECTORY").and_then(|list| list.split(':').next());
    let default = from_systemd.filter(|path| !path.is_empty()).unwrap_or("pmgate-data");
    let state_dir = sources.path("state_dir")?.unwrap_or(default.into());
    let log_size = sources.optional("log_size", parse::log_size)?;
    let idempotency_keys =
        sources.optional("idempotency_keys", |text| match parse::count(text)? {
            keys if log_size.is_some_and(|size| keys > size / 2 / BYTES_OF_A_KEY) => {
                Err("keys would take more than half of the log; raise --log-size".to_owned())
            }
            keys => Ok(keys),
        })?;
    Ok(Storage {
        log: sources.path("log")?.unwrap_or_else(|| state_dir.join("log")),
        log_size,
        media: sources.get("media", parse::media)?,
        spill_size: sources.get("spill_size", parse::size)?,
        parked_size: sources.get("parked_size", parse::size)?,
        idempotency_keys,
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
        parse::topic(topic.trim()).map(drop).map_err(|problem| format!("{topic:?} {problem}"))
    })?;
    routes.values_mut().for_each(|topic| *topic = topic.trim().to_owned());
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
        idle_timeout: sources.get("idle_timeout", parse::duration)?,
        body_timeout: sources.get("body_timeout", parse::duration)?,
        min_body_rate: sources.get("min_body_rate", |text| {
            let rate = parse::byte_rate(text)?.filter(|&rate| rate <= 1 << 30);
            rate.ok_or_else(|| "is not a rate from 1B/s to 1GiB/s".to_owned())
        })?,
        vehicle_rate: sources.get("vehicle_rate", parse::request_rate)?,
        decode: sources.optional("decode", parse::switch)?.unwrap_or(false),
        copiers: sources.optional("copiers", parse::small_count)?,
        ack_timeout: sources.get("ack_timeout", parse::duration)?,
    })
}
