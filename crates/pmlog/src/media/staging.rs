//! Where the records of one group commit are put together before a single write.

use std::io;
use std::ops::Range;

use memmap2::{Advice, MmapMut, MmapRaw};

use super::cpu::Cpu;
use super::{Parts, Streaming, locate};

/// Anonymous memory, aligned for direct I/O. Only the part that groups reach becomes resident.
pub(crate) struct Staging {
    memory: MmapRaw,
    cpu: Cpu,
}

impl Staging {
    pub(crate) fn new(len: u64) -> io::Result<Self> {
        let memory = MmapMut::map_anon(len as usize)?;
        // Only a hint. A group in small pages reaches the disk as a thousand scattered segments.
        let _ = memory.advise(Advice::HugePage);
        Ok(Self { memory: memory.into(), cpu: Cpu::best() })
    }

    /// # Safety
    /// Nothing writes to `range` while the slice lives.
    pub(crate) unsafe fn bytes(&self, range: Range<u64>) -> &[u8] {
        let (start, len) = locate(self.memory.as_mut_ptr(), self.memory.len(), range);
        // SAFETY: the range is in the mapping, and the caller rules out writes.
        unsafe { std::slice::from_raw_parts(start, len) }
    }
}

impl Streaming for Staging {
    unsafe fn stream(&self, offset: u64, parts: Parts<'_, '_>, checksum: u32) -> u32 {
        let mapping = (self.memory.as_mut_ptr(), self.memory.len());
        // SAFETY: the mapping is writable, and the caller has the lines to itself.
        unsafe { self.cpu.stream(mapping, offset, parts, checksum) }
    }

    fn fence(&self) {
        self.cpu.fence();
    }
}
