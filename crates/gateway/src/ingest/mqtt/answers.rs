//! What each packet is answered with, once its turn has come.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::MqttCount;
use super::ending::{Cutoff, code, ends_any_connection, final_code};
use super::output::{Output, PUBACK, PUBCOMP, PUBREC};
use super::packet::{Qos, Version};
use super::publisher::{Publisher, RETRY_TIMEOUT};
use super::unreleased::Exchange;
use crate::ingest::pipeline::{Answers, Tag};
use crate::ingest::receipt::Receipt;
use crate::ingest::{Refusal, Via};
use crate::listener::GRACE;

/// A packet that waits for its answer.
pub(super) enum PendingAnswer {
    Publish {
        qos: Qos,
        version: Version,
        exchange: Option<Arc<Exchange>>,
    },
    /// A publish of QoS 2 that has come before.
    Repeat(u16, Arc<Exchange>),
    /// With the publish that it releases, if the session has that.
    Release(u16, Option<Arc<Exchange>>),
    Subscribe(u16, Vec<u8>),
    Unsubscribe(u16, usize),
    Ping,
}

impl Tag for PendingAnswer {
    const VIA: Via = Via::Mqtt;

    fn goes_on_after(&self, refusal: &Refusal) -> bool {
        match self {
            // No client repeats a publish at QoS 0, and a disconnect would lose the publishes
            // behind it too.
            Self::Publish { qos: Qos::AtMostOnce, .. } => !ends_any_connection(refusal),
            Self::Publish { version: Version::V5, .. } => final_code(refusal).is_some(),
            _ => false,
        }
    }

    fn retry_timeout(&self) -> Duration {
        match self {
            Self::Publish { qos: Qos::AtMostOnce, .. } => Duration::ZERO,
            _ => RETRY_TIMEOUT,
        }
    }

    fn needs_copy_of(&self) -> Option<&str> {
        match self {
            Self::Repeat(_, original) => original.unreplicated.get().map(String::as_str),
            _ => None,
        }
    }
}

pub(super) struct Writer<'a> {
    pub publisher: &'a Publisher<'a>,
    pub cutoff: &'a Cutoff,
    pub stop: &'a CancellationToken,
    pub output: &'a mut Output,
    /// The first blob that got no second copy in time. Answers keep their order, so none follows.
    pub unreplicated: Option<String>,
}

/// The packet that answers a publish, and its id.
fn acknowledgement(qos: Qos) -> Option<(u8, u16)> {
    match qos {
        Qos::AtMostOnce => None,
        Qos::AtLeastOnce(id) => Some((PUBACK, id)),
        Qos::ExactlyOnce(id) => Some((PUBREC, id)),
    }
}

impl Writer<'_> {
    fn accept(&mut self, owed: PendingAnswer, receipt: Option<Receipt>) {
        let mqtt = self.publisher.mqtt;
        let grants = || mqtt.settings.load().grants_subscriptions;
        match owed {
            PendingAnswer::Publish { qos, exchange, .. } => {
                if receipt.is_none() {
                    mqtt.count(MqttCount::Empty);
                }
                if let Some(exchange) = exchange {
                    exchange.set_outcome(true);
                }
                if let Some((kind, id)) = acknowledgement(qos) {
                    self.output.acknowledge(kind, id);
                }
            }
            PendingAnswer::Repeat(id, original) if original.is_stored() => {
                self.output.acknowledge(PUBREC, id)
            }
            // The connection has outlived that refusal, so it was final and the version is 5.
            PendingAnswer::Repeat(id, _) => {
                self.output.refuse(PUBREC, id, code::NOT_ACCEPTED, "it repeats a refused publish")
            }
            // Paho releases a refused publish too, and reports only this answer.
            PendingAnswer::Release(id, exchange)
                if self.publisher.version == Version::V5
                    && !exchange.as_ref().is_some_and(|it| it.is_stored()) =>
            {
                self.output.refuse(
                    PUBCOMP,
                    id,
                    code::ID_NOT_FOUND,
                    "the session has no such publish",
                )
            }
            PendingAnswer::Release(id, _) => self.output.acknowledge(PUBCOMP, id),
            PendingAnswer::Subscribe(id, asked) => {
                self.output.answer_subscribe(id, asked, grants())
            }
            PendingAnswer::Unsubscribe(id, filters) => {
                self.output.answer_unsubscribe(id, filters, grants())
            }
            PendingAnswer::Ping => self.output.answer_ping(),
        }
    }

    /// Ends the connection without a word. What it has stored meanwhile is still noted in the session,
    /// so that a repeat under QoS 2 is not stored again.
    fn withhold(&mut self, owed: PendingAnswer, outcome: Result<Option<Receipt>, Refusal>) {
        let unreplicated = match &outcome {
            Err(Refusal::Unreplicated(id)) => Some(id),
            _ => None,
        };
        if let PendingAnswer::Publish { exchange: Some(exchange), .. } = owed {
            if let Some(id) = unreplicated {
                exchange.unreplicated.get_or_init(|| id.clone());
            }
            exchange.set_outcome(outcome.is_ok() || unreplicated.is_some());
        }
        if let (None, Some(id)) = (&self.unreplicated, unreplicated) {
            self.unreplicated = Some(id.clone());
            self.cutoff.cut(Refusal::Unreplicated(id.clone()));
        }
    }

    fn refuse(&mut self, owed: PendingAnswer, refusal: Refusal) -> Result<(), Refusal> {
        let mqtt = self.publisher.mqtt;
        let goes_on = owed.goes_on_after(&refusal);
        let PendingAnswer::Publish { qos, exchange, .. } = owed else { return Err(refusal) };
        if let Some(exchange) = exchange {
            exchange.set_outcome(false);
        }
        if qos == Qos::AtMostOnce {
            mqtt.count(MqttCount::RefusedQos0);
        }
        if !goes_on {
            return Err(refusal);
        }
        if let Some(((kind, id), code)) = acknowledgement(qos).zip(final_code(&refusal)) {
            self.output.refuse(kind, id, code, &refusal.to_string());
        }
        if !self.publisher.has_refused.swap(true, Ordering::Relaxed) {
            self.publisher.warn("refused a publish of", &refusal);
        }
        Ok(())
    }
}

impl Answers<PendingAnswer> for Writer<'_> {
    fn answer(
        &mut self,
        owed: PendingAnswer,
        outcome: Result<Option<Receipt>, Refusal>,
    ) -> Result<(), Refusal> {
        if self.unreplicated.is_some() || matches!(outcome, Err(Refusal::Unreplicated(_))) {
            self.withhold(owed, outcome);
            return Ok(());
        }
        match outcome {
            Ok(receipt) => {
                self.accept(owed, receipt);
                Ok(())
            }
            Err(refusal) => self.refuse(owed, refusal),
        }
    }

    async fn flush(&mut self) {
        if !self.output.has_queued() {
            return;
        }
        let limit = self.publisher.mqtt.ingest.limits().read_timeout;
        let stopped = async {
            self.stop.cancelled().await;
            sleep(GRACE).await;
        };
        tokio::select! {
            biased;
            flushed = self.cutoff.bound(timeout(limit, self.output.flush())) => {
                if let Some(Err(_)) = flushed {
                    self.cutoff.cut(Refusal::unread_answers(limit));
                }
            }
            () = stopped => self.cutoff.cut(Refusal::Stopping),
        }
    }
}
