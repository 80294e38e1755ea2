//! The state directory and the log must be a pair. Otherwise a mount that is missing, or the wrong
//! one, would look like an empty backlog.

use std::path::Path;
use std::{fs, io};

use pmlog::{Inspection, LogId, Status};

use super::SPILL_DIR;
use super::error::{MARKER, Mismatch, StorageError};
use crate::settings::Storage;
use crate::util::files::write_whole;

/// In a state directory that has come to a log with a backlog: the log's end at that time.
const STAGED_ELSEWHERE: &str = "staged-elsewhere";

/// The origin of the log that the state directory belongs to.
pub(super) fn paired_log(state_dir: &Path) -> Result<Option<String>, StorageError> {
    match fs::read_to_string(state_dir.join(MARKER)) {
        Ok(text) => Ok(Some(text.trim().to_owned())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(StorageError::ReadMarker { state_dir: state_dir.to_owned(), cause }),
    }
}

pub(super) fn check_pair(
    storage: &Storage,
    log: &Status,
    paired: Option<&str>,
) -> Result<(), StorageError> {
    let state_dir = &storage.state_dir;
    let origin = log.origin.to_string();
    let Some(paired) = paired.filter(|paired| *paired != origin) else { return Ok(()) };
    let usual = state_dir.join("log");
    let left_behind = Inspection::open(&usual, state_dir.join(SPILL_DIR)).map(|it| it.status());
    let undrained = match left_behind {
        Ok(old) if old.origin.to_string() == paired && old.backlog().records > 0 => Some(usual),
        // A log that no gateway has used can only have come from an order to format it.
        _ if log.lanes.is_empty() => return Ok(()),
        _ => None,
    };
    Err(StorageError::Mismatch(Box::new(Mismatch {
        state_dir: state_dir.clone(),
        paired: paired.to_owned(),
        log: storage.log.clone(),
        origin,
        undrained,
    })))
}

/// Records a pair that [`check_pair`] has passed.
pub(super) fn pair_with(
    storage: &Storage,
    log: &Status,
    paired: Option<&str>,
) -> Result<(), StorageError> {
    let marker = storage.state_dir.join(MARKER);
    let origin = log.origin.to_string();
    match paired {
        Some(paired) if paired == origin => return Ok(()),
        Some(paired) => tracing::warn!("the new log {origin} takes the place of {paired}"),
        None if !log.lanes.is_empty() => tracing::warn!(
            "{} has been in use, but the state directory {} is new to it. If its old one is not \
             mounted, stop the gateway and mount it: spilled, staged and parked blobs are there",
            storage.log.display(),
            storage.state_dir.display(),
        ),
        None => {}
    }
    let write = |path: &Path, line: String| {
        write_whole(path, &[line.as_bytes(), b"\n"])
            .map_err(|cause| StorageError::Write { path: path.to_owned(), cause })
    };
    if log.backlog().records > 0 {
        write(&storage.state_dir.join(STAGED_ELSEWHERE), format!("{origin} {}", log.end))?;
    }
    write(&marker, origin)
}

/// Fails if the record at `position` is older than the state directory. A staged file that is
/// missing may then be safe in another state directory, and must not be given up.
pub(crate) fn check_staged_here(
    state_dir: &Path,
    log: LogId,
    position: u64,
) -> Result<(), StorageError> {
    let path = state_dir.join(STAGED_ELSEWHERE);
    let text = match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        text => text.map_err(|cause| StorageError::Read { path: path.clone(), cause })?,
    };
    let end = text.strip_prefix(&log.to_string()).and_then(|end| end.trim().parse().ok());
    if position >= end.unwrap_or(0) {
        return Ok(());
    }
    Err(StorageError::StagedElsewhere { note: path })
}
