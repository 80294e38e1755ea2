//! What the bytes of a log mean. `docs/format.md` gives every field.
//!
//! ```text
//! | superblock A | superblock B | checkpoint A | checkpoint B | index of keys | ring ... |
//! ```
//!
//! Only an aligned 8-byte store is atomic under power loss. So everything is checksummed, and
//! whatever is rewritten alternates between two slots that share no block. Integers are
//! little-endian.

mod checkpoint;
mod header;
mod ids;
mod key;
mod runs;
mod slots;
mod superblock;

pub(crate) use checkpoint::{Checkpoint, Label, LaneEntry, MAX_LANES};
pub(crate) use header::{
    ALIGN, Content, HEADER_LEN, Header, Kind, SPAN_SLACK, exact_span, payload_offset, span_of,
};
pub(crate) use ids::RunId;
pub use ids::{Bookmark, Lane, LogId, RecordId};
pub(crate) use key::{
    Fingerprint, KEYS_PER_BLOCK, Key, KeyEntry, WAYS, is_reserved, reserved_hash,
};
pub(crate) use runs::{Run, Runs};
pub(crate) use slots::Slots;
pub(crate) use superblock::Superblock;

/// The version of the format that this code reads and writes.
pub(crate) const VERSION: u32 = 1;

/// Bytes that do not decode.
#[derive(Debug)]
pub(crate) struct Malformed;

impl From<bytes::TryGetError> for Malformed {
    fn from(_: bytes::TryGetError) -> Self {
        Self
    }
}

/// No log gets this far, and sums of smaller positions cannot overflow.
const POSITION_LIMIT: u64 = 1 << 62;
