//! `pmgate status`.

use std::time::Duration;

use bytesize::ByteSize;
use gateway::{LaneReport, Limit, ParkedReport, ProtocolReport, Report, counted};
use serde_json::Value;

use crate::admin_client::AdminClient;
use crate::times;

pub(crate) fn run(admin: &AdminClient) -> anyhow::Result<()> {
    let status: Value = admin.json("GET", "/v1/status", Value::Null)?;
    if admin.json {
        println!("{status:#}");
        return Ok(());
    }
    let report: Report = serde_json::from_value(status)?;
    let survives =
        if report.durable { "durable" } else { "NOT DURABLE: it does not survive a power cut" };
    println!("{}\n", headline(&report));
    println!("media    {} ({}), {survives}", report.media, report.media_method);
    println!(
        "in       {}, on {}",
        rate(report.in_bytes_per_second),
        counted(report.connections, "connection")
    );
    println!(
        "         {} accepted and {} refused since the start",
        counted(report.accepted_records, "blob"),
        counted(report.refused_requests, "request")
    );
    for protocol in
        report.protocols.iter().filter(|it| it.accepted_records + it.refused_requests > 0)
    {
        let ProtocolReport { protocol, accepted_records, refused_requests, .. } = protocol;
        println!("         {protocol}: {accepted_records} accepted, {refused_requests} refused");
    }
    let limit = report
        .forward_rate
        .map(|limit| format!(", limited to {}", rate(limit)))
        .unwrap_or_default();
    println!("out      {}, {}{limit}", rate(report.out_bytes_per_second), report.delivery);
    println!("ring     {}", fill(report.ring_used_bytes, report.ring_bytes));
    if !report.priority_streams.is_empty() {
        let reserve = ByteSize(report.priority_reserve_bytes);
        println!("         {reserve} of it is for {}", report.priority_streams.join(", "));
    }
    println!("spill    {}", fill(report.spill_disk_bytes, report.spill_size_bytes));
    if report.blob_store.is_some() || report.staging_disk_bytes > 0 {
        println!(
            "staging  {} and {}, {}",
            counted(report.staged_records, "blob"),
            counted(report.resumable_uploads, "unfinished upload"),
            fill(report.staging_disk_bytes, report.staging_size_bytes)
        );
    }
    if let Some(url) = &report.blob_store {
        let blobs = counted(report.stored_records, "blob");
        let bytes = ByteSize(report.stored_bytes);
        println!("store    {url}, which has taken {blobs}, {bytes}, since the start");
    }
    print_replica(&report);
    println!(
        "parked   {}, {}",
        counted(report.parked_records, "blob"),
        fill(report.parked_disk_bytes, report.parked_size_bytes)
    );
    for ParkedReport { id, topic, reason, .. } in &report.parked_latest {
        println!("         {id} of {topic}: {reason}");
    }
    let damage = (report.damaged_records > 0)
        .then(|| format!("the log has lost {} to damage", counted(report.damaged_records, "blob")));
    let unsafe_shutdown =
        report.unsafe_shutdown.then(|| "the memory reported an unsafe shutdown".to_owned());
    let restart = (!report.restart_needed.is_empty())
        .then(|| format!("the change of {} needs a restart", report.restart_needed.join(", ")));
    for warning in [
        report.log_error,
        damage,
        unsafe_shutdown,
        report.spill_error,
        report.staging_error,
        report.blob_store_error,
        report.replica_error,
        report.rescue_error,
        report.reload_error,
        restart,
        report.access_log_error,
        report.kafka_token_error,
        report.jwks_error,
    ]
    .into_iter()
    .flatten()
    {
        println!("WARNING  {warning}");
    }
    println!();
    report.lanes.iter().for_each(print_lane);
    Ok(())
}

fn print_replica(report: &Report) {
    let exposed = match report.unreplicated_bytes {
        0 => "nothing is only on this machine".to_owned(),
        bytes => {
            let age = roughly(report.unreplicated_seconds as u64);
            format!("{} is only on this machine, the oldest for {age}", ByteSize(bytes))
        }
    };
    match &report.replica_store {
        Some(url) => println!("replica  {} in {url}; {exposed}", ByteSize(report.replica_bytes)),
        None => println!("replica  none; {exposed}"),
    }
    for log in &report.rescuing {
        println!("         rescuing the log {log}");
    }
    if report.rescued_records + report.rescue_lost_records > 0 {
        let (rescued, lost) = (counted(report.rescued_records, "blob"), report.rescue_lost_records);
        println!("         {rescued} of other logs rescued, {lost} found lost");
    }
}

/// Whether it accepts, what it holds, and where that is heading.
pub(crate) fn headline(report: &Report) -> String {
    let state = match &report.not_ready {
        _ if report.draining => "Draining".to_owned(),
        Some(why) => format!("NOT READY: {why}"),
        None => "Ready".to_owned(),
    };
    let outlook = match (report.seconds_until_full, report.seconds_until_drained) {
        (_, Some(seconds)) => format!(", drained in {}", roughly(seconds)),
        (Some(seconds @ 1..), _) => format!(", FULL IN {}", roughly(seconds)),
        _ => String::new(),
    };
    format!(
        "{state}. Backlog {}, {}{outlook}",
        counted(report.backlog_records, "blob"),
        ByteSize(report.backlog_bytes)
    )
}

pub(crate) fn print_lane(lane: &LaneReport) {
    let to =
        lane.redirected_to.as_ref().map(|to| format!(" (redirected to {to})")).unwrap_or_default();
    let age = (lane.backlog_records > 0)
        .then(|| format!(", oldest {}", roughly(lane.backlog_age_seconds as u64)));
    let state = lane.state.name();
    let bytes = ByteSize(lane.backlog_bytes);
    println!(
        "{}{to}: {state}, backlog {}, {bytes}{}",
        lane.topic,
        counted(lane.backlog_records, "blob"),
        age.unwrap_or_default()
    );
    if let Some(limit) = lane.limited_by {
        let cause = match (limit, lane.limiting_partition) {
            (Limit::Pace, _) => "the pace".to_owned(),
            (Limit::Quota, _) => "a broker's quota".to_owned(),
            (Limit::Link, _) => "the link".to_owned(),
            (Limit::Partition, Some(number)) => format!("partition {number}"),
            (Limit::Partition, None) => "a partition".to_owned(),
            (Limit::Store, _) => "the blob store".to_owned(),
        };
        let delay = lane.round_trip_ms.map(|millis| format!(", round trip {millis:.0} ms"));
        let in_flight = ByteSize(lane.in_flight_bytes);
        println!("  limited by {cause}: {in_flight} in flight{}", delay.unwrap_or_default());
    }
    if lane.rewind_records > 0 {
        println!(
            "  a rewind is unfinished, with {} still to send again",
            counted(lane.rewind_records, "blob")
        );
    }
    if let Some(error) = &lane.last_error {
        let time = lane.last_error_time.map(|time| format!(" (at {})", times::show(time)));
        println!("  last error: {error}{}", time.unwrap_or_default());
    }
}

pub(crate) fn rate(bytes: u64) -> String {
    format!("{}/s", ByteSize(bytes).display().si())
}

fn fill(used: u64, size: u64) -> String {
    match (100 * u128::from(used)).checked_div(size.into()) {
        Some(percent) => format!("{} of {} ({percent}%)", ByteSize(used), ByteSize(size)),
        None if used > 0 => format!("off, with {} left", ByteSize(used)),
        None => "off".to_owned(),
    }
}

/// In its two largest units.
fn roughly(seconds: u64) -> String {
    let exact = humantime::format_duration(Duration::from_secs(seconds)).to_string();
    Vec::from_iter(exact.split(' ').take(2)).join(" ")
}
