//! The gateway's files: opening the log, and telling the operator what it is on.

use std::path::Path;
use std::{fs, io};

use pmlog::{Log, MediaKind, OpenError, Options, Status};

use crate::files::{make_folder, write_whole};
use crate::settings::{Limits, SettingsError, Storage};
use crate::{StartError, envelope};

/// The folder of the spill, within the state directory.
pub const SPILL_DIR: &str = "spill";
/// The file in the state directory that names its log.
const MARKER: &str = "log-id";

/// Opens the log, and lowers `limits` to what it can take while a resizing waits.
pub(crate) fn open_log(storage: &Storage, limits: &mut Limits) -> Result<Log, StartError> {
    let (path, state_dir) = (storage.log.display(), &storage.state_dir);
    let spill_dir = state_dir.join(SPILL_DIR);
    make_folder(state_dir).map_err(StartError::failed(format!("make {}", state_dir.display())))?;
    if let Err(error) = make_folder(&spill_dir) {
        tracing::warn!("cannot make {}: {error}", spill_dir.display());
    }
    let paired = match fs::read_to_string(state_dir.join(MARKER)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        read => Some(
            read.map_err(StartError::failed(format!("read {MARKER} in {}", state_dir.display())))?,
        ),
    };
    let paired = paired.map(|text| text.trim().to_owned());
    let mut options = Options::new()
        .create(paired.is_none())
        .max_record(limits.max_body + envelope::MAX_LEN)
        .spill(spill_dir, storage.spill_size)
        .damage_dir(state_dir.join("damaged"));
    options = storage.idempotency_keys.into_iter().fold(options, Options::keys);
    options = storage.log_size.into_iter().fold(options, Options::size);
    options = storage.media.into_iter().fold(options, Options::media);
    let log = Log::open(&storage.log, &options).map_err(|error| {
        let advice = match error {
            OpenError::Absent => {
                ", though the state directory belongs to one. Check --log and its mount. If it is lost, \
                 `pmgate log export` saves what was spilled, and `pmgate log format` starts a new one"
            }
            OpenError::TooManyKeys => ". Lower --idempotency-keys or raise --log-size",
            OpenError::Foreign => {
                ". Check --log; `pmgate log format` starts a log on a used device"
            }
            OpenError::Unrecoverable("checkpoint") => {
                ". `pmgate log export` can still save its blobs"
            }
            _ => "",
        };
        StartError::Failed(format!("cannot open the log {path}: {error}{advice}"))
    })?;
    pair_with(state_dir, &log, &storage.log, paired)?;

    let (Status { size, keys, .. }, media) = (log.status(), log.media());
    // The log rounds this up a little.
    if storage.idempotency_keys.is_some_and(|wanted| wanted.abs_diff(keys) >= 32) {
        tracing::warn!(
            "{path} remembers {keys} keys; --idempotency-keys takes effect at a start that finds the ring empty"
        );
    }
    // The log rounds a size down a little.
    let wanted = storage.log_size.filter(|wanted| wanted.abs_diff(size) >= 64 << 10);
    match wanted {
        Some(_) if !storage.log.is_file() => {
            tracing::warn!(
                "--log-size has no effect on {path}: a device's log is the whole device"
            );
        }
        Some(wanted) => tracing::warn!(
            "{path} keeps its size of {size} bytes; --log-size {wanted} takes effect at a start \
             that finds the ring empty"
        ),
        None => {}
    }
    let largest = storage.log_size.filter(|_| wanted.is_none()).unwrap_or(size) / 8;
    if limits.max_body > largest {
        let problem = format!("--max-body is more than an eighth of the {size} bytes of {path}");
        if wanted.is_none() {
            return Err(SettingsError(format!("{problem}; raise --log-size")).into());
        }
        tracing::warn!("{problem}, so for now the limit is {largest} bytes");
        limits.max_body = largest;
    }
    match (media.durable, media.kind) {
        (true, _) => {}
        (false, MediaKind::Emulated) => {
            tracing::warn!("{path} is on emulated media: it survives a crash, not a power cut");
        }
        (false, _) => {
            tracing::warn!("{path} is in volatile memory: it survives a crash, not a power cut")
        }
    }
    Ok(log)
}

/// The state directory and the log must be a pair. Otherwise a mount that is missing, or the wrong
/// one, would look like an empty backlog.
fn pair_with(
    state_dir: &Path,
    log: &Log,
    path: &Path,
    paired: Option<String>,
) -> Result<(), StartError> {
    let (status, marker) = (log.status(), state_dir.join(MARKER));
    let origin = status.origin.to_string();
    match paired {
        Some(paired) if paired == origin => return Ok(()),
        // A log that no gateway has used can only have come from an order to format it.
        Some(paired) if !status.lanes.is_empty() => {
            return Err(StartError::Failed(format!(
                "the state directory {} belongs to the log {paired}, but {} is the log {origin}. \
                 Check --log, --state-dir and their mounts. To pair these two all the same, delete {}",
                state_dir.display(),
                path.display(),
                marker.display(),
            )));
        }
        Some(paired) => tracing::warn!("the new log {origin} takes the place of {paired}"),
        None if !status.lanes.is_empty() => tracing::warn!(
            "{} has been in use, but the state directory {} is new to it. If its old one is not \
             mounted, stop the gateway and mount it: spilled and parked blobs are there",
            path.display(),
            state_dir.display(),
        ),
        None => {}
    }
    write_whole(&marker, &[origin.as_bytes(), b"\n"])
        .map_err(StartError::failed(format!("write {}", marker.display())))
}
