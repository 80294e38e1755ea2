//! The way into the log. Each protocol is a thin adapter over the one admission path here:
//! [`Ingest::admit`] before the body is read, and [`Ingest::store`] once all of it is in memory,
//! so that a slow vehicle holds nobody up.

mod headers;
mod http;
mod refusal;
mod upload;

use std::collections::HashMap;
use std::sync::Arc;

use pmlog::{Lane, Log, RecordId};
use tokio_util::sync::CancellationToken;

use crate::envelope::{self, Envelope};
use crate::settings::Limits;
use headers::Headers;
pub(crate) use http::router;
pub(crate) use refusal::Refusal;
use upload::{Budget, Upload};

const MAX_VEHICLE_LEN: usize = 128;

pub(crate) struct Ingest {
    log: Arc<Log>,
    streams: HashMap<String, Lane>,
    limits: Limits,
    budget: Budget,
    stopping: CancellationToken,
}

/// A request whose head is in order.
struct Admitted<'a> {
    vehicle: String,
    stream: &'a str,
    lane: Lane,
    headers: Headers,
    body: Upload<'a>,
}

impl Ingest {
    pub(crate) fn new(
        log: Arc<Log>,
        streams: HashMap<String, Lane>,
        limits: Limits,
        stopping: CancellationToken,
    ) -> Self {
        Self { log, streams, limits, budget: Budget::new(limits.max_inflight), stopping }
    }

    /// Whether a blob of any allowed size would be accepted now.
    pub(crate) fn readiness(&self) -> Result<(), Refusal> {
        if self.stopping.is_cancelled() {
            return Err(Refusal::Stopping);
        }
        Ok(self.log.check_room(self.limits.max_body + envelope::MAX_LEN)?)
    }

    fn admit<'h>(
        &self,
        vehicle: Vec<u8>,
        stream: &str,
        declared_len: Option<u64>,
        headers: impl Iterator<Item = (&'h str, &'h [u8])>,
    ) -> Result<Admitted<'_>, Refusal> {
        let vehicle = check_vehicle(vehicle)?;
        let Some((stream, &lane)) = self.streams.get_key_value(stream) else {
            return Err(Refusal::UnknownStream(stream.chars().take(80).collect()));
        };
        if declared_len.is_some_and(|len| len > self.limits.max_body) {
            return Err(Refusal::TooLarge(self.limits.max_body));
        }
        let headers = headers::pass_on(headers)?;
        self.log.check_room(declared_len.unwrap_or(0))?;
        let body = Upload::new(&self.budget, self.limits.max_body);
        Ok(Admitted { vehicle, stream, lane, headers, body })
    }

    /// Returns once the blob is durable.
    async fn store(&self, blob: Admitted<'_>) -> Result<RecordId, Refusal> {
        if blob.body.len() == 0 {
            // To a compacted topic an empty value can mean "delete this vehicle".
            return Err(Refusal::Invalid("the body is empty; a blob has at least 1 byte".into()));
        }
        let envelope = Envelope {
            time: crate::unix_millis(),
            vehicle: &blob.vehicle,
            stream: blob.stream,
            headers: blob.headers.iter().map(|(name, value)| (&name[..], &value[..])).collect(),
            first_id: None,
        };
        let pending = self.log.append(blob.lane, &envelope.encode(), &blob.body.parts()).await?;
        // The log has its copy, so the memory can serve another upload during the sync.
        drop(blob);
        Ok(pending.durable().await?)
    }
}

fn check_vehicle(id: Vec<u8>) -> Result<String, Refusal> {
    let problem = match String::from_utf8(id) {
        Err(_) => "is not UTF-8".to_owned(),
        Ok(id) if !(1..=MAX_VEHICLE_LEN).contains(&id.len()) => {
            format!("has {} bytes, not 1 to {MAX_VEHICLE_LEN}", id.len())
        }
        Ok(id) if id.contains(char::is_control) => "has a control character".to_owned(),
        Ok(id) => return Ok(id),
    };
    Err(Refusal::Invalid(format!("the vehicle id {problem}")))
}
