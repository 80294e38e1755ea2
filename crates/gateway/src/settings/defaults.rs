//! The defaults of `serve` that other commands go by, as they would be written.

/// Of `--max-body`.
pub const MAX_BODY: &str = "1MB";
/// Of `--max-inflight`.
pub const MAX_INFLIGHT: &str = "256MiB";
/// Of `--max-connections`.
pub const MAX_CONNECTIONS: &str = "50000";
