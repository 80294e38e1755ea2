//! An ordinary file or block device: direct writes where it has them, and a mapping for reads.

use std::fs::File;
use std::io;
use std::io::ErrorKind::{InvalidInput, ReadOnlyFilesystem};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Mutex;

use memmap2::{Advice, MmapMut, MmapOptions, MmapRaw};
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::volatility::volatility;
use super::volume::{is_copied_on_write, resize};
use super::{Blocks, Media, MediaInfo, MediaKind, locate};
use crate::mutex::lock;
use crate::position::BLOCK;

/// The kernel reads ahead no more than its default window for one hint.
const READ_AHEAD_STEP: usize = 128 << 10;

pub(super) struct FileMedia {
    file: File,
    mapping: MmapRaw,
    direct: bool,
    /// The kernel reports a lost write to one sync only, on whichever thread. So syncs
    /// take turns, and the first failure stands for all that follow, until a reset.
    sync_failed: Mutex<bool>,
}

impl FileMedia {
    pub(super) fn new(file: File, len: u64) -> io::Result<Self> {
        let flags = rustix::fs::fcntl_getfl(&file)?;
        let direct = rustix::fs::fcntl_setfl(&file, flags | OFlags::DIRECT).is_ok();
        Ok(Self { mapping: map(&file, len)?, file, direct, sync_failed: Mutex::new(false) })
    }

    /// Whether a block of `range` fails again and again while the disk reads its neighbours. A
    /// disk or a part of a volume that is away, or a lack of memory, must never pass for damage.
    fn has_lost(&self, range: Range<u64>) -> io::Result<bool> {
        if !self.direct {
            // The page cache would answer for the neighbours.
            return Ok(false);
        }
        let mut block = MmapMut::map_anon(BLOCK as usize)?;
        let mut reads = |offset| match self.file.read_at(&mut block, offset) {
            Ok(_) => Ok(true),
            Err(error) => match Errno::from_io_error(&error) {
                Some(Errno::IO | Errno::NODATA | Errno::ILSEQ | Errno::BADMSG) => Ok(false),
                _ => Err(error),
            },
        };
        'blocks: for offset in
            (range.start - range.start % BLOCK..range.end).step_by(BLOCK as usize)
        {
            for _ in 0..3 {
                if reads(offset)? {
                    continue 'blocks;
                }
                let neighbours =
                    [offset.saturating_sub(1 << 20), (offset + (1 << 20)).min(self.len() - BLOCK)];
                if !reads(neighbours[0])? && !reads(neighbours[1] / BLOCK * BLOCK)? {
                    return Err(Errno::IO.into());
                }
                std::thread::sleep(std::time::Duration::from_millis(200));
            }
            return Ok(true);
        }
        Ok(false)
    }
}

fn map(file: &File, len: u64) -> io::Result<MmapRaw> {
    let mapping = MmapOptions::new().len(len as usize).map_raw_read_only(file)?;
    // The kernel's own read-ahead would fetch blocks that are about to be overwritten.
    mapping.advise(Advice::Random)?;
    Ok(mapping)
}

impl Media for FileMedia {
    fn info(&self) -> MediaInfo {
        let writes = if self.direct { "direct" } else { "buffered" };
        let method = format!("{writes} writes, fdatasync");
        let mut info = MediaInfo::new(MediaKind::File, method, volatility(&self.file));
        if is_copied_on_write(&self.file) {
            let warning = "is copied on write, so its space is not reserved: appends fail while its \
                           volume is full";
            info.warnings.push(warning.to_owned());
        }
        info
    }

    fn is_disk(&self) -> bool {
        true
    }

    fn reset(&self) -> io::Result<()> {
        *lock(&self.sync_failed) = false;
        Ok(())
    }

    fn len(&self) -> u64 {
        self.mapping.len() as u64
    }

    fn set_len(&mut self, len: u64) -> io::Result<()> {
        if !self.file.metadata()?.is_file() {
            return Ok(());
        }
        resize(&self.file, len)?;
        self.mapping = map(&self.file, len)?;
        Ok(())
    }

    /// After a failed sync the page cache may show bytes that the disk lacks. Dropping the cached
    /// pages is safer than writing them again, which could garble acknowledged records. Direct
    /// writes leave no such pages.
    fn sync_before_reading(&self) -> io::Result<()> {
        match self.file.sync_data() {
            // Read-only media, on which a copy of a log may be inspected, have nothing to sync.
            Err(error) if matches!(error.kind(), InvalidInput | ReadOnlyFilesystem) => {}
            result => result?,
        }
        if !self.direct {
            rustix::fs::fadvise(&self.file, 0, None, rustix::fs::Advice::DontNeed)?;
        }
        Ok(())
    }

    fn load(&self, range: Range<u64>) -> io::Result<bool> {
        let start = range.start as usize;
        let end = range.end as usize;
        for step in (start..end).step_by(READ_AHEAD_STEP) {
            // Only a hint: without it the next call reads page by page.
            let _ =
                self.mapping.advise_range(Advice::WillNeed, step, READ_AHEAD_STEP.min(end - step));
        }
        match self.mapping.advise_range(Advice::PopulateRead, start, end - start) {
            // Linux before 5.14 cannot check a range, so a bad sector raises SIGBUS there.
            Err(error) if error.kind() == InvalidInput => Ok(true),
            Err(_) if self.has_lost(range)? => Ok(false),
            result => result.map(|()| true),
        }
    }

    unsafe fn bytes(&self, range: Range<u64>) -> &[u8] {
        let (start, len) = locate(self.mapping.as_mut_ptr(), self.mapping.len(), range);
        // SAFETY: the range is in the mapping, and the caller rules out writes.
        unsafe { std::slice::from_raw_parts(start, len) }
    }

    /// Not through the mapping, whose pages each direct write would have to drop.
    fn read_into(&self, offset: u64, blocks: &mut Blocks) -> io::Result<()> {
        self.file.read_exact_at(blocks, offset)
    }

    unsafe fn write(&self, offset: u64, blocks: &[u8]) -> io::Result<()> {
        if blocks.as_ptr().addr().is_multiple_of(BLOCK as usize) {
            return self.file.write_all_at(blocks, offset);
        }
        let mut aligned = MmapMut::map_anon(blocks.len())?;
        aligned.copy_from_slice(blocks);
        self.file.write_all_at(&aligned, offset)
    }

    fn barrier(&self) -> io::Result<()> {
        let mut failed = lock(&self.sync_failed);
        if *failed {
            return Err(io::Error::other("an earlier sync failed"));
        }
        let synced = sync(&self.file);
        *failed = synced.is_err();
        synced
    }
}

fn sync(file: &File) -> io::Result<()> {
    fail::fail_point!("log-sync", |_| Err(Errno::IO.into()));
    file.sync_data()
}
