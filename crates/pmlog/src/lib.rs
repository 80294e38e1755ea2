//! A write-ahead log of a fixed size, for persistent memory and for plain files on Linux.
//!
//! `pmlog` is the durable queue of a store-and-forward service. Any number of threads append opaque
//! records, and a reader releases each record once it is safe elsewhere. The log is a ring: it
//! reuses the space of released records, and never overwrites any other. When it is full, appends
//! fail, which is the caller's signal to apply backpressure.
//!
//! On a file, concurrent appends share one write and one `fdatasync` (group commit). On persistent
//! memory, each append is made durable by the CPU, with no system call. Readers borrow records
//! where they lie in the mapping (zero copy), and every record has a CRC-32C. The futures need no
//! particular runtime; the examples drive them with `pollster`.
//!
//! # Append, read, release and reopen
//!
//! ```
//! use pmlog::{Log, Options};
//! use pollster::block_on;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("log");
//! let options = Options::new().size(16 << 20);
//! let log = Log::open(&path, &options)?;
//! let lane = log.lane("orders")?;
//!
//! for payload in [&b"first"[..], b"second"] {
//!     let pending = block_on(log.append(lane, b"metadata", &[payload]))?;
//!     // Acknowledge the record to its sender only after this.
//!     block_on(pending.durable())?;
//! }
//!
//! let mut cursor = log.cursor(lane).expect("the lane has no other cursor");
//! let record = cursor.read()?.expect("two records are durable");
//! assert_eq!(record.payload(), b"first");
//! cursor.release(record);
//! drop(cursor);
//! drop(log);
//!
//! // The record that was not released is still there.
//! let log = Log::open(&path, &options)?;
//! let mut cursor = log.cursor(log.lane("orders")?).expect("the lane has no other cursor");
//! assert_eq!(cursor.read()?.expect("one record is left").payload(), b"second");
//! # Ok(())
//! # }
//! ```
//!
//! # The model
//!
//! | term | meaning |
//! |---|---|
//! | [`Record`] | Metadata and a payload, both opaque. A record is **durable** once it and every record before it would survive a crash. Readers see only durable records. |
//! | [`Position`] | A record's byte offset in the log. Positions keep growing when the ring wraps. |
//! | [`Lane`] | A named queue within the log. All lanes share the ring, and each is read in order and at its own pace. |
//! | [`Cursor`] | A lane's one reader, and the position before which it has released every record, like a Kafka consumer's committed offset. The records past it are the lane's **backlog**. |
//! | checkpoint | A durable snapshot of the log's end and of each cursor. The log writes one within half a second of a change, and [`Log::checkpoint`] writes one now. |
//! | run | The time from one opening of the log to the next. A [`RecordId`] is a run's random id and a position, so it never recurs. |
//! | spill | An optional [folder](Options::spill) that takes the oldest backlog once the ring is half full. Without it, one stalled lane eventually fills the ring for all. |
//!
//! # After a crash
//!
//! [`Log::open`] scans forward from the last checkpoint, so its time does not depend on the backlog.
//!
//! - Every durable record that was not released is there. Of the appends that were under way, each
//!   is there whole or not at all.
//! - Records that were released since the last checkpoint are read again, so delivery is at least
//!   once.
//! - [`MediaKind::Emulated`] and files in memory survive a crash of the process, but no power cut.
//!   [`MediaInfo::durable`] says which kind a log is on.
//!
//! After a failed write or sync, the log refuses appends until [`Log::recover`] succeeds or the log
//! is opened again.
//!
//! # Batches
//!
//! [`Log::append_batch`] stores many records for the price of one fence or sync. It may take only
//! the first few, so offer the rest again.
//!
//! ```
//! use pmlog::{Keyed, NewRecord};
//! use pollster::block_on;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let log = pmlog::Log::open(folder.path().join("log"), &pmlog::Options::new().size(16 << 20))?;
//! # let lane = log.lane("orders")?;
//! let payloads: [&[u8]; 3] = [b"one", b"two", b"three"];
//! let records = Vec::from_iter(payloads.iter().map(|payload| NewRecord {
//!     lane,
//!     key: None,
//!     meta: b"",
//!     payload: std::slice::from_ref(payload),
//!     leave_free: 0,
//! }));
//!
//! let mut left = &records[..];
//! while !left.is_empty() {
//!     let outcomes = block_on(log.append_batch(left))?;
//!     left = &left[outcomes.len()..];
//!     for outcome in outcomes {
//!         if let Keyed::New(pending) = outcome {
//!             block_on(pending.durable())?;
//!         }
//!     }
//! }
//! assert_eq!(log.status().backlog().records, 3);
//! # Ok(())
//! # }
//! ```
//!
//! # Idempotency keys
//!
//! [`Log::append_once`] stores a retried record only once. The log remembers a
//! [fixed number](Options::keys) of keys, through crashes and after their records are released.
//!
//! ```
//! use pmlog::Keyed;
//! use pollster::block_on;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let log = pmlog::Log::open(folder.path().join("log"), &pmlog::Options::new().size(16 << 20))?;
//! # let lane = log.lane("orders")?;
//! let append = |payload: &[u8]| block_on(log.append_once(lane, b"order 17", b"", &[payload]));
//!
//! let Keyed::New(pending) = append(b"three apples")? else { panic!("the key is new") };
//! let id = block_on(pending.durable())?;
//!
//! assert!(matches!(append(b"three apples")?, Keyed::Duplicate(first) if first == id));
//! assert!(matches!(append(b"two pears")?, Keyed::Conflict));
//! # Ok(())
//! # }
//! ```
//!
//! # Other ways to read
//!
//! | to | use |
//! |---|---|
//! | wait for the next record | [`Cursor::poll_read`] |
//! | search records, released or not, while appends go on | [`Log::history`] |
//! | read released records again | [`Cursor::move_back`] |
//! | copy a backlog to another machine | [`Log::excerpt`] and [`Overflow`] |
//! | check or export a log that is closed, without changing it | [`Inspection`] |
#![deny(missing_debug_implementations, clippy::missing_errors_doc, clippy::missing_panics_doc)]

// Three layers each know only those below: `media` makes bytes durable, `format` says what the bytes
// mean, and `ring` appends, reads and recovers. `spill` keeps the files that take the ring's oldest
// backlog, and `log` adds the threads.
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
