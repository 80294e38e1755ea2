//! A folder and its files, behind interfaces that the power-failure simulator can stand in for.

use std::fs;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use rustix::fs::{Advice, fadvise, statvfs};
use rustix::io::{pwritev, retry_on_intr};

pub(super) trait Folder: Send + Sync {
    fn list(&self) -> io::Result<Vec<String>>;
    /// In Unix milliseconds.
    fn modified(&self, name: &str) -> io::Result<u64>;
    /// The bytes that its volume can still take, if it says.
    fn free_space(&self) -> Option<u64>;
    /// Makes or empties a file.
    fn create(&self, name: &str) -> io::Result<Box<dyn File>>;
    fn open(&self, name: &str) -> io::Result<Box<dyn File>>;
    fn rename(&self, from: &str, to: &str) -> io::Result<()>;
    /// Gives a file a second name.
    fn link(&self, from: &str, to: &str) -> io::Result<()>;
    /// A file that is absent is no error.
    fn remove(&self, name: &str) -> io::Result<()>;
    /// Makes the names durable.
    #[track_caller]
    fn sync(&self) -> io::Result<()>;
}

pub(super) trait File: Send + Sync {
    fn len(&self) -> io::Result<u64>;
    fn set_len(&self, len: u64) -> io::Result<()>;
    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize>;
    /// Writes `parts` one behind another.
    fn write_at(&self, parts: &[&[u8]], offset: u64) -> io::Result<()>;
    /// Has the disk begin on these bytes, and frees the memory of those that it has. That waits for
    /// nothing and promises nothing.
    fn write_back(&self, range: Range<u64>);
    #[track_caller]
    fn sync(&self) -> io::Result<()>;
}

/// Reads a range of a file, or as much of it as there is.
pub(super) struct Section<'a>(pub &'a dyn File, pub Range<u64>);

impl Read for Section<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let Self(file, range) = self;
        let wanted = (range.end - range.start).min(bytes.len() as u64) as usize;
        let len = file.read_at(&mut bytes[..wanted], range.start)?;
        range.start += len as u64;
        Ok(len)
    }
}

pub(super) struct DiskFolder(pub PathBuf);

impl Folder for DiskFolder {
    fn list(&self) -> io::Result<Vec<String>> {
        let entries = fs::read_dir(&self.0)?;
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn modified(&self, name: &str) -> io::Result<u64> {
        let time = fs::metadata(self.0.join(name))?.modified()?;
        Ok(time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64))
    }

    fn free_space(&self) -> Option<u64> {
        let volume = statvfs(&self.0).ok().filter(|volume| volume.f_blocks > 0)?;
        Some(volume.f_bavail.saturating_mul(volume.f_frsize))
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn File>> {
        let mut options = fs::File::options();
        options.read(true).write(true).create(true).truncate(true).mode(0o600);
        Ok(Box::new(options.open(self.0.join(name))?))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn File>> {
        Ok(Box::new(fs::File::options().read(true).write(true).open(self.0.join(name))?))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.0.join(from), self.0.join(to))
    }

    fn link(&self, from: &str, to: &str) -> io::Result<()> {
        fs::hard_link(self.0.join(from), self.0.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        match fs::remove_file(self.0.join(name)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    fn sync(&self) -> io::Result<()> {
        fs::File::open(&self.0)?.sync_all()
    }
}

impl File for fs::File {
    fn len(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        Self::set_len(self, len)
    }

    fn read_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(self, bytes, offset)
    }

    /// In one call, since the page cache and the disk do better with large pieces.
    fn write_at(&self, parts: &[&[u8]], mut offset: u64) -> io::Result<()> {
        let mut slices =
            Vec::from_iter(parts.iter().filter(|it| !it.is_empty()).map(|it| IoSlice::new(it)));
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            let len = retry_on_intr(|| pwritev(self, rest, offset))?;
            if len == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
            IoSlice::advance_slices(&mut rest, len);
            offset += len as u64;
        }
        Ok(())
    }

    fn write_back(&self, range: Range<u64>) {
        // For dirty pages, Linux takes this advice as the order to start writing them.
        let _ =
            fadvise(self, range.start, NonZeroU64::new(range.end - range.start), Advice::DontNeed);
    }

    fn sync(&self) -> io::Result<()> {
        fail::fail_point!("staging-sync", |_| Err(io::Error::other("a fault point")));
        self.sync_data()
    }
}
