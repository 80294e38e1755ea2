//! Loads libpmem2, and declares the functions that are used.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::io;
use std::sync::LazyLock;

/// A source, a configuration, a mapping or a list of bad blocks.
pub(super) type Handle = *mut c_void;
pub(super) type Delete = unsafe extern "C" fn(*mut Handle) -> c_int;
pub(super) type CopyFn = unsafe extern "C" fn(*mut u8, *const u8, usize, c_uint) -> *mut u8;
pub(super) type FlushFn = unsafe extern "C" fn(*const u8, usize);
pub(super) type DrainFn = unsafe extern "C" fn();

#[repr(C)]
pub(super) struct BadBlock {
    pub offset: usize,
    pub length: usize,
}

macro_rules! functions {
    ($($name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub(in crate::media) struct Library {
            $(pub(super) $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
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
pub(in crate::media) fn library() -> Result<&'static Library, &'static libloading::Error> {
    static LIBRARY: LazyLock<Result<Library, libloading::Error>> = LazyLock::new(load);
    LIBRARY.as_ref()
}

impl Library {
    pub(super) fn check(&self, code: c_int) -> io::Result<()> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: the message is a C string of this thread's, valid until its next call.
        let message = unsafe { CStr::from_ptr((self.errormsg)()) }.to_string_lossy();
        Err(io::Error::other(format!("libpmem2: {message} ({code})")))
    }
}
