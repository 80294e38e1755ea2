//! The blobs that are in staged files, and not in their records.

use std::io::{self, Read};
use std::path::Path;

use gateway::StagedFile;
use gateway::envelope::{Envelope, Payload};

/// The name of the staged file that a record names, if it does, and the size of its blob.
pub(super) fn named_by(meta: &[u8]) -> Option<(&str, u64)> {
    match Envelope::decode(meta).ok()?.payload {
        Payload::Staged(summary, name) => Some((name, summary.size)),
        Payload::Blob | Payload::Stored(_) => None,
    }
}

/// Reads a record's blob, wherever that is. A staged one is checked as its last bytes are read.
pub(super) fn blob_of<'a>(
    staging: &Path,
    meta: &[u8],
    payload: &'a [u8],
) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match Envelope::decode(meta).map(|it| it.payload) {
        Ok(Payload::Staged(summary, name)) => Box::new(StagedFile::open(staging, name, summary)?),
        _ => Box::new(payload),
    })
}
