//! What a rescue gives each lane's thread to do, and what that thread reports back.

use std::ops::Range;
use std::sync::Mutex;

use pmlog::ExcerptName;

use crate::replica::store::Segments;

/// What the lane has to tell the rescue.
#[derive(Default)]
pub(super) struct Feedback {
    /// Each record before this ordinal is in Kafka, parked in the store, or among the `losses`.
    pub passed: u64,
    pub losses: Vec<Loss>,
    pub trouble: Option<String>,
}

/// Records that could not be read. Someone else may have delivered and deleted them.
pub(super) struct Loss {
    pub ordinals: Range<u64>,
    pub cause: String,
    /// The segment that has failed their checksums, if that is the cause.
    pub damaged: Option<ExcerptName>,
}

/// One lane's part of a rescue.
pub(super) struct Assignment {
    pub number: usize,
    pub topic: String,
    pub redirected_to: Option<String>,
    pub segments: Segments,
    pub ordinals: Range<u64>,
    /// Whether an earlier rescuer may have passed lost records without a commit that lists them.
    pub follows_loss: bool,
    pub feedback: Mutex<Feedback>,
}
