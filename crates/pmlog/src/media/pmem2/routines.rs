//! libpmem2's copy, flush and fence, for a CPU whose instructions this crate does not know.

use std::ffi::c_uint;

use super::library::{CopyFn, DrainFn, FlushFn};

const MEM_NODRAIN: c_uint = 1 << 0;
const MEM_NONTEMPORAL: c_uint = 1 << 1;

/// The library's own way to make stores durable on this CPU.
pub(in crate::media) struct Routines {
    pub(super) copy: CopyFn,
    pub(super) flush: FlushFn,
    pub(super) drain: DrainFn,
}

impl Routines {
    /// # Safety
    /// `to` has room for `bytes` in the mapping, and nothing else uses it meanwhile.
    pub(in crate::media) unsafe fn copy(&self, to: *mut u8, bytes: &[u8]) {
        // SAFETY: the caller has room for `bytes` at `to`, and is its only user.
        unsafe { (self.copy)(to, bytes.as_ptr(), bytes.len(), MEM_NODRAIN | MEM_NONTEMPORAL) };
    }

    /// # Safety
    /// The range is in the mapping.
    pub(in crate::media) unsafe fn flush(&self, start: *const u8, len: usize) {
        // SAFETY: the caller passes a range within the mapping.
        unsafe { (self.flush)(start, len) };
    }

    pub(in crate::media) fn drain(&self) {
        // SAFETY: a drain touches no memory.
        unsafe { (self.drain)() };
    }
}
