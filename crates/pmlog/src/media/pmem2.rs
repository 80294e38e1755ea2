//! A thin binding to libpmem2, loaded at run time so that one binary serves hosts without it.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::ptr::null_mut;
use std::sync::LazyLock;

const GRANULARITY_BYTE: c_int = 0;
const GRANULARITY_CACHE_LINE: c_int = 1;
const PROT_READ: c_uint = 1 << 30;
const MEM_NODRAIN: c_uint = 1 << 0;
const MEM_NONTEMPORAL: c_uint = 1 << 1;
const E_GRANULARITY_NOT_SUPPORTED: c_int = -100_009;

/// A source, a configuration, a mapping or a list of bad blocks.
type Handle = *mut c_void;
type Delete = unsafe extern "C" fn(*mut Handle) -> c_int;
type CopyFn = unsafe extern "C" fn(*mut u8, *const u8, usize, c_uint) -> *mut u8;
type FlushFn = unsafe extern "C" fn(*const u8, usize);
type DrainFn = unsafe extern "C" fn();

#[repr(C)]
struct BadBlock {
    offset: usize,
    length: usize,
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub(super) struct Library {
            $($name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            _loaded: libloading::Library,
        }

        fn load() -> Result<Library, libloading::Error> {
            // SAFETY: the library's initialisers only read their environment, and the signatures
            // are those of `libpmem2/base.h`, which the version in the file's name fixes.
            unsafe {
                let loaded = libloading::Library::new("libpmem2.so.1")?;
                Ok(Library {
                    $($name: *loaded.get(concat!("pmem2_", stringify!($name)).as_bytes())?,)*
                    _loaded: loaded,
                })
            }
        }
    };
}

functions! {
    source_from_fd(*mut Handle, c_int) -> c_int;
    source_delete(*mut Handle) -> c_int;
    source_device_usc(Handle, *mut u64) -> c_int;
    config_new(*mut Handle) -> c_int;
    config_delete(*mut Handle) -> c_int;
    config_set_required_store_granularity(Handle, c_int) -> c_int;
    config_set_protection(Handle, c_uint) -> c_int;
    map_new(*mut Handle, Handle, Handle) -> c_int;
    map_delete(*mut Handle) -> c_int;
    map_get_address(Handle) -> *mut u8;
    map_get_size(Handle) -> usize;
    map_get_store_granularity(Handle) -> c_int;
    get_memcpy_fn(Handle) -> CopyFn;
    get_flush_fn(Handle) -> FlushFn;
    get_drain_fn(Handle) -> DrainFn;
    badblock_context_new(*mut Handle, Handle) -> c_int;
    badblock_context_delete(*mut Handle);
    badblock_next(Handle, *mut BadBlock) -> c_int;
    badblock_clear(Handle, *const BadBlock) -> c_int;
    errormsg() -> *const c_char;
}

/// The library, or why it could not be loaded. It stays loaded for the life of the process.
pub(super) fn library() -> Result<&'static Library, &'static str> {
    static LIBRARY: LazyLock<Result<Library, String>> =
        LazyLock::new(|| load().map_err(|error| error.to_string()));
    LIBRARY.as_ref().map_err(String::as_str)
}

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

impl Library {
    fn check(&self, code: c_int) -> io::Result<()> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: the message is a C string of this thread's, valid until its next call.
        let message = unsafe { CStr::from_ptr((self.errormsg)()) }.to_string_lossy();
        Err(io::Error::other(format!("libpmem2: {message} ({code})")))
    }

    /// Maps all of `file`, which must stay open for as long as the mapping. `None` if it is not DAX.
    pub(super) fn map(
        &'static self,
        file: &File,
        device: bool,
        writable: bool,
    ) -> io::Result<Option<Map>> {
        self.map_target(Target { descriptor: file.as_raw_fd(), device, writable })
    }

    fn map_target(&'static self, target: Target) -> io::Result<Option<Map>> {
        let mut source = Owned(null_mut(), self.source_delete);
        let mut config = Owned(null_mut(), self.config_delete);
        let mut map = Owned(null_mut(), self.map_delete);
        // SAFETY: each call gets handles that an earlier one made and checked.
        unsafe {
            self.check((self.source_from_fd)(&mut source.0, target.descriptor))?;
            self.check((self.config_new)(&mut config.0))?;
            let require = self.config_set_required_store_granularity;
            self.check(require(config.0, GRANULARITY_CACHE_LINE))?;
            if !target.writable {
                self.check((self.config_set_protection)(config.0, PROT_READ))?;
            }
            match (self.map_new)(&mut map.0, config.0, source.0) {
                E_GRANULARITY_NOT_SUPPORTED => return Ok(None),
                code => self.check(code)?,
            }
            let extent = ((self.map_get_address)(map.0), (self.map_get_size)(map.0));
            Ok(Some(Map { library: self, map, source, target, extent }))
        }
    }
}

/// A DAX mapping.
pub(super) struct Map {
    library: &'static Library,
    map: Owned,
    source: Owned,
    target: Target,
    extent: (*mut u8, usize),
}

// SAFETY: libpmem2 ties no handle to a thread, and nothing changes one between its creation and
// its deletion.
unsafe impl Send for Map {}
// SAFETY: as above.
unsafe impl Sync for Map {}

impl Map {
    /// The address and the length.
    pub(super) fn extent(&self) -> (*mut u8, usize) {
        self.extent
    }

    pub(super) fn is_device(&self) -> bool {
        self.target.device
    }

    /// Maps the same file again, at its present size.
    pub(super) fn remap(&self) -> io::Result<Self> {
        self.library.map_target(self.target)?.ok_or_else(|| io::Error::other("no longer DAX"))
    }

    /// Whether the platform saves the CPU's caches at a power cut (eADR).
    pub(super) fn caches_are_persistent(&self) -> bool {
        // SAFETY: the handle is live.
        unsafe { (self.library.map_get_store_granularity)(self.map.0) == GRANULARITY_BYTE }
    }

    pub(super) fn unsafe_shutdowns(&self) -> Option<u64> {
        let mut count = 0;
        // SAFETY: the handle is live.
        (unsafe { (self.library.source_device_usc)(self.source.0, &mut count) } == 0)
            .then_some(count)
    }

    pub(super) fn routines(&self) -> Routines {
        let (library, map) = (self.library, self.map.0);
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
        let (library, mut context) = (self.library, null_mut());
        // SAFETY: the source is live, and the context is deleted only after it was made and used.
        unsafe {
            library.check((library.badblock_context_new)(&mut context, self.source.0))?;
            let result = action(context);
            (library.badblock_context_delete)(&mut context);
            Ok(result)
        }
    }

    /// The ranges that the hardware has lost.
    pub(super) fn bad_blocks(&self) -> io::Result<Vec<Range<u64>>> {
        self.with_bad_blocks(|context| {
            let (mut found, mut block) = (Vec::new(), BadBlock { offset: 0, length: 0 });
            // SAFETY: the context is live.
            while unsafe { (self.library.badblock_next)(context, &mut block) } == 0 {
                found.push(block.offset as u64..(block.offset + block.length) as u64);
            }
            found
        })
    }

    /// Puts fresh zeroes in the place of a bad block.
    pub(super) fn clear(&self, range: Range<u64>) -> io::Result<()> {
        let block = BadBlock { offset: range.start as _, length: (range.end - range.start) as _ };
        // SAFETY: the context is live.
        let clear = |context| unsafe { (self.library.badblock_clear)(context, &block) };
        self.with_bad_blocks(|context| self.library.check(clear(context)))?
    }
}

/// The library's own way to make stores durable on this CPU.
pub(super) struct Routines {
    copy: CopyFn,
    flush: FlushFn,
    drain: DrainFn,
}

impl Routines {
    /// # Safety
    /// `to` has room for `bytes` in the mapping, and nothing else uses it meanwhile.
    pub(super) unsafe fn copy(&self, to: *mut u8, bytes: &[u8]) {
        // SAFETY: as the caller promises.
        unsafe { (self.copy)(to, bytes.as_ptr(), bytes.len(), MEM_NODRAIN | MEM_NONTEMPORAL) };
    }

    /// # Safety
    /// The range is in the mapping.
    pub(super) unsafe fn flush(&self, start: *const u8, len: usize) {
        // SAFETY: as the caller promises.
        unsafe { (self.flush)(start, len) };
    }

    pub(super) fn drain(&self) {
        // SAFETY: a drain touches no memory.
        unsafe { (self.drain)() };
    }
}
