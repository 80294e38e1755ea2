//! The gateway's files: opening the log, and telling the operator what it is on.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use pmlog::{Inspection, Log, MediaKind, OpenError, Options, Status};

use crate::files::{make_folder, write_whole};
use crate::settings::{Limits, SettingsError, Storage};
use crate::{StartError, envelope};

/// The folder of the spill, within the state directory.
pub const SPILL_DIR: &str = "spill";
/// The file in the state directory that names its log.
const MARKER: &str = "log-id";
const LONGEST_WRITE: Duration = Duration::from_secs(15);

/// Opens the log, and lowers `limits` to what it can take while a resizing waits.
pub(crate) fn open_log(storage: &Storage, limits: &mut Limits) -> Result<Log, StartError> {
    let (path, state_dir) = (storage.log.display(), &storage.state_dir);
    let spill_dir = state_dir.join(SPILL_DIR);
    make_folder(state_dir).map_err(StartError::failed(format!("make {}", state_dir.display())))?;
    if let Err(error) = make_folder(&spill_dir) {
        tracing::warn!("cannot make {}: {error}", spill_dir.display());
    }
    let paired = paired_log(state_dir).map_err(StartError::Failed)?;
    let mut options = Options::new()
        .create(paired.is_none())
        .max_record(limits.max_body + envelope::MAX_LEN)
        .spill(spill_dir, storage.spill_size)
        .damage_dir(state_dir.join("damaged"));
    options = storage.idempotency_keys.into_iter().fold(options, Options::keys);
    options = storage.log_size.into_iter().fold(options, Options::size);
    options = storage.media.into_iter().fold(options, Options::media);
    let log = Log::open(&storage.log, &options)
        .map_err(|error| StartError::Failed(cannot_open(&storage.log, &error)))?;
    pair_with(storage, &log.status(), paired)?;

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

/// Whether a write to the log or its spill has taken so long that it may never end.
pub(crate) fn hangs(status: &Status) -> bool {
    status.writing_for > LONGEST_WRITE
}

/// What a start would find at the log's path, or why it would be refused. It changes nothing.
pub(crate) fn foresee_log(storage: &Storage) -> Result<&'static str, String> {
    let (log, paired) = (&storage.log, paired_log(&storage.state_dir)?);
    let is_device = fs::metadata(log).is_ok_and(|found| !found.is_file() && !found.is_dir());
    let has_folder =
        |it: &Path| it.as_os_str().is_empty() || it == storage.state_dir || it.is_dir();
    match Inspection::open(log, storage.state_dir.join(SPILL_DIR)) {
        Ok(found) => check_pair(storage, &found.status(), paired.as_deref())
            .map(|()| "is a log that this state directory can use"),
        Err(OpenError::Locked) => Ok("is in use"),
        Err(OpenError::Foreign) if is_device && paired.is_none() => {
            Ok("is no log yet, and becomes one only if it is blank")
        }
        Err(OpenError::Absent) if paired.is_none() && log.parent().is_some_and(has_folder) => {
            Ok("will be made")
        }
        Err(OpenError::Absent) if paired.is_none() => {
            Err(format!("the folder of {} does not exist", log.display()))
        }
        Err(error) => Err(cannot_open(log, &error)),
    }
}

fn cannot_open(path: &Path, error: &OpenError) -> String {
    let advice = match error {
        OpenError::Absent => {
            ", though the state directory belongs to one. Check --log and its mount. If it is lost, \
             `pmgate log export` saves what was spilled, and `pmgate log format` starts a new one"
        }
        OpenError::TooManyKeys => ". Lower --idempotency-keys or raise --log-size",
        OpenError::Foreign => ". Check --log; `pmgate log format` starts a log on a used device",
        OpenError::Unrecoverable("checkpoint") => ". `pmgate log export` can still save its blobs",
        _ => "",
    };
    format!("cannot open the log {}: {error}{advice}", path.display())
}

/// The origin of the log that the state directory belongs to.
fn paired_log(state_dir: &Path) -> Result<Option<String>, String> {
    match fs::read_to_string(state_dir.join(MARKER)) {
        Ok(text) => Ok(Some(text.trim().to_owned())),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(format!("cannot read {MARKER} in {}: {error}", state_dir.display())),
    }
}

/// The state directory and the log must be a pair. Otherwise a mount that is missing, or the wrong
/// one, would look like an empty backlog.
fn check_pair(storage: &Storage, log: &Status, paired: Option<&str>) -> Result<(), String> {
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

fn pair_with(storage: &Storage, log: &Status, paired: Option<String>) -> Result<(), StartError> {
    check_pair(storage, log, paired.as_deref()).map_err(StartError::Failed)?;
    let (marker, origin) = (storage.state_dir.join(MARKER), log.origin.to_string());
    match paired {
        Some(paired) if paired == origin => return Ok(()),
        Some(paired) => tracing::warn!("the new log {origin} takes the place of {paired}"),
        None if !log.lanes.is_empty() => tracing::warn!(
            "{} has been in use, but the state directory {} is new to it. If its old one is not \
             mounted, stop the gateway and mount it: spilled and parked blobs are there",
            storage.log.display(),
            storage.state_dir.display(),
        ),
        None => {}
    }
    write_whole(&marker, &[origin.as_bytes(), b"\n"])
        .map_err(StartError::failed(format!("write {}", marker.display())))
}
