//! `pmgate demo`: a fleet posts, Kafka goes away and returns, a logger sends a large file,
//! and every blob is checked.

mod check;
mod cluster;
mod large_file;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use gateway::settings::{Settings, parse};
use gateway::{Connector, Gateway, Report, Sockets};
use tokio::time::{Instant, sleep_until};

use crate::fleet::{Access, Fleet, Plan, Tally};
use cluster::Cluster;

const BLOB_BYTES: usize = 240 << 10;
const VEHICLES: u64 = 300;
const BLOBS_A_SECOND: u64 = 100;
/// The story, in rows of the table.
const ROW: Duration = Duration::from_millis(500);
const OUTAGE: std::ops::Range<u32> = 4..12;
const POSTING_ROWS: u32 = 18;
const MOST_ROWS: u32 = 120;
const BLOBS: u64 = BLOBS_A_SECOND * POSTING_ROWS as u64 / 2;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Uses these brokers, where it makes a topic and deletes it again [default: an embedded broker]
    #[arg(long, value_name = "LIST", value_parser = parse::brokers)]
    brokers: Option<String>,
    /// A librdkafka property, as for `serve`; repeatable
    #[arg(short = 'X', value_name = "KEY=VALUE")]
    kafka: Vec<String>,
    /// As for `serve`. The log is made in $TMPDIR, and removed
    #[arg(long, default_value = "auto")]
    media: String,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let interrupted = crate::interruption()?;
    let folder = tempfile::Builder::new()
        .prefix("pmgate-demo-")
        .tempdir()
        .context("cannot make a folder")?;
    let cluster = Cluster::new(args.brokers)?;
    let store = std::path::absolute(folder.path().join("store"))?;
    let store =
        url::Url::from_file_path(store).map_err(|()| anyhow::anyhow!("$TMPDIR is no folder"))?;
    let mut flags = vec![
        format!("--state-dir={}", folder.path().display()),
        format!("--blob-store={store}"),
        format!("--media={}", args.media),
        format!("--brokers={}", cluster.brokers),
        format!("--topic={}", cluster.topic),
    ];
    flags.extend(
        [
            "--log-size=256MiB",
            "--ack-timeout=50s",
            "--listen=127.0.0.1:0",
            "--mqtt-listen=127.0.0.1:0",
            "--admin-listen=127.0.0.1:0",
        ]
        .map(String::from),
    );
    flags.extend(args.kafka.iter().map(|property| format!("-X{property}")));
    let settings = Settings::from_flags(&flags)?;
    let connector = Connector::start(settings.kafka());
    connector.tokens.wait()?;

    cluster.create_topic(&connector).await?;
    let outcome = async {
        let gateway = Gateway::start(settings, Sockets::default())?;
        let outcome = tokio::select! {
            outcome = show(&gateway, &cluster, &connector, folder.path()) => outcome,
            () = interrupted => Err(anyhow::anyhow!("interrupted")),
        };
        gateway.stop().await?;
        outcome
    }
    .await;
    let deleted = cluster.delete_topic(&connector).await;
    outcome.and(deleted)
}

async fn show(
    gateway: &Gateway,
    cluster: &Cluster,
    connector: &Connector,
    folder: &Path,
) -> anyhow::Result<()> {
    let Report { media, media_method, durable, log_bytes, .. } = gateway.report();
    let survives = if durable { "a power cut" } else { "a crash, but not a power cut" };
    println!(
        "Log    {} on media `{media}` ({media_method}); survives {survives}",
        ByteSize(log_bytes)
    );
    println!("Kafka  {}", cluster.describe());
    println!(
        "Fleet  {VEHICLES} vehicles, half on HTTP and half on MQTT, sending {BLOBS_A_SECOND} blobs of 240 KiB a second\n"
    );

    let plan = Plan {
        target: gateway.url().parse()?,
        access: Access::default(),
        vehicles: VEHICLES,
        connections: 10,
        in_flight: 1,
        rate: Some(BLOBS_A_SECOND as f64),
        count: Some(BLOBS),
        content: Plan::random_content(BLOB_BYTES),
        stamped: true,
        key_prefix: None,
    };
    let over_mqtt = Plan {
        target: gateway.mqtt_url().context("MQTT is off")?.parse()?,
        access: Access::anonymous_mqtt(),
        ..plan.clone()
    };
    let fleet = Fleet::start([plan.clone(), over_mqtt]);
    let played = play(gateway, cluster, &fleet).await;
    fleet.stop();
    let [with_kafka, without] = played?;

    let accepted = gateway.report().protocols.into_iter().filter(|it| it.accepted_records > 0);
    let shares =
        accepted.map(|it| format!("{} over {}", it.accepted_records, it.protocol.to_uppercase()));
    println!("\nThe gateway took {}.", Vec::from_iter(shares).join(" and "));
    println!("Reading every blob back from Kafka ...");
    let repeats = check::read_back(connector, cluster, &plan, BLOBS)?;
    large_file::show(&gateway.url(), connector, &cluster.topic, &folder.join("files")).await?;
    println!("\nAcknowledged with Kafka up in    {}", latencies(&with_kafka));
    println!("Acknowledged with Kafka away in  {}", latencies(&without));
    println!(
        "OK: all {BLOBS} blobs ({}) are in Kafka byte for byte, under their vehicles and in order; \
         {repeats} came twice.",
        ByteSize(BLOBS * BLOB_BYTES as u64).display().si(),
    );
    Ok(())
}

/// Prints a row for each moment until all is delivered. Returns the fleet's tallies for the time
/// with Kafka and for the time without.
async fn play(gateway: &Gateway, cluster: &Cluster, fleet: &Fleet) -> anyhow::Result<[Tally; 2]> {
    println!("  time  Kafka  acknowledged  median, ms  in Kafka  backlog");
    let start = Instant::now();
    let mut tallies = <[Tally; 2]>::default();
    for row in 0..MOST_ROWS {
        if row == OUTAGE.start {
            println!(
                "-- {} Blobs are still acknowledged, and wait in the log.",
                cluster.describe_outage()
            );
            cluster.set_away(gateway, true)?;
        } else if row == OUTAGE.end {
            println!("-- Kafka returns, and the backlog drains.");
            cluster.set_away(gateway, false)?;
        }
        sleep_until(start + ROW * (row + 1)).await;

        let tally = fleet.take_tally();
        let report = gateway.report();
        let away = OUTAGE.contains(&row);
        ensure!(
            tally.not_accepted() == 0,
            "a blob was refused: {}",
            tally.last_problem.unwrap_or_default()
        );
        tallies[usize::from(away)].add(&tally);
        let acknowledged: u64 = tallies.iter().map(|tally| tally.accepted).sum();
        println!(
            "{:>4.1} s  {:<5}  {acknowledged:>12}  {:>10}  {:>8}  {:>7} {}",
            start.elapsed().as_secs_f64(),
            if away { "AWAY" } else { "up" },
            if tally.accepted > 0 { format!("{:.1}", tally.latency(50.0)) } else { "-".into() },
            report.lanes.iter().map(|lane| lane.passed_records).sum::<u64>(),
            report.backlog_records,
            "█".repeat(report.backlog_records.min(BLOBS / 2) as usize / 15),
        );
        if acknowledged == BLOBS && report.backlog_records == 0 {
            return Ok(tallies);
        }
    }
    let error = gateway.report().lanes.into_iter().find_map(|lane| lane.last_error);
    bail!(
        "the backlog did not drain in time: {}",
        error.as_deref().unwrap_or("the disk or Kafka is slow")
    )
}

fn latencies(tally: &Tally) -> String {
    format!("{:.1} ms at the median, {:.1} ms at p99", tally.latency(50.0), tally.latency(99.0))
}
