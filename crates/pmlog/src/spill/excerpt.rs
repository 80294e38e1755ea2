//! Consecutive records of one lane in memory, to be kept away from the log's machine.
//!
//! An excerpt has the bytes and the name of a segment, so it reads without its log.

use std::ops::Range;
use std::{fmt, io};

use bytes::Bytes;

use super::folder::ReadAt;
use super::segment::{PREFACE_LEN, Preface, Segment};
use crate::format::{ALIGN, HEADER_LEN, Header, Kind};
use crate::{Position, Tally};

/// Says which records an [`Excerpt`] has, and prints as a file name. One lane's names are ordered by
/// where they end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ExcerptName(pub(crate) Segment);

impl ExcerptName {
    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Option<Self> {
        Segment::from_name(text).map(Self)
    }

    /// The index of its lane in [`Status::lanes`](crate::Status::lanes).
    pub fn lane(&self) -> usize {
        self.0.lane.into()
    }

    /// The [ordinals](crate::Record::ordinal) of the excerpt's records.
    pub fn ordinals(&self) -> Range<u64> {
        self.0.first..self.0.end
    }

    /// The position after its records.
    pub fn until(&self) -> Position {
        self.0.until
    }

    /// The bytes of the whole excerpt.
    pub fn size(&self) -> u64 {
        self.0.len
    }
}

impl fmt::Display for ExcerptName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.name())
    }
}

/// Consecutive records of one lane, with their checksums. A clone shares the bytes.
#[derive(Clone)]
pub struct Excerpt {
    name: ExcerptName,
    bytes: Bytes,
    /// `None` if it is damaged, and then no record can be checked.
    preface: Option<Preface>,
}

/// An undamaged record within an [`Excerpt`].
#[derive(Clone, Copy)]
pub struct Excerpted<'a> {
    pub(crate) header: Header,
    pub(crate) body: &'a [u8],
}

impl Excerpt {
    /// Takes back the [`bytes`](Self::bytes) of an excerpt. They may be damaged or cut off.
    pub fn new(name: ExcerptName, bytes: Bytes) -> Self {
        Self { name, preface: Preface::decode(&bytes), bytes }
    }

    /// Which records it has.
    pub fn name(&self) -> ExcerptName {
        self.name
    }

    /// What is to be kept under that name.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// The name of its lane, unless its start is damaged.
    pub fn lane_name(&self) -> Option<&str> {
        self.preface.as_ref().map(|preface| &preface.lane_name[..])
    }

    /// How many records the lane's cursor had passed when the excerpt was made.
    pub fn released(&self) -> u64 {
        self.preface.as_ref().map_or(0, |preface| preface.released)
    }

    /// The first undamaged record at or after `offset`, which begins as 0 and moves past that
    /// record. Damage shows as a gap in the ordinals.
    pub fn read(&self, offset: &mut usize) -> Option<Excerpted<'_>> {
        let seed = self.preface.as_ref()?.seed;
        *offset = (*offset).max(PREFACE_LEN as usize);
        while let Some(rest) = self.bytes.get(*offset..).filter(|rest| !rest.is_empty()) {
            let header = Header::decode(rest, seed)
                .filter(|it| self.name.0.has(it) && it.stored_len() <= rest.len() as u64);
            *offset += header.map_or(ALIGN, |it| it.stored_len().next_multiple_of(ALIGN)) as usize;
            let Some(header) = header else { continue };
            let body = &rest[HEADER_LEN..header.stored_len() as usize];
            if header.kind == Kind::Abandoned || header.content(body, seed).is_some() {
                return Some(Excerpted { header, body });
            }
        }
        None
    }
}

impl Excerpted<'_> {
    /// The record's number in its lane, counted from 0.
    pub fn ordinal(&self) -> u64 {
        self.header.before.records
    }

    /// The lane's records before this one.
    pub fn before(&self) -> Tally {
        self.header.before
    }

    /// The lane's records up to and with this one.
    pub fn tally(&self) -> Tally {
        self.header.mark_after().tally
    }

    /// `None` for the place of an append that was cancelled, which has only an ordinal.
    pub fn meta(&self) -> Option<&[u8]> {
        (self.header.kind == Kind::Record).then(|| self.header.meta_in(self.body))
    }
}

impl ReadAt for Excerpt {
    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        let rest = self.bytes.get(offset as usize..).unwrap_or_default();
        io::Read::read_exact(&mut &*rest, bytes)
    }
}

impl fmt::Debug for Excerpt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Excerpt").field("name", &self.name).finish_non_exhaustive()
    }
}

impl fmt::Debug for Excerpted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Excerpted").field("id", &self.header.id()).finish_non_exhaustive()
    }
}
