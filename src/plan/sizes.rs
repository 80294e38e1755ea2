//! Sizes that several parts of a plan count with, and the rounding of sizes.

use bytesize::{GIB, KIB, MIB};

/// A record's header and the usual metadata.
pub(super) const RECORD_OVERHEAD: f64 = 192.0;
/// An object's URI with its headers, in Kafka, or a file's name with them, in the log.
pub(super) const REFERENCE_BYTES: f64 = 512.0;
/// What one blob holds of the memory on its way into staging, at most: one write and a window of HTTP/2.
pub(super) const STAGING_BUFFER: f64 = (384 * KIB) as f64;

pub(super) fn round_up(value: f64, step: f64) -> f64 {
    (value / step).ceil() * step
}

/// Rounds up to a size that one would write in a flag.
pub(super) fn round_for_flag(bytes: f64) -> f64 {
    round_up(bytes, if bytes > (10 * GIB) as f64 { GIB } else { MIB } as f64)
}
