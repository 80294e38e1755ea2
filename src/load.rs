//! `pmgate load`.

use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use clap::value_parser;
use gateway::settings::{InvalidValue, parse};
use indicatif::ProgressBar;
use serde_json::{Value, json};
use tokio::time::{Instant, interval_at, sleep};

use crate::fleet::{AccessFlags, Fleet, Plan, Tally, Target};

const PERCENTILES: [(&str, f64); 5] =
    [("p50", 50.0), ("p90", 90.0), ("p99", 99.0), ("p999", 99.9), ("max", 100.0)];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The gateway. With a path, blobs go to that path or MQTT topic, and {vehicle} in it is replaced
    #[arg(long)]
    url: Target,
    /// How many vehicles take turns
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u64).range(1..))]
    vehicles: u64,
    /// The size of each blob, which is random bytes
    #[arg(long, default_value = "240KiB", value_parser = blob_size)]
    size: u64,
    /// Posts this file as every blob
    #[arg(long, value_name = "FILE", conflicts_with = "size")]
    payload: Option<PathBuf>,
    /// How many connections send at once
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u64).range(1..=100_000))]
    connections: u64,
    /// How many blobs each connection has under way, over MQTT
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u16).range(1..=4096))]
    in_flight: u16,
    /// Blobs a second, as in 500 or 500/s; latency then counts from when each was due [default: as fast as answered]
    #[arg(long, value_parser = rate)]
    rate: Option<f64>,
    /// How long to run
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse::duration)]
    duration: Duration,
    /// Stops early after this many blobs
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Sends each blob with an Idempotency-Key of its own
    #[arg(long)]
    idempotency_keys: bool,
    #[command(flatten)]
    access: AccessFlags,
    /// Prints the result as JSON
    #[arg(long)]
    json: bool,
}

fn blob_size(text: &str) -> Result<u64, InvalidValue> {
    let size = Some(parse::size(text)?).filter(|size| (1..=1 << 30).contains(size));
    size.ok_or_else(|| InvalidValue::new("is not from 1 byte to 1GiB"))
}

fn rate(text: &str) -> Result<f64, InvalidValue> {
    let rate = text.trim().trim_end_matches("/s").trim().parse().ok();
    rate.filter(|rate| (0.001..=1e9).contains(rate))
        .ok_or_else(|| InvalidValue::new("is not a rate such as 500 or 500/s"))
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let content = match &args.payload {
        Some(path) => {
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?.into()
        }
        None => Plan::random_content(args.size as usize),
    };
    ensure!(!content.is_empty(), "the payload is empty, and a blob has at least 1 byte");
    let Args { url: target, vehicles, connections, rate, count, .. } = args;
    let access = args.access.access(&target)?;
    ensure!(args.in_flight == 1 || access.is_mqtt(), "--in-flight needs --mqtt");
    ensure!(
        args.in_flight == 1 || access.is_pipelined(),
        "a visit has one blob, so no --in-flight"
    );
    let plan = Plan {
        vehicles: if access.binds_connections() { vehicles.min(connections) } else { vehicles },
        in_flight: args.in_flight.into(),
        access,
        target,
        connections,
        rate,
        count,
        content,
        stamped: args.payload.is_none(),
        key_prefix: args.idempotency_keys.then(|| fastrand::u64(..)),
    };

    let start = Instant::now();
    let (total, timeline) = watch(&Fleet::start([plan]), args.duration).await?;
    let seconds = start.elapsed().as_secs_f64();
    if args.json {
        print_json(&total, seconds, &timeline)
    } else {
        print_text(&total, seconds)
    }
    if total.accepted == 0 {
        bail!("no blob was accepted: {}", total.last_problem.as_deref().unwrap_or("none was sent"));
    }
    Ok(())
}

/// Shows a line of progress each second until the fleet is done. Returns the total, and each second.
async fn watch(fleet: &Fleet, duration: Duration) -> anyhow::Result<(Tally, Vec<Value>)> {
    const SECOND: Duration = Duration::from_secs(1);
    let start = Instant::now();
    let line = ProgressBar::new_spinner();
    let mut total = Tally::default();
    let mut ticks = interval_at(start + SECOND, SECOND);
    let interrupted = crate::interruption()?;
    let mut finished = pin!(async {
        tokio::select! {
            () = fleet.finished() => {}
            () = sleep(duration) => {}
            () = interrupted => {}
        }
        fleet.stop();
        fleet.finished().await;
    });
    let mut timeline = Vec::new();
    loop {
        let is_over = tokio::select! {
            () = &mut finished => true,
            _ = ticks.tick() => false,
        };
        let second = fleet.take_tally();
        total.add(&second);
        timeline.push(json!({
            "second": timeline.len() + 1,
            "accepted": second.accepted,
            "bytes": second.bytes,
            "not_accepted": second.not_accepted(),
            "p50_ms": second.latency(50.0),
            "p99_ms": second.latency(99.0),
        }));
        if is_over {
            line.finish_and_clear();
            return Ok((total, timeline));
        }
        let text = format!(
            "{:>4} s {:>8} blobs/s {:>9}/s   p50 {:.2} ms   p99 {:.2} ms   {} not accepted",
            start.elapsed().as_secs(),
            second.accepted,
            ByteSize(second.bytes).display().si().to_string(),
            second.latency(50.0),
            second.latency(99.0),
            second.not_accepted(),
        );
        if line.is_hidden() { eprintln!("{text}") } else { line.set_message(text) }
    }
}

fn print_text(total: &Tally, seconds: f64) {
    let blobs = total.accepted;
    let bytes = ByteSize((total.bytes as f64 / seconds) as u64).display().si();
    println!(
        "accepted    {blobs} blobs in {seconds:.1} s: {:.0} blobs/s, {bytes}/s",
        blobs as f64 / seconds
    );
    let latencies =
        PERCENTILES.map(|(name, percentile)| format!("{name} {:.2}", total.latency(percentile)));
    println!("latency, ms {}", latencies.join("   "));
    let Tally { connections, resumed_sessions, .. } = total;
    println!("connections {connections}, of which {resumed_sessions} resumed a TLS session");
    for (status, count) in &total.refused {
        println!("refused     {count} with {status}");
    }
    if total.unanswered > 0 {
        println!("unanswered  {}", total.unanswered);
    }
    if let Some(problem) = &total.last_problem {
        println!("last error  {problem}");
    }
}

fn print_json(total: &Tally, seconds: f64, timeline: &[Value]) {
    let latencies =
        PERCENTILES.map(|(name, percentile)| (name.to_owned(), json!(total.latency(percentile))));
    let result = json!({
        "seconds": seconds,
        "accepted": total.accepted,
        "accepted_bytes": total.bytes,
        "blobs_per_second": total.accepted as f64 / seconds,
        "refused": total.refused,
        "unanswered": total.unanswered,
        "connections": total.connections,
        "resumed_sessions": total.resumed_sessions,
        "last_error": total.last_problem,
        "latency_ms": serde_json::Map::from_iter(latencies),
        "timeline": timeline,
    });
    println!("{result}");
}
