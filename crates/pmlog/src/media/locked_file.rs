//! The file or device that holds a log: finding it, locking it, making it and choosing its media.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use rustix::io::Errno;

use super::file::FileMedia;
use super::memory::Memory;
use super::sysfs::Device;
use super::volatility::is_synchronous;
use super::volume::{forbid_copy_on_write, is_copied_on_write, resize};
use super::{Media, MediaKind, pmem2};
use crate::OpenError;
use crate::error::while_trying_to;
use crate::position::BLOCK;

/// An open and locked file or device. The lock ends with the descriptor, so a kill leaves none.
pub(crate) struct LockedFile {
    file: File,
    len: u64,
    kind: FileKind,
    writable: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum FileKind {
    Regular,
    BlockDevice,
    DaxDevice,
}

impl LockedFile {
    /// `None` if nothing is at `path`. Readers share the lock; a writer has it alone.
    pub(crate) fn open(path: &Path, writable: bool) -> Result<Option<Self>, OpenError> {
        Self::open_with(path, writable, |file| lock(file, writable))
    }

    /// A device as it is, or else a nameless file on the volume that has or would have `path`.
    pub(super) fn sample(path: &Path) -> Result<Self, OpenError> {
        const LEN: u64 = 2 << 20;
        let found = Self::open_with(path, false, |_| Ok(()))?;
        let stays_as_it_is = found.as_ref().is_some_and(|locked| is_copied_on_write(&locked.file));
        if let Some(device) = found.filter(|locked| locked.kind != FileKind::Regular) {
            return Ok(device);
        }
        let path = fs::canonicalize(path).unwrap_or(path.into());
        let folder = path.ancestors().find(|it| it.is_dir()).unwrap_or(Path::new("."));
        let file = tempfile::tempfile_in(folder).and_then(|file| {
            if !stays_as_it_is {
                forbid_copy_on_write(&file);
            }
            file.set_len(LEN).map(|()| file)
        });
        let file = file.map_err(while_trying_to(&format!("write in {}", folder.display())))?;
        Ok(Self { file, len: LEN, kind: FileKind::Regular, writable: true })
    }

    fn open_with(
        path: &Path,
        writable: bool,
        claim: impl FnOnce(&File) -> Result<(), OpenError>,
    ) -> Result<Option<Self>, OpenError> {
        // Looked at first, since merely opening a pipe or some other device can block or act.
        let metadata = match fs::metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            result => result.map_err(while_trying_to("open it"))?,
        };
        let (kind, dax_len) = match metadata.file_type() {
            kind if kind.is_file() => (FileKind::Regular, None),
            kind if kind.is_block_device() => (FileKind::BlockDevice, None),
            kind if kind.is_char_device() => (
                FileKind::DaxDevice,
                Some(Device::of(&metadata).and_then(|it| it.dax_len()).ok_or(OpenError::Foreign)?),
            ),
            _ => return Err(OpenError::Foreign),
        };
        // On a block device this fails if it is mounted, or in a RAID or a volume group.
        let flags =
            if writable && kind == FileKind::BlockDevice { OFlags::EXCL } else { OFlags::empty() };
        let opened =
            File::options().read(true).write(writable).custom_flags(flags.bits() as i32).open(path);
        if opened.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy) {
            return Err(OpenError::WrongMedia(
                "it is mounted, or another process holds its lock".into(),
            ));
        }
        let mut file = opened.map_err(while_trying_to("open it"))?;
        claim(&file)?;
        let len = dax_len.map_or_else(|| file.seek(SeekFrom::End(0)), Ok);
        Ok(Some(Self { len: len.map_err(while_trying_to("find its size"))?, file, kind, writable }))
    }

    /// Makes a file of `len` bytes, has `fill` write it, and only then gives it its name. So a
    /// crash leaves a whole log or none, and a full disk is an error now, not SIGBUS later.
    pub(crate) fn create(
        path: &Path,
        len: u64,
        replace: bool,
        media: Option<MediaKind>,
        fill: impl FnOnce(&dyn Media) -> io::Result<()>,
    ) -> Result<(), OpenError> {
        let draft = draft_path(path);
        let mut options = File::options();
        let opened = options.read(true).write(true).create(true).mode(0o600).open(&draft);
        let file = opened.map_err(while_trying_to("create it"))?;
        lock(&file, true)?;
        // Another process may have finished this very draft between our open and our lock.
        let inode = |metadata: io::Result<fs::Metadata>| metadata.map(|found| found.ino()).ok();
        if inode(fs::symlink_metadata(&draft)) != inode(file.metadata()) {
            return Err(OpenError::Locked);
        }
        let result = (|| {
            file.set_len(0)
                .map(|()| forbid_copy_on_write(&file))
                .and_then(|()| resize(&file, len))
                .map_err(while_trying_to(&format!("reserve {len} bytes for it")))?;
            let file = file.try_clone().map_err(while_trying_to("create it"))?;
            let locked = Self { file, len, kind: FileKind::Regular, writable: true };
            fill(&*locked.into_media(media)?).map_err(while_trying_to("format it"))?;
            if !replace && fs::symlink_metadata(path).is_ok() {
                // Whoever makes a log holds the draft's lock, so this is no race with one of us.
                return Err(while_trying_to("create it")(Errno::EXIST));
            }
            if let Ok(old) = fs::metadata(path) {
                // Root may format the log of a service that has a user of its own.
                std::os::unix::fs::chown(&draft, Some(old.uid()), Some(old.gid()))
                    .and_then(|()| fs::set_permissions(&draft, old.permissions()))
                    .map_err(while_trying_to("keep its owner"))?;
            }
            fs::rename(&draft, path)
                .and_then(|()| File::open(folder_of(path))?.sync_all())
                .map_err(while_trying_to("give it its name"))
        })();
        if result.is_err() {
            let _ = fs::remove_file(&draft);
        }
        result
    }

    /// A second handle under the same lock.
    pub(crate) fn try_clone(&self) -> Result<Self, OpenError> {
        Ok(Self { file: self.file.try_clone().map_err(while_trying_to("open it"))?, ..*self })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The size of a device, which no log can change. `None` for a file.
    pub(crate) fn device_len(&self) -> Option<u64> {
        (self.kind != FileKind::Regular).then_some(self.len - self.len % BLOCK)
    }

    /// Maps the file or device as `wanted`, or as the best media that it is.
    pub(crate) fn into_media(self, wanted: Option<MediaKind>) -> Result<Box<dyn Media>, OpenError> {
        if self.is_empty() {
            return Err(OpenError::Foreign);
        }
        let is_dax_device = self.kind == FileKind::DaxDevice;
        let refuse = |reason: &str| Err(OpenError::WrongMedia(reason.to_owned()));
        let needs_dax = is_dax_device || wanted == Some(MediaKind::Dax);
        match wanted {
            Some(MediaKind::Emulated) => {
                let media = Memory::emulated(self.file, self.len);
                return Ok(Box::new(media.map_err(while_trying_to("map it"))?));
            }
            Some(MediaKind::File) if is_dax_device => {
                return refuse("a DAX device cannot be used as a file");
            }
            Some(MediaKind::File) => {}
            // A file's own mapping finds its bad blocks without a list, and without the library.
            None if !self.writable && !is_dax_device && pmem2::library().is_err() => {}
            Some(MediaKind::Dax) | None => match pmem2::library() {
                Ok(library) => match self.map_dax(library)? {
                    Some(map) if needs_dax || is_synchronous(&self.file, &map) => {
                        return Ok(Box::new(Memory::dax(self.file, map)));
                    }
                    None if needs_dax => {
                        return refuse("it is not on DAX; mount its file system with `-o dax`");
                    }
                    _ => {}
                },
                Err(cause) if needs_dax => {
                    return refuse(&format!("DAX needs libpmem2, which is not installed: {cause}"));
                }
                Err(cause) => {
                    tracing::warn!(
                        "without libpmem2 the log is a plain file, even on DAX: {cause}"
                    );
                }
            },
        }
        Ok(Box::new(FileMedia::new(self.file, self.len).map_err(while_trying_to("map it"))?))
    }

    fn map_dax(&self, library: &'static pmem2::Library) -> Result<Option<pmem2::Map>, OpenError> {
        // libpmem2 fails on what is not whole pages. No log is; the file media will say what it is.
        if self.kind == FileKind::BlockDevice
            || !self.len.is_multiple_of(rustix::param::page_size() as u64)
        {
            return Ok(None);
        }
        let device = self.kind == FileKind::DaxDevice;
        pmem2::Map::new(library, &self.file, device, self.writable)
            .map_err(while_trying_to("map it"))
    }
}

fn lock(file: &File, exclusive: bool) -> Result<(), OpenError> {
    match if exclusive { file.try_lock() } else { file.try_lock_shared() } {
        Ok(()) => Ok(()),
        Err(TryLockError::WouldBlock) => Err(OpenError::Locked),
        Err(TryLockError::Error(error)) => Err(while_trying_to("lock it")(error)),
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn draft_path(path: &Path) -> PathBuf {
    let mut name = OsString::from(".");
    name.push(path.file_name().unwrap_or_default());
    name.push(".pmlog-draft");
    path.with_file_name(name)
}
