//! Storage that keeps what a program sees apart from what a power cut would leave.

use std::collections::BTreeMap;
use std::ops::Range;

use fastrand::Rng;

use super::files::Files;
use crate::media::LINE;
use crate::position::BLOCK;

/// Two superblocks and two checkpoints of one block each come before the index.
pub(super) const SLOTS: u64 = 4;
/// Enough for a write to cover a block that needs no change, and for the watermark's two copies.
pub(super) const INDEX_BLOCKS: u64 = 3;
const SECTOR: usize = 512;
const WORD: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hardware {
    /// A line is durable once a thread has streamed or flushed it, and then fenced.
    CacheLines,
    /// The caches are saved, so the writer's own fence is enough.
    Eadr,
    /// A sector is durable after a sync. Until then it may end as old, new, torn or garbage.
    Sectors,
}

#[derive(Clone)]
pub(super) struct Device {
    pub hardware: Hardware,
    /// Never reallocated, since the log holds slices of it. Only `len` bytes are in use.
    pub visible: Vec<u8>,
    durable: Vec<u8>,
    pub len: usize,
    durable_len: usize,
    /// Lines or sectors on their way, each with the threads whose fence would complete it.
    in_flight: BTreeMap<usize, Threads>,
    pub unsafe_shutdowns: u64,
    pub files: Files,
}

/// One bit for each.
pub(super) type Threads = u8;

impl Device {
    /// Full of garbage, as a used device is.
    pub(super) fn new(hardware: Hardware, len: usize, most: usize, random: &mut Rng) -> Self {
        let mut bytes = vec![0; most];
        random.fill(&mut bytes);
        let visible = bytes.clone();
        let in_flight = BTreeMap::new();
        Self {
            hardware,
            visible,
            durable: bytes,
            len,
            durable_len: len,
            in_flight,
            unsafe_shutdowns: 0,
            files: Files::default(),
        }
    }

    fn unit(&self) -> usize {
        if self.hardware == Hardware::Sectors { SECTOR } else { LINE }
    }

    fn units(&self, range: Range<u64>) -> Range<usize> {
        assert!(range.end as usize <= self.len, "{range:?} is outside the device");
        range.start as usize / self.unit()..(range.end as usize).div_ceil(self.unit())
    }

    fn bytes_of(&self, unit: usize) -> Range<usize> {
        unit * self.unit()..(unit + 1) * self.unit()
    }

    fn persist(&mut self, unit: usize) {
        let bytes = self.bytes_of(unit);
        self.durable[bytes.clone()].copy_from_slice(&self.visible[bytes]);
    }

    pub(super) fn store(
        &mut self,
        offset: u64,
        bytes: &[u8],
        fenced_by: Threads,
        random: &mut Rng,
    ) {
        for unit in self.units(offset..offset + bytes.len() as u64) {
            // What this store replaces may have been written back meanwhile.
            if self.in_flight.insert(unit, fenced_by).is_some() && random.bool() {
                self.persist(unit);
            }
        }
        self.visible[offset as usize..][..bytes.len()].copy_from_slice(bytes);
    }

    pub(super) fn flush(&mut self, range: Range<u64>, thread: Threads) {
        for (_, threads) in self.in_flight.range_mut(self.units(range)) {
            *threads |= thread;
        }
    }

    pub(super) fn fence(&mut self, thread: Threads) {
        let done = self.in_flight.extract_if(.., |_, threads| *threads & thread != 0);
        Vec::from_iter(done).into_iter().for_each(|(unit, _)| self.persist(unit));
    }

    pub(super) fn sync(&mut self) {
        std::mem::take(&mut self.in_flight).into_keys().for_each(|unit| self.persist(unit));
    }

    /// The kernel gives up on the writes, and goes on showing them.
    pub(super) fn fail_sync(&mut self, random: &mut Rng) {
        self.durable = self.image(random);
        self.in_flight.clear();
    }

    pub(super) fn drop_cache(&mut self) {
        self.visible.copy_from_slice(&self.durable);
    }

    pub(super) fn set_len(&mut self, len: usize, synced: bool) {
        let kept = len.min(self.len);
        let end = self.visible.len();
        self.visible[kept..end].fill(0);
        self.durable[kept..end].fill(0);
        let unit = self.unit();
        self.in_flight.retain(|&index, _| index * unit < kept);
        self.len = len;
        if synced {
            self.durable_len = len;
        }
    }

    /// Rot, which no write explains.
    pub(super) fn garble(&mut self, range: Range<u64>, random: &mut Rng) {
        let range = range.start as usize..range.end as usize;
        random.fill(&mut self.visible[range.clone()]);
        self.durable[range.clone()].copy_from_slice(&self.visible[range]);
    }

    /// The process dies and the machine runs on, so what is in flight stays so.
    pub(super) fn after_kill(&self) -> Self {
        let mut device = self.clone();
        match self.hardware {
            Hardware::CacheLines => device.in_flight.values_mut().for_each(|threads| *threads = 0),
            Hardware::Eadr => device.sync(),
            Hardware::Sectors => {}
        }
        device
    }

    pub(super) fn after_power_cut(&self, random: &mut Rng) -> Self {
        let durable = self.image(random);
        let len = if random.bool() { self.len } else { self.durable_len };
        Self {
            visible: durable.clone(),
            durable,
            len,
            durable_len: len,
            in_flight: BTreeMap::new(),
            files: self.files.after_power_cut(random),
            ..*self
        }
    }

    /// Whether a power cut now could end in more than one way.
    pub(super) fn is_in_flux(&self) -> bool {
        !self.in_flight.is_empty() || self.len != self.durable_len
    }

    /// The durable bytes, with any part of what is in flight, in any order.
    fn image(&self, random: &mut Rng) -> Vec<u8> {
        let mut image = self.durable.clone();
        // Mostly-new images matter most: they come nearest to passing for whole.
        let spoilt_share =
            [0.0, 1.0, 0.5, 0.1, 1.0 / self.in_flight.len().max(1) as f64][random.usize(..5)];
        for &unit in self.in_flight.keys() {
            let bytes = self.bytes_of(unit);
            let old = &mut image[bytes.clone()];
            let new = &self.visible[bytes];
            if random.f64() >= spoilt_share {
                old.copy_from_slice(new);
                continue;
            }
            // Garbage in the index only loses keys, as is allowed, and would hide a missing sync.
            let is_index =
                (SLOTS..SLOTS + INDEX_BLOCKS).contains(&((unit * self.unit()) as u64 / BLOCK));
            match random.u8(..3) {
                0 if self.hardware == Hardware::Sectors && !is_index => random.fill(old),
                1 => {
                    let words = old.chunks_mut(WORD).zip(new.chunks(WORD));
                    words.filter(|_| random.bool()).for_each(|(old, new)| old.copy_from_slice(new));
                }
                _ => {}
            }
        }
        image
    }
}
