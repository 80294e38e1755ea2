//! Turns a connection's packets into the steps of its pipeline.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::MqttCount;
use super::answers::PendingAnswer;
use super::ending::{Cutoff, Ending};
use super::input::Input;
use super::packet::fields::Fault;
use super::packet::{self, Message, Packet, Publish, Qos, Will};
use super::publisher::{Publisher, retry};
use super::sessions::Session;
use super::unreleased::Fingerprint;
use crate::ingest::Ingest;
use crate::ingest::admit::Admitted;
use crate::ingest::pipeline::{Step, Tag};
use crate::ingest::upload::Whole;
use crate::trace::Sender;

/// A client that is silent for this long is idle, and its pipeline ends.
const QUIET: Duration = Duration::from_millis(250);

/// All of a connection that its packets change.
pub(super) struct Reader<'a> {
    pub input: Input,
    pub session: Session<'a>,
    /// In seconds.
    pub session_expiry: u32,
    pub will: Option<Box<Will>>,
    pub aliases: BTreeMap<u16, String>,
    pub stop: CancellationToken,
    /// Whether a publish of QoS 0 is under way, which is lost if the connection ends.
    pub is_within_qos0: bool,
    /// Why it reads no more.
    pub ending: Option<Ending>,
    /// Whether the connection ends by a refusal that its pipeline has counted.
    pub is_ending_counted: bool,
}

impl Reader<'_> {
    /// `None` when the client is idle, or the connection is to end.
    pub(super) async fn next<'a>(
        &mut self,
        publisher: &Publisher<'a>,
        cutoff: &Cutoff,
    ) -> Option<Step<'a, PendingAnswer>> {
        let step = cutoff.bound(self.read(publisher)).await;
        step.unwrap_or_else(|| Err(cutoff.ending())).unwrap_or_else(|ending| {
            if self.is_within_qos0 {
                publisher.mqtt.count(MqttCount::RefusedQos0);
            }
            self.ending = Some(ending);
            None
        })
    }

    async fn read<'a>(
        &mut self,
        publisher: &Publisher<'a>,
    ) -> Result<Option<Step<'a, PendingAnswer>>, Ending> {
        if self.stop.is_cancelled() {
            return Err(Ending::Stopping);
        }
        if !self.input.has_begun() {
            let Ok(filled) = timeout(QUIET, self.input.fill()).await else { return Ok(None) };
            filled?;
        }
        let Publisher { mqtt, version, .. } = *publisher;
        let parse = |bytes: &[u8]| packet::parse(bytes, version, mqtt.largest_publish());
        let tag = match self.input.packet(mqtt.ingest.limits().read_timeout, parse).await? {
            Packet::Publish(publish) => return self.publish(publisher, publish).await.map(Some),
            Packet::Release(id) => {
                PendingAnswer::Release(id, self.session.unreleased().release(id))
            }
            Packet::Subscribe(id, asked) => PendingAnswer::Subscribe(id, asked),
            Packet::Unsubscribe(id, filters) => PendingAnswer::Unsubscribe(id, filters),
            Packet::Ping => PendingAnswer::Ping,
            Packet::Disconnect { keeps_will, session_expiry } => {
                if self.session_expiry == 0 && session_expiry > Some(0) {
                    return Err(
                        Fault::Forbidden("it keeps a session that the CONNECT did not").into()
                    );
                }
                self.session_expiry = session_expiry.unwrap_or(self.session_expiry);
                self.will.take_if(|_| !keeps_will);
                return Err(Ending::Disconnected);
            }
        };
        Ok(Some(Step { tag, sender: Sender::default(), blob: Ok(None) }))
    }

    async fn publish<'a>(
        &mut self,
        publisher: &Publisher<'a>,
        Publish { qos, mut message, alias, payload_len }: Publish,
    ) -> Result<Step<'a, PendingAnswer>, Ending> {
        match alias {
            Some(alias) if message.topic.is_empty() => {
                let topic =
                    self.aliases.get(&alias).ok_or(Fault::Forbidden("its alias has no topic"));
                message.topic = topic?.clone();
            }
            Some(alias) => drop(self.aliases.insert(alias, message.topic.clone())),
            None => {}
        }
        self.input.expect_payload(payload_len);
        self.is_within_qos0 = qos == Qos::AtMostOnce;
        let mut tag = PendingAnswer::Publish { qos, version: publisher.version, exchange: None };
        let mut sender = publisher.sender();
        let blob = match self.blob(publisher, message, payload_len, &mut tag, &mut sender).await {
            Ok(blob) => Ok(blob),
            Err(Ending::Refused(refusal)) => {
                if tag.goes_on_after(&refusal) {
                    // Or an earlier publish under this id would have its PUBREL report a success.
                    if let Qos::ExactlyOnce(id) = qos {
                        self.session.unreleased().release(id);
                    }
                    let skipping = self.input.skip_payload(publisher.mqtt.ingest.limits());
                    let skipped = Box::pin(self.stop.run_until_cancelled(skipping)).await;
                    skipped.ok_or(Ending::Stopping)??;
                }
                Err(refusal)
            }
            Err(ending) => return Err(ending),
        };
        self.is_within_qos0 = false;
        Ok(Step { tag, sender, blob })
    }

    /// `None` if there is nothing to store: the payload is empty, or `tag` has become a repeat.
    async fn blob<'a>(
        &mut self,
        publisher: &Publisher<'a>,
        message: Message,
        len: usize,
        tag: &mut PendingAnswer,
        sender: &mut Sender,
    ) -> Result<Option<(Admitted, Whole<'a>)>, Ending> {
        let ingest = &*publisher.mqtt.ingest;
        let retry_timeout = tag.retry_timeout();
        let exactly_once = match *tag {
            PendingAnswer::Publish { qos: Qos::ExactlyOnce(id), .. } => {
                Some((id, message.topic.clone()))
            }
            _ => None,
        };
        let mut blob = publisher.vet(message, len, sender)?;
        blob.ack.replicated &= !matches!(tag, PendingAnswer::Publish { qos: Qos::AtMostOnce, .. });
        // A repeat needs neither room nor rate, and only its payload shows that it is one.
        let may_repeat =
            exactly_once.as_ref().is_some_and(|(id, _)| self.session.unreleased().has(*id));
        let allow = || if len == 0 { Ok(()) } else { ingest.allow(&blob, len as u64) };
        if !may_repeat {
            retry(ingest, retry_timeout, allow).await?;
        }
        let body = self.payload(ingest, &blob, len, retry_timeout).await?;
        if let Some((id, topic)) = exactly_once {
            let fingerprint = Fingerprint::of(&topic, &body.parts);
            if let Some(original) = self.session.unreleased().original(id, fingerprint) {
                *tag = PendingAnswer::Repeat(id, original);
                return Ok(None);
            }
            if may_repeat {
                retry(ingest, retry_timeout, allow).await?;
            }
            let shares = &publisher.mqtt.shared_packet_ids;
            let exchange = Some(self.session.unreleased().begin(id, fingerprint, shares)?);
            *tag = PendingAnswer::Publish {
                qos: Qos::ExactlyOnce(id),
                version: publisher.version,
                exchange,
            };
        }
        Ok((len > 0).then_some((blob, body)))
    }

    async fn payload<'a>(
        &mut self,
        ingest: &'a Ingest,
        blob: &Admitted,
        len: usize,
        retry_timeout: Duration,
    ) -> Result<Whole<'a>, Ending> {
        if let Some(payload) = self.input.small_payload().await {
            return Ok(retry(ingest, retry_timeout, || {
                ingest.whole(payload.clone(), blob.route.is_priority)
            })
            .await?);
        }
        let announce = || {
            let mut upload = ingest.upload(blob);
            upload.announce(Some(len as u64)).map(|()| upload)
        };
        let upload = retry(ingest, retry_timeout, announce).await?;
        Box::pin(self.input.receive(upload)).await
    }
}
