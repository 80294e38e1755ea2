//! The demo's logger: it uploads a large file by tus, over a link that keeps breaking.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use base64::prelude::*;
use bytesize::ByteSize;
use gateway::Connector;
use rdkafka::consumer::Consumer;
use rdkafka::{Offset, TopicPartitionList};
use ureq::http::Response;
use ureq::{Agent, Body};

use crate::consume::{self, Blob, Failure, Files};

const SIZE: usize = 50_000_000;
/// The link breaks when so many percent have been sent.
const BREAKS: [usize; 2] = [40, 90];
const NAME: &str = "00000001.mf4";
const VERSION: (&str, &str) = ("Tus-Resumable", "1.0.0");
const OF_BYTES: &str = "application/offset+octet-stream";
const TIMEOUT: Duration = Duration::from_secs(60);

/// Where the file's record is in Kafka.
struct KafkaLocation {
    partition: i32,
    offset: i64,
}

fn header<T: std::str::FromStr>(answer: &Response<Body>, name: &str) -> anyhow::Result<T> {
    let value = answer.headers().get(name).and_then(|it| it.to_str().ok()?.parse().ok());
    value.with_context(|| format!("the gateway's answer {} has no {name}", answer.status()))
}

pub(super) async fn show(
    url: &str,
    connector: &Connector,
    topic: &str,
    out: &Path,
) -> anyhow::Result<()> {
    let mut file = vec![0; SIZE];
    fastrand::fill(&mut file);
    let size = ByteSize(SIZE as u64).display().si();
    println!("\nA logger sends {NAME}, {size}, as a resumable upload.");
    let KafkaLocation { partition, offset } = upload(url, &file)?;

    let consumer = consume::consumer(connector.clone())?;
    let mut place = TopicPartitionList::new();
    place.add_partition_offset(topic, partition, Offset::Offset(offset))?;
    consumer.assign(&place)?;
    let deadline = Instant::now() + TIMEOUT;
    let record = loop {
        match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(record)) => break record,
            _ => ensure!(Instant::now() < deadline, "cannot read the file's record"),
        }
    };
    let blob = Blob::of(&record)?;
    println!("-- Kafka has the reference {}", blob.uri().context("the file is not in the store")?);
    let path = match Files::new(out, None)?.write(&blob).await {
        Ok(path) => path,
        Err(Failure::Fetch(error) | Failure::Write(error)) => bail!(error),
    };
    ensure!(std::fs::read(path)? == file, "the file has changed");
    println!("-- The file is back from the store, as `pmgate consume` fetches it, byte for byte.");
    Ok(())
}

fn upload(url: &str, file: &[u8]) -> anyhow::Result<KafkaLocation> {
    let agent =
        Agent::from(Agent::config_builder().proxy(None).timeout_global(Some(TIMEOUT)).build());
    let made = agent
        .post(format!("{url}/v1/uploads/logger?ack=kafka"))
        .header(VERSION.0, VERSION.1)
        .header("Upload-Length", file.len())
        .header("Upload-Metadata", format!("filename {}", BASE64_STANDARD.encode(NAME)))
        .send_empty()?;
    let location: String = header(&made, "Location")?;
    let mut offset = 0;
    for percent in BREAKS {
        send_and_break(
            url,
            &location,
            offset,
            &file[offset..file.len() / 100 * percent],
            file.len(),
        )?;
        let asked = agent.head(format!("{url}{location}")).header(VERSION.0, VERSION.1).call()?;
        offset = header(&asked, "Upload-Offset")?;
        let kept = ByteSize(offset as u64).display().si();
        println!(
            "-- The link breaks at {percent}%. The gateway has kept {kept}, and the logger goes on from there."
        );
    }
    let done = agent
        .patch(format!("{url}{location}"))
        .header(VERSION.0, VERSION.1)
        .header("Upload-Offset", offset)
        .content_type(OF_BYTES)
        .send(&file[offset..])?;
    Ok(KafkaLocation {
        partition: header(&done, "Pmgate-Partition")?,
        offset: header(&done, "Pmgate-Offset")?,
    })
}

/// Promises all from `offset` to `length`, and sends only `bytes`.
fn send_and_break(
    url: &str,
    location: &str,
    offset: usize,
    bytes: &[u8],
    length: usize,
) -> anyhow::Result<()> {
    let host = url.trim_start_matches("http://");
    let mut link = TcpStream::connect(host)?;
    link.set_read_timeout(Some(TIMEOUT))?;
    write!(
        link,
        "PATCH {location} HTTP/1.1\r\nHost: {host}\r\n{}: {}\r\nUpload-Offset: {offset}\r\n\
         Content-Type: {OF_BYTES}\r\nContent-Length: {}\r\n\r\n",
        VERSION.0,
        VERSION.1,
        length - offset,
    )?;
    link.write_all(bytes)?;
    link.shutdown(Shutdown::Write)?;
    // It ends when the gateway has noticed, in whatever way.
    let _ = link.read_to_end(&mut Vec::new());
    Ok(())
}
