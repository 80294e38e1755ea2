//! `GET /metrics`, for Prometheus. No label's value comes from a client.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;

use super::process::OfTheProcess;
use super::{Admin, LaneReport, Report};
use crate::forward::{LaneState, Limit};
use crate::ingest::{Count, MqttCount, Refusal, Via};
use crate::listener::Dropped;
use crate::parts::Parts;
use crate::util::measure::{DROPPED_LOG_LINES, Histogram};

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A name, a type, the help, and where the value comes from.
type Metric<T> = (&'static str, MetricType, &'static str, fn(&T) -> u64);

#[rustfmt::skip]
const OF_THE_REPORT: &[Metric<Report>] = &[
    ("ready", Gauge, "Whether a blob would be accepted now", |it| it.not_ready.is_none().into()),
    ("draining", Gauge, "Whether the gateway is to deliver its backlog and exit", |it| it.draining.into()),
    ("durable", Gauge, "Whether acknowledged blobs survive a power cut", |it| it.durable.into()),
    ("reload_failed", Gauge, "Whether the latest reload found a bad file or setting", |it| it.reload_error.is_some().into()),
    ("kafka_token_failed", Gauge, "Whether the latest attempt to get a token for Kafka failed", |it| it.kafka_token_error.is_some().into()),
    ("jwks_failed", Gauge, "Whether the latest attempt to fetch and keep the keys for JWTs failed", |it| it.jwks_error.is_some().into()),
    ("restart_needed", Gauge, "Settings that have changed, and take effect only at a start", |it| it.restart_needed.len() as u64),
    ("priority_reserve_bytes", Gauge, "The part of the ring that is for priority streams", |it| it.priority_reserve_bytes),
    ("accepted_records", Counter, "Blobs stored", |it| it.accepted_records),
    ("accepted_bytes", Counter, "Payload bytes stored", |it| it.accepted_bytes),
    ("connections", Gauge, "Open connections of vehicles", |it| it.connections),
    ("inflight_bytes", Gauge, "Memory held by bodies still arriving", |it| it.inflight_bytes),
    ("ring_bytes", Gauge, "The size of the ring", |it| it.ring_bytes),
    ("ring_used_bytes", Gauge, "The part of the ring that is not free", |it| it.ring_used_bytes),
    ("spill_size_bytes", Gauge, "The disk that the spill may take", |it| it.spill_size_bytes),
    ("spill_disk_bytes", Gauge, "The disk that the spill takes", |it| it.spill_disk_bytes),
    ("spill_failing", Gauge, "Whether the spill is full or cannot be written", |it| it.spill_error.is_some().into()),
    ("parked_records", Gauge, "Blobs that Kafka refused for good", |it| it.parked_records),
    ("parked_size_bytes", Gauge, "The disk that parked blobs may take", |it| it.parked_size_bytes),
    ("parked_disk_bytes", Gauge, "The disk that parked blobs take", |it| it.parked_disk_bytes),
    ("staging_size_bytes", Gauge, "The disk that staging may take", |it| it.staging_size_bytes),
    ("staging_disk_bytes", Gauge, "The disk that staging takes or has reserved", |it| it.staging_disk_bytes),
    ("staging_failing", Gauge, "Whether staging refused its latest blob", |it| it.staging_error.is_some().into()),
    ("staged_records", Gauge, "The blobs of the backlog that are in staged files", |it| it.staged_records),
    ("staged_bytes", Gauge, "The bytes of those blobs", |it| it.staged_bytes),
    ("resumable_uploads", Gauge, "Resumable uploads that are not finished", |it| it.resumable_uploads),
    ("blob_store_failing", Gauge, "Whether a large blob cannot be put into the store", |it| it.blob_store_error.is_some().into()),
    ("stored_records", Counter, "Blobs put into the store", |it| it.stored_records),
    ("stored_bytes", Counter, "Bytes put into the store", |it| it.stored_bytes),
    ("unreplicated_bytes", Gauge, "What would be lost with this machine now", |it| it.unreplicated_bytes),
    ("unreplicated_seconds", Gauge, "The age of the oldest blob that has no second copy", |it| it.unreplicated_seconds as u64),
    ("replica_store_configured", Gauge, "Whether the gateway has a replica store", |it| it.replica_store.is_some().into()),
    ("replica_store_up", Gauge, "Whether it has one, and can use it", |it| (it.replica_store.is_some() && it.replica_error.is_none()).into()),
    ("replica_bytes", Gauge, "What this log has in the replica store", |it| it.replica_bytes),
    ("replica_written_bytes", Counter, "Bytes put into the replica store", |it| it.replica_written_bytes),
    ("rescues", Gauge, "Logs of other gateways that this one is rescuing", |it| it.rescuing.len() as u64),
    ("rescued_records", Counter, "Blobs of other logs delivered", |it| it.rescued_records),
    ("rescue_lost_records", Counter, "Blobs of other logs found missing or damaged in the replica store", |it| it.rescue_lost_records),
    ("producers", Gauge, "Kafka producers that are open", |it| it.producers),
    ("damaged_records", Counter, "Blobs lost to damage since the log was made", |it| it.damaged_records),
    ("damaged_slots", Gauge, "Copies of the superblock or checkpoint that this start restored", |it| it.damaged_slots),
    ("unsafe_shutdown", Gauge, "Whether this start followed an unsafe shutdown of the memory", |it| it.unsafe_shutdown.into()),
];

#[rustfmt::skip]
const OF_THE_PARTS: &[Metric<Parts>] = &[
    ("duplicates", Counter, "Repeats of an idempotency key, which were not stored", |it| Via::ALL.map(|via| it.ingest.tally(via).counted(Count::Duplicates)).iter().sum()),
    ("connections_limit", Gauge, "The most connections of vehicles", |it| it.slots.limits().most),
    ("inflight_limit_bytes", Gauge, "Memory for bodies still arriving", |it| it.ingest.limits().max_inflight),
    ("mqtt_sessions", Gauge, "MQTT sessions, with or without a connection", |it| it.mqtt.sessions()),
    ("mqtt_empty_publishes", Counter, "Publishes with no payload, which were acknowledged and not stored", |it| it.mqtt.counted(MqttCount::Empty)),
    ("mqtt_refused_qos0", Counter, "Publishes of QoS 0 and wills that were refused, which nobody sends again", |it| it.mqtt.counted(MqttCount::RefusedQos0)),
    ("mqtt_wills", Counter, "Wills stored", |it| it.mqtt.counted(MqttCount::Wills)),
    ("expired_uploads", Counter, "Resumable uploads that expired unfinished", |it| it.ingest.uploads.expired.load(Relaxed)),
    ("dropped_access_lines", Counter, "Lines that the access log did not take", |it| it.trace.access_log.dropped()),
    ("dropped_log_lines", Counter, "Messages that standard error did not take", |_| DROPPED_LOG_LINES.load(Relaxed)),
];

#[rustfmt::skip]
const OF_EACH_LANE: &[Metric<LaneReport>] = &[
    ("backlog_records", Gauge, "Blobs acknowledged and not yet in Kafka", |it| it.backlog_records),
    ("backlog_bytes", Gauge, "Payload bytes acknowledged and not yet in Kafka", |it| it.backlog_bytes),
    ("backlog_age_seconds", Gauge, "How long the oldest of those blobs has waited", |it| it.backlog_age_seconds as u64),
    ("spilled_bytes", Gauge, "The part of the backlog that is in the spill", |it| it.spilled_bytes),
    ("rewind_records", Gauge, "Blobs that a rewind has yet to send again", |it| it.rewind_records),
    ("kafka_up", Gauge, "Whether Kafka has answered the lane, and has not failed it since", |it| it.kafka_up.into()),
    ("unconfirmed_bytes", Gauge, "Bytes sent to Kafka and not yet confirmed", |it| it.in_flight_bytes),
    ("producer_restarts", Counter, "Producers replaced after a failure", |it| it.producer_restarts),
];

pub(super) fn render(admin: Arc<Admin>) -> Result<String, fmt::Error> {
    let mut registry = Registry::default();
    let mut text = String::new();
    registry.register_collector(Box::new(OfTheProcess));
    registry.sub_registry_with_prefix("pmgate").register_collector(Box::new(Scrape(admin)));
    prometheus_client::encoding::text::encode(&mut text, &registry)?;
    Ok(text)
}

struct Scrape(Arc<Admin>);

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let parts = &*self.0.parts;
        let report = self.0.report();
        let mut page = Page(encoder);
        let build = [("version", &report.version[..]), ("media", &report.media[..])];
        page.family("build_info", Gauge, "The version and the media", [(build, 1)])?;
        for &(name, kind, help, value) in OF_THE_REPORT {
            page.single(name, kind, help, value(&report))?;
        }
        for &(name, kind, help, value) in OF_THE_PARTS {
            page.single(name, kind, help, value(parts))?;
        }
        if let Some(seconds) = report.seconds_until_full {
            page.single(
                "seconds_until_full",
                Gauge,
                "How long the ring and the spill last, while they fill",
                seconds,
            )?;
        }
        page.ingest(parts)?;
        page.protocols(parts)?;
        page.lanes(parts, &report.lanes)
    }
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn ingest(&mut self, parts: &Parts) -> fmt::Result {
        let causes = [
            ("limit", Dropped::Limit),
            ("handshake", Dropped::Handshake),
            ("slow_head", Dropped::SlowHead),
        ];
        let dropped = causes.map(|(reason, why)| ([("reason", reason)], parts.slots.dropped(why)));
        self.family(
            "dropped_connections",
            Counter,
            "Connections that were turned away or given up",
            dropped,
        )?;
        let kinds = [("full", false), ("resumed", true)];
        let handshakes = kinds.map(|(kind, it)| ([("kind", kind)], parts.gate.handshakes(it)));
        self.family("tls_handshakes", Counter, "TLS handshakes that were completed", handshakes)?;
        let expiries =
            parts.gate.expiries().into_iter().map(|(setting, time)| ([("setting", setting)], time));
        self.family(
            "certificate_expiry_timestamp_seconds",
            Gauge,
            "When a setting's file runs out",
            expiries,
        )?;
        let authorities = parts.gate.authorities();
        if !authorities.is_empty() {
            self.family(
                "authority_expiry_timestamp_seconds",
                Gauge,
                "When an authority of client certificates expires",
                authorities.iter().map(|it| {
                    ([("authority", &it.name[..]), ("serial", &it.serial[..])], it.expiry)
                }),
            )?;
        }
        let help = "From a whole body in memory to its being durable";
        histogram(
            self.0.encode_descriptor("ack_seconds", help, None, MetricType::Histogram)?,
            &parts.ingest.ack_times,
        )
    }

    fn protocols(&mut self, parts: &Parts) -> fmt::Result {
        let tallies = Via::ALL.map(|via| (via.name(), parts.ingest.tally(via)));
        for (name, help, count) in [
            ("protocol_accepted_records", "Blobs stored, by protocol", Count::Records),
            ("protocol_accepted_bytes", "Payload bytes stored, by protocol", Count::Bytes),
        ] {
            let samples = tallies.map(|(via, tally)| ([("protocol", via)], tally.counted(count)));
            self.family(name, Counter, help, samples)?;
        }

        let refusals = tallies.map(|(via, tally)| (via, tally.refusals()));
        let reasons = || Refusal::REASONS.into_iter().enumerate();
        let of_all = reasons().map(|(index, reason)| {
            ([("reason", reason)], refusals.iter().map(|(_, counts)| counts[index]).sum())
        });
        self.family("refused_requests", Counter, "Requests refused", of_all)?;
        let of_each = refusals.iter().flat_map(|&(via, counts)| {
            reasons().map(move |(index, it)| ([("protocol", via), ("reason", it)], counts[index]))
        });
        self.family(
            "protocol_refused_requests",
            Counter,
            "Requests refused, by protocol",
            of_each,
        )?;

        let ports = [("http", Some(&parts.http_listener)), ("mqtt", parts.mqtt_listener.as_ref())];
        let open = ports.map(|(port, it)| ([("port", port)], it.map_or(0, |it| it.connections())));
        self.family("port_connections", Gauge, "Open connections of vehicles, by port", open)?;
        let ended = parts.mqtt.disconnects().map(|(reason, count)| ([("reason", reason)], count));
        self.family("mqtt_disconnects", Counter, "MQTT connections that have ended", ended)
    }

    fn lanes(&mut self, parts: &Parts, lanes: &[LaneReport]) -> fmt::Result {
        for &(name, kind, help, value) in OF_EACH_LANE {
            self.family(
                name,
                kind,
                help,
                lanes.iter().map(|it| ([("topic", &it.topic[..])], value(it))),
            )?;
        }
        let states = lanes.iter().flat_map(|lane| {
            LaneState::ALL.map(|it| {
                ([("topic", &lane.topic[..]), ("state", it.name())], (it == lane.state).into())
            })
        });
        self.family("lane_state", Gauge, "1 for the state that the lane is in", states)?;
        let limits = lanes.iter().flat_map(|lane| {
            Limit::ALL.map(|it| {
                (
                    [("topic", &lane.topic[..]), ("by", it.name())],
                    (Some(it) == lane.limited_by).into(),
                )
            })
        });
        self.family("lane_limited", Gauge, "1 for what keeps the lane from going faster", limits)?;

        let all = parts.log.status().lanes;
        let controls =
            Vec::from_iter(all.iter().filter_map(|it| {
                Some(([("topic", &it.name[..])], parts.forwarder.control(it.lane)?))
            }));
        let delivered = || controls.iter().map(|(topic, it)| (*topic, it.condition().delivered));
        self.family(
            "delivered_records",
            Counter,
            "Blobs that Kafka has confirmed",
            delivered().map(|(topic, it)| (topic, it.records)),
        )?;
        self.family(
            "delivered_bytes",
            Counter,
            "Payload bytes that Kafka has confirmed",
            delivered().map(|(topic, it)| (topic, it.bytes)),
        )?;
        let help = "From acceptance to Kafka's confirmation";
        let mut family =
            self.0.encode_descriptor("delivery_seconds", help, None, MetricType::Histogram)?;
        controls
            .iter()
            .try_for_each(|(topic, it)| histogram(family.encode_family(topic)?, &it.delivery_times))
    }

    fn single(&mut self, name: &str, kind: MetricType, help: &str, value: u64) -> fmt::Result {
        sample(self.0.encode_descriptor(name, help, None, kind)?, kind, value)
    }

    fn family<'l, const LABELS: usize>(
        &mut self,
        name: &str,
        kind: MetricType,
        help: &str,
        samples: impl IntoIterator<Item = ([(&'l str, &'l str); LABELS], u64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        samples
            .into_iter()
            .try_for_each(|(labels, value)| sample(family.encode_family(&labels)?, kind, value))
    }
}

fn sample(mut encoder: MetricEncoder<'_>, kind: MetricType, value: u64) -> fmt::Result {
    match kind {
        Counter => encoder.encode_counter::<NoLabelSet, _, u64>(&value, None),
        _ => encoder.encode_gauge(&(value as i64)),
    }
}

fn histogram(mut encoder: MetricEncoder<'_>, histogram: &Histogram) -> fmt::Result {
    let (sum, buckets) = histogram.read();
    encoder.encode_histogram::<NoLabelSet>(
        sum,
        buckets.iter().map(|(_, count)| count).sum(),
        &buckets,
        None,
    )
}
