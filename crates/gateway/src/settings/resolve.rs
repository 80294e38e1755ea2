//! From the text of each setting to its value, with the checks that span several.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use pmlog::Options;
use thiserror::Error;

use super::sources::Sources;
use super::{
    ConnectionLimits, DEFAULT_STREAM, Forwarding, InvalidValue, Kafka, MqttSettings, Settings,
    SettingsError, Storage, TopicPattern, credentials, kafka, limits, memory, parse, replication,
};
use crate::blob_store::StoreUrl;

pub(super) fn settings(
    mut sources: Sources,
    variables: &BTreeMap<String, String>,
) -> Result<Settings, SettingsError> {
    let mut warnings = std::mem::take(&mut sources.warnings);
    let storage = storage(&sources, variables)?;
    let routes = routes(&sources)?;
    let blob_store = sources.get("blob_store", parse::store)?;
    let memory_limit = memory::limit();
    let limits =
        limits::resolve(&sources, &storage, blob_store.is_some(), memory_limit, &mut warnings)?;
    let kafka = kafka::resolve(&sources, &mut warnings)?;
    let mut settings = Settings {
        listen: sources.get("listen", parse::address)?,
        mqtt: mqtt(&sources, &routes, &mut warnings)?,
        admin_listen: sources.get("admin_listen", parse::address)?,
        connections: ConnectionLimits {
            most: limits::connections(&sources, memory_limit)?,
            read_timeout: limits.read_timeout,
            idle_timeout: limits.idle_timeout,
        },
        credentials: credentials::resolve(&sources, &storage.state_dir, &mut warnings)?,
        forwarding: forwarding(&sources, kafka, blob_store, memory_limit, &routes)?,
        replication: replication::resolve(&sources, &limits, &mut warnings)?,
        priority: priority(&sources, &routes, &mut warnings)?,
        access_log: sources.path("access_log")?,
        shutdown_grace: sources.get("shutdown_grace", parse::duration)?,
        pass_headers: sources.list("pass_header", parse::header_to_pass)?,
        numa_node: sources.get("numa_node", parse::numa_node)?,
        logs_json: sources.get("log_format", |text| match &text.to_lowercase()[..] {
            "text" => Ok(false),
            "json" => Ok(true),
            _ => Err(InvalidValue::new("is neither text nor json")),
        })?,
        log_level: sources.get("log_level", parse::log_level)?,
        limits,
        routes,
        storage,
        warnings,
    };
    // A socket from systemd takes the place of an address.
    if overlap(settings.listen, settings.admin_listen) && !variables.contains_key("LISTEN_FDS") {
        let Settings { listen, admin_listen, .. } = settings;
        let clash = format!("--listen {listen} and --admin-listen {admin_listen} are one port");
        if sources.is_given("listen") {
            return Err(SettingsError(format!("{clash}; give each its own")));
        }
        settings.warnings.push(format!("{clash}, so systemd must pass a socket for one of them"));
    }
    if let Some(mqtt) = settings.mqtt.listen.filter(|_| !variables.contains_key("LISTEN_FDS")) {
        let others = [("--listen", settings.listen), ("--admin-listen", settings.admin_listen)];
        if let Some((flag, other)) = others.into_iter().find(|(_, other)| overlap(mqtt, *other)) {
            return Err(SettingsError(format!(
                "--mqtt-listen {mqtt} and {flag} {other} are one port; give each its own"
            )));
        }
    }
    if settings.access_log.as_ref() == Some(&settings.storage.log) {
        return Err(SettingsError("--access-log is the file of the ring; give it another".into()));
    }
    if let Some(name) = settings.storage.log.to_str().filter(|it| parse::log_level(it).is_ok()) {
        settings.warnings.push(format!(
            "--log puts the ring in the file ./{name}; the level of messages is set by --log-level"
        ));
    }
    let mut addresses = [settings.listen].into_iter().chain(settings.mqtt.listen);
    addresses.clone().try_for_each(|address| settings.credentials.check_address(address))?;
    let exposure = addresses.find_map(|address| settings.credentials.warning_at(address));
    settings.warnings.extend(exposure.map(String::from));
    Ok(settings)
}

/// Whether only one of the two can be listened on.
fn overlap(one: SocketAddr, other: SocketAddr) -> bool {
    let is_dual_stack =
        || std::fs::read("/proc/sys/net/ipv6/bindv6only").is_ok_and(|it| it.starts_with(b"0"));
    let covers = |wide: SocketAddr, narrow: SocketAddr| {
        wide.ip().is_unspecified()
            && (wide.is_ipv6() == narrow.is_ipv6() || (wide.is_ipv6() && is_dual_stack()))
    };
    one.port() != 0
        && one.port() == other.port()
        && (one == other || covers(one, other) || covers(other, one))
}

fn mqtt(
    sources: &Sources,
    routes: &BTreeMap<String, String>,
    warnings: &mut Vec<String>,
) -> Result<MqttSettings, SettingsError> {
    let topics = sources.list("mqtt_topic", |text| {
        let pattern: TopicPattern = text.parse()?;
        match pattern.stream().filter(|stream| !routes.contains_key(*stream)) {
            Some(stream) => {
                Err(InvalidValue::new(format!("names the stream {stream:?}, which has no --route")))
            }
            None => Ok(pattern),
        }
    })?;
    for (index, later) in topics.iter().enumerate() {
        if let Some(earlier) = topics[..index].iter().find(|earlier| earlier.shadows(later)) {
            warnings.push(format!(
                "--mqtt-topic {later} is never used, since {earlier} comes before it"
            ));
        }
    }
    Ok(MqttSettings {
        listen: sources.get("mqtt_listen", parse::optional_address)?,
        topics,
        grants_subscriptions: sources.get("mqtt_subscribe", |text| {
            match &text.to_lowercase()[..] {
                "refuse" => Ok(false),
                "grant" => Ok(true),
                _ => Err(InvalidValue::new("is neither refuse nor grant")),
            }
        })?,
    })
}

fn priority(
    sources: &Sources,
    routes: &BTreeMap<String, String>,
    warnings: &mut Vec<String>,
) -> Result<BTreeSet<String>, SettingsError> {
    let streams = sources.list("priority", |stream| match routes.contains_key(stream) {
        true => Ok(stream.to_owned()),
        false => Err(InvalidValue::new("is a stream that has no --route")),
    })?;
    let streams = BTreeSet::from_iter(streams);
    for stream in &streams {
        let topic = &routes[stream];
        let mut ordinary = routes.iter().filter(|(other, _)| !streams.contains(*other));
        if let Some((other, _)) = ordinary.find(|(_, routed)| *routed == topic) {
            warnings.push(format!(
                "--priority {stream} shares the topic {topic} with the stream {other}, so its blobs \
                 wait behind that backlog; give it a topic of its own"
            ));
        }
    }
    Ok(streams)
}

fn storage(
    sources: &Sources,
    variables: &BTreeMap<String, String>,
) -> Result<Storage, SettingsError> {
    // systemd joins several state directories with colons.
    let from_systemd = variables.get("STATE_DIRECTORY").and_then(|list| list.split(':').next());
    let default = from_systemd.filter(|path| !path.is_empty()).unwrap_or("pmgate-data");
    let state_dir = sources.path("state_dir")?.unwrap_or(default.into());
    let storage = Storage {
        log: sources.path("log")?.unwrap_or_else(|| state_dir.join("log")),
        log_size: sources.optional("log_size", parse::log_size)?,
        media: sources.get("media", parse::media)?,
        spill_size: sources.get("spill_size", parse::size)?,
        parked_size: sources.get("parked_size", parse::size)?,
        staging_size: sources.get("staging_size", parse::size)?,
        upload_expiry: sources.get("upload_expiry", parse::duration)?,
        idempotency_keys: sources.optional("idempotency_keys", parse::count)?,
        state_dir,
    };
    if limits::planned_log(&storage).is_some_and(|log| log.largest_record().is_err()) {
        let problem = "--idempotency-keys would take more than half of the log; raise --log-size";
        return Err(SettingsError(problem.to_owned()));
    }
    Ok(storage)
}

fn forwarding(
    sources: &Sources,
    kafka: Kafka,
    blob_store: Option<StoreUrl>,
    memory_limit: Option<u64>,
    routes: &BTreeMap<String, String>,
) -> Result<Forwarding, SettingsError> {
    let exactly_once =
        sources.get("delivery", |text| match &text.to_lowercase().replace('_', "-")[..] {
            "at-least-once" => Ok(false),
            "exactly-once" => Ok(true),
            _ => Err(InvalidValue::new("is neither at-least-once nor exactly-once")),
        })?;
    let progress_topic = sources.get("progress_topic", |text| match parse::topic(text)? {
        topic if routes.values().any(|routed| *routed == topic) => {
            Err(InvalidValue::new("is also a stream's topic"))
        }
        topic => Ok(topic),
    })?;
    Ok(Forwarding {
        kafka,
        progress_topic: exactly_once.then_some(progress_topic),
        rate: sources.get("forward_rate", parse::byte_rate)?,
        blob_store,
        memory_limit,
    })
}

#[derive(Debug, Error)]
enum InvalidRoute {
    #[error("the topic of {DEFAULT_STREAM:?} is set by --topic")]
    DefaultStream,
    /// With the name of the stream or of the topic.
    #[error("{0:?} {1}")]
    Name(String, InvalidValue),
}

fn check_route(stream: &str, topic: &str) -> Result<(), InvalidRoute> {
    if stream == DEFAULT_STREAM {
        return Err(InvalidRoute::DefaultStream);
    }
    parse::stream(stream).map_err(|problem| InvalidRoute::Name(stream.to_owned(), problem))?;
    parse::topic(topic.trim()).map_err(|problem| InvalidRoute::Name(topic.to_owned(), problem))?;
    Ok(())
}

fn routes(sources: &Sources) -> Result<BTreeMap<String, String>, SettingsError> {
    let (mut routes, problems) = sources.pairs("routes", check_route);
    problems.into_iter().next().map_or(Ok(()), Err)?;
    routes.values_mut().for_each(|topic| *topic = topic.trim().to_owned());
    routes.insert(DEFAULT_STREAM.to_owned(), sources.get("topic", parse::topic)?);
    let topics = BTreeSet::from_iter(routes.values()).len();
    if topics > Options::MAX_LANES {
        return Err(SettingsError(format!(
            "--topic and --route name {topics} topics, and a log has room for {}",
            Options::MAX_LANES
        )));
    }
    Ok(routes)
}
