//! Who is at the other end of a connection, and what its messages are to admission.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::packet::{Message, Version, Will};
use super::{Mqtt, MqttCount};
use crate::identity::{Credential, Peer};
use crate::ingest::admit::{Admitted, Caller, Submission};
use crate::ingest::headers::Metadata;
use crate::ingest::receipt::Ack;
use crate::ingest::refusal::excerpt;
use crate::ingest::upload::Whole;
use crate::ingest::{Ingest, Refusal, Via, headers};
use crate::settings::{DEFAULT_STREAM, Destination};
use crate::trace::Sender;

/// How long a message waits for a refusal that may pass. Its connection is not read meanwhile.
pub(super) const RETRY_TIMEOUT: Duration = Duration::from_secs(3);
/// A credential is judged again at least this often, in case the clock has been set.
const LONGEST_UNREVIEWED: Duration = Duration::from_secs(3600);
const SHORTEST_UNREVIEWED: Duration = Duration::from_millis(100);

pub(super) struct Publisher<'a> {
    pub mqtt: &'a Mqtt,
    pub version: Version,
    pub peer: Peer,
    pub token: Option<String>,
    /// As the client gave it, so perhaps empty.
    pub client_id: String,
    /// Of the refusals that a connection outlives, only the first is logged.
    pub has_refused: AtomicBool,
}

impl<'a> Publisher<'a> {
    pub(super) fn caller(&self) -> Caller<'_> {
        let credential = Credential { peer: &self.peer, token: self.token.as_deref() };
        Caller { via: Via::Mqtt, credential, over_limit: None }
    }

    /// Until a topic names a vehicle, the client id stands for it.
    pub(super) fn sender(&self) -> Sender {
        let mut sender = self.caller().sender();
        sender.claim(self.client_id.as_bytes(), "", None);
        sender
    }

    /// Whether a message of `len` bytes is taken at all. It leaves in `sender` whose that is.
    pub(super) fn vet(
        &self,
        message: Message,
        len: usize,
        sender: &mut Sender,
    ) -> Result<Admitted, Refusal> {
        let Message { topic, headers } = message;
        let ingest = &*self.mqtt.ingest;
        let settings = self.mqtt.settings.load();
        let rules = ingest.rules.load();
        let mut patterns = settings.topics.iter();
        let Some(Destination { vehicle, stream }) = patterns.find_map(|it| it.destination(&topic))
        else {
            return Err(Refusal::UnknownTopic(excerpt(&topic)));
        };
        let is_nameless = vehicle.is_none() && self.client_id.is_empty();
        let vehicle = vehicle.unwrap_or(&self.client_id);
        let stream = stream.unwrap_or(DEFAULT_STREAM);
        sender.claim(vehicle.as_bytes(), stream, Some(len as u64));
        if is_nameless {
            let problem = "on this topic the client id is the vehicle, and the client gave none";
            return Err(Refusal::Invalid(problem.into()));
        }
        let used = || headers.iter().filter(|(name, _)| rules.headers.uses(name));
        used().try_for_each(|(name, value)| headers::check_characters(name, value))?;
        let submission = Submission {
            vehicle: vehicle.into(),
            stream,
            declared_len: Some(len as u64),
            headers: used().map(|(name, value)| (&name[..], value.as_bytes())),
            ack: Ack::default(),
        };
        let mut blob = ingest.vet(self.caller(), submission)?;
        blob.metadata.passed_on.push(("mqtt-topic".into(), topic.into_bytes()));
        Ok(blob)
    }

    /// Whether a will is taken at all. At the connection's end nobody is there to be told.
    pub(super) async fn vet_will(&self, will: &Will) -> Result<(), Refusal> {
        let ingest = &*self.mqtt.ingest;
        let blob = self.vet(will.message.clone(), will.payload.len(), &mut self.sender())?;
        let Metadata { digests, codings, .. } = &blob.metadata;
        if will.payload.is_empty() || (digests.is_empty() && codings.is_empty()) {
            return Ok(());
        }
        let body = ingest.whole(will.payload.clone().into(), blob.route.is_priority)?;
        ingest.prepare(blob, body).await.map(drop)
    }

    /// Returns once the will is durable, or refused and counted.
    pub(super) async fn store_will(&self, Will { message, payload, .. }: Will) {
        let ingest = &*self.mqtt.ingest;
        let mut sender = self.sender();
        let stored = async {
            let mut blob = self.vet(message, payload.len(), &mut sender)?;
            if payload.is_empty() {
                return Ok(MqttCount::Empty);
            }
            // Nobody is there to be acknowledged.
            blob.ack = Ack::default();
            blob.metadata.passed_on.push(("mqtt-will".into(), b"1".into()));
            retry(ingest, RETRY_TIMEOUT, || ingest.allow(&blob, payload.len() as u64)).await?;
            // The connection has had this memory all along, and a whole fleet's wills can come at once.
            let body = Whole { parts: vec![payload.into()], charge: ingest.budget.open() };
            ingest.append(blob, body).await?.receipt().await?;
            Ok(MqttCount::Wills)
        };
        let stored = stored.await;
        self.mqtt.count(stored.unwrap_or_else(|refusal| {
            ingest.refused(Via::Mqtt, &sender, &refusal);
            self.warn("dropped the will of", &refusal);
            MqttCount::RefusedQos0
        }));
    }

    /// Ends when the credential has expired or a reload has revoked it.
    pub(super) async fn until_invalid(&self) -> Refusal {
        let gate = &self.mqtt.ingest.gate;
        let mut reloads = gate.reloads();
        let mut turn = None;
        loop {
            let expiry = match gate.check(self.caller().credential, None) {
                Ok(expiry) => Duration::from_secs(expiry),
                Err(denial) => return denial.into(),
            };
            drop(turn);
            let left = expiry.saturating_sub(Duration::from_millis(crate::util::unix_millis()));
            let _ = timeout(left.clamp(SHORTEST_UNREVIEWED, LONGEST_UNREVIEWED), reloads.changed())
                .await;
            turn = Some(self.mqtt.reviews.lock().await);
        }
    }

    /// Tells the operator what the client cannot be told.
    pub(super) fn warn(&self, what: &str, cause: &dyn std::fmt::Display) {
        let client = excerpt(&self.client_id);
        // Without the port, so that one client's repeats are summed up and hide no other's.
        tracing::warn!("{what} the MQTT client {client:?} at {}: {cause}", self.peer.address.ip());
    }
}

/// Repeats `attempt` while its refusal may pass.
pub(super) async fn retry<T>(
    ingest: &Ingest,
    retry_timeout: Duration,
    attempt: impl Fn() -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    let mut deadline = None;
    loop {
        let refusal = match attempt() {
            Ok(done) => return Ok(done),
            Err(refusal) => refusal,
        };
        ingest
            .wait_out(refusal, *deadline.get_or_insert_with(|| Instant::now() + retry_timeout))
            .await?;
    }
}
