//! What an open is told to make of a log.

use std::path::PathBuf;

use super::keys::Entering;
use crate::format::{LogId, RunId};
use crate::spill::Folder;

/// What one run of the log is to be like.
pub(crate) struct Plan {
    pub run: RunId,
    /// The size to take, if the ring is empty.
    pub size: Option<u64>,
    /// Likewise for the index of keys.
    pub keys_len: Option<u64>,
    pub new_id: Option<LogId>,
    /// Milliseconds since 1970.
    pub now: u64,
    pub spill: Option<(Box<dyn Folder>, u64)>,
    pub max_record: u64,
    pub record_ceiling: u64,
    pub window: u64,
    pub checkpoint_interval: u64,
    pub entering: Entering,
    pub damage_dir: Option<PathBuf>,
}
