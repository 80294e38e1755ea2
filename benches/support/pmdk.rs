//! PMDK's ways to append, as baselines. Neither has a checksum.
#![allow(unsafe_code, reason = "they are C libraries")]

use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::io::IoSlice;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::ptr::null_mut;
use std::time::Duration;

use libloading::Library;

use crate::support::{RING, in_rounds, timed};

type Handle = *mut c_void;
type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

/// Has both libraries treat any mapping as DAX.
///
/// # Safety
/// No other thread exists.
pub(crate) unsafe fn emulate() {
    // SAFETY: no other thread exists, so nothing reads the environment meanwhile.
    unsafe {
        std::env::set_var("PMEM2_FORCE_GRANULARITY", "CACHE_LINE");
        std::env::set_var("PMEM_IS_PMEM_FORCE", "1");
    }
}

macro_rules! call {
    ($library:ident.$name:ident($($value:expr => $kind:ty),*) -> $result:ty) => {
        $library.get::<unsafe extern "C" fn($($kind),*) -> $result>(stringify!($name).as_bytes())?($($value),*)
    };
}

/// A ring of `pmem2_memcpy` calls, each of which flushes and fences.
pub(crate) struct Memcpy {
    memcpy: Copier,
    ring: *mut u8,
    offset: usize,
    _library: Library,
}

type Copier = unsafe extern "C" fn(*mut u8, *const u8, usize, c_uint) -> *mut u8;

impl Memcpy {
    #[rustfmt::skip]
    pub(crate) fn new(folder: &Path) -> Outcome<Self> {
        const CACHE_LINE: c_int = 1;
        let file = tempfile::tempfile_in(folder)?;
        file.set_len(RING as u64)?;
        let mut source = null_mut();
        let mut config = null_mut();
        let mut map = null_mut();
        let check = |status: c_int| assert_eq!(status, 0, "libpmem2 fails");
        // SAFETY: the signatures are those of `libpmem2/base.h`, and each result is checked
        // before its handle is used.
        unsafe {
            let it = Library::new("libpmem2.so.1")?;
            check(call!(it.pmem2_source_from_fd(&mut source => *mut Handle, file.as_raw_fd() => c_int) -> c_int));
            check(call!(it.pmem2_config_new(&mut config => *mut Handle) -> c_int));
            check(call!(it.pmem2_config_set_required_store_granularity(config => Handle, CACHE_LINE => c_int) -> c_int));
            check(call!(it.pmem2_map_new(&mut map => *mut Handle, config => Handle, source => Handle) -> c_int));
            let ring = call!(it.pmem2_map_get_address(map => Handle) -> *mut u8);
            let memcpy = call!(it.pmem2_get_memcpy_fn(map => Handle) -> Copier);
            ring.write_bytes(0, RING);
            Ok(Self { memcpy, ring, offset: 0, _library: it })
        }
    }

    pub(crate) fn time(&mut self, count: u64, payload: &[u8]) -> Duration {
        timed(|| {
            for _ in 0..count {
                if self.offset + payload.len() > RING {
                    self.offset = 0;
                }
                // SAFETY: the payload fits in the mapping at this offset.
                unsafe {
                    (self.memcpy)(self.ring.add(self.offset), payload.as_ptr(), payload.len(), 0)
                };
                self.offset += payload.len().next_multiple_of(256);
            }
        })
    }
}

pub(crate) struct PmemLog {
    pool: Handle,
    append: unsafe extern "C" fn(Handle, *const u8, usize) -> c_int,
    appendv: unsafe extern "C" fn(Handle, *const IoSlice<'_>, c_int) -> c_int,
    rewind: unsafe extern "C" fn(Handle),
    written: usize,
    _library: Library,
}

impl PmemLog {
    #[rustfmt::skip]
    pub(crate) fn new(folder: &Path) -> Outcome<Self> {
        let path = CString::new(folder.join("pmemlog").into_os_string().into_vec())?;
        // SAFETY: the signatures are those of `libpmemlog.h`, and the pool is checked.
        let mut log = unsafe {
            let it = Library::new("libpmemlog.so.1")?;
            let pool = call!(it.pmemlog_create(path.as_ptr() => *const c_char, RING + (2 << 20) => usize, 0o600 => c_uint) -> Handle);
            assert!(!pool.is_null(), "libpmemlog makes no pool");
            let append = *it.get(b"pmemlog_append")?;
            let appendv = *it.get(b"pmemlog_appendv")?;
            let rewind = *it.get(b"pmemlog_rewind")?;
            Self { pool, append, appendv, rewind, written: 0, _library: it }
        };
        // Takes the page faults.
        log.time((RING >> 20) as u64, &vec![0; 1 << 20]);
        Ok(log)
    }

    /// Times `count` calls of `pmemlog_append`.
    pub(crate) fn time(&mut self, count: u64, payload: &[u8]) -> Duration {
        // SAFETY: the pool is open, and the payload has that length.
        self.time_calls(count, payload.len(), |log| unsafe {
            (log.append)(log.pool, payload.as_ptr(), payload.len())
        })
    }

    /// Times `count` calls of `pmemlog_appendv`, each with `len` records.
    pub(crate) fn time_batches(&mut self, count: u64, len: usize, payload: &[u8]) -> Duration {
        let batch = vec![IoSlice::new(payload); len];
        // SAFETY: the pool is open, and `IoSlice` has the layout of `struct iovec`.
        self.time_calls(count, len * payload.len(), |log| unsafe {
            (log.appendv)(log.pool, batch.as_ptr(), len as c_int)
        })
    }

    /// Each call appends `bytes`. The pool is rewound between the timed rounds.
    fn time_calls(&mut self, count: u64, bytes: usize, call: impl Fn(&Self) -> c_int) -> Duration {
        in_rounds(count, bytes, |calls| {
            let round_bytes = calls as usize * bytes;
            if self.written + round_bytes > RING {
                // SAFETY: the pool is open.
                unsafe { (self.rewind)(self.pool) };
                self.written = 0;
            }
            self.written += round_bytes;
            timed(|| (0..calls).for_each(|_| assert_eq!(call(self), 0, "libpmemlog fails")))
        })
    }
}
