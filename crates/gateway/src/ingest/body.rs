//! A body that has arrived whole, in memory or in a file.

use super::budget::Charge;
use super::upload::Whole;
use crate::staging::Draft;

/// All of a blob's bytes.
pub(super) enum Body<'a> {
    Memory(Whole<'a>),
    /// With a charge, which shows a drain that the blob is under way.
    File(Box<Draft>, Charge<'a>),
}
