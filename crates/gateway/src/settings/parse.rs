//! Reads values as people write them.

use std::net::{SocketAddr, ToSocketAddrs};
use std::time::Duration;

use axum::http::HeaderName;
use bytesize::ByteSize;
use pmlog::MediaKind;
use tracing::level_filters::LevelFilter;

use super::{InvalidValue, NumaNode, Rate};
use crate::blob_store::StoreUrl;

const INTERNAL_TOPICS: [&str; 4] =
    ["__cluster_metadata", "__consumer_offsets", "__share_group_state", "__transaction_state"];

/// Bytes, as in `245760`, `240KiB` or `1 GB`. MB is 10^6 and MiB is 2^20.
pub fn size(text: &str) -> Result<u64, InvalidValue> {
    let text = text.trim();
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    // The crate cuts a fraction off, and 4.1MB would be a byte short.
    let unit = format!("1{unit}")
        .parse::<ByteSize>()
        .ok()
        .filter(|_| !unit.contains(|c: char| c.is_ascii_digit()));
    let size = number
        .parse::<f64>()
        .ok()
        .zip(unit)
        .map(|(it, unit)| (it * unit.as_u64() as f64).round() as u64);
    size.filter(|&size| size < 1 << 60)
        .ok_or_else(|| InvalidValue::new("is not a size such as 245760, 240KiB or 1.5 GB"))
}

/// Bytes a second, as in `50MB/s`, or `None` for `none`.
pub fn byte_rate(text: &str) -> Result<Option<u64>, InvalidValue> {
    let text = text.trim().to_lowercase();
    if is_none(&text) {
        return Ok(None);
    }
    let rate = size(text.strip_suffix("/s").unwrap_or(&text)).ok().filter(|&rate| rate > 0);
    rate.map(Some)
        .ok_or_else(|| InvalidValue::new("is not a rate above zero such as 50MB/s, nor `none`"))
}

fn is_none(text: &str) -> bool {
    ["none", "off", "unlimited"].iter().any(|word| word.eq_ignore_ascii_case(text))
}

/// Requests in a time, as in `10/s`, `30/min` or `1/10s`, or `None` for `none`.
pub(super) fn request_rate(text: &str) -> Result<Option<Rate>, InvalidValue> {
    if is_none(text) {
        return Ok(None);
    }
    let (number, unit) = text.split_once('/').unwrap_or((text, "s"));
    let period = duration(unit).or_else(|_| duration(&format!("1{}", unit.trim()))).ok();
    let rate = number.trim().parse::<f64>().ok().zip(period).and_then(|(number, period)| {
        let count = Some(number).filter(|it| (1e-3..=1e9).contains(it))?.ceil();
        Some(Rate { count: count as u64, period: period.mul_f64(count / number) })
    });
    rate.filter(|it| it.period <= Duration::from_secs(86_400 * 365)).map(Some).ok_or_else(|| {
        InvalidValue::new("is not a rate above zero such as 10/s or 30/min, nor `none`")
    })
}

pub(super) fn numa_node(text: &str) -> Result<Option<NumaNode>, InvalidValue> {
    match text.parse() {
        Ok(number) => Ok(Some(NumaNode::Number(number))),
        Err(_) if text.eq_ignore_ascii_case("auto") => Ok(Some(NumaNode::OfTheLog)),
        Err(_) if is_none(text) => Ok(None),
        Err(_) => Err(InvalidValue::new("is not a node's number, `auto` or `none`")),
    }
}

/// A number from 1 to a billion.
pub(super) fn small_count(text: &str) -> Result<u64, InvalidValue> {
    Some(count(text)?)
        .filter(|&count| count <= 1_000_000_000)
        .ok_or_else(|| InvalidValue::new("is over a billion"))
}

pub(super) fn words(text: &str) -> Result<String, InvalidValue> {
    if text.is_empty() { Err(InvalidValue::new("is empty")) } else { Ok(text.to_owned()) }
}

/// A whole number above zero.
pub fn count(text: &str) -> Result<u64, InvalidValue> {
    let count = text.replace('_', "").parse().ok().filter(|&count| count > 0);
    count.ok_or_else(|| InvalidValue::new("is not a whole number above zero"))
}

/// A time above zero, as in `500ms` or `2 min`.
pub fn duration(text: &str) -> Result<Duration, InvalidValue> {
    const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
    match humantime::parse_duration(&text.trim().to_lowercase()) {
        Ok(time) if !time.is_zero() && time <= YEAR => Ok(time),
        Ok(_) => Err(InvalidValue::new("must be above zero and at most a year")),
        Err(_) => Err(InvalidValue::new("is not a time with a unit, such as 500ms, 30s or 2 min")),
    }
}

pub(super) fn optional_duration(text: &str) -> Result<Option<Duration>, InvalidValue> {
    if is_none(text) { Ok(None) } else { duration(text).map(Some) }
}

/// A media, or `None` for `auto`.
pub fn media(text: &str) -> Result<Option<MediaKind>, InvalidValue> {
    match &text.to_lowercase()[..] {
        "auto" => Ok(None),
        "dax" => Ok(Some(MediaKind::Dax)),
        "file" => Ok(Some(MediaKind::File)),
        "emulated" => Ok(Some(MediaKind::Emulated)),
        _ => Err(InvalidValue::new("is none of auto, dax, file and emulated")),
    }
}

/// The size of a log.
pub fn log_size(text: &str) -> Result<u64, InvalidValue> {
    let enough = Some(size(text)?).filter(|&size| size >= pmlog::Options::MIN_SIZE);
    enough.ok_or_else(|| InvalidValue::new("is below the least size of a log, 16MiB"))
}

pub(super) fn log_level(text: &str) -> Result<LevelFilter, InvalidValue> {
    match &text.to_lowercase()[..] {
        "error" => Ok(LevelFilter::ERROR),
        "warn" | "warning" => Ok(LevelFilter::WARN),
        "info" => Ok(LevelFilter::INFO),
        "debug" | "trace" => Ok(LevelFilter::DEBUG),
        _ => Err(InvalidValue::new("is none of error, warn, info and debug")),
    }
}

pub(super) fn switch(text: &str) -> Result<bool, InvalidValue> {
    match &text.to_lowercase()[..] {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(InvalidValue::new("is neither true nor false")),
    }
}

pub(super) fn address(text: &str) -> Result<SocketAddr, InvalidValue> {
    let found: Vec<_> = text.to_socket_addrs().into_iter().flatten().collect();
    let address = found.iter().find(|address| address.is_ipv4()).or(found.first());
    address
        .copied()
        .ok_or_else(|| InvalidValue::new("is not an address such as 127.0.0.1:8080 or [::]:8080"))
}

/// An address, or `None` for `off`.
pub(super) fn optional_address(text: &str) -> Result<Option<SocketAddr>, InvalidValue> {
    if is_none(text) { Ok(None) } else { address(text).map(Some) }
}

/// An object store, or `None` for `off`.
pub(super) fn store(text: &str) -> Result<Option<StoreUrl>, InvalidValue> {
    if is_none(text) { Ok(None) } else { Ok(Some(text.parse()?)) }
}

/// The name of a header that may travel to Kafka, in lower case.
pub(super) fn header_to_pass(text: &str) -> Result<String, InvalidValue> {
    const OF_CREDENTIALS: [&str; 13] = [
        "accesstoken",
        "api-key",
        "apikey",
        "auth",
        "authentication",
        "authorization",
        "cookie",
        "credential",
        "credentials",
        "jwt",
        "password",
        "secret",
        "token",
    ];
    let name = HeaderName::try_from(text)
        .map_err(|_| InvalidValue::new("is not the name of a header"))?
        .to_string();
    let words = format!("-{}-", name.replace('_', "-"));
    if OF_CREDENTIALS.iter().any(|word| words.contains(&format!("-{word}-"))) {
        Err(InvalidValue::new("looks like a credential, which is never passed on"))
    } else if ["pmgate-", "__large.", "mqtt-"].iter().any(|own| name.starts_with(own)) {
        Err(InvalidValue::new("is a header that only the gateway may set"))
    } else {
        Ok(name)
    }
}

/// Kafka's bootstrap servers, apart by commas.
pub fn brokers(text: &str) -> Result<String, InvalidValue> {
    let brokers: Vec<_> = text.split(',').flat_map(str::split_whitespace).collect();
    let has_bad_port = |broker: &&str| {
        let port = broker.rsplit_once(':').map(|(_, port)| port);
        port.is_some_and(|port| {
            !port.ends_with(']') && !port.starts_with("//") && port.parse::<u16>().is_err()
        })
    };
    if brokers.is_empty() || brokers.iter().any(has_bad_port) {
        return Err(InvalidValue::new(
            "is not a list of brokers such as kafka-1:9092,kafka-2:9092",
        ));
    }
    Ok(brokers.join(","))
}

/// A name that Kafka takes for a topic.
pub fn topic(text: &str) -> Result<String, InvalidValue> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if INTERNAL_TOPICS.contains(&text) {
        Err(InvalidValue::new("is one of Kafka's own topics, to which no client may write"))
    } else if (1..=249).contains(&text.len())
        && text.chars().all(allowed)
        && text != "."
        && text != ".."
    {
        Ok(text.to_owned())
    } else {
        Err(InvalidValue::new("is not a topic's name: 1 to 249 letters, digits, '.', '_' and '-'"))
    }
}

pub(super) fn stream(text: &str) -> Result<(), InvalidValue> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    if text.len() <= 64
        && text.starts_with(plain)
        && text.chars().all(|c| plain(c) || "_-".contains(c))
    {
        Ok(())
    } else {
        Err(InvalidValue::new("is not a stream's name: [a-z0-9][a-z0-9_-]{0,63}"))
    }
}
