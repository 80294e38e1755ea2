//! The state directory and the log must be a pair. Otherwise a mount that is missing, or the wrong
//! one, would look like an empty backlog.

use std::path::Path;
use std::{fs, io};

use pmlog::{Inspection, LogId, Status};

use super::SPILL_DIR;
use crate::files::write_whole;
use crate::settings::Storage;

/// The file in the state directory that names its log.
const MARKER: &str = "log-id";
/// In a state directory that has come to a log with a backlog: the log's end at that time.
const STAGED_ELSEWHERE: &str = "staged-elsewhere";

/// The origin of the log that the state directory belongs to.
pub(super) fn paired_log(state_dir: &Path) -> Result<Option<String>, String> {
    match fs::read_to_string(state_dir.join(MARKER)) {
        Ok(text) => Ok(Some(text.trim().to_owned())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(format!("cannot read {MARKER} in {}: {error}", state_dir.display())),
    }
}

pub(super) fn check_pair(
    storage: &Storage,
    log: &Status,
    paired: Option<&str>,
) -> Result<(), String> {
    let (state_dir, origin) = (&storage.state_dir, log.origin.to_string());
    let Some(paired) = paired.filter(|paired| *paired != origin) else { return Ok(()) };
    let usual = state_dir.join("log");
    let left_behind = Inspection::open(&usual, state_dir.join(SPILL_DIR)).map(|it| it.status());
    let advice = match left_behind {
        Ok(old) if old.origin.to_string() == paired && old.backlog().records > 0 => {
            format!("Drain {} first, which has a backlog", usual.display())
        }
        // A log that no gateway has used can only have come from an order to format it.
        _ if log.lanes.is_empty() => return Ok(()),
        _ => "Check --log, --state-dir and their mounts".to_owned(),
    };
    Err(format!(
        "the state directory {} belongs to the log {paired}, but {} is the log {origin}. \
         {advice}. To pair these two all the same, delete {}",
        state_dir.display(),
        storage.log.display(),
        state_dir.join(MARKER).display(),
    ))
}

/// Records a pair that [`check_pair`] has passed.
pub(super) fn pair_with(
    storage: &Storage,
    log: &Status,
    paired: Option<&str>,
) -> Result<(), String> {
    let (marker, origin) = (storage.state_dir.join(MARKER), log.origin.to_string());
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
            .map_err(|error| format!("cannot write {}: {error}", path.display()))
    };
    if log.backlog().records > 0 {
        write(&storage.state_dir.join(STAGED_ELSEWHERE), format!("{origin} {}", log.end))?;
    }
    write(&marker, origin)
}

/// Fails if the record at `position` is older than the state directory. A staged file that is
/// missing may then be safe in another, and must not be given up.
pub(crate) fn check_staged_here(state_dir: &Path, log: LogId, position: u64) -> Result<(), String> {
    let path = state_dir.join(STAGED_ELSEWHERE);
    let text = match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        text => text.map_err(|error| format!("cannot read {}: {error}", path.display()))?,
    };
    let end = text.strip_prefix(&log.to_string()).and_then(|end| end.trim().parse().ok());
    if position >= end.unwrap_or(0) {
        return Ok(());
    }
    Err(format!(
        "it was staged in an earlier state directory. Bring that one's files back, or delete {} \
         to give up its staged blobs",
        path.display()
    ))
}
