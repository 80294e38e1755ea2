//! `pmgate drain`.

use std::time::{Duration, Instant};

use anyhow::Context;
use gateway::{Report, counted};
use indicatif::ProgressBar;
use serde_json::Value;
use ureq::http::StatusCode;

use crate::admin_client::AdminClient;
use crate::status::headline;

const LONGEST_STOP: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Leave the gateway up and refusing once it is drained, for a supervisor that would restart it
    #[arg(long)]
    stay: bool,
    /// Fail if the gateway has parked blobs, before the order or at the end
    #[arg(long)]
    refuse_parked: bool,
    #[command(flatten)]
    admin: AdminClient,
}

pub(crate) fn run(Args { stay, refuse_parked, admin }: &Args) -> anyhow::Result<()> {
    let check_parked = |report: &Report, remedy: &str| {
        let parked = report.parked_records;
        anyhow::ensure!(
            !refuse_parked || parked == 0,
            "the gateway has {parked} parked blobs. {remedy}"
        );
        Ok(())
    };
    let before: Report = admin.json("GET", "/v1/status", Value::Null)?;
    check_parked(
        &before,
        "Replay, export or drop them with `pmgate parked`, and order the drain again",
    )?;
    let order = if *stay { "/v1/drain?stay=true" } else { "/v1/drain" };
    let line = ProgressBar::new_spinner();
    let mut answer = admin.exchange("POST", order, Value::Null)?;
    // The gateway takes a second over each answer but the last.
    let report = loop {
        let report: Report =
            serde_json::from_slice(&answer.1).context("the answer is not a gateway's")?;
        if answer.0 == StatusCode::OK {
            break report;
        }
        let stuck = report
            .lanes
            .iter()
            .find(|lane| lane.backlog_records > 0 && lane.state != gateway::LaneState::Forwarding);
        let stuck = stuck.map(|lane| format!("; {} is {}", lane.topic, lane.state.name()));
        let text = headline(&report) + &stuck.unwrap_or_default();
        if line.is_hidden() {
            eprintln!("{text}")
        } else {
            line.set_message(text)
        }
        answer = admin.exchange("POST", order, Value::Null).context(
            "the gateway went away before its drain was over; once it is back, order it again",
        )?;
    };
    // It closes this port last.
    let deadline = Instant::now() + LONGEST_STOP;
    while !stay && Instant::now() < deadline && admin.call("GET", "/healthz", Value::Null).is_ok() {
        std::thread::sleep(Duration::from_millis(100));
    }
    line.finish_and_clear();
    anyhow::ensure!(
        Instant::now() < deadline,
        "the backlog is empty, but the gateway has not stopped"
    );
    if admin.json {
        println!("{:#}", serde_json::to_value(&report)?);
    } else {
        print(&report, *stay);
    }
    let lost = report.damaged_records.saturating_sub(before.damaged_records);
    anyhow::ensure!(lost == 0, "the drain found damage, and lost {} to it", counted(lost, "blob"));
    anyhow::ensure!(
        report.log_error.is_none(),
        "Kafka has every acknowledged blob, but the log's disk has failed and could not record \
         that. A start on this log may send some again"
    );
    check_parked(&report, "Kafka refused them during the drain. A replay needs a restart")
}

fn print(report: &Report, stays: bool) {
    let state = if stays { "accepts nothing more" } else { "has stopped" };
    println!("Drained: the backlog is empty, and the gateway {state}.");
    if report.parked_records > 0 {
        println!(
            "Its state directory still has {}.",
            counted(report.parked_records, "parked blob")
        );
    }
    if report.damaged_records > 0 {
        println!(
            "This log has lost {} to damage; see damaged/ in its state directory.",
            counted(report.damaged_records, "blob")
        );
    }
}
