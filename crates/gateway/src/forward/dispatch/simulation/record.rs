//! A blob, as the models of the log, the store and the brokers know it.

#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    pub lane: usize,
    /// Its place in the lane.
    pub ordinal: usize,
    pub vehicle: u32,
    pub size: usize,
    /// Whether every broker refuses it.
    pub is_invalid: bool,
    pub staged: Staged,
    /// Set on the copy that a producer sends, if its value is not the blob.
    pub is_reference: bool,
}

/// Whether a blob is in a staged file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Staged {
    No,
    Whole,
    Lost,
}
