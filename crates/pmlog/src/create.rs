//! Starting a new log, and deciding when that may destroy what is there.

use std::io;
use std::path::Path;

use crate::error::while_trying_to;
use crate::format::{Checkpoint, LogId, Superblock};
use crate::media::{LockedFile, Media};
use crate::ring::Survey;
use crate::{FormatError, MediaKind, OpenError, Options};

pub(crate) fn random() -> Result<u64, OpenError> {
    getrandom::u64().map_err(while_trying_to("draw a random number"))
}

pub(crate) fn random_id() -> Result<LogId, OpenError> {
    Ok(LogId(u128::from(random()?) << 64 | u128::from(random()?)))
}

fn new_superblock(size: u64, options: &Options) -> Result<Superblock, OpenError> {
    options.layout(size, random_id()?, random_id()?.0, random()? as u32)
}

/// Writes an empty log. The superblock comes last, so that none is found without a checkpoint.
pub(crate) fn write_empty_log(media: &dyn Media, superblock: &Superblock) -> io::Result<()> {
    Checkpoint::slots(superblock).initialize(media, &Checkpoint::default().encode())?;
    Superblock::slots().initialize(media, &superblock.encode())
}

pub(crate) fn create_file(path: &Path, options: &Options, replace: bool) -> Result<(), OpenError> {
    let superblock = new_superblock(options.size.unwrap_or(Options::DEFAULT_SIZE), options)?;
    // Refused now, a path that is not DAX is not left with a log on it.
    let media = options.media.filter(|&media| media == MediaKind::Dax).or(Some(MediaKind::File));
    LockedFile::create(path, superblock.size(), replace, media, |media| {
        write_empty_log(media, &superblock)
    })
}

pub(crate) fn format_device(
    media: &mut dyn Media,
    size: u64,
    options: &Options,
) -> Result<(), OpenError> {
    let superblock = new_superblock(size, options)?;
    media
        .clear_bad_blocks()
        .and_then(|_| write_empty_log(media, &superblock))
        .map_err(while_trying_to("format it"))
}

/// Whether `media` is nothing but zeroes. Anything in use shows otherwise within its first blocks.
pub(crate) fn is_blank(media: &dyn Media) -> bool {
    const STEP: u64 = 1 << 20;
    let zeroes = vec![0; STEP as usize];
    (0..media.len()).step_by(STEP as usize).all(|start| {
        let bytes = media.read(start..media.len().min(start + STEP));
        bytes.ok().flatten().is_some_and(|bytes| bytes == zeroes[..bytes.len()])
    })
}

pub(crate) fn format(path: &Path, options: &Options, force: bool) -> Result<(), FormatError> {
    let Some(locked) = LockedFile::open(path, true)? else {
        return Ok(create_file(path, options, false)?);
    };
    let device_len = locked.device_len();
    let content = match locked.try_clone()?.into_media(options.media) {
        Ok(media) if is_blank(&*media) => Ok(0),
        Err(OpenError::Foreign) if locked.is_empty() => Ok(0),
        media => Survey::of(media?).map(|survey| survey.backlog_records()),
    };
    match content {
        Ok(0) => {}
        // A file can be deleted by whoever is sure of it. A device cannot.
        Err(error @ (OpenError::Foreign | OpenError::TooNew(_))) if device_len.is_none() => {
            return Err(error.into());
        }
        _ if force => {}
        Ok(records) => return Err(FormatError::InUse(format!("a backlog of {records} records"))),
        Err(OpenError::Foreign) => {
            return Err(FormatError::InUse("something that is not a log".into()));
        }
        Err(_) => return Err(FormatError::InUse("a log that this version cannot open".into())),
    }
    match device_len {
        Some(len) => Ok(format_device(&mut *locked.into_media(options.media)?, len, options)?),
        None => Ok(create_file(
            &path.canonicalize().map_err(while_trying_to("find it"))?,
            options,
            true,
        )?),
    }
}
