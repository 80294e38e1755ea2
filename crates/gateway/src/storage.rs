//! The gateway's files: opening the log, and telling the operator what it is on.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use pmlog::{Log, MediaKind, OpenError, Options};

use crate::settings::{Limits, SettingsError, Storage};
use crate::{StartError, envelope};

/// Opens the log, and lowers `limits` to what it can take while a resizing waits.
pub(crate) fn open_log(storage: &Storage, limits: &mut Limits) -> Result<Log, StartError> {
    let (path, state_dir) = (storage.log.display(), &storage.state_dir);
    make_folder(state_dir).map_err(StartError::failed(format!("make {}", state_dir.display())))?;
    let mut options = Options::new()
        .max_record(limits.max_body + envelope::MAX_LEN)
        .damage_dir(state_dir.join("damaged"));
    options = storage.log_size.into_iter().fold(options, Options::size);
    options = storage.media.into_iter().fold(options, Options::media);
    let log = Log::open(&storage.log, &options).map_err(|error| {
        let advice = match error {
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

    let (size, media) = (log.status().size, log.media());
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

/// Makes a folder and its parents, durably: a power cut must not take it away with the log in it.
pub(crate) fn make_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    let parent =
        path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    make_folder(parent)?;
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    File::open(parent)?.sync_all()
}
