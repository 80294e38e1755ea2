//! Gathers the [`Report`] from the parts of a running gateway.

use std::collections::BTreeMap;

use pmlog::Tally;

use super::Admin;
use super::report::{LaneReport, ProtocolReport, Report};
use crate::forward::{Control, LaneState, Limit, Uploader};
use crate::ingest::{Count, Refusal, Via};
use crate::parts::Parts;
use crate::staging::backlog_bytes;
use crate::storage;
use crate::util::{lock, unix_millis};

impl Admin {
    pub(crate) fn report(&self) -> Report {
        let parts = &*self.parts;
        let protocols = protocol_reports(parts);
        let status = parts.log.status();
        let media = parts.log.media();
        let staging = &parts.ingest.staging;
        let uploader = parts.forwarder.uploader();
        let staged = status.lanes.iter().enumerate();
        let staged =
            Vec::from_iter(staged.map(|(number, it)| staging.waiting(number, it.cursor.get())));
        let all_staged = staged.iter().fold(Tally::default(), |sum, &lane| sum + lane);
        let lanes = status.lanes.iter().zip(staged).filter_map(|(lane, staged)| {
            let control = parts.forwarder.control(lane.lane)?;
            (control.is_routed() || lane.backlog.records > 0 || control.is_paused())
                .then(|| lane_report(lane, staged, &control, uploader))
        });
        let parked = parts.parked.totals();
        let not_ready = parts.ingest.readiness(None).err();
        let controls = parts.forwarder.controls().into_iter();
        let delivered =
            controls.fold(Tally::default(), |sum, lane| sum + lane.condition().delivered);
        let reloaded = lock(&parts.reloaded).clone();
        let rules = parts.ingest.rules.load();
        let age_of = |lane: &pmlog::LaneStatus| {
            let control = parts.forwarder.control(lane.lane);
            control.map(|it| it.backlog_age(lane.backlog.records > 0)).unwrap_or_default()
        };
        let exposure = parts.replica.exposure(&status, staging, age_of);
        let replica = parts.replica.usage();
        let rescues = parts.forwarder.rescues();
        let mut report = Report {
            time: unix_millis(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            media: media.kind.to_string(),
            media_method: media.method.clone(),
            durable: parts.is_durable,
            not_ready: not_ready.as_ref().map(Refusal::to_string),
            log_error: storage::describe_failure(&parts.log, &parts.log_path),
            draining: parts.ingest.is_draining(),
            reload_error: reloaded.error,
            reloaded_at: reloaded.time,
            restart_needed: reloaded.restart_needed.into_iter().map(str::to_owned).collect(),
            access_log_error: parts.trace.access_log.trouble(),
            kafka_token_error: parts.forwarder.token_trouble(),
            jwks_error: parts.gate.keys_trouble(),
            error_times: BTreeMap::new(),
            priority_streams: rules.priority_streams(),
            priority_reserve_bytes: rules.reserve,
            accepted_records: protocols.iter().map(|it| it.accepted_records).sum(),
            accepted_bytes: protocols.iter().map(|it| it.accepted_bytes).sum(),
            refused_requests: protocols.iter().map(|it| it.refused_requests).sum(),
            delivered_records: delivered.records,
            delivered_bytes: delivered.bytes,
            in_bytes_per_second: 0,
            out_bytes_per_second: 0,
            seconds_until_full: None,
            seconds_until_drained: None,
            connections: parts.slots.taken(),
            inflight_bytes: parts.ingest.inflight_bytes(),
            log_id: status.id.to_string(),
            log_bytes: status.size,
            ring_bytes: status.capacity,
            ring_used_bytes: status.used,
            backlog_records: status.backlog().records,
            backlog_bytes: backlog_bytes(status.backlog(), all_staged),
            spilled_bytes: status.spilled().bytes,
            spill_disk_bytes: status.spill_used,
            spill_size_bytes: parts.spill_size,
            spill_error: status.spill_trouble.clone(),
            parked_records: parked.records,
            parked_disk_bytes: parked.bytes,
            parked_size_bytes: parts.parked.limit,
            parked_latest: parts.parked.latest(),
            blob_store: uploader.url().map(ToString::to_string),
            blob_store_error: uploader.trouble(),
            stored_records: uploader.stored().records,
            stored_bytes: uploader.stored().bytes,
            staged_records: all_staged.records,
            staged_bytes: all_staged.bytes,
            staging_disk_bytes: staging.disk_bytes(),
            staging_size_bytes: staging.limit(),
            staging_error: staging.trouble(),
            resumable_uploads: parts.ingest.uploads.count(),
            unreplicated_bytes: exposure.bytes,
            unreplicated_seconds: exposure.age.as_millis() as f64 / 1000.0,
            ack: rules.limits.ack().to_owned(),
            replica_store: parts.replica.url().map(ToString::to_string),
            replica_error: replica.trouble,
            replica_bytes: replica.bytes,
            replica_written_bytes: replica.written_bytes,
            rescuing: rescues.log.into_iter().collect(),
            rescue_error: rescues.trouble,
            rescued_records: rescues.delivered.records,
            rescue_lost_records: rescues.lost,
            delivery: parts.delivery.to_owned(),
            forward_rate: parts.forwarder.pacer().rate(),
            producers: parts.forwarder.producers() as u64,
            idempotency_keys: status.keys,
            idempotency_since: status.keys_forgotten_until,
            damaged_records: status.damaged_records,
            damaged_slots: status.damaged_slots,
            unsafe_shutdown: status.unsafe_shutdown,
            protocols,
            lanes: lanes.collect(),
        };
        lock(&self.trend).forecast(&mut report, matches!(not_ready, Some(Refusal::LogFull)));
        lock(&self.timeline).date_errors(&mut report);
        report
    }
}

fn protocol_reports(parts: &Parts) -> Vec<ProtocolReport> {
    let report = |via: Via| {
        let listener = match via {
            Via::Http => Some(&parts.http_listener),
            Via::Grpc => None,
            Via::Mqtt => Some(parts.mqtt_listener.as_ref()?),
        };
        let tally = parts.ingest.tally(via);
        Some(ProtocolReport {
            protocol: via.name().to_owned(),
            connections: listener.map(|it| it.connections()),
            accepted_records: tally.counted(Count::Records),
            accepted_bytes: tally.counted(Count::Bytes),
            refused_requests: tally.refusals().iter().sum(),
        })
    };
    Via::ALL.into_iter().filter_map(report).collect()
}

fn lane_report(
    lane: &pmlog::LaneStatus,
    staged: Tally,
    control: &Control,
    uploader: &Uploader,
) -> LaneReport {
    let condition = control.condition();
    let send_status = condition.send_status;
    let limited_by = send_status.limit.filter(|_| lane.backlog.records > 0 && !control.is_paused());
    let store_error = uploader.trouble().filter(|_| limited_by == Some(Limit::Store));
    LaneReport {
        topic: lane.name.clone(),
        redirected_to: control.redirect(),
        spilled_bytes: lane.spilled.bytes,
        state: match (control.is_paused(), lane.backlog.records) {
            (true, _) => LaneState::Paused,
            (false, 0) => LaneState::Idle,
            _ if store_error.is_some() && uploader.url().is_none() => LaneState::Held,
            (false, _) => condition.state,
        },
        kafka_up: condition.is_kafka_up(),
        backlog_age_seconds: control.backlog_age(lane.backlog.records > 0).as_secs_f64(),
        last_error_time: store_error.as_ref().map(|_| unix_millis()).or(condition.last_error_time),
        rewind_records: control.rewind_records(lane.passed),
        last_error: store_error.or(condition.last_error),
        backlog_records: lane.backlog.records,
        backlog_bytes: backlog_bytes(lane.backlog, staged),
        passed_records: lane.passed.records,
        passed_bytes: lane.passed.bytes,
        producer_restarts: condition.producer_restarts,
        limited_by,
        limiting_partition: limited_by.and(send_status.partition).map(|number| number as u64),
        in_flight_bytes: send_status.in_flight_bytes as u64,
        round_trip_ms: send_status.round_trip.map(|time| time.as_micros() as f64 / 1000.0),
    }
}
