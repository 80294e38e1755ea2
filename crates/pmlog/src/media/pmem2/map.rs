//! A DAX mapping by libpmem2, and what the library knows of the hardware under it.

use std::ffi::{c_int, c_uint};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr::null_mut;

use super::library::{BadBlock, Delete, Handle, Library};
use super::routines::Routines;

const GRANULARITY_BYTE: c_int = 0;
const GRANULARITY_CACHE_LINE: c_int = 1;
const PROT_READ: c_uint = 1 << 30;
const E_GRANULARITY_NOT_SUPPORTED: c_int = -100_009;

/// A handle that is deleted when dropped.
struct Owned(Handle, Delete);

impl Drop for Owned {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the handle is live, and this is the function that deletes its kind.
            unsafe { (self.1)(&mut self.0) };
        }
    }
}

/// What is mapped.
#[derive(Clone, Copy)]
struct Target {
    descriptor: RawFd,
    device: bool,
    writable: bool,
}

/// A DAX mapping.
pub(in crate::media) struct Map {
    library: &'static Library,
    map: Owned,
    source: Owned,
    target: Target,
    extent: (*mut u8, usize),
}

// SAFETY: libpmem2 ties no handle to a thread, and nothing changes one between its creation and
// its deletion.
unsafe impl Send for Map {}
// SAFETY: no call through a shared reference changes a handle.
unsafe impl Sync for Map {}

impl Map {
    /// Maps all of `file`, which must stay open for as long as the mapping. `None` if it is not DAX.
    pub(in crate::media) fn new(
        library: &'static Library,
        file: &File,
        device: bool,
        writable: bool,
    ) -> io::Result<Option<Self>> {
        Self::of_target(library, Target { descriptor: file.as_raw_fd(), device, writable })
    }

    fn of_target(library: &'static Library, target: Target) -> io::Result<Option<Self>> {
        let mut source = Owned(null_mut(), library.source_delete);
        let mut config = Owned(null_mut(), library.config_delete);
        let mut map = Owned(null_mut(), library.map_delete);
        // SAFETY: each call gets handles that an earlier one made and checked.
        unsafe {
            library.check((library.source_from_fd)(&mut source.0, target.descriptor))?;
            library.check((library.config_new)(&mut config.0))?;
            let require = library.config_set_required_store_granularity;
            library.check(require(config.0, GRANULARITY_CACHE_LINE))?;
            if !target.writable {
                library.check((library.config_set_protection)(config.0, PROT_READ))?;
            }
            match (library.map_new)(&mut map.0, config.0, source.0) {
                E_GRANULARITY_NOT_SUPPORTED => return Ok(None),
                code => library.check(code)?,
            }
            let extent = ((library.map_get_address)(map.0), (library.map_get_size)(map.0));
            Ok(Some(Self { library, map, source, target, extent }))
        }
    }

    /// The address and the length.
    pub(in crate::media) fn extent(&self) -> (*mut u8, usize) {
        self.extent
    }

    pub(in crate::media) fn is_device(&self) -> bool {
        self.target.device
    }

    /// Maps the same file again, at its present size.
    pub(in crate::media) fn remap(&self) -> io::Result<Self> {
        Self::of_target(self.library, self.target)?.ok_or_else(|| io::Error::other("no longer DAX"))
    }

    /// Whether the platform saves the CPU's caches at a power cut (eADR).
    pub(in crate::media) fn caches_are_persistent(&self) -> bool {
        // SAFETY: the handle is live.
        unsafe { (self.library.map_get_store_granularity)(self.map.0) == GRANULARITY_BYTE }
    }

    pub(in crate::media) fn unsafe_shutdowns(&self) -> Option<u64> {
        let mut count = 0;
        // SAFETY: the handle is live.
        (unsafe { (self.library.source_device_usc)(self.source.0, &mut count) } == 0)
            .then_some(count)
    }

    pub(in crate::media) fn routines(&self) -> Routines {
        let library = self.library;
        let map = self.map.0;
        // SAFETY: the handle is live, and the library never returns null for these.
        unsafe {
            Routines {
                copy: (library.get_memcpy_fn)(map),
                flush: (library.get_flush_fn)(map),
                drain: (library.get_drain_fn)(map),
            }
        }
    }

    fn with_bad_blocks<T>(&self, action: impl FnOnce(Handle) -> T) -> io::Result<T> {
        let library = self.library;
        let mut context = null_mut();
        // SAFETY: the source is live, and the context is deleted only after it was made and used.
        unsafe {
            library.check((library.badblock_context_new)(&mut context, self.source.0))?;
            let result = action(context);
            (library.badblock_context_delete)(&mut context);
            Ok(result)
        }
    }

    /// The ranges that the hardware has lost.
    pub(in crate::media) fn bad_blocks(&self) -> io::Result<Vec<Range<u64>>> {
        self.with_bad_blocks(|context| {
            let mut found = Vec::new();
            let mut block = BadBlock { offset: 0, length: 0 };
            // SAFETY: the context is live.
            while unsafe { (self.library.badblock_next)(context, &mut block) } == 0 {
                found.push(block.offset as u64..(block.offset + block.length) as u64);
            }
            found
        })
    }

    /// Puts fresh zeroes in the place of a bad block.
    pub(in crate::media) fn clear(&self, range: Range<u64>) -> io::Result<()> {
        let block = BadBlock { offset: range.start as _, length: (range.end - range.start) as _ };
        // SAFETY: the context is live.
        let clear = |context| unsafe { (self.library.badblock_clear)(context, &block) };
        self.with_bad_blocks(|context| self.library.check(clear(context)))?
    }
}
