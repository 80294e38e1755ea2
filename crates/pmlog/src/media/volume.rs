//! A log's file on its volume: reserving its blocks, and keeping them.

use std::fs::File;
use std::io;

use rustix::fs::{FallocateFlags, IFlags, ioctl_getflags, ioctl_setflags};
use rustix::io::Errno;

const BTRFS: u32 = 0x9123_683E;
const ZFS: u32 = 0x2FC1_2FC1;
const BCACHEFS: u32 = 0xCA45_1A4E;

/// The magic number of the file system that has `file`.
pub(super) fn file_system(file: &File) -> Option<u32> {
    rustix::fs::fstatfs(file).ok().map(|volume| volume.f_type as u32)
}

/// Has an empty file keep its blocks when it is overwritten. Whether that worked shows in
/// [`is_copied_on_write`].
pub(super) fn forbid_copy_on_write(file: &File) {
    if file_system(file) == Some(BTRFS) {
        let _ = ioctl_getflags(file).and_then(|flags| ioctl_setflags(file, flags | IFlags::NOCOW));
    }
}

/// Whether each write needs new blocks, so that reserving them guarantees nothing.
pub(super) fn is_copied_on_write(file: &File) -> bool {
    match file_system(file) {
        Some(BTRFS) => !ioctl_getflags(file).is_ok_and(|flags| flags.contains(IFlags::NOCOW)),
        Some(ZFS | BCACHEFS) => true,
        _ => false,
    }
}

/// Gives `file` a size with every block allocated, durably.
pub(super) fn resize(file: &File, len: u64) -> io::Result<()> {
    let before = file.metadata()?.len();
    if len > before {
        // Asked first, because a failing allocation fills the volume for everyone while it tries.
        let volume = rustix::fs::fstatvfs(file)?;
        let free = volume.f_bfree.saturating_mul(volume.f_frsize);
        if volume.f_blocks > 0 && free < len - before {
            let message = format!("no space left on its volume, which has {free} bytes free");
            return Err(io::Error::new(io::ErrorKind::StorageFull, message));
        }
        if let Err(error) = allocate(file, before, len) {
            file.set_len(before)?;
            return Err(error);
        }
    } else {
        file.set_len(len)?;
    }
    file.sync_all()
}

fn allocate(file: &File, from: u64, to: u64) -> io::Result<()> {
    match rustix::fs::fallocate(file, FallocateFlags::empty(), from, to - from) {
        Err(Errno::OPNOTSUPP) => {
            // Mapped, because the descriptor may be set to direct I/O, which wants aligned memory.
            let zeroes = memmap2::MmapMut::map_anon(1 << 20)?;
            (from..to).step_by(zeroes.len()).try_for_each(|offset| {
                let len = zeroes.len().min((to - offset) as usize);
                std::os::unix::fs::FileExt::write_all_at(file, &zeroes[..len], offset)
            })
        }
        result => Ok(result?),
    }
}
