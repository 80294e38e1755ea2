//! Opening the log, and telling the operator what it is on.

mod error;
mod failure;
mod pairing;

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::time::Duration;

use pmlog::{Inspection, Log, MediaKind, OpenError, OpenIfError, Options, Probe, Status};

use crate::envelope;
use crate::settings::{LARGEST_IN_MEMORY, Limits, SettingsError, Storage};
use crate::staging::STAGING_DIR;
use crate::util::files::make_folder;
pub use error::StorageError;
pub(crate) use failure::describe_failure;
pub(crate) use pairing::check_staged_here;
use pairing::{check_pair, pair_with, paired_log};

/// The folder of the spill, within the state directory.
pub const SPILL_DIR: &str = "spill";
/// That of the parked blobs.
pub const PARKED_DIR: &str = "parked";
pub(crate) const DAMAGED_DIR: &str = "damaged";
const LONGEST_WRITE: Duration = Duration::from_secs(15);
/// The log rounds a size, and a number of keys, by less than this.
const SIZE_STEP: u64 = 64 << 10;
const KEYS_STEP: u64 = 32;

/// A log keeps the lane of every topic that it has ever had.
pub(crate) fn check_lanes<'a>(
    log: &'a Status,
    topics: impl Iterator<Item = &'a String>,
) -> Result<(), StorageError> {
    let lanes = HashSet::<_>::from_iter(log.lanes.iter().map(|lane| &lane.name).chain(topics));
    if lanes.len() <= Options::MAX_LANES {
        return Ok(());
    }
    Err(StorageError::TooManyLanes { needed: lanes.len() })
}

/// Opens the log, and lowers `limits` to what it can take while a resizing waits.
///
/// `check` is the caller's last chance to refuse the start while the log is still unchanged.
pub(crate) fn open_log<E: From<StorageError> + From<SettingsError>>(
    storage: &Storage,
    limits: &mut Limits,
    has_replica: bool,
    check: impl FnOnce(&Status) -> Result<(), E>,
) -> Result<Log, E> {
    let state_dir = &storage.state_dir;
    let spill_dir = state_dir.join(SPILL_DIR);
    make_folder(state_dir)
        .map_err(|cause| StorageError::MakeFolder { path: state_dir.clone(), cause })?;
    if let Err(error) = make_folder(&spill_dir) {
        tracing::warn!("cannot make {}: {error}", spill_dir.display());
    }
    let paired = paired_log(state_dir)?;
    let mut options = Options::new()
        .create(paired.is_none())
        .max_record(limits.max_inline + envelope::MAX_LEN)
        .record_ceiling(LARGEST_IN_MEMORY + envelope::MAX_LEN)
        .spill(spill_dir, storage.spill_size)
        .expect_overflow(has_replica)
        .damage_dir(state_dir.join(DAMAGED_DIR));
    options = storage.idempotency_keys.into_iter().fold(options, Options::keys);
    options = storage.log_size.into_iter().fold(options, Options::size);
    options = storage.media.into_iter().fold(options, Options::media);

    let opened = Log::open_if(&storage.log, &options, |log| {
        check_pair(storage, log, paired.as_deref())
            .map_err(E::from)
            .and_then(|()| check(log))
            .and_then(|()| Ok(fit_limits(storage, log, limits)?))
    });
    let log = opened.map_err(|error| match error {
        OpenIfError::Refused(refusal) => refusal,
        OpenIfError::Open(cause) => StorageError::Open { log: storage.log.clone(), cause }.into(),
    })?;
    let status = log.status();
    pair_with(storage, &status, paired.as_deref())?;
    warn_of_unapplied_settings(storage, &status);
    for warning in &log.media().warnings {
        tracing::warn!("{} {warning}", storage.log.display());
    }
    if let Some(failure) = describe_failure(&log, &storage.log) {
        tracing::error!("{failure}");
    }
    Ok(log)
}

/// A warning for each folder that acknowledged blobs can move to, and that a power cut empties.
pub(crate) fn volatile_folders(storage: &Storage, has_store: bool) -> Vec<String> {
    let folders = [
        (SPILL_DIR, storage.spill_size),
        (PARKED_DIR, storage.parked_size),
        (STAGING_DIR, if has_store { storage.staging_size } else { 0 }),
    ];
    let warning = |(name, _)| {
        let folder = storage.state_dir.join(name);
        let media = Probe::of(folder.join("sample"), Some(MediaKind::File)).media.ok()?;
        let cause = media.warnings.first().filter(|_| !media.durable)?;
        Some(format!("{}, which blobs can move to, {cause}", folder.display()))
    };
    folders.into_iter().filter(|&(_, size)| size > 0).filter_map(warning).collect()
}

fn has_other_size(storage: &Storage, log: &Status) -> bool {
    storage.log_size.is_some_and(|wanted| wanted.abs_diff(log.size) >= SIZE_STEP)
}

fn has_other_keys(storage: &Storage, log: &Status) -> bool {
    storage.idempotency_keys.is_some_and(|wanted| wanted.abs_diff(log.keys) >= KEYS_STEP)
}

/// Refuses a size of blobs that the log cannot take, unless a resizing that waits may change that.
pub(crate) fn fit_limits(
    storage: &Storage,
    log: &Status,
    limits: &mut Limits,
) -> Result<(), SettingsError> {
    let path = storage.log.display();
    let size = storage.log_size.filter(|_| !has_other_size(storage, log)).unwrap_or(log.size);
    let in_ring = log.largest_record.saturating_sub(envelope::MAX_LEN);
    let largest = in_ring.min(size / 8);
    if limits.max_inline <= largest {
        return Ok(());
    }
    let flag = limits.inline_flag();
    let (problem, remedy) = if largest < in_ring {
        (format!("an eighth of the {size} bytes of {path}"), "raise --log-size")
    } else {
        let ring = format!("a quarter of the ring that the index of keys leaves in {path}");
        (ring, "raise --log-size or lower --idempotency-keys")
    };
    if !has_other_size(storage, log) && !has_other_keys(storage, log) {
        return Err(SettingsError(format!("{flag} is more than {problem}; {remedy}")));
    }
    tracing::warn!("{flag} is more than {problem}, so for now the limit is {largest} bytes");
    limits.lower_inline(largest);
    Ok(())
}

fn warn_of_unapplied_settings(storage: &Storage, log: &Status) {
    const WHEN: &str = "takes effect at a start that finds the ring empty";
    let path = storage.log.display();
    if has_other_keys(storage, log) {
        tracing::warn!("{path} remembers {} keys; --idempotency-keys {WHEN}", log.keys);
    }
    let Some(wanted) = storage.log_size.filter(|_| has_other_size(storage, log)) else { return };
    if storage.log.is_file() {
        tracing::warn!("{path} keeps its size of {} bytes; --log-size {wanted} {WHEN}", log.size);
    } else {
        tracing::warn!("--log-size has no effect on {path}: a device's log is the whole device");
    }
}

/// Whether a write to the log or its spill has taken so long that it may never end.
pub(crate) fn hangs(status: &Status) -> bool {
    status.writing_for > LONGEST_WRITE
}

/// What a start would find at the log's path, or why it would be refused. It changes nothing.
pub(crate) fn preview_open(storage: &Storage) -> Result<&'static str, StorageError> {
    let log = &storage.log;
    let paired = paired_log(&storage.state_dir)?;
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
            Err(StorageError::NoFolder { log: log.clone() })
        }
        Err(cause) => Err(StorageError::Open { log: log.clone(), cause }),
    }
}
