//! The way into the log. Each protocol is a thin adapter over the one admission path here:
//! [`Ingest::admit`] before the body is read, and [`Ingest::store`] once all of it is in memory,
//! so that a slow vehicle holds nobody up.

mod headers;
mod http;
mod refusal;
mod upload;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use pmlog::{AppendError, Keyed, Lane, Log, RecordId};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::confirmations::{Confirmations, Delivered, Waiting};
use crate::envelope::{self, Envelope};
use crate::settings::Limits;
use headers::Headers;
pub(crate) use http::router;
pub(crate) use refusal::Refusal;
use upload::{Budget, Upload};

const MAX_VEHICLE_LEN: usize = 128;
const MAX_KEY_LEN: usize = 255;
/// How long a blob waits for room that the spill is making.
const ROOM_PATIENCE: Duration = Duration::from_secs(3);
/// How long a request still waits for Kafka once the gateway is stopping.
const LAST_WAIT: Duration = Duration::from_secs(2);

pub(crate) struct Ingest {
    log: Arc<Log>,
    streams: HashMap<String, Lane>,
    limits: Limits,
    budget: Budget,
    confirmations: Arc<Confirmations>,
    stopping: CancellationToken,
}

/// What a request says before its body.
struct Head<'a> {
    vehicle: Vec<u8>,
    stream: &'a str,
    declared_len: Option<u64>,
    idempotency_key: Option<&'a [u8]>,
    wait_for_kafka: bool,
}

/// The answer for a blob that is durable.
struct Receipt {
    id: RecordId,
    duplicate: bool,
    kafka: Option<Delivered>,
}

/// A request whose head is in order.
struct Admitted<'a> {
    vehicle: String,
    stream: &'a str,
    lane: Lane,
    headers: Headers,
    key: Option<Vec<u8>>,
    wait_for_kafka: bool,
    body: Upload<'a>,
}

impl Ingest {
    pub(crate) fn new(
        log: Arc<Log>,
        streams: HashMap<String, Lane>,
        limits: Limits,
        confirmations: Arc<Confirmations>,
        stopping: CancellationToken,
    ) -> Self {
        Self {
            log,
            streams,
            limits,
            budget: Budget::new(limits.max_inflight),
            confirmations,
            stopping,
        }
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
        head: Head<'h>,
        headers: impl Iterator<Item = (&'h str, &'h [u8])>,
    ) -> Result<Admitted<'_>, Refusal> {
        let vehicle = check_vehicle(head.vehicle)?;
        let Some((stream, &lane)) = self.streams.get_key_value(head.stream) else {
            return Err(Refusal::UnknownStream(head.stream.chars().take(80).collect()));
        };
        if head.declared_len.is_some_and(|len| len > self.limits.max_body) {
            return Err(Refusal::TooLarge(self.limits.max_body));
        }
        let headers = headers::pass_on(headers)?;
        let key = head.idempotency_key.map(|key| scope_key(&vehicle, stream, key)).transpose()?;
        match self.log.check_room(head.declared_len.unwrap_or(0)) {
            // A repeat needs no room.
            Err(AppendError::Full) if key.is_some() => {}
            room => room?,
        }
        let body = Upload::new(&self.budget, self.limits.max_body);
        Ok(Admitted {
            vehicle,
            stream,
            lane,
            headers,
            key,
            wait_for_kafka: head.wait_for_kafka,
            body,
        })
    }

    /// Returns once the blob is durable, and if it is to wait for Kafka, has done so.
    async fn store(&self, blob: Admitted<'_>) -> Result<Receipt, Refusal> {
        if blob.body.len() == 0 {
            // To a compacted topic an empty value can mean "delete this vehicle".
            return Err(Refusal::Invalid("the body is empty; a blob has at least 1 byte".into()));
        }
        let waiting = blob.wait_for_kafka.then(|| self.confirmations.expect());
        let appended =
            timeout(ROOM_PATIENCE, self.append(&blob, waiting.as_ref().map(|it| it.ticket))).await;
        // The log has its copy, so the memory can serve another upload during the sync.
        drop(blob);
        let id = match appended.map_err(|_| Refusal::LogFull)?? {
            Keyed::New(pending) => pending.durable().await?,
            Keyed::Duplicate(id) => return Ok(Receipt { id, duplicate: true, kafka: None }),
            Keyed::UnderWay => return Err(Refusal::KeyUnderWay),
            Keyed::Conflict => return Err(Refusal::KeyReused),
        };
        let kafka = match waiting {
            Some(waiting) => self.wait_for_kafka(waiting).await,
            None => None,
        };
        Ok(Receipt { id, duplicate: false, kafka })
    }

    async fn append(
        &self,
        blob: &Admitted<'_>,
        ticket: Option<u64>,
    ) -> Result<Keyed<'_>, AppendError> {
        let envelope = Envelope {
            time: crate::unix_millis(),
            vehicle: &blob.vehicle,
            stream: blob.stream,
            headers: blob.headers.iter().map(|(name, value)| (&name[..], &value[..])).collect(),
            first_id: None,
            ticket,
        };
        let (envelope, payload) = (envelope.encode(), blob.body.parts());
        match &blob.key {
            Some(key) => self.log.append_once(blob.lane, key, &envelope, &payload).await,
            None => self.log.append(blob.lane, &envelope, &payload).await.map(Keyed::New),
        }
    }

    async fn wait_for_kafka(&self, mut waiting: Waiting<'_>) -> Option<Delivered> {
        let stopped = async {
            self.stopping.cancelled().await;
            sleep(LAST_WAIT).await;
        };
        tokio::select! {
            delivered = waiting.delivered() => delivered,
            () = sleep(self.limits.ack_timeout) => None,
            () = stopped => None,
        }
    }
}

/// A key counts for one vehicle and stream, neither of which has a NUL.
fn scope_key(vehicle: &str, stream: &str, key: &[u8]) -> Result<Vec<u8>, Refusal> {
    let key = key.strip_prefix(b"\"").and_then(|key| key.strip_suffix(b"\"")).unwrap_or(key);
    if !(1..=MAX_KEY_LEN).contains(&key.len()) {
        let problem =
            format!("the idempotency key has {} bytes, not 1 to {MAX_KEY_LEN}", key.len());
        return Err(Refusal::Invalid(problem));
    }
    Ok([vehicle.as_bytes(), stream.as_bytes(), key].join(&0))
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
