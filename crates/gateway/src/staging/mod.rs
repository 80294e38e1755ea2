//! Files in the state directory for blobs that are too large for the ring, and for resumable uploads.
//!
//! ```text
//! staging/NONCE.part     arriving; a start deletes it
//! staging/ID.upload      a resumable upload, durable as far as the note uploads/ID says
//! staging/….blob         sealed; a record in the log names it, or is about to
//! ```
//!
//! Invariants, which the power-failure simulation checks:
//! - A file and its name are durable before its record is appended.
//! - A sealed file is deleted only if no record can name the file, or both checkpoints are past its
//!   record.
//! - A client is told an upload's offset only when that offset is durable, and the upload's blob is
//!   stored once.
//!
//! Ingest writes the files and forwarding reads them. Like the log, this knows neither.

mod area;
mod draft;
mod error;
mod file;
mod folder;
mod kept;
mod note;
mod room;
#[cfg(test)]
mod simulation;
mod upload;
mod uploads;

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use pmlog::Log;

use crate::settings::Storage;
use crate::util::files::make_folder;
pub(crate) use area::Staging;
pub(crate) use draft::{Draft, Reserved, Sealed};
pub(crate) use error::StagingError;
pub(crate) use file::Name;
pub use file::{StagedFile, backlog_bytes};
use folder::DiskFolder;
pub(crate) use note::{Note, Terms};
use room::Room;
pub(crate) use uploads::{Held, Uploads};

/// The folder of staged files, within the state directory.
pub const STAGING_DIR: &str = "staging";
const NOTES_DIR: &str = "uploads";
/// Between two rounds of the sweeper, while staging has files and while it has none.
const BUSY_INTERVAL: Duration = Duration::from_millis(200);
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_UNPRUNED: Duration = Duration::from_secs(600);

/// Takes over the files that earlier runs have left, and starts the thread that deletes files.
pub(crate) fn open(
    storage: &Storage,
    body_timeout: Duration,
    log: &Arc<Log>,
) -> io::Result<(Arc<Staging>, Arc<Uploads>)> {
    let folder = |name| {
        let path = storage.state_dir.join(name);
        make_folder(&path).map(|()| DiskFolder(path))
    };
    let status = log.status();
    let room = Room::new(storage.staging_size, body_timeout);
    let staging = Staging::new(
        Box::new(folder(STAGING_DIR)?),
        room,
        Name::log_of(&status),
        status.end.get(),
    )?;
    let uploads = Uploads::new(&staging, Arc::new(folder(NOTES_DIR)?), storage.upload_expiry)?;
    let parts = (Arc::downgrade(&staging), Arc::downgrade(&uploads), Arc::downgrade(log));
    let sweeper = thread::Builder::new().name("staging".into()).spawn(|| keep(parts))?;
    staging.sweeper.get_or_init(|| sweeper.thread().clone());
    Ok((staging, uploads))
}

/// Deletes the files that are needed no more. It blocks.
pub(crate) fn sweep(staging: &Staging, log: &Log) {
    let cursors = Vec::from_iter(log.status().lanes.iter().map(|lane| lane.cursor.get()));
    staging.sweep(&cursors, || log.checkpoint().is_ok());
}

/// The number by which staging knows a lane.
pub(crate) fn number_of(lane: pmlog::Lane, log: &Log) -> usize {
    log.status().lanes.iter().position(|it| it.lane == lane).expect("the lane is this log's")
}

/// Runs for as long as the gateway does.
fn keep(parts: (Weak<Staging>, Weak<Uploads>, Weak<Log>)) {
    let mut prunes_at = Instant::now();
    while let (Some(staging), Some(uploads), Some(log)) =
        (parts.0.upgrade(), parts.1.upgrade(), parts.2.upgrade())
    {
        uploads.retry_finishes();
        uploads.expire(crate::util::unix_millis());
        sweep(&staging, &log);
        if Instant::now() >= prunes_at || uploads.has_many_notes() {
            if let Err(error) = uploads.prune_notes(crate::util::unix_millis()) {
                tracing::warn!("cannot delete the notes of old uploads: {error}");
            }
            prunes_at = Instant::now() + uploads.expiry.min(LONGEST_UNPRUNED);
        }
        let interval = if staging.disk_bytes() > 0 { BUSY_INTERVAL } else { IDLE_INTERVAL };
        drop((staging, uploads, log));
        thread::park_timeout(interval);
    }
}
