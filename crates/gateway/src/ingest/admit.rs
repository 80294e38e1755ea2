//! What is decided from a request's head, before its body is read.

use std::sync::Arc;
use std::time::Instant;

use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, header};
use pmlog::{AppendError, Lane};

use super::decode::Coding;
use super::digest::Digests;
use super::headers::{self, Headers};
use super::refusal::excerpt;
use super::{Ingest, Refusal};
use crate::identity::Peer;

const MAX_VEHICLE_LEN: usize = 128;
const MAX_KEY_LEN: usize = 255;

/// Who is asking.
#[derive(Clone, Copy)]
pub(super) struct Caller<'a> {
    pub peer: &'a Peer,
    /// Those of the HTTP request, whatever it carries.
    pub headers: &'a HeaderMap,
}

impl<'a> Caller<'a> {
    pub(super) fn of(head: &'a Parts) -> Self {
        let peer: &Arc<Peer> =
            head.extensions.get().expect("the server gives each request its peer");
        Self { peer, headers: &head.headers }
    }
}

/// What is said about one blob.
pub(super) struct Head<'a> {
    pub vehicle: Vec<u8>,
    pub stream: &'a str,
    pub declared_len: Option<u64>,
    pub headers: &'a HeaderMap,
    pub wait_for_kafka: bool,
}

/// A request whose head is in order.
pub(super) struct Admitted<'a> {
    pub vehicle: String,
    pub stream: &'a str,
    pub lane: Lane,
    pub headers: Headers,
    pub key: Option<Vec<u8>>,
    pub digests: Digests,
    /// What to undo before storing.
    pub codings: Vec<Coding>,
    pub wait_for_kafka: bool,
}

impl Ingest {
    /// Whether the caller may post for `vehicle`, or with `None` for any at all.
    pub(super) fn let_in(&self, caller: Caller<'_>, vehicle: Option<&str>) -> Result<(), Refusal> {
        if let Some(limit) = caller.peer.over_limit {
            return Err(Refusal::TooManyConnections(limit));
        }
        self.gate.check(caller.peer, caller.headers, vehicle)?;
        if self.is_draining() { Err(Refusal::Stopping) } else { Ok(()) }
    }

    pub(super) fn admit(
        &self,
        caller: Caller<'_>,
        head: Head<'_>,
    ) -> Result<Admitted<'_>, Refusal> {
        let vehicle = check_vehicle(head.vehicle);
        // First, so that a stranger learns nothing, and spends no vehicle's rate.
        self.let_in(caller, vehicle.as_deref().ok())?;
        let vehicle = vehicle?;
        let Some((stream, &lane)) = self.streams.get_key_value(head.stream) else {
            return Err(Refusal::UnknownStream(excerpt(head.stream)));
        };
        if head.declared_len.is_some_and(|len| len > self.limits.max_body) {
            return Err(Refusal::TooLarge(self.limits.max_body));
        }
        let mut headers = headers::pass_on(head.headers)?;
        let mut codings = Vec::new();
        if self.limits.decode {
            let values = head.headers.get_all(header::CONTENT_ENCODING);
            codings = Coding::listed(values.iter().map(HeaderValue::as_bytes))?;
            headers.retain(|(name, _)| name != "content-encoding");
        }
        let mut digests = Digests::default();
        digests.extend(head.headers)?;
        let key = scoped_key(&vehicle, stream, head.headers)?;
        match self.log.check_room(head.declared_len.unwrap_or(0)) {
            // A repeat needs no room.
            Err(AppendError::Full) if key.is_some() => {}
            room => room?,
        }
        if let Some(rate) = &self.rate {
            rate.spend(&vehicle, Instant::now())?;
        }
        let wait_for_kafka = head.wait_for_kafka;
        Ok(Admitted { vehicle, stream, lane, headers, key, digests, codings, wait_for_kafka })
    }
}

/// A key counts for one vehicle and stream, neither of which has a NUL.
fn scoped_key(
    vehicle: &str,
    stream: &str,
    headers: &HeaderMap,
) -> Result<Option<Vec<u8>>, Refusal> {
    let mut keys = headers.get_all("idempotency-key").iter().map(HeaderValue::as_bytes);
    let Some(key) = keys.next() else { return Ok(None) };
    if keys.next().is_some() {
        return Err(Refusal::Invalid("the request has more than one Idempotency-Key".into()));
    }
    let key = key.strip_prefix(b"\"").and_then(|key| key.strip_suffix(b"\"")).unwrap_or(key);
    if !(1..=MAX_KEY_LEN).contains(&key.len()) {
        let problem =
            format!("the idempotency key has {} bytes, not 1 to {MAX_KEY_LEN}", key.len());
        return Err(Refusal::Invalid(problem));
    }
    Ok(Some([vehicle.as_bytes(), stream.as_bytes(), key].join(&0)))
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
