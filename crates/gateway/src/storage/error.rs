//! Why the log cannot be used with its state directory.

use std::io;
use std::path::{Path, PathBuf};

use pmlog::{OpenError, Options};
use thiserror::Error;

/// The file in the state directory that names its log.
pub(super) const MARKER: &str = "log-id";

/// Why the log cannot be used with its state directory. Each message says what to do.
#[derive(Debug, Error)]
#[allow(missing_docs, reason = "the messages say what each case and field means")]
pub enum StorageError {
    #[error("cannot make {path}: {cause}")]
    MakeFolder { path: PathBuf, cause: io::Error },
    #[error("cannot read {path}: {cause}")]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {path}: {cause}")]
    Write { path: PathBuf, cause: io::Error },
    #[error("cannot read {MARKER} in {state_dir}: {cause}")]
    ReadMarker { state_dir: PathBuf, cause: io::Error },
    #[error("the folder of {log} does not exist")]
    NoFolder { log: PathBuf },
    #[error("cannot open the log {log}: {cause}{}", advice_on(.cause))]
    Open { log: PathBuf, cause: OpenError },
    #[error(transparent)]
    Mismatch(Box<Mismatch>),
    #[error(
        "it was staged in an earlier state directory. Bring that one's files back, or delete \
         {note} to give up its staged blobs"
    )]
    StagedElsewhere { note: PathBuf },
    #[error(
        "the routes and the log's earlier topics need {needed} lanes, and a log has {}. Drain the \
         gateway, and start a new log with `pmgate log format`",
        Options::MAX_LANES
    )]
    TooManyLanes { needed: usize },
}

/// The state directory belongs to another log.
#[derive(Debug, Error)]
#[error(
    "the state directory {state_dir} belongs to the log {paired}, but {log} is the log {origin}. \
     {}. To pair these two all the same, delete {}",
    advice_on_mismatch(.undrained.as_deref()),
    .state_dir.join(MARKER).display()
)]
pub struct Mismatch {
    pub(super) state_dir: PathBuf,
    /// The identity of the log that the state directory names.
    pub(super) paired: String,
    pub(super) log: PathBuf,
    /// The identity of the log at that path.
    pub(super) origin: String,
    /// The state directory's own log, if that is still there with a backlog.
    pub(super) undrained: Option<PathBuf>,
}

fn advice_on_mismatch(undrained: Option<&Path>) -> String {
    match undrained {
        Some(log) => format!("Drain {} first, which has a backlog", log.display()),
        None => "Check --log, --state-dir and their mounts".to_owned(),
    }
}

fn advice_on(error: &OpenError) -> &'static str {
    match error {
        OpenError::Absent => {
            ", though the state directory belongs to one. Check --log and its mount. If it is lost, \
             `pmgate log export` saves what was spilled, and `pmgate log format` starts a new one"
        }
        OpenError::TooManyKeys => ". Lower --idempotency-keys or raise --log-size",
        OpenError::Foreign => ". Check --log; `pmgate log format` starts a log on a used device",
        OpenError::Unrecoverable("checkpoint") => ". `pmgate log export` can still save its blobs",
        _ => "",
    }
}
