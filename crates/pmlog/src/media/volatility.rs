//! Whether a power cut empties a file or a device, though its syncs succeed.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileTypeExt;

use rustix::fs::{Mode, OFlags, open};
use rustix::io::Errno;
use rustix::ioctl::{Opcode, Updater, ioctl, opcode};
use rustix::mm::{MapFlags, ProtFlags};

use super::pmem2;
use super::sysfs::Device;
use super::volume::file_system;

const TMPFS: u32 = 0x0102_1994;
const RAMFS: u32 = 0x8584_58F6;
const HUGETLBFS: u32 = 0x9584_58F6;
const OVERLAY: u32 = 0x794C_7630;

/// Why `file` does not survive a power cut, if so, as in "it is ...".
pub(super) fn volatility(file: &File) -> Option<&'static str> {
    let metadata = file.metadata().ok()?;
    let device = Device::of(&metadata);
    if metadata.file_type().is_char_device() && !device.as_ref().is_some_and(Device::is_nvdimm) {
        return Some("a DAX device over volatile memory");
    }
    // The node of a device is on devtmpfs, wherever its bytes are.
    match file_system(file).filter(|_| metadata.is_file() || metadata.is_dir()) {
        Some(TMPFS | RAMFS | HUGETLBFS) => return Some("in volatile memory"),
        Some(OVERLAY) if skips_syncs(file) => {
            return Some("on an overlay that is mounted volatile");
        }
        Some(OVERLAY) if !maps_to_a_disk(file) => {
            return Some("on an overlay whose upper layer shows no disk");
        }
        _ => {}
    }
    let device = device?;
    if device.is_in_memory() {
        return Some("on a device in volatile memory");
    }
    // The image may be unreadable to this user, or deleted. Its folder then stands for it.
    let image = device.backing_file()?;
    let locate = |path| open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok();
    let image = File::open(&image)
        .ok()
        .or_else(|| image.ancestors().take(2).find_map(locate).map(File::from));
    volatility(&image?)
}

/// Whether `file`, which `map` maps, is really on DAX. This asks the kernel, since libpmem2 calls
/// anything DAX if its environment says so, or if an emulator drops `MAP_SYNC`.
pub(super) fn is_synchronous(file: &File, map: &pmem2::Map) -> bool {
    let len = map.extent().1;
    let protection = ProtFlags::READ;
    let flags = MapFlags::SHARED_VALIDATE | MapFlags::SYNC;
    // SAFETY: a new mapping at an address of the kernel's choice, removed unused.
    unsafe {
        rustix::mm::mmap(std::ptr::null_mut(), len, protection, flags, file, 0)
            .and_then(|address| rustix::mm::munmap(address, len))
            .is_ok()
    }
}

fn skips_syncs(file: &File) -> bool {
    let options = mount_options(file).unwrap_or_default();
    options.split(',').any(|option| option == "volatile" || option == "fsync=volatile")
}

/// Those of the file system itself, which end its line of `mountinfo`.
fn mount_options(file: &File) -> Option<String> {
    let about = fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).ok()?;
    let mount = about.lines().find_map(|line| line.strip_prefix("mnt_id:"))?.trim();
    let mounts = fs::read("/proc/self/mountinfo").ok()?;
    let mounts = String::from_utf8_lossy(&mounts);
    let line = mounts.lines().find(|line| line.split(' ').next() == Some(mount))?;
    line.rsplit(' ').next().map(str::to_owned)
}

/// An overlay hides its upper layer's type, and from a container that layer's path leads nowhere.
/// But it passes on the question of which blocks a file has, to which tmpfs has no answer.
fn maps_to_a_disk(file: &File) -> bool {
    /// `struct fiemap`, with room for no extent.
    #[repr(C)]
    #[derive(Default)]
    struct Request {
        start: u64,
        length: u64,
        flags_and_counts: [u32; 4],
    }
    const FIEMAP: Opcode = opcode::read_write::<Request>(b'f', 11);

    let mut request = Request { length: 1, ..Request::default() };
    // SAFETY: this is the call's structure, and with an extent count of 0 nothing follows it.
    let answer = unsafe { ioctl(file, Updater::<FIEMAP, Request>::new(&mut request)) };
    answer != Err(Errno::OPNOTSUPP)
}
