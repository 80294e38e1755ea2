//! `pmgate drain`.

use anyhow::Context;
use gateway::Report;
use indicatif::ProgressBar;
use serde_json::Value;
use ureq::http::StatusCode;

use crate::admin_client::AdminClient;
use crate::status::headline;

pub(crate) fn run(admin: &AdminClient) -> anyhow::Result<()> {
    let (line, mut answer) =
        (ProgressBar::new_spinner(), admin.exchange("POST", "/v1/drain", Value::Null)?);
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
        answer = admin.exchange("POST", "/v1/drain", Value::Null).context(
            "the gateway went away before its drain was over; once it is back, order it again",
        )?;
    };
    line.finish_and_clear();
    if admin.json {
        println!("{:#}", serde_json::to_value(&report)?);
        return Ok(());
    }
    println!("Drained: the backlog is in Kafka, and the gateway exits.");
    if report.parked_records > 0 {
        println!("{} parked blobs remain in its state directory.", report.parked_records);
    }
    Ok(())
}
