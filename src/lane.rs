//! `pmgate lane`.

use gateway::settings::parse;
use gateway::{Report, RewindReport, counted};
use serde_json::{Value, json};

use crate::admin_client::AdminClient;
use crate::{status, times};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    admin: AdminClient,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Shows each lane with its state and backlog
    List,
    /// Stops forwarding a topic until it is resumed or the gateway restarts
    Pause(Lane),
    /// Forwards a paused topic again
    Resume(Lane),
    /// Sends a lane's backlog and new blobs to another topic, across restarts too
    Redirect {
        #[command(flatten)]
        lane: Lane,
        /// The other topic. The lane's own ends the redirection
        #[arg(value_parser = parse::topic)]
        to: String,
    },
    /// Sends the delivered blobs that the ring still has again, in order and with their first ids
    Rewind {
        #[command(flatten)]
        lane: Lane,
        /// From the blobs accepted then: a time ago such as 10min, or an RFC 3339 time
        #[arg(long, value_name = "TIME", value_parser = times::parse)]
        since: u64,
    },
    /// Sets the rate of all lanes together, until a restart or a change of its setting
    Rate {
        /// As in 50MB/s, or none
        #[arg(value_parser = |text: &str| parse::byte_rate(text).map(Value::from))]
        rate: Value,
    },
    /// Lets a lane go on without spilled blobs that are missing. They are lost
    GiveUpSpill(Lane),
}

#[derive(clap::Args)]
struct Lane {
    /// The lane's topic
    #[arg(value_parser = parse::topic)]
    topic: String,
}

pub(crate) fn run(Args { admin, command }: Args) -> anyhow::Result<()> {
    let order = |lane: Lane, order, body| {
        admin.json("POST", &format!("/v1/lanes/{}/{order}", lane.topic), body)
    };
    let report: Report = match command {
        Command::List => admin.json("GET", "/v1/status", Value::Null),
        Command::Pause(lane) => order(lane, "pause", Value::Null),
        Command::Resume(lane) => order(lane, "resume", Value::Null),
        Command::Redirect { lane, to } => order(lane, "redirect", json!({ "topic": to })),
        Command::Rewind { lane, since } => return rewind(&admin, &lane.topic, since),
        Command::Rate { rate } => {
            admin.json("PUT", "/v1/forward-rate", json!({ "bytes_per_second": rate }))
        }
        Command::GiveUpSpill(lane) => order(lane, "give-up-spill", Value::Null),
    }?;
    if admin.json {
        println!("{:#}", json!({ "forward_rate": report.forward_rate, "lanes": report.lanes }));
        return Ok(());
    }
    let rate = report.forward_rate.map_or("none".into(), status::rate);
    println!("delivery {}, rate limit {rate}", report.delivery);
    report.lanes.iter().for_each(status::print_lane);
    Ok(())
}

fn rewind(admin: &AdminClient, topic: &str, since: u64) -> anyhow::Result<()> {
    let path = format!("/v1/lanes/{topic}/rewind");
    let answer = admin.search("POST", &path, json!({ "since": since }))?;
    let Some(RewindReport { records, from, reaches_back_to, .. }) = answer else { return Ok(()) };
    match from.map(times::show) {
        Some(from) => {
            println!("Sending {} of {topic} again, from {from} on.", counted(records, "blob"))
        }
        None => println!(
            "Nothing to send again: the ring has no delivered blob of {topic} since {}.",
            times::show(since)
        ),
    }
    if let Some(oldest) = reaches_back_to.filter(|&oldest| oldest > since) {
        println!("The ring reaches back to {}.", times::show(oldest));
    }
    Ok(())
}
