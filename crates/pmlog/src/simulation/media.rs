//! The simulated machine as a media. Every write, flush, fence and sync is a step.
#![allow(unsafe_code)]

use std::io;
use std::ops::Range;

use super::device::Hardware;
use super::world::Shared;
use crate::checksum::checksum;
use crate::media::{Media, Parts, Streaming, gather};
use crate::position::BLOCK;
use crate::{MediaInfo, MediaKind};

impl Media for Shared {
    fn info(&self) -> MediaInfo {
        MediaInfo::new(MediaKind::Emulated, "simulated".into(), Some("simulated"))
    }

    fn len(&self) -> u64 {
        self.lock().device.len as u64
    }

    fn set_len(&mut self, len: u64) -> io::Result<()> {
        let mut world = self.lock();
        // A file that stays longer than its log is harmless, so only growth needs its sync.
        let synced = len < world.device.len as u64 || world.performs("sync");
        world.device.set_len(len as usize, synced);
        world.step();
        Ok(())
    }

    fn sync_before_reading(&self) -> io::Result<()> {
        let mut world = self.lock();
        if world.device.hardware == Hardware::Sectors && world.performs("sync") {
            world.device.sync();
            world.device.drop_cache();
        }
        Ok(())
    }

    fn unsafe_shutdowns(&self) -> Option<u64> {
        Some(self.lock().device.unsafe_shutdowns)
    }

    fn load(&self, _: Range<u64>) -> io::Result<bool> {
        Ok(true)
    }

    unsafe fn bytes(&self, range: Range<u64>) -> &[u8] {
        let device = &self.lock().device;
        let bytes = &device.visible[..device.len][range.start as usize..range.end as usize];
        // SAFETY: the buffer stays in place while a log is open on it, and the caller rules out
        // writes to this range.
        unsafe { &*std::ptr::from_ref(bytes) }
    }

    unsafe fn write(&self, offset: u64, blocks: &[u8]) -> io::Result<()> {
        assert!((offset | blocks.len() as u64).is_multiple_of(BLOCK), "not whole blocks");
        let world = &mut *self.lock();
        let fenced_by = if world.device.hardware == Hardware::Eadr { world.thread } else { 0 };
        world.device.store(offset, blocks, fenced_by, &mut world.random);
        world.step();
        Ok(())
    }

    fn flush(&self, range: Range<u64>) {
        let world = &mut *self.lock();
        if world.device.hardware == Hardware::CacheLines && world.performs("flush") {
            world.device.flush(range, world.thread);
        }
    }

    fn barrier(&self) -> io::Result<()> {
        if self.streaming().is_some() {
            self.fence();
            return Ok(());
        }
        let world = &mut *self.lock();
        let result = world.sync_failure();
        if result.is_err() {
            world.device.fail_sync(&mut world.random);
        } else if world.performs("sync") {
            world.device.sync();
        }
        world.step();
        result
    }

    fn streaming(&self) -> Option<&dyn Streaming> {
        (self.lock().device.hardware != Hardware::Sectors).then_some(self)
    }
}

impl Streaming for Shared {
    unsafe fn stream(&self, offset: u64, parts: Parts<'_, '_>, mut state: u32) -> u32 {
        let world = &mut *self.lock();
        gather(parts, |at, lines| {
            state = checksum(state, lines);
            world.device.store(offset + at, lines, world.thread, &mut world.random);
        });
        world.step();
        state
    }

    fn fence(&self) {
        let world = &mut *self.lock();
        world.step();
        if world.performs("fence") {
            world.device.fence(world.thread);
        }
    }
}
