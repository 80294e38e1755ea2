//! The ways to open a log, and what can be done to one that is closed.

use std::path::Path;
use std::sync::Arc;

use super::{Log, unix_millis};
use crate::create::{self, create_file, format_device, is_blank, random, random_id};
use crate::error::while_trying_to;
use crate::format::RunId;
use crate::media::LockedFile;
use crate::ring::{CHECKPOINT_INTERVAL, Entering, Plan, Ring};
use crate::spill::DiskFolder;
use crate::{FormatError, LogId, OpenError, OpenIfError, Options, Status};

/// Bytes in flight beyond which appends wait. Two groups of a file fit in it, each large enough
/// for a fast disk, and recovery searches only this far.
const WINDOW: u64 = 8 << 20;

/// # Opening
impl Log {
    /// Opens and recovers the log at `path`, or makes one if nothing is there or it is a device
    /// that holds only zeroes.
    ///
    /// The time that this takes does not depend on the backlog.
    ///
    /// # Errors
    /// - [`OpenError::Locked`] if another handle has the log open.
    /// - [`OpenError::Absent`] if there is no log and [`Options::create`] is off.
    /// - [`OpenError::Foreign`], [`OpenError::TooNew`], [`OpenError::CutOff`] or
    ///   [`OpenError::Unrecoverable`] if the path holds no usable log. The path is left untouched.
    /// - [`OpenError::TooSmall`], [`OpenError::TooManyKeys`] or [`OpenError::WrongMedia`] if the
    ///   options cannot be met.
    /// - [`OpenError::Io`] if the operating system refuses a step.
    pub fn open(path: impl AsRef<Path>, options: &Options) -> Result<Self, OpenError> {
        Self::open_as(path.as_ref(), options, None, |_| Ok(()))
    }

    /// Like [`open`](Self::open), but first shows `check` the log as it is about to be, at its new
    /// size if it is to take one.
    ///
    /// # Errors
    /// [`OpenIfError::Refused`] with the error of `check`, and a log that existed is then
    /// unchanged. Otherwise as for [`open`](Self::open).
    pub fn open_if<E>(
        path: impl AsRef<Path>,
        options: &Options,
        check: impl FnOnce(&Status) -> Result<(), E>,
    ) -> Result<Self, OpenIfError<E>> {
        let check = |status: &Status| check(status).map_err(OpenIfError::Refused);
        Self::open_as(path.as_ref(), options, None, check)
    }

    /// Gives the log at `path` a new identity, as a copy needs. Its records keep their ids.
    ///
    /// # Errors
    /// As for [`open`](Self::open), with [`OpenError::Absent`] if there is no log.
    pub fn reidentify(path: impl AsRef<Path>) -> Result<LogId, OpenError> {
        let options = Options::new().create(false);
        Self::open_as(path.as_ref(), &options, Some(random_id()?), |_| Ok(()))
            .map(|log| log.status().id)
    }

    /// Replaces the blocks of persistent memory that the hardware has lost under the log at `path`
    /// with zeroes, and returns how many ranges those were. An open does so too, but on a DAX
    /// device it takes root.
    ///
    /// # Errors
    /// If the log is absent or in use, or a block cannot be cleared.
    pub fn clear_bad_blocks(path: impl AsRef<Path>) -> Result<usize, OpenError> {
        let locked = LockedFile::open(path.as_ref(), true)?.ok_or(OpenError::Absent)?;
        locked.into_media(None)?.clear_bad_blocks().map_err(while_trying_to("clear its bad blocks"))
    }

    fn open_as<E: From<OpenError>>(
        path: &Path,
        options: &Options,
        new_id: Option<LogId>,
        check: impl FnOnce(&Status) -> Result<(), E>,
    ) -> Result<Self, E> {
        if let Some(size) = options.size.filter(|&size| size < Options::MIN_SIZE) {
            return Err(OpenError::TooSmall(size).into());
        }
        let mut is_new = false;
        let locked = match LockedFile::open(path, true)? {
            Some(locked) => locked,
            None if !options.create => return Err(OpenError::Absent.into()),
            None => {
                create_file(path, options, false)?;
                is_new = true;
                LockedFile::open(path, true)?.ok_or(OpenError::Locked)?
            }
        };
        let device_len = locked.device_len();
        let mut media = locked.into_media(options.media)?;
        if let Some(len) = device_len.filter(|_| is_blank(&*media)) {
            if !options.create {
                return Err(OpenError::Absent.into());
            }
            format_device(&mut *media, len, options)?;
            is_new = true;
        }
        let plan = Plan {
            run: RunId(random()?),
            size: device_len.or(options.size),
            keys_len: options.keys_len(),
            new_id,
            now: unix_millis(),
            spill: options
                .spill
                .clone()
                .map(|(folder, size)| (Box::new(DiskFolder(folder)) as _, size)),
            max_record: options.max_record,
            record_ceiling: options.record_ceiling,
            window: WINDOW,
            checkpoint_interval: CHECKPOINT_INTERVAL,
            entering: Entering::IfQuick,
            damage_dir: options.damage_dir.clone(),
        };
        let ring = Ring::open_if(media, plan, check)?;
        let ring = Arc::new(ring);
        let mut log = Self {
            media: ring.area.media.info(),
            ring,
            closing: Arc::default(),
            threads: Vec::new(),
        };

        log.start_threads(options, is_new)?;
        Ok(log)
    }

    /// Starts a new log at `path`, with a new identity.
    ///
    /// Without `force` it destroys only zeroes and a log with no backlog. Even with it, a regular
    /// file is refused if it is not a log or is a later version's.
    ///
    /// # Errors
    /// [`FormatError::InUse`] if only `force` would destroy what is there, and
    /// [`FormatError::Open`] if the path cannot be used.
    pub fn format(
        path: impl AsRef<Path>,
        options: &Options,
        force: bool,
    ) -> Result<(), FormatError> {
        create::format(path.as_ref(), options, force)
    }
}
