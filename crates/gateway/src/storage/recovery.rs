//! Naming a failed disk, and going on once it takes writes again.

use std::path::Path;

use pmlog::{Log, MediaKind};

use crate::parked::Parked;

/// Why the log at `path` stores nothing, if so, and what to do.
pub(crate) fn describe_failure(log: &Log, path: &Path) -> Option<String> {
    let failure = log.status().failure?;
    let path = path.display();
    Some(match log.media().kind {
        // A store to memory cannot fail, so this is a bad block that the start could not clear.
        MediaKind::Dax => format!(
            "{path}: {failure}. Stop the gateway, and run `pmgate log clear-bad-blocks --log {path}` \
             as root"
        ),
        _ => format!("{path}: {failure}. The gateway goes on by itself once the disk takes writes"),
    })
}

/// Makes one attempt to end the log's failure. It blocks on the disk.
pub(crate) fn recover(log: &Log, parked: &Parked) {
    // The first error has been logged, and the status shows it.
    if log.recover().is_ok() {
        tracing::info!("the log's disk takes writes again, and the gateway accepts blobs again");
        if let Err(error) = parked.finish_replays(log) {
            tracing::warn!("cannot look for replays that the failure cut off: {error}");
        }
    }
}
