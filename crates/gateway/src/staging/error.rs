//! Why staging did not take a blob.

use std::io;

use thiserror::Error;

#[derive(Debug, Error)]
pub(crate) enum StagingError {
    /// With `--staging-size`.
    #[error("the blob is larger than all of staging")]
    TooLarge(u64),
    #[error(
        "large blobs that are arriving or waiting fill the limit of {0} bytes (--staging-size)"
    )]
    Full(u64),
    #[error("the gateway's disk has no room for the blob")]
    DiskFull,
    #[error("the gateway has its limit of {0} {1}")]
    TooMany(u64, &'static str),
    #[error("unfinished uploads fill half of the limit of {0} bytes (--staging-size)")]
    FullOfUploads(u64),
    #[error("the vehicle's unfinished uploads {0}; finish or delete one")]
    OverShare(String),
    /// What a resumable upload has on disk is not what arrived.
    #[error("the upload is damaged")]
    Damaged,
    #[error("cannot stage the blob: {0}")]
    Failed(io::Error),
}

impl From<io::Error> for StagingError {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Self::DiskFull,
            _ => Self::Failed(error),
        }
    }
}
