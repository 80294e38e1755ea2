//! The settings of the second copy.

use std::time::Duration;

use super::sources::Sources;
use super::{InvalidValue, Limits, Replication, SettingsError, parse};

/// Three heartbeats.
const LEAST_SILENCE: Duration = Duration::from_secs(15);

pub(super) fn parse_ack(text: &str) -> Result<bool, InvalidValue> {
    match &text.to_lowercase()[..] {
        "local" => Ok(false),
        "replicated" => Ok(true),
        _ => Err(InvalidValue::new("is neither local nor replicated")),
    }
}

pub(super) fn resolve(
    sources: &Sources,
    limits: &Limits,
    warnings: &mut Vec<String>,
) -> Result<Replication, SettingsError> {
    let store = sources.get("replica_store", parse::store)?;
    let after = sources.get("replicate_after", parse::duration)?;
    let rescue_after =
        sources.get("rescue_after", |text| match parse::optional_duration(text)? {
            Some(_) if store.is_none() => Err(InvalidValue::new("needs --replica-store")),
            Some(time) if time < LEAST_SILENCE => Err(InvalidValue::new(
                "is less than 15s, and a gateway gives a sign of life every 5s",
            )),
            time => Ok(time),
        })?;
    if store.is_none() && limits.acks_replicated {
        warnings.push(
            "--ack replicated without --replica-store refuses blobs while Kafka is away".to_owned(),
        );
    } else if store.is_none() && sources.is_given("replicate_after") {
        warnings.push("--replicate-after has no effect without --replica-store".to_owned());
    } else if store.is_some() && after >= limits.ack_timeout {
        warnings.push(
            "--replicate-after is not below --ack-timeout, so the first blobs of an outage cannot be \
             acknowledged as replicated"
                .to_owned(),
        );
    }
    Ok(Replication { store, after, rescue_after })
}
