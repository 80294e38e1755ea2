//! Media that the CPU stores to directly: DAX, and its emulation on any mapping.

use std::fs::File;
use std::io;
use std::ops::Range;

use memmap2::{MmapOptions, MmapRaw};
use rustix::mm::Advice;

use super::bad_blocks::BadBlocks;
use super::cpu::Cpu;
use super::lines::gather;
use super::volatility::{is_synchronous, volatility};
use super::volume::resize;
use super::{Blocks, LINE, Media, MediaInfo, MediaKind, Parts, Streaming, locate, pmem2};
use crate::checksum::checksum;

pub(super) struct Memory {
    backing: Backing,
    stores: Stores,
    bad_blocks: BadBlocks,
    /// Last, because libpmem2 uses the descriptor until the mapping is gone.
    file: File,
}

enum Backing {
    Dax(pmem2::Map),
    Emulated(MmapRaw),
}

enum Stores {
    Own(Cpu),
    /// For a CPU whose flush instructions only libpmem2 knows.
    Library(pmem2::Routines),
}

impl Memory {
    /// `map` is a mapping of `file`.
    pub(super) fn dax(file: File, map: pmem2::Map) -> Self {
        let stores = match Cpu::native() {
            Some(cpu) if map.caches_are_persistent() => Stores::Own(cpu.without_flush()),
            Some(cpu) => Stores::Own(cpu),
            None => Stores::Library(map.routines()),
        };
        let bad_blocks = BadBlocks::of(&file, &map);
        Self { backing: Backing::Dax(map), stores, bad_blocks, file }
    }

    pub(super) fn emulated(file: File, len: u64) -> io::Result<Self> {
        let backing = Backing::Emulated(MmapOptions::new().len(len as usize).map_raw(&file)?);
        let stores = Stores::Own(Cpu::best());
        Ok(Self { backing, stores, bad_blocks: BadBlocks::default(), file })
    }

    fn mapping(&self) -> (*mut u8, usize) {
        match &self.backing {
            Backing::Dax(map) => map.extent(),
            Backing::Emulated(mapping) => (mapping.as_mut_ptr(), mapping.len()),
        }
    }

    fn locate(&self, range: Range<u64>) -> (*mut u8, usize) {
        let (base, len) = self.mapping();
        locate(base, len, range)
    }
}

impl Media for Memory {
    fn info(&self) -> MediaInfo {
        let method = match &self.stores {
            Stores::Own(cpu) => cpu.describe(),
            Stores::Library(_) => "libpmem2's copy and drain".to_owned(),
        };
        let Backing::Dax(map) = &self.backing else {
            return MediaInfo::new(MediaKind::Emulated, method, Some("on emulated media"));
        };
        let method = if map.caches_are_persistent() { method + " (eADR)" } else { method };
        let is_pretended = !map.is_device() && !is_synchronous(&self.file, map);
        let volatility = volatility(&self.file).or(is_pretended.then_some("not really on DAX"));
        let mut info = MediaInfo::new(MediaKind::Dax, method, volatility);
        info.persistent_caches = map.caches_are_persistent();
        info.warnings.extend(self.bad_blocks.warning());
        info
    }

    fn len(&self) -> u64 {
        self.mapping().1 as u64
    }

    fn set_len(&mut self, len: u64) -> io::Result<()> {
        if !self.file.metadata()?.is_file() {
            return Ok(());
        }
        resize(&self.file, len)?;
        match &mut self.backing {
            Backing::Dax(map) => *map = map.remap()?,
            Backing::Emulated(mapping) => *mapping = MmapRaw::map_raw(&self.file)?,
        }
        Ok(())
    }

    fn clear_bad_blocks(&mut self) -> io::Result<usize> {
        let Backing::Dax(map) = &self.backing else { return Ok(0) };
        self.bad_blocks.clear(map)
    }

    fn reset(&self) -> io::Result<()> {
        match self.bad_blocks.is_empty() {
            true => Ok(()),
            false => Err(io::Error::other("its bad blocks are not cleared")),
        }
    }

    fn unsafe_shutdowns(&self) -> Option<u64> {
        match &self.backing {
            Backing::Dax(map) => map.unsafe_shutdowns(),
            Backing::Emulated(_) => None,
        }
    }

    fn prefault(&self, range: Range<u64>) {
        let (start, len) = self.locate(range);
        let skew = start.addr() % rustix::param::page_size();
        let page = start.wrapping_sub(skew).cast();
        // SAFETY: the pages are in the mapping, and populating them changes no byte. Where the
        // kernel cannot, the first store takes the fault instead.
        let _ = unsafe { rustix::mm::madvise(page, skew + len, Advice::LinuxPopulateWrite) };
    }

    fn load(&self, range: Range<u64>) -> io::Result<bool> {
        Ok(!self.bad_blocks.overlap(&range))
    }

    unsafe fn bytes(&self, range: Range<u64>) -> &[u8] {
        let (start, len) = self.locate(range);
        // SAFETY: the range is in the mapping, and the caller rules out writes.
        unsafe { std::slice::from_raw_parts(start, len) }
    }

    /// Lost lines read as zeroes.
    fn copy_out(&self, offset: u64, blocks: &mut Blocks) -> io::Result<()> {
        assert!((offset as usize | blocks.len()).is_multiple_of(LINE), "not whole lines");
        let is_whole = !self.bad_blocks.overlap(&(offset..offset + blocks.len() as u64));
        for (line, start) in blocks.chunks_exact_mut(LINE).zip((offset..).step_by(LINE)) {
            let range = start..start + LINE as u64;
            if !is_whole && self.bad_blocks.overlap(&range) {
                line.fill(0);
                continue;
            }
            let from = self.locate(range).0.cast::<u64>();
            for (index, word) in line.chunks_exact_mut(8).enumerate() {
                // SAFETY: the line is in the mapping, and aligned. No reference to it is made, and
                // a word that a writer changes meanwhile is some integer, which the caller discards.
                word.copy_from_slice(&unsafe { from.add(index).read_volatile() }.to_ne_bytes());
            }
        }
        Ok(())
    }

    unsafe fn write(&self, offset: u64, blocks: &[u8]) -> io::Result<()> {
        let range = offset..offset + blocks.len() as u64;
        if self.bad_blocks.overlap(&range) {
            return Err(io::Error::other(format!("bytes {range:?} have an uncleared bad block")));
        }
        let (to, len) = self.locate(range);
        // SAFETY: the range is in the mapping, and the caller has it to itself.
        unsafe { to.copy_from_nonoverlapping(blocks.as_ptr(), len) };
        Ok(())
    }

    fn flush(&self, range: Range<u64>) {
        let (start, len) = self.locate(range);
        // SAFETY: the range is in the mapping.
        unsafe {
            match &self.stores {
                Stores::Own(cpu) => cpu.flush(start, len),
                Stores::Library(routines) => routines.flush(start, len),
            }
        }
    }

    fn barrier(&self) -> io::Result<()> {
        self.fence();
        Ok(())
    }

    fn streaming(&self) -> Option<&dyn Streaming> {
        Some(self)
    }
}

impl Streaming for Memory {
    unsafe fn stream(&self, offset: u64, parts: Parts<'_, '_>, mut state: u32) -> u32 {
        match &self.stores {
            // SAFETY: the caller has the lines to itself.
            Stores::Own(cpu) => unsafe { cpu.stream(self.mapping(), offset, parts, state) },
            Stores::Library(routines) => {
                gather(parts, |at, lines| {
                    state = checksum(state, lines);
                    let (to, _) = self.locate(offset + at..offset + at + lines.len() as u64);
                    // SAFETY: the lines are in the mapping, and the caller has them to itself.
                    unsafe { routines.copy(to, lines) };
                });
                state
            }
        }
    }

    unsafe fn stream_line(&self, offset: u64, line: &[u8; LINE]) {
        let (to, _) = self.locate(offset..offset + LINE as u64);
        // SAFETY: the line is in the mapping, and the caller has it to itself.
        unsafe {
            match &self.stores {
                Stores::Own(cpu) => cpu.stream_line(to, line),
                Stores::Library(routines) => routines.copy(to, line),
            }
        }
    }

    fn fence(&self) {
        match &self.stores {
            Stores::Own(cpu) => cpu.fence(),
            Stores::Library(routines) => routines.drain(),
        }
    }
}
