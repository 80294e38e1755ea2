//! A place beyond the spill, which lets a full spill give up segments.

use std::ops::Range;
use std::task::Waker;

use super::Excerpt;

/// Keeps [excerpts](crate::Log::excerpt) of a log durably. No call may wait, and `lane` is an index
/// into [`Status::lanes`](crate::Status::lanes).
///
/// An overflow must keep each record that it [has](Self::has) until a
/// [checkpoint](crate::Log::checkpoint) finds the lane's cursor past the record.
pub trait Overflow: Send + Sync {
    /// Whether the spill may delete its copy of these records.
    fn has(&self, lane: usize, ordinals: Range<u64>) -> bool;

    /// For a cursor that needs a record which the spill lacks.
    fn fetch(&self, lane: usize, ordinal: u64, waker: &Waker) -> Fetched;
}

/// What an [`Overflow`] says of a record.
#[derive(Debug)]
pub enum Fetched {
    /// An excerpt that contains the record.
    Excerpt(Excerpt),
    /// The record is being fetched, and the waker is woken when it has come. Has the last error, if
    /// any.
    Later(Option<String>),
    /// Someone else has dealt with the records before this ordinal, so they count as released.
    Released(u64),
    /// The overflow has none of the records from the one asked for up to this ordinal.
    Missing(u64),
}
