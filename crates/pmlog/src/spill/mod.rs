//! The spill: files on disk that hold the oldest backlog, so that a small ring rides out a long
//! outage. This module keeps the files; `ring::spiller` decides what goes into them.
//!
//! Invariants:
//! - A file has a segment's name only once it is whole and synced.
//! - A lane's records between its cursor and its start in the ring are in segments. If such a record
//!   is neither in a segment nor in the overflow, the lane stops: a missing mount must not look like
//!   an empty backlog.
//! - Only a segment that this very log wrote is ever deleted.

mod excerpt;
mod folder;
mod overflow;
mod segment;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

pub use excerpt::{Excerpt, ExcerptName, Excerpted};
#[cfg(test)]
pub(crate) use folder::ReadAt;
pub(crate) use folder::{DiskFolder, Folder};
pub use overflow::{Fetched, Overflow};
pub(crate) use segment::{Item, PREFACE_LEN, Preface, Segment, SegmentReader};

use crate::format::{Runs, Superblock};
use crate::mutex::lock;
use crate::position::Account;
use crate::{Lane, Position};

pub(crate) struct Spill {
    folder: Box<dyn Folder>,
    log: u64,
    seed: u32,
    /// With their sizes. A status takes this lock, so it is never held over a call to the folder.
    segments: Mutex<BTreeMap<Segment, u64>>,
    /// Held from listing or changing the folder until `segments` agrees with it.
    changing: Mutex<()>,
    pub overflow: OnceLock<Arc<dyn Overflow>>,
}

/// The segments in `folder`, of whatever log, with their sizes.
fn list(folder: &dyn Folder) -> io::Result<impl Iterator<Item = (Segment, u64)> + use<>> {
    Ok(folder.list()?.into_iter().filter_map(|(name, len)| Some((Segment::from_name(&name)?, len))))
}

/// A reader and a lane's name for each segment in `folder`, needing no log.
pub(crate) fn standalone(
    folder: DiskFolder,
) -> io::Result<impl Iterator<Item = io::Result<(SegmentReader, String)>>> {
    let mut segments = Vec::from_iter(list(&folder)?);
    segments.sort_by_key(|(segment, _)| (segment.log, *segment));
    Ok(segments
        .into_iter()
        .map(move |(segment, len)| SegmentReader::standalone(&folder, segment, len)))
}

impl Spill {
    pub(crate) fn new(folder: Box<dyn Folder>, superblock: &Superblock) -> Self {
        Self {
            folder,
            log: superblock.origin.0 as u64,
            seed: superblock.seed,
            segments: Mutex::default(),
            changing: Mutex::default(),
            overflow: OnceLock::new(),
        }
    }

    pub(crate) fn describe(&self) -> String {
        self.folder.describe()
    }

    /// Looks at the folder afresh. Returns how many segments there are not of this log's history.
    pub(crate) fn discover(&self, runs: &Runs, end: Position) -> io::Result<usize> {
        let _changing = lock(&self.changing);
        let (own, foreign): (BTreeMap<_, _>, _) =
            list(&*self.folder)?.partition(|(segment, _)| segment.is_of(self.log, runs, end));
        *lock(&self.segments) = own;
        Ok(foreign.len())
    }

    /// The bytes of disk in use.
    pub(crate) fn size(&self) -> u64 {
        lock(&self.segments).values().sum()
    }

    /// Every segment with its size, lane by lane and in order.
    pub(crate) fn segments(&self) -> BTreeMap<Segment, u64> {
        lock(&self.segments).clone()
    }

    /// The bytes that its volume can still take, if it says.
    pub(crate) fn free_space(&self) -> Option<u64> {
        self.folder.free_space()
    }

    /// The segment that has the lane's record `ordinal`, or else the ordinals that none has from
    /// there on.
    pub(crate) fn find(&self, lane: Lane, ordinal: u64) -> Result<(Segment, u64), Range<u64>> {
        let segments = lock(&self.segments);
        let from = Segment {
            lane: lane.0,
            end: ordinal + 1,
            first: 0,
            until: Position(0),
            run: 0,
            log: 0,
            len: 0,
        };
        let mut later = segments.range(from..).take_while(|(segment, _)| segment.lane == lane.0);
        match later.clone().find(|(segment, _)| segment.first <= ordinal) {
            Some((&segment, &len)) => Ok((segment, len)),
            None => Err(ordinal..later.next().map_or(u64::MAX, |(segment, _)| segment.first)),
        }
    }

    pub(crate) fn open(&self, segment: Segment, len: u64) -> io::Result<SegmentReader> {
        SegmentReader::new(&*self.folder, segment, len, self.seed)
    }

    /// Reads the records before the ordinal `end` from what the overflow has given back.
    pub(crate) fn open_excerpt(&self, excerpt: Excerpt, end: u64) -> SegmentReader {
        let segment = excerpt.name().0;
        let len = excerpt.bytes().len() as u64;
        let segment = Segment { end: segment.end.min(end), ..segment };
        SegmentReader::over(Box::new(excerpt), segment, len, self.seed)
    }

    pub(crate) fn has_overflowed(&self, lane: Lane, ordinals: Range<u64>) -> bool {
        self.overflow.get().is_some_and(|overflow| overflow.has(lane.index(), ordinals))
    }

    /// What `account` has in the spill, in order: each segment, or the ordinals that are missing.
    pub(crate) fn contents(
        &self,
        lane: Lane,
        account: Account,
    ) -> impl Iterator<Item = Result<(Segment, u64), Range<u64>>> {
        let mut left = account.cursor.tally.records..account.ring.tally.records;
        std::iter::from_fn(move || {
            let found = (!left.is_empty()).then(|| self.find(lane, left.start))?;
            let found = found.map_err(|missing| missing.start..missing.end.min(left.end));
            left.start =
                found.as_ref().map_or_else(|missing| missing.end, |(segment, _)| segment.end);
            Some(found)
        })
    }

    fn draft(&self) -> String {
        format!("{:016x}.draft", self.log)
    }

    /// Makes a segment, durably. A file whose sync failed is never used.
    pub(crate) fn add(
        &self,
        segment: Segment,
        fill: &mut dyn FnMut(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let segment = Segment { log: self.log, ..segment };
        let draft = self.draft();
        let written = self.folder.write(&draft, fill);
        let _changing = lock(&self.changing);
        let named = written.and_then(|()| self.folder.rename(&draft, &segment.name()));
        if let Err(error) = named.and_then(|()| self.folder.sync()) {
            let _ = (self.folder.remove(&draft), self.folder.remove(&segment.name()));
            return Err(error);
        }
        lock(&self.segments).insert(segment, segment.len);
        Ok(())
    }

    /// Deletes the segments for which `is_needed` is false. Nothing may be adding one meanwhile.
    pub(crate) fn retain(&self, is_needed: impl Fn(&Segment) -> bool) -> io::Result<()> {
        let unneeded =
            Vec::from_iter(lock(&self.segments).keys().copied().filter(|it| !is_needed(it)));
        unneeded.into_iter().try_for_each(|segment| self.remove(segment))
    }

    pub(crate) fn remove(&self, segment: Segment) -> io::Result<()> {
        let _changing = lock(&self.changing);
        self.folder.remove(&segment.name())?;
        lock(&self.segments).remove(&segment);
        Ok(())
    }

    pub(crate) fn remove_draft(&self) -> io::Result<()> {
        self.folder.remove(&self.draft())
    }
}
