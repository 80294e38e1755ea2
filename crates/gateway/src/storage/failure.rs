//! Naming a failed disk.

use std::path::Path;

use pmlog::{Log, MediaKind};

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
