//! The folder of the spill, behind an interface that the simulator can stand in for.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

pub(crate) trait Folder: Send + Sync {
    /// Where it is, for messages.
    fn describe(&self) -> String;

    /// Names and sizes. A folder that is absent is empty.
    fn list(&self) -> io::Result<Vec<(String, u64)>>;

    /// The bytes that its volume can still take, if it says.
    fn free_space(&self) -> Option<u64> {
        None
    }

    /// Makes or replaces a file with what `fill` writes, and syncs it.
    #[track_caller]
    fn write(
        &self,
        name: &str,
        fill: &mut dyn FnMut(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()>;

    fn rename(&self, from: &str, to: &str) -> io::Result<()>;

    fn remove(&self, name: &str) -> io::Result<()>;

    /// Makes the names durable.
    #[track_caller]
    fn sync(&self) -> io::Result<()>;

    fn open(&self, name: &str) -> io::Result<Box<dyn ReadAt>>;
}

pub(crate) trait ReadAt: Send + Sync {
    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()>;
}

pub(crate) struct DiskFolder(pub PathBuf);

impl Folder for DiskFolder {
    fn describe(&self) -> String {
        self.0.display().to_string()
    }

    fn free_space(&self) -> Option<u64> {
        let volume = rustix::fs::statvfs(&self.0).ok().filter(|volume| volume.f_blocks > 0)?;
        Some(volume.f_bavail.saturating_mul(volume.f_frsize))
    }

    fn list(&self) -> io::Result<Vec<(String, u64)>> {
        fail::fail_point!("spill-list");
        let describe = |entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            Ok((entry.file_name().to_string_lossy().into_owned(), entry.metadata()?.len()))
        };
        match fs::read_dir(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries?.map(describe).collect(),
        }
    }

    fn write(
        &self,
        name: &str,
        fill: &mut dyn FnMut(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut options = File::options();
        let file =
            options.write(true).create(true).truncate(true).mode(0o600).open(self.0.join(name))?;
        let mut out = BufWriter::with_capacity(1 << 20, Stepwise { file, unsynced: 0 });
        fill(&mut out)?;
        let file = out.into_inner()?.file;
        file.sync_data()?;
        // It will not be read for a long time, and would push out what is.
        let _ = rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed);
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        fs::rename(self.0.join(from), self.0.join(to))
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        match fs::remove_file(self.0.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    fn sync(&self) -> io::Result<()> {
        File::open(&self.0)?.sync_all()
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn ReadAt>> {
        Ok(Box::new(File::open(self.0.join(name))?))
    }
}

impl ReadAt for File {
    fn read_exact_at(&self, bytes: &mut [u8], offset: u64) -> io::Result<()> {
        FileExt::read_exact_at(self, bytes, offset)
    }
}

/// Syncs as it goes, since on a slow disk one sync of a whole segment would look like a hang.
struct Stepwise {
    file: File,
    unsynced: usize,
}

impl Write for Stepwise {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        const STEP: usize = 8 << 20;
        if self.unsynced >= STEP {
            self.file.sync_data()?;
            self.unsynced = 0;
        }
        let written = self.file.write(&bytes[..bytes.len().min(STEP)])?;
        self.unsynced += written;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
