//! How bytes become durable. Everything above this module is the same for all media.
//!
//! | media    | bytes are durable after                                  |
//! |----------|----------------------------------------------------------|
//! | DAX      | `stream` and `fence`, or `write`, `flush` and `barrier`  |
//! | emulated | the same instructions, as far as ordinary memory goes    |
//! | file     | `write` of whole blocks, then `barrier` (`fdatasync`)    |
//!
//! The calls that make bytes durable are `#[track_caller]`, so that a simulated media can tell
//! them apart and leave out each in turn.
#![allow(unsafe_code)]

mod bad_blocks;
mod blocks;
mod cpu;
mod file;
mod lines;
mod locked_file;
mod memory;
mod pmem2;
mod probe;
mod staging;
mod sysfs;
mod volatility;
mod volume;

use std::ops::Range;
use std::{fmt, io};

pub(crate) use blocks::Blocks;
pub(crate) use lines::{LINE, gather};
pub(crate) use locked_file::LockedFile;
pub use probe::Probe;
pub(crate) use staging::Staging;

/// How a log makes its bytes durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MediaKind {
    /// Persistent memory, mapped by libpmem2: streaming stores, cache flushes and a fence.
    Dax,
    /// An ordinary file or block device: one sync for all the appends waiting.
    File,
    /// The instructions of `Dax` on any mapping. It survives a crash, but not a power cut.
    Emulated,
}

impl fmt::Display for MediaKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Dax => "dax",
            Self::File => "file",
            Self::Emulated => "emulated",
        })
    }
}

/// The media that a log found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MediaInfo {
    /// Its kind.
    pub kind: MediaKind,
    /// Whether records survive a power cut. If not, the first of the warnings says why.
    pub durable: bool,
    /// The instructions or system calls in use, for people to read.
    pub method: String,
    /// Whether the CPU's caches survive a power cut too (eADR), so that nothing needs flushing.
    pub persistent_caches: bool,
    /// What an operator should know about it. Each continues a sentence that begins with the path.
    pub warnings: Vec<String>,
}

impl MediaInfo {
    /// `volatility` says why it is not durable, as in "it is ...".
    pub(crate) fn new(kind: MediaKind, method: String, volatility: Option<&str>) -> Self {
        let warning =
            volatility.map(|why| format!("is {why}: it survives a crash, not a power cut"));
        let durable = warning.is_none();
        Self { kind, durable, method, persistent_caches: false, warnings: Vec::from_iter(warning) }
    }
}

/// A fixed number of bytes. Ranges are offsets into it.
pub(crate) trait Media: Send + Sync {
    fn info(&self) -> MediaInfo;

    fn len(&self) -> u64;

    /// Whether a read or a write waits for a device, which can serve several at once.
    fn is_disk(&self) -> bool {
        false
    }

    /// Grows or shrinks the media, durably. A device keeps its size.
    #[track_caller]
    fn set_len(&mut self, len: u64) -> io::Result<()>;

    /// Before the first read: has a file show only what its disk really holds.
    #[track_caller]
    fn sync_before_reading(&self) -> io::Result<()> {
        Ok(())
    }

    /// Before the first write: replaces blocks that the hardware has lost with zeroes. Returns how
    /// many ranges those were.
    fn clear_bad_blocks(&mut self) -> io::Result<usize> {
        Ok(0)
    }

    /// After a failure: lets writes and syncs be tried again. Whatever was written since the last
    /// good sync has to be written again.
    fn reset(&self) -> io::Result<()> {
        Ok(())
    }

    /// How often the hardware failed to save its caches at a power cut, if it can tell.
    fn unsafe_shutdowns(&self) -> Option<u64> {
        None
    }

    /// Takes the page faults of writing `range` now.
    fn prefault(&self, _range: Range<u64>) {}

    /// Gets `range` ready to be read, so that reading it raises no SIGBUS. False if the hardware
    /// has lost some of it for good. An error says nothing about the bytes, and may pass.
    fn load(&self, range: Range<u64>) -> io::Result<bool>;

    /// # Safety
    /// `range` is loaded, and nothing writes to it while the slice lives.
    unsafe fn bytes(&self, range: Range<u64>) -> &[u8];

    /// Copies out whole blocks, of which the caller is the only user. It fails if any is lost.
    fn read_into(&self, offset: u64, blocks: &mut Blocks) -> io::Result<()> {
        let range = offset..offset + blocks.len() as u64;
        if !self.load(range.clone())? {
            return Err(rustix::io::Errno::IO.into());
        }
        // SAFETY: the range is loaded, and the caller, its only user, is not writing.
        blocks.copy_from_slice(unsafe { self.bytes(range) });
        Ok(())
    }

    /// Copies out bytes that other threads may be writing: whole blocks of a disk, and otherwise
    /// whole lines. The caller must check afterwards whether a writer reached the bytes, and
    /// if so discard the copy.
    fn copy_out(&self, offset: u64, blocks: &mut Blocks) -> io::Result<()> {
        self.read_into(offset, blocks)
    }

    /// Writes whole blocks, not yet durably.
    ///
    /// # Safety
    /// Nothing else reads or writes those blocks meanwhile.
    unsafe fn write(&self, offset: u64, blocks: &[u8]) -> io::Result<()>;

    /// Starts `range` on its way out of the CPU's caches, whoever wrote it.
    #[track_caller]
    fn flush(&self, _range: Range<u64>) {}

    /// Returns once all that this thread wrote and flushed is durable.
    #[track_caller]
    fn barrier(&self) -> io::Result<()>;

    /// Where each writer can make its own record durable, the way to do so.
    fn streaming(&self) -> Option<&dyn Streaming> {
        None
    }
}

/// Memory that takes whole cache lines past the CPU's caches.
pub(crate) trait Streaming {
    /// Writes `parts` one after another from `offset`, then zeroes to the end of the line, and
    /// continues `checksum` over all of it.
    ///
    /// # Safety
    /// Nothing else reads or writes those lines until this thread's next `fence`.
    unsafe fn stream(&self, offset: u64, parts: Parts<'_, '_>, checksum: u32) -> u32;

    /// Writes one line, with no checksum.
    ///
    /// # Safety
    /// As for `stream`.
    unsafe fn stream_line(&self, offset: u64, line: &[u8; LINE]) {
        // SAFETY: the caller has the line to itself.
        unsafe { self.stream(offset, &mut std::iter::once(&line[..]), 0) };
    }

    /// Returns once this thread's lines have arrived. Other threads' lines are not covered.
    #[track_caller]
    fn fence(&self);
}

pub(crate) type Parts<'a, 'b> = &'a mut dyn Iterator<Item = &'b [u8]>;

/// For the bytes that have one owner at a time and are never lent: the slots, and a ring that is
/// still being recovered.
impl dyn Media + '_ {
    /// `None` if the bytes are lost or past the end.
    pub(crate) fn read(&self, range: Range<u64>) -> io::Result<Option<Vec<u8>>> {
        let loaded = range.end <= self.len() && self.load(range.clone())?;
        // SAFETY: the range is loaded, and the caller, its only owner, is not writing.
        Ok(loaded.then(|| unsafe { self.bytes(range) }.to_vec()))
    }

    #[track_caller]
    pub(crate) fn persist(&self, offset: u64, blocks: &[u8]) -> io::Result<()> {
        // SAFETY: the caller is the only one to use these blocks.
        unsafe { self.write(offset, blocks) }?;
        self.flush(offset..offset + blocks.len() as u64);
        self.barrier()
    }
}

/// The address and length of `range` in a mapping. Panics if it does not lie within.
fn locate(base: *mut u8, len: usize, range: Range<u64>) -> (*mut u8, usize) {
    assert!(range.start <= range.end && range.end <= len as u64, "{range:?} is outside the media");
    (base.wrapping_add(range.start as usize), (range.end - range.start) as usize)
}
