//! The least that a drain can cost: Produce requests by `writev`, straight from a mapping.
//!
//! Headers and checksums are made before the clock starts. There is no client library, no
//! idempotence and no retry, and the one broker must lead every partition.

use std::io::{BufReader, IoSlice, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, ensure};
use crc_fast::{CrcAlgorithm, Digest};
use memmap2::MmapMut;

use crate::turns::{self, Cost};

const BLOBS_IN_A_REQUEST: usize = 4;
const REQUESTS_IN_FLIGHT: usize = 5;
const PRODUCE: i16 = 0;
/// Kafka 4 still takes this version, which has no tagged fields.
const PRODUCE_VERSION: i16 = 7;
const ACKS_ALL: i16 = -1;
const TIMEOUT_MS: i32 = 30_000;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(long)]
    broker: SocketAddr,
    #[arg(long)]
    topic: String,
    /// The topic's partitions, which take turns
    #[arg(long, value_parser = clap::value_parser!(i32).range(1..))]
    partitions: i32,
    /// The bytes of each blob
    #[arg(long)]
    size: NonZeroUsize,
    /// The blobs in the mapping, and so the most in a turn
    #[arg(long)]
    blobs: usize,
    /// Where the mapped file goes
    #[arg(long)]
    folder: PathBuf,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let mapping = random_mapping(args)?;
    let blobs: Vec<&[u8]> = mapping.chunks(args.size.get()).collect();
    let socket = TcpStream::connect(args.broker)
        .with_context(|| format!("cannot reach a broker at {}", args.broker))?;
    socket.set_nodelay(true)?;
    turns::take(|count| {
        let blobs = blobs.get(..count).context("a turn has more blobs than --blobs")?;
        let requests = (0..)
            .zip(blobs.chunks(BLOBS_IN_A_REQUEST))
            .map(|(number, blobs)| Request::new(args, number, blobs))
            .collect::<anyhow::Result<Vec<_>>>()?;
        Cost::of(|| exchange(&socket, &args.topic, &requests))
    })
}

fn random_mapping(args: &Args) -> anyhow::Result<MmapMut> {
    let file = tempfile::tempfile_in(&args.folder)?;
    let len = args.blobs.checked_mul(args.size.get()).context("--blobs is too large")?;
    // With the space reserved, a full folder is an error here and no SIGBUS later.
    rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, len as u64)
        .with_context(|| format!("cannot reserve {len} bytes in {}", args.folder.display()))?;
    #[allow(unsafe_code)]
    // SAFETY: the file has no name, so no other process changes it.
    let mut mapping = unsafe { MmapMut::map_mut(&file) }?;
    fastrand::fill(&mut mapping);
    Ok(mapping)
}

fn exchange(socket: &TcpStream, topic: &str, requests: &[Request<'_>]) -> anyhow::Result<()> {
    let mut answers = BufReader::new(socket);
    for (number, request) in requests.iter().enumerate() {
        if number >= REQUESTS_IN_FLIGHT {
            check_answer(&mut answers, topic)?;
        }
        request.write_to(socket)?;
    }
    (0..requests.len().min(REQUESTS_IN_FLIGHT)).try_for_each(|_| check_answer(&mut answers, topic))
}

fn check_answer(answers: &mut impl Read, topic: &str) -> anyhow::Result<()> {
    let mut len = [0; 4];
    answers.read_exact(&mut len).context("the broker did not answer")?;
    let mut answer = Vec::with_capacity(128);
    answers.take(u32::from_be_bytes(len).into()).read_to_end(&mut answer)?;
    // After the correlation id, the count of topics, the name, the count of partitions and the index.
    let at = 4 + 4 + (2 + topic.len()) + 4 + 4;
    let code = answer.get(at..).and_then(<[u8]>::first_chunk).context("an answer is too short")?;
    let code = i16::from_be_bytes(*code);
    ensure!(code == 0, "the broker refused a batch for {topic} with the error code {code}");
    Ok(())
}

/// One record batch for one partition.
struct Request<'a> {
    /// Everything before the first record.
    head: Vec<u8>,
    records: Vec<Record<'a>>,
}

impl<'a> Request<'a> {
    fn new(args: &Args, number: i32, blobs: &[&'a [u8]]) -> anyhow::Result<Self> {
        let partition = number % args.partitions;
        let key = turns::key(partition.try_into()?);
        let records: Vec<_> =
            blobs.iter().enumerate().map(|(index, blob)| Record::new(index, &key, blob)).collect();
        let records_len: usize = records.iter().flat_map(Record::parts).map(<[u8]>::len).sum();
        let batch_head = batch_head(&records, records_len)?;
        let fields = [
            &PRODUCE.to_be_bytes()[..],
            &PRODUCE_VERSION.to_be_bytes(),
            &number.to_be_bytes(),  // correlation id
            &string("bare")?,       // client id
            &(-1i16).to_be_bytes(), // no transactional id
            &ACKS_ALL.to_be_bytes(),
            &TIMEOUT_MS.to_be_bytes(),
            &1i32.to_be_bytes(), // topics
            &string(&args.topic)?,
            &1i32.to_be_bytes(), // partitions
            &partition.to_be_bytes(),
            &with_length(&batch_head, records_len)?,
        ]
        .concat();
        Ok(Self { head: with_length(&fields, records_len)?, records })
    }

    fn write_to(&self, mut socket: &TcpStream) -> std::io::Result<()> {
        let parts = [&self.head[..]].into_iter().chain(self.records.iter().flat_map(Record::parts));
        let mut slices: Vec<_> = parts.map(IoSlice::new).collect();
        let mut unsent = &mut slices[..];
        while !unsent.is_empty() {
            let sent = socket.write_vectored(unsent)?;
            IoSlice::advance_slices(&mut unsent, sent);
        }
        Ok(())
    }
}

fn batch_head(records: &[Record<'_>], records_len: usize) -> anyhow::Result<Vec<u8>> {
    let count = i32::try_from(records.len())?;
    let now = i64::try_from(SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis())?;
    let checksummed = [
        &0i16.to_be_bytes()[..],    // attributes
        &(count - 1).to_be_bytes(), // last offset delta
        &now.to_be_bytes(),         // first timestamp
        &now.to_be_bytes(),         // latest timestamp
        &(-1i64).to_be_bytes(),     // no producer id
        &(-1i16).to_be_bytes(),     // no producer epoch
        &(-1i32).to_be_bytes(),     // no sequence number
        &count.to_be_bytes(),
    ]
    .concat();
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    digest.update(&checksummed);
    records.iter().flat_map(Record::parts).for_each(|part| digest.update(part));
    let fields = [
        &(-1i32).to_be_bytes()[..], // no leader epoch
        &[2],                       // format version
        &u32::try_from(digest.finalize())?.to_be_bytes(),
        &checksummed,
    ]
    .concat();
    let base_offset = 0i64.to_be_bytes();
    Ok([&base_offset[..], &with_length(&fields, records_len)?].concat())
}

struct Record<'a> {
    /// Everything before the value.
    head: Vec<u8>,
    blob: &'a [u8],
}

impl<'a> Record<'a> {
    const NO_HEADERS: &'static [u8] = &[0];

    fn new(index: usize, key: &str, blob: &'a [u8]) -> Self {
        let fields = [
            &[0, 0][..], // attributes and timestamp delta
            &varint(index),
            &varint(key.len()),
            key.as_bytes(),
            &varint(blob.len()),
        ]
        .concat();
        let len = fields.len() + blob.len() + Self::NO_HEADERS.len();
        Self { head: [varint(len), fields].concat(), blob }
    }

    fn parts(&self) -> [&[u8]; 3] {
        [&self.head, self.blob, Self::NO_HEADERS]
    }
}

/// `fields` after their length, which also counts the records that will follow them.
fn with_length(fields: &[u8], records_len: usize) -> anyhow::Result<Vec<u8>> {
    Ok([&i32::try_from(fields.len() + records_len)?.to_be_bytes(), fields].concat())
}

fn string(text: &str) -> anyhow::Result<Vec<u8>> {
    Ok([&i16::try_from(text.len())?.to_be_bytes(), text.as_bytes()].concat())
}

/// Kafka's zigzag encoding, of a number that is not negative.
fn varint(number: usize) -> Vec<u8> {
    let mut rest = number << 1;
    let mut bytes = Vec::new();
    while rest >= 0x80 {
        bytes.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    bytes.push(rest as u8);
    bytes
}
