//! One error type for each operation.
//!
//! A message includes the text of the I/O error behind it. So that error is a field or has an
//! accessor, and is not also the `source()`, which a report of the whole chain would print twice.

use std::io;
use std::sync::Arc;

use thiserror::Error;

/// Why a log could not be opened. The messages leave the path to the caller.
#[derive(Debug, Error)]
#[non_exhaustive]
pub enum OpenError {
    /// Another handle, in this process or another, has the log open.
    #[error("another process holds its lock; stop that process or choose another log")]
    Locked,
    /// There is no log at the path, and none was to be made.
    #[error("it does not exist")]
    Absent,
    /// The path holds something else. It was not changed.
    #[error("it is not a log, and was left untouched")]
    Foreign,
    /// A later version wrote the log. It was not changed.
    #[error("it needs a later version of this program ({0}), and was left untouched")]
    TooNew(String),
    /// The file is shorter than the log in it. It was not changed.
    #[error("it is cut off at {actual} of {expected} bytes, and was left untouched")]
    CutOff {
        /// The size that the superblock gives.
        expected: u64,
        /// The size of the file.
        actual: u64,
    },
    /// Both copies of the superblock or of the checkpoint are damaged. Nothing was changed.
    #[error("both copies of its {0} are damaged; it was left untouched")]
    Unrecoverable(&'static str),
    /// The requested size is below [`Options::MIN_SIZE`](crate::Options::MIN_SIZE).
    #[error("a log needs at least 16 MiB, not {0} bytes")]
    TooSmall(u64),
    /// The index for so many keys would take more than half of the log.
    #[error("an index of so many keys would take more than half of it")]
    TooManyKeys,
    /// The path cannot be used as the requested media.
    #[error("{0}")]
    WrongMedia(String),
    /// The operating system refused a step.
    #[error("cannot {action}: {cause}")]
    Io {
        /// What was tried.
        action: String,
        /// The system's answer.
        cause: io::Error,
    },
}

/// Why [`Log::open_if`](crate::Log::open_if) did not open a log.
#[derive(Debug, Error)]
pub enum OpenIfError<E> {
    /// The caller's check returned this error. A log that existed was not changed.
    #[error(transparent)]
    Refused(E),
    /// The log could not be opened.
    #[error(transparent)]
    Open(#[from] OpenError),
}

/// For `map_err`: names the step that an I/O error belongs to.
pub(crate) fn while_trying_to<E: Into<io::Error>>(action: &str) -> impl FnOnce(E) -> OpenError {
    move |cause| OpenError::Io { action: action.to_owned(), cause: cause.into() }
}

/// Why a new log was not started.
#[derive(Debug, Error)]
#[non_exhaustive]
pub enum FormatError {
    /// It would destroy this, and was not forced to.
    #[error("it holds {0}")]
    InUse(String),
    /// The path could not be used.
    #[error(transparent)]
    Open(#[from] OpenError),
}

/// A write or a sync failed. The log then stores nothing until it is opened again or has
/// [recovered](crate::Log::recover): the kernel may have dropped the bytes, and a second sync
/// would report success without them.
#[derive(Clone, Debug, Error)]
#[error("a write to the log failed: {0}")]
pub struct MediaFailure(pub(crate) Arc<io::Error>);

impl MediaFailure {
    /// The error of the write or the sync.
    pub fn io_error(&self) -> &io::Error {
        &self.0
    }
}

/// Why a record was not stored.
#[derive(Clone, Debug, Error)]
#[non_exhaustive]
pub enum AppendError {
    /// The ring has no room until cursors release records.
    #[error("the log is full")]
    Full,
    /// Metadata and payload together exceed [`Options::max_record`](crate::Options::max_record).
    #[error("a record of {size} bytes exceeds the limit of {limit}")]
    TooLarge {
        /// The record's size.
        size: u64,
        /// The most that this log takes.
        limit: u64,
    },
    /// The index of keys could not be read, so nothing was stored.
    #[error("cannot read the index of keys: {0}")]
    Index(Arc<io::Error>),
    /// The media failed. The record may or may not be there after the next open or recovery.
    #[error(transparent)]
    Failed(#[from] MediaFailure),
}

/// Why a cursor could not read on. Each cause may be temporary, so the read can be repeated.
#[derive(Debug, Error)]
#[non_exhaustive]
pub enum ReadError {
    /// The next record is in the spill, which is missing or cannot be read.
    #[error("{0}")]
    Spill(String),
    /// The ring could not be read.
    #[error("cannot read the log: {0}")]
    Io(io::Error),
    /// The next record is on its way back from the [`Overflow`](crate::Overflow). Has the
    /// overflow's last error, if any.
    #[error("{}", .0.as_deref().unwrap_or("the next record is being fetched"))]
    Overflow(Option<String>),
}

/// Why a lane could not be added or changed.
#[derive(Clone, Debug, Error)]
#[non_exhaustive]
pub enum LaneError {
    /// The name is empty, or it or the note is too long.
    #[error("a lane's name has 1 to 255 bytes, and its note up to 255")]
    BadName,
    /// The table of lanes is full.
    #[error("the log has room for {0} lanes, and all are taken")]
    TooMany(usize),
    /// The table of lanes could not be made durable.
    #[error(transparent)]
    Failed(#[from] MediaFailure),
}
