//! `pmgate consume`: lists a topic's blobs, or writes them to files.

mod blob;
mod files;
mod seen;
mod topic;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::ensure;
use bytesize::ByteSize;
use gateway::counted;
use serde_json::json;

use crate::config::Flags;
pub(crate) use blob::Blob;
pub(crate) use files::{Failure, Files};
use seen::{Mark, Seen};
use topic::Topic;
pub(crate) use topic::consumer;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Only this vehicle's blobs
    #[arg(long, value_name = "ID")]
    vehicle: Option<String>,
    /// Only blobs accepted since then: 10min, or a time such as 2026-03-01T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = crate::times::parse)]
    since: Option<u64>,
    /// Writes each blob to DIR/VEHICLE/ID-FILENAME, fetching and checking those in the store
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Waits for more at the topic's end
    #[arg(long)]
    follow: bool,
    /// Prints a line of JSON for each blob
    #[arg(long)]
    json: bool,
    #[command(
        flatten,
        next_help_heading = "Settings of `serve`, of which those of Kafka and the store count"
    )]
    flags: Flags,
}

#[derive(Default)]
struct Counts {
    blobs: u64,
    bytes: u64,
    repeats: u64,
    failures: u64,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let settings = args.flags.resolve()?;
    let connector = gateway::Connector::start(settings.kafka());
    let topic = Topic::open(connector, settings.topic(), args.since, args.follow)?;
    // Closing a consumer waits for its brokers.
    let mut topic = std::mem::ManuallyDrop::new(topic);
    let files =
        args.out.as_deref().map(|out| Files::new(out, settings.blob_store())).transpose()?;
    let mut counts = Counts::default();
    tokio::select! {
        outcome = read(&args, &mut topic, files, &mut counts) => outcome?,
        () = crate::interruption()? => ensure!(args.follow, "interrupted"),
    }
    let Counts { blobs, bytes, repeats, failures } = counts;
    let (blobs, repeats) = (counted(blobs, "blob"), counted(repeats, "repeat"));
    tracing::info!("consumed {blobs}, {}, and dropped {repeats}", ByteSize(bytes));
    ensure!(failures == 0, "{} could not be read", counted(failures, "blob"));
    Ok(())
}

async fn read(
    args: &Args,
    topic: &mut Topic,
    mut files: Option<Files>,
    counts: &mut Counts,
) -> anyhow::Result<()> {
    let mut seen = Seen::default();
    let mut busy_until = Instant::now();
    while !topic.has_ended() {
        // So that a signal is heard.
        tokio::task::yield_now().await;
        topic.check_silence(busy_until)?;
        let Some(record) = topic.poll()? else { continue };
        let is_wanted = |blob: &Blob<'_>| {
            args.vehicle.as_ref().is_none_or(|it| *it == blob.vehicle)
                && args.since.is_none_or(|since| blob.time >= since)
        };
        let outcome = async {
            let Some(blob) = Some(Blob::of(&record).map_err(Failure::Fetch)?).filter(is_wanted)
            else {
                return Ok(());
            };
            let mark = Mark::of(&blob);
            if seen.has(mark) {
                counts.repeats += 1;
                return Ok(());
            }
            let file = match &mut files {
                Some(files) => Some(files.write(&blob).await?),
                None => None,
            };
            print(&blob, file.as_deref(), args.json);
            seen.add(mark);
            counts.blobs += 1;
            counts.bytes += blob.size();
            Ok(())
        };
        match outcome.await {
            Ok(()) => {}
            Err(Failure::Write(error)) => return Err(error),
            Err(Failure::Fetch(error)) => {
                tracing::error!("{error:#}");
                counts.failures += 1;
            }
        }
        busy_until = Instant::now();
    }
    Ok(())
}

fn print(blob: &Blob<'_>, file: Option<&Path>, as_json: bool) {
    let Blob { id, vehicle, stream, time, filename, partition, offset, .. } = blob;
    let file = file.map(|path| path.display().to_string());
    if as_json {
        let line = json!({
            "id": id, "vehicle": vehicle, "stream": stream, "time": time, "bytes": blob.size(),
            "filename": filename, "uri": blob.uri(), "file": file, "partition": partition, "offset": offset,
        });
        return println!("{line}");
    }
    let size = ByteSize(blob.size()).to_string();
    let place = file.as_deref().or(blob.uri());
    let fields =
        [Some(&id[..]), Some(vehicle), stream.as_deref(), Some(&size), filename.as_deref(), place];
    let fields =
        Vec::from_iter(fields.into_iter().flatten().map(|it| it.escape_debug().to_string()));
    println!("{}  {}", crate::times::show(*time), fields.join("  "));
}
