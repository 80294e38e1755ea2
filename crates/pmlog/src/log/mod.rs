//! The handle to an open log. Opening, appending and the log's threads have a file each.

mod append;
mod open;
mod threads;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::thread::JoinHandle;
use std::{fmt, io};

pub use append::NewRecord;

use crate::ring::Ring;
use crate::{
    Bookmark, Cursor, Excerpt, ExcerptName, History, Lane, LaneError, MediaFailure, MediaInfo,
    Overflow, Position, RecordId, Status,
};

/// An open log, which any number of threads can share. The [crate's page](crate) has examples.
///
/// The file stays locked until the `Log` and all its cursors and records are dropped. Dropping the
/// `Log` ends its threads and writes a last checkpoint, so it blocks on the media.
pub struct Log {
    ring: Arc<Ring>,
    media: MediaInfo,
    closing: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

/// # Lanes, reading and upkeep
impl Log {
    /// The media that the log is on.
    pub fn media(&self) -> &MediaInfo {
        &self.media
    }

    /// What the log holds now. It never waits for the media.
    pub fn status(&self) -> Status {
        self.ring.status()
    }

    /// Finds the lane of this name, or adds it. A new lane is durable when this returns, so the call
    /// may block on the media. Lanes are never removed.
    ///
    /// # Errors
    /// [`LaneError::BadName`] unless the name has 1 to 255 bytes, [`LaneError::TooMany`] if the log
    /// has [`MAX_LANES`](crate::Options::MAX_LANES) already, and [`LaneError::Failed`] if the media
    /// has failed.
    pub fn lane(&self, name: &str) -> Result<Lane, LaneError> {
        self.ring.lane(name)
    }

    /// Keeps up to 255 bytes with a lane, durably. [`LaneStatus::note`](crate::LaneStatus::note)
    /// gives them back.
    ///
    /// # Errors
    /// [`LaneError::BadName`] if the note is too long, and [`LaneError::Failed`] if the media has
    /// failed.
    ///
    /// # Panics
    /// May panic if the lane is another log's.
    pub fn set_note(&self, lane: Lane, note: &str) -> Result<(), LaneError> {
        self.ring.set_note(lane, note)
    }

    /// Points at one of this log's records.
    pub fn bookmark(&self, record: RecordId) -> Bookmark {
        self.ring.bookmark(record)
    }

    /// The position that `bookmark` points at. `None` if it is from a run or a record that this
    /// log does not have, as when the log is a copy or was restored from a backup.
    pub fn locate(&self, bookmark: &Bookmark) -> Option<Position> {
        self.ring.locate(bookmark)
    }

    /// Points at this run and at the durable end.
    pub fn bookmark_end(&self) -> Bookmark {
        self.ring.bookmark_end()
    }

    /// Whether a [bookmark of the end](Self::bookmark_end) is from this log's past.
    pub fn has_passed(&self, end: &Bookmark) -> bool {
        self.ring.has_passed(end)
    }

    /// Copies the lane's next durable records, from its cursor or from the end of the excerpt
    /// `after`, whichever is later. `None` if there are none. It takes about `most` bytes, and at
    /// least one record. It holds up no append and no cursor, and may wait for a disk.
    ///
    /// # Errors
    /// If the ring or the spill cannot be read. `NotFound` says that the spill lacks the records.
    ///
    /// # Panics
    /// May panic if the lane is another log's.
    pub fn excerpt(
        &self,
        lane: Lane,
        after: Option<ExcerptName>,
        most: u64,
    ) -> io::Result<Option<Excerpt>> {
        self.ring.excerpt(lane, after, most)
    }

    /// Whether an excerpt is of this log's past, and not of a copy that has gone another way.
    pub fn wrote(&self, name: ExcerptName) -> bool {
        self.ring.wrote(name)
    }

    /// Lets a full spill delete segments that `overflow` has, and the cursors read them from there.
    /// Every later open needs the overflow too, until the cursors have passed those records, and
    /// should [expect it](crate::Options::expect_overflow).
    ///
    /// # Panics
    /// If the log has a spill with an overflow already.
    pub fn set_overflow(&self, overflow: Arc<dyn Overflow>) {
        self.ring.set_overflow(overflow);
        self.unpark_threads();
    }

    /// Reads every durable record that the ring and the spill still hold, released or not. It holds
    /// up no append, so the oldest records may be overwritten before it gets to them.
    pub fn history(&self) -> History<'_> {
        self.ring.history()
    }

    /// The lane's cursor. `None` while an earlier one, or one of its records, still lives.
    ///
    /// # Panics
    /// May panic if the lane is another log's.
    pub fn cursor(&self, lane: Lane) -> Option<Cursor> {
        Cursor::new(&self.ring, lane)
    }

    /// Makes the cursors durable now. The log also does so by itself, within half a second.
    ///
    /// # Errors
    /// If the media fails, or has failed and the log has not [recovered](Self::recover).
    pub fn checkpoint(&self) -> Result<(), MediaFailure> {
        self.ring.checkpoint()?;
        self.ring.checkpoint()
    }

    /// Gives the index up to a second to take in the latest keys, as dropping the log does. Before
    /// a last [`checkpoint`](Self::checkpoint), this spares the next open the search for them.
    pub fn wait_for_index(&self) {
        self.ring.wait_for_indexer();
    }

    /// After a [`MediaFailure`], writes again all that the failure may have lost, and takes appends
    /// again. Records whose appends were told of the failure may then be in the log after all.
    /// Without a failure it does nothing. It blocks on the media.
    ///
    /// # Errors
    /// If the media still fails. The call can be repeated.
    pub fn recover(&self) -> Result<(), MediaFailure> {
        self.ring.recover()
    }
}

impl fmt::Debug for Log {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Log")
            .field("id", &self.ring.area.superblock.id)
            .field("media", &self.media.kind)
            .finish_non_exhaustive()
    }
}

fn unix_millis() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}
