//! The defaults of `serve` that other commands go by, as they would be written.

/// Of `--max-body`.
pub const MAX_BODY: &str = "1MB";
/// Of `--max-body`, with a `--blob-store`.
pub const MAX_BODY_WITH_STORE: &str = "1GiB";
/// Of `--max-inline`.
pub const MAX_INLINE: &str = "1MB";
/// Of `--staging-size`.
pub const STAGING_SIZE: &str = "16GiB";
/// Of `--max-inflight`.
pub const MAX_INFLIGHT: &str = "256MiB";
/// Of `--max-connections`.
pub const MAX_CONNECTIONS: &str = "50000";
