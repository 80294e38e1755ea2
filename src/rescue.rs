//! `pmgate rescue`.

use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::ensure;
use bytesize::ByteSize;
use gateway::{ReplicaReport, Rescue, RescueReport, counted};
use serde_json::json;
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;

use crate::config::Flags;
use crate::{table, times};

/// Three heartbeats.
const SILENCE: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The log to deliver. Without one, the logs in the store are listed
    #[arg(value_parser = Rescue::parse_log_id, group = "logs")]
    log_id: Option<String>,
    /// Hands its parked blobs to the gateway with this log, which parks them within a minute
    #[arg(long, value_name = "LOG_ID", value_parser = Rescue::parse_log_id, requires = "logs")]
    parked_to: Option<String>,
    /// Delivers every log that has blobs and gives no sign of life within 15s. Fails if one of those keeps a blob
    #[arg(long, group = "logs", conflicts_with = "json")]
    all: bool,
    /// Prints JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let rescue = Rescue::new(&args.flags.resolve()?)?;
    if let Some(log) = &args.log_id {
        return deliver(&rescue, log, args, &stop_on_interruption()?);
    }
    if args.all {
        return deliver_all(&rescue, args);
    }
    let logs = rescue.list()?;
    // Only now, or a connection that breaks could end it.
    sigpipe::reset();
    if args.json {
        println!("{:#}", json!({ "logs": logs }));
    } else {
        print(logs);
    }
    Ok(())
}

fn print(logs: Vec<ReplicaReport>) {
    if logs.is_empty() {
        println!("The store has no log.");
    }
    let rows = logs.into_iter().map(|log| {
        let seen = log.last_seen.map(|time| {
            let since = SystemTime::now().duration_since(UNIX_EPOCH + Duration::from_millis(time));
            let since = Duration::from_secs(since.unwrap_or_default().as_secs());
            format!("{} ({} ago)", times::show(time), humantime::format_duration(since))
        });
        [
            log.log_id,
            log.host.unwrap_or_default(),
            seen.unwrap_or_else(|| "unknown".to_owned()),
            log.backlog_records.to_string(),
            ByteSize(log.backlog_bytes).to_string(),
            log.parked_records.to_string(),
            log.rescuer.unwrap_or_default(),
        ]
    });
    table::print(["LOG", "HOST", "LAST SEEN", "BLOBS", "SIZE", "PARKED", "CLAIMED BY"], rows);
}

fn deliver_all(rescue: &Rescue, args: &Args) -> anyhow::Result<()> {
    let has_blobs = |log: &ReplicaReport| log.backlog_records + log.parked_records > 0;
    let before = rescue.list()?;
    if !before.iter().any(has_blobs) {
        println!("The store has no blob to deliver.");
        return Ok(());
    }
    thread::sleep(SILENCE);
    let is_silent = |log: &ReplicaReport| {
        before.iter().any(|it| it.log_id == log.log_id && it.last_seen == log.last_seen)
    };
    let stop = stop_on_interruption()?;
    let mut problems = Vec::new();
    for log in rescue.list()?.iter().filter(|log| has_blobs(log) && is_silent(log)) {
        ensure!(!stop.is_cancelled(), "stopped before the end. Another rescue goes on from here");
        if let Err(error) = deliver(rescue, &log.log_id, args, &stop) {
            problems.push(format!("the log {}: {error:#}", log.log_id));
        }
    }
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    Ok(())
}

fn stop_on_interruption() -> anyhow::Result<CancellationToken> {
    let runtime = Runtime::new()?;
    let stop = CancellationToken::new();
    let interrupted = runtime.block_on(async { crate::interruption() })?;
    let on_interruption = stop.clone();
    thread::spawn(move || {
        runtime.block_on(interrupted);
        on_interruption.cancel();
    });
    Ok(stop)
}

fn deliver(
    rescue: &Rescue,
    log: &str,
    args: &Args,
    stop: &CancellationToken,
) -> anyhow::Result<()> {
    let report = rescue.deliver(log, args.parked_to.as_deref(), stop)?;
    let RescueReport { delivered_records, lost_records, parked_records, .. } = report;
    if args.json {
        println!("{:#}", json!(report));
    } else {
        println!(
            "Delivered {}, {}, of the log {log}.",
            counted(delivered_records, "blob"),
            ByteSize(report.delivered_bytes)
        );
    }
    ensure!(report.is_finished, "stopped before the end. Another rescue goes on from here");
    let lost = (lost_records > 0).then(|| {
        format!("found {} missing or damaged in the store", counted(lost_records, "blob"))
    });
    let parked = (parked_records > 0).then(|| {
        format!(
            "the store still has {}, which --parked-to hands to a running gateway",
            counted(parked_records, "parked blob")
        )
    });
    let problems = Vec::from_iter(lost.into_iter().chain(parked));
    ensure!(problems.is_empty(), "{}. All others are delivered", problems.join(", and "));
    Ok(())
}
