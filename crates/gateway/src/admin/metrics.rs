//! `GET /metrics`: the report again, for Prometheus. No label's value comes from a client.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;

use super::{LaneReport, Report};

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A name, a type, the help, and where the value comes from.
type Metric<T> = (&'static str, MetricType, &'static str, fn(&T) -> u64);

#[rustfmt::skip]
const OF_THE_GATEWAY: &[Metric<Report>] = &[
    ("pmgate_ready", Gauge, "Whether a blob would be accepted now.", |it| it.not_ready.is_none().into()),
    ("pmgate_durable", Gauge, "Whether the log survives a power cut.", |it| it.durable.into()),
    ("pmgate_ring_bytes", Gauge, "The size of the ring.", |it| it.ring_bytes),
    ("pmgate_ring_used_bytes", Gauge, "The part of the ring that is not free.", |it| it.ring_used_bytes),
    ("pmgate_spill_disk_bytes", Gauge, "The disk that the spill takes.", |it| it.spill_disk_bytes),
    ("pmgate_parked_records", Gauge, "Blobs that Kafka refused for good.", |it| it.parked_records),
    ("pmgate_parked_disk_bytes", Gauge, "The disk that parked blobs take.", |it| it.parked_disk_bytes),
    ("pmgate_damaged_records", Counter, "Blobs lost to damage since the log was made.", |it| it.damaged_records),
    ("pmgate_damaged_slots", Gauge, "Copies of the superblock or checkpoint that this start restored.", |it| it.damaged_slots),
    ("pmgate_unsafe_shutdown", Gauge, "Whether this start followed an unsafe shutdown of the memory.", |it| it.unsafe_shutdown.into()),
];

#[rustfmt::skip]
const OF_EACH_LANE: &[Metric<LaneReport>] = &[
    ("pmgate_backlog_records", Gauge, "Blobs acknowledged and not yet in Kafka.", |it| it.backlog_records),
    ("pmgate_backlog_bytes", Gauge, "Payload bytes acknowledged and not yet in Kafka.", |it| it.backlog_bytes),
    ("pmgate_spilled_bytes", Gauge, "The part of the backlog that is in the spill.", |it| it.spilled_bytes),
    ("pmgate_producer_restarts", Counter, "Producers replaced after a failure.", |it| it.producer_restarts),
];

pub(super) fn render(report: Report) -> Result<String, fmt::Error> {
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(report));
    prometheus_client::encoding::text::encode(&mut text, &registry)?;
    Ok(text)
}

impl Collector for Report {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, kind, help, value) in OF_THE_GATEWAY {
            sample(encoder.encode_descriptor(name, help, None, *kind)?, *kind, value(self))?;
        }
        for (name, kind, help, value) in OF_EACH_LANE {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for lane in &self.lanes {
                sample(family.encode_family(&[("topic", &lane.topic[..])])?, *kind, value(lane))?;
            }
        }
        Ok(())
    }
}

fn sample(
    mut encoder: prometheus_client::encoding::MetricEncoder<'_>,
    kind: MetricType,
    value: u64,
) -> fmt::Result {
    match kind {
        Counter => {
            encoder.encode_counter::<prometheus_client::encoding::NoLabelSet, _, u64>(&value, None)
        }
        _ => encoder.encode_gauge(&(value as i64)),
    }
}
