//! The limits on a request, held against each other and against the log.

use pmlog::Options;

use super::sources::Sources;
use super::{
    InvalidValue, LARGEST_IN_MEMORY, Limits, SettingsError, Storage, defaults, parse, replication,
};
use crate::envelope;

const LARGEST_STAGED: u64 = 64 << 30;
/// Two to four times what a connection takes, so that they all leave room for the rest.
const MEMORY_FOR_A_CONNECTION: u64 = 64 << 10;

/// The log that the settings ask for. `None` if they leave its size to a log that exists.
pub(super) fn planned_log(storage: &Storage) -> Option<Options> {
    let is_new = || matches!(storage.log.try_exists(), Ok(false));
    let size = storage.log_size.or_else(|| is_new().then_some(Options::DEFAULT_SIZE))?;
    Some(storage.idempotency_keys.into_iter().fold(Options::new().size(size), Options::keys))
}

/// Whether the ring takes blobs of `size`, which `flag` sets.
fn fit_ring(size: u64, flag: &str, storage: &Storage) -> Result<u64, InvalidValue> {
    let room = planned_log(storage).and_then(|log| log.largest_record().ok());
    let room = room.map_or(u64::MAX, |record| record.saturating_sub(envelope::MAX_LEN));
    match storage.log_size {
        Some(log) if size > log / 8 => Err(InvalidValue::new(format!(
            "is more than an eighth of the log's {log} bytes; raise --log-size"
        ))),
        _ if size > room => Err(InvalidValue::new(format!(
            "does not fit the log: a record takes at most a quarter of what the keys leave of \
             it, which is room for a body of {room} bytes; raise --log-size, or lower \
             --idempotency-keys or {flag}"
        ))),
        _ => Ok(size),
    }
}

/// `--max-body` and `--max-inline`.
fn sizes(sources: &Sources, storage: &Storage, has_store: bool) -> Result<[u64; 2], SettingsError> {
    let parse_body = |text: &str| match parse::size(text)? {
        size @ 1..=LARGEST_STAGED if has_store => Ok(size),
        _ if has_store => Err(InvalidValue::new("is not from 1 byte to 64GiB")),
        size @ 1..=LARGEST_IN_MEMORY => fit_ring(size, "--max-body", storage),
        _ => Err(InvalidValue::new("is not from 1 byte to 64MiB; larger blobs need --blob-store")),
    };
    let default = if has_store { defaults::MAX_BODY_WITH_STORE } else { defaults::MAX_BODY };
    let max_body = match sources.optional("max_body", parse_body)? {
        Some(given) => given,
        None => parse_body(default)
            .map_err(|problem| SettingsError(format!("--max-body: {default} {problem}")))?,
    };
    let max_inline = sources.get("max_inline", |text| match parse::size(text)? {
        size if size > LARGEST_IN_MEMORY => Err(InvalidValue::new("is more than 64MiB")),
        size if has_store => fit_ring(size.min(max_body), "--max-inline", storage),
        _ => Ok(max_body),
    })?;
    Ok([max_body, max_inline])
}

fn inflight(
    sources: &Sources,
    max_inline: u64,
    memory_limit: Option<u64>,
    warnings: &mut Vec<String>,
) -> Result<u64, SettingsError> {
    let size = sources.get("max_inflight", |text| match parse::size(text)? {
        size if size < max_inline => {
            Err(InvalidValue::new(format!("has no room for one body of {max_inline} bytes")))
        }
        size => Ok(size),
    })?;
    let Some(limit) = memory_limit else { return Ok(size) };
    let size =
        if sources.is_given("max_inflight") { size } else { size.min(limit / 4).max(max_inline) };
    if size > limit / 2 {
        warnings.push(format!(
            "--max-inflight is over half of the limit on memory of {limit} bytes, so a burst may \
             have the gateway killed"
        ));
    }
    Ok(size)
}

pub(super) fn connections(
    sources: &Sources,
    memory_limit: Option<u64>,
) -> Result<u64, SettingsError> {
    let most = sources.get("max_connections", parse::small_count)?;
    let limit = memory_limit.filter(|_| !sources.is_given("max_connections"));
    Ok(limit.map_or(most, |limit| most.min(limit / MEMORY_FOR_A_CONNECTION).max(1)))
}

pub(super) fn resolve(
    sources: &Sources,
    storage: &Storage,
    has_store: bool,
    memory_limit: Option<u64>,
    warnings: &mut Vec<String>,
) -> Result<Limits, SettingsError> {
    let [max_body, max_inline] = sizes(sources, storage, has_store)?;
    if !has_store && sources.is_given("max_inline") {
        warnings.push("--max-inline has no effect without --blob-store".to_owned());
    }
    if max_body > max_inline.max(storage.staging_size) {
        warnings.push(format!(
            "--max-body is more than --staging-size, so the largest blob has {} bytes",
            max_inline.max(storage.staging_size)
        ));
    }
    let max_inflight = inflight(sources, max_inline, memory_limit, warnings)?;
    Ok(Limits {
        max_body,
        max_inline,
        has_store,
        max_inflight,
        read_timeout: sources.get("read_timeout", parse::duration)?,
        idle_timeout: sources.get("idle_timeout", parse::duration)?,
        body_timeout: sources.get("body_timeout", parse::duration)?,
        min_body_rate: sources.get("min_body_rate", |text| {
            let rate = parse::byte_rate(text)?.filter(|&rate| rate <= 1 << 30);
            rate.ok_or_else(|| InvalidValue::new("is not a rate from 1B/s to 1GiB/s"))
        })?,
        vehicle_rate: sources.get("vehicle_rate", parse::request_rate)?,
        decode: sources.optional("decode", parse::switch)?.unwrap_or(false),
        copiers: sources.optional("copiers", parse::small_count)?,
        acks_replicated: sources.get("ack", replication::parse_ack)?,
        ack_timeout: sources.get("ack_timeout", parse::duration)?,
    })
}
