//! A persistent ring log of opaque records, for persistent memory and for plain files.
//!
//! Any number of threads append. A record counts as stored once it and every record before it
//! are durable. Each record belongs to a named [`Lane`], whose [`Cursor`] lends it out where it
//! lies. The ring never overwrites a record that its cursor has not released: when it is full,
//! appends fail. A released record stays until its place is needed, and a [`History`] reads it.
//!
//! ```
//! use pmlog::{Log, Options};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("log");
//! let log = Log::open(&path, &Options::new().size(16 << 20))?;
//! let lane = log.lane("orders")?;
//!
//! // The futures need no particular runtime.
//! let id = pollster::block_on(async {
//!     log.append(lane, b"metadata", &[b"a payload ", b"in two parts"]).await?.durable().await
//! })?;
//!
//! let mut cursor = log.cursor(lane).expect("the lane's only cursor");
//! let record = cursor.read()?.expect("the record is durable");
//! assert_eq!((record.id(), record.payload()), (id, &b"a payload in two parts"[..]));
//! cursor.release(record);
//! # Ok(())
//! # }
//! ```
//!
//! The crate has three layers, each knowing only those below it: `media` makes bytes durable,
//! `format` says what the bytes mean, and `ring` appends, reads and recovers. Beside the ring,
//! `spill` keeps the files that take its oldest backlog. All share `checksum`, and [`Log`] adds
//! the threads.

mod checksum;
mod create;
mod error;
mod format;
mod inspection;
mod log;
mod media;
mod mutex;
mod options;
mod position;
mod ring;
#[cfg(test)]
mod simulation;
mod spare;
mod spill;
mod status;

pub use error::{
    AppendError, FormatError, LaneError, MediaFailure, OpenError, OpenIfError, ReadError,
};
pub use format::{Bookmark, Lane, LogId, RecordId};
pub use inspection::Inspection;
pub use log::{Log, NewRecord};
pub use media::{MediaInfo, MediaKind, Probe};
pub use options::Options;
pub use position::{Position, Tally};
pub use ring::{Branch, Cursor, Damage, Entry, History, Keyed, Past, Pending, Record};
pub use spill::{Excerpt, ExcerptName, Excerpted, Fetched, Overflow};
pub use status::{LaneStatus, Status};
