//! One file of the spill: consecutive records of one lane, as they were in the ring.
//!
//! ```text
//! | preface, 512 bytes | record | record | ...
//! ```
//!
//! The name says which records these are, so damage inside costs only what it touches. The preface
//! is needed only to read the file without its log.

use std::io;
use std::ops::Range;

use bytes::{Buf, BufMut};

use super::folder::{Folder, ReadAt};
use crate::checksum::checksum;
use crate::format::{ALIGN, HEADER_LEN, Header, Kind, RunId, Runs, VERSION};
use crate::spare::Buffer;
use crate::{Lane, Position};

const MAGIC: [u8; 8] = *b"PMLOG\0SG";
pub(crate) const PREFACE_LEN: u64 = 512;

/// Ordered so that a lane's segments are found by where they end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Segment {
    pub lane: u16,
    /// It has the lane's records from the ordinal `first` up to `end`.
    pub end: u64,
    pub first: u64,
    /// The position after them, and the run that wrote there. They tell this log's segments from
    /// those of a copy that went another way.
    pub until: Position,
    pub run: u64,
    /// Part of the identity with which the log was made.
    pub log: u64,
    /// The size of the whole file, so that one which is still being copied back is not taken for
    /// damaged.
    pub len: u64,
}

impl Segment {
    pub(crate) fn name(&self) -> String {
        let Self { log, lane, first, end, until: Position(until), run, len } = self;
        format!("{log:016x}-{lane:04x}-{first:016x}-{end:016x}-{until:016x}-{run:016x}-{len:x}.seg")
    }

    pub(super) fn from_name(name: &str) -> Option<Self> {
        let fields =
            name.strip_suffix(".seg")?.split('-').map(|hex| u64::from_str_radix(hex, 16).ok());
        let [log, lane, first, end, until, run, len] =
            fields.collect::<Option<Vec<_>>>()?.try_into().ok()?;
        let segment =
            Self { lane: lane.try_into().ok()?, end, first, until: Position(until), run, log, len };
        (first < end && segment.name() == name).then_some(segment)
    }

    /// Whether it is from the past of a log whose durable end is `end`.
    pub(crate) fn is_of(&self, log: u64, runs: &Runs, end: Position) -> bool {
        let last = Position(self.until.0.saturating_sub(1));
        self.log == log && self.until <= end && runs.wrote(RunId(self.run), last)
    }

    pub(super) fn has(&self, header: &Header) -> bool {
        header.belongs_to(Lane(self.lane))
            && (self.first..self.end).contains(&header.before.records)
    }
}

/// What a reader needs that does not have the log.
#[derive(Clone)]
pub(crate) struct Preface {
    pub seed: u32,
    pub lane_name: String,
    /// In an excerpt: how many records the lane's cursor had passed. In the spill it is 0.
    pub released: u64,
}

impl Preface {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = MAGIC.to_vec();
        out.put_u32_le(VERSION);
        out.put_u32_le(self.seed);
        out.put_u8(self.lane_name.len() as u8);
        out.put_slice(self.lane_name.as_bytes());
        out.put_u64_le(self.released);
        out.resize(PREFACE_LEN as usize - 4, 0);
        out.put_u32_le(checksum(!0, &out));
        out
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        let (checked, mut sum) =
            bytes.get(..PREFACE_LEN as usize)?.split_at(PREFACE_LEN as usize - 4);
        let mut fields =
            checked.strip_prefix(&MAGIC).filter(|_| checksum(!0, checked) == sum.get_u32_le())?;
        let version = fields.get_u32_le();
        let seed = fields.get_u32_le();
        let len = fields.get_u8();
        let (name, mut rest) = fields.split_at(len.into());
        let lane_name = String::from_utf8_lossy(name).into_owned();
        (version <= VERSION).then(|| Self { seed, lane_name, released: rest.get_u64_le() })
    }
}

pub(crate) enum Item {
    /// With its body, which has passed its checksum.
    Record(Header, Buffer),
    Abandoned(Header),
    /// With the header, if that is whole.
    Damage(Option<Header>, Buffer),
}

pub(crate) struct SegmentReader {
    pub segment: Segment,
    file: Box<dyn ReadAt>,
    left: Range<u64>,
    seed: u32,
}

impl SegmentReader {
    pub(super) fn new(
        folder: &dyn Folder,
        segment: Segment,
        len: u64,
        seed: u32,
    ) -> io::Result<Self> {
        Ok(Self::over(folder.open(&segment.name())?, segment, len, seed))
    }

    pub(super) fn over(file: Box<dyn ReadAt>, segment: Segment, len: u64, seed: u32) -> Self {
        Self { segment, file, left: PREFACE_LEN..len, seed }
    }

    /// For a segment whose log is lost. Returns the lane's name too.
    pub(super) fn standalone(
        folder: &dyn Folder,
        segment: Segment,
        len: u64,
    ) -> io::Result<(Self, String)> {
        let reader = Self::new(folder, segment, len, 0)?;
        let Preface { seed, lane_name, .. } = Preface::decode(&reader.bytes(0..PREFACE_LEN)?)
            .ok_or_else(|| {
                io::Error::other(format!("the start of {} is damaged", segment.name()))
            })?;
        Ok((Self { seed, ..reader }, lane_name))
    }

    pub(crate) fn bytes(&self, range: Range<u64>) -> io::Result<Buffer> {
        let mut bytes = Buffer::of_len((range.end - range.start) as usize);
        self.file.read_exact_at(&mut bytes, range.start)?;
        Ok(bytes)
    }

    fn header(&self, offset: u64) -> io::Result<Option<Header>> {
        let end = offset + HEADER_LEN as u64;
        let bytes = if end <= self.left.end { self.bytes(offset..end)? } else { Buffer::of_len(0) };
        Ok(Header::decode(&bytes, self.seed).filter(|header| {
            self.segment.has(header) && offset + header.stored_len() <= self.left.end
        }))
    }

    pub(crate) fn is_at_start(&self) -> bool {
        self.left.start == PREFACE_LEN
    }

    /// Passes the next whole header and its record, and returns it with the offset of its body.
    pub(crate) fn next_header(&mut self) -> io::Result<Option<(Header, u64)>> {
        while !self.left.is_empty() {
            let start = self.left.start;
            let header = self.header(start)?;
            self.left.start += header.map_or(ALIGN, |it| it.stored_len().next_multiple_of(ALIGN));
            if let Some(header) = header {
                return Ok(Some((header, start + HEADER_LEN as u64)));
            }
        }
        Ok(None)
    }

    /// The next item, passing over the records before the ordinal `from`. After an error the same
    /// call can be tried again.
    pub(crate) fn read(&mut self, from: u64) -> io::Result<Option<Item>> {
        while !self.left.is_empty() {
            let start = self.left.start;
            let Some(header) = self.header(start)? else {
                let mut end = start + ALIGN;
                while end < self.left.end && self.header(end)?.is_none() {
                    end += ALIGN;
                }
                let bytes = self.bytes(start..end.min(self.left.end))?;
                self.left.start = end;
                return Ok(Some(Item::Damage(None, bytes)));
            };
            let item = match header.kind {
                _ if header.before.records < from => None,
                Kind::Record => {
                    let body =
                        self.bytes(start + HEADER_LEN as u64..start + header.stored_len())?;
                    let is_valid = header.content(&body, self.seed).is_some();
                    Some(if is_valid {
                        Item::Record(header, body)
                    } else {
                        Item::Damage(Some(header), body)
                    })
                }
                _ => Some(Item::Abandoned(header)),
            };
            self.left.start += header.stored_len().next_multiple_of(ALIGN);
            if item.is_some() {
                return Ok(item);
            }
        }
        Ok(None)
    }
}
