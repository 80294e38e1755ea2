//! The index as it lies on the media: a hash table of blocks, which a start does not rebuild.
//!
//! A key's hash picks a block of 64 entries, of which the oldest gives way. Memory caches 16 bits
//! of each entry's hash, so that a new key, which is nearly every key, is known to be new without
//! reading the media.
//!
//! Invariant: a block is read or written only under the lock of its chunk.

use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};
use std::time::Instant;

use crate::format::{KeyEntry, WAYS, is_reserved};
use crate::media::{Blocks, LINE};
use crate::mutex::lock;
use crate::position::BLOCK;
use crate::ring::Area;

/// The blocks that share a lock, and so the most that one read or write covers.
const CHUNK: usize = 128;
/// Any disk writes this many blocks that need no change sooner than it takes another request.
const LEAST_GAP: usize = 16;
/// To read and write one block more, on a disk that moves 100 MB a second.
const MICROS_A_BLOCK: usize = 80;

type Entries = [Option<KeyEntry>; WAYS];

pub(super) struct Table {
    chunk_locks: [Mutex<()>; 64],
    /// Never held over a read or a write.
    tags: Mutex<Tags>,
    /// A moving average of the time to read and write a single block.
    request_micros: AtomicUsize,
}

struct Tags {
    of_entries: Vec<u16>,
    /// Which blocks they are true for.
    is_known: Vec<bool>,
}

/// Never 0, which stands for a free entry.
fn tag(hash: u128) -> u16 {
    ((hash >> 112) as u16).max(1)
}

pub(super) fn block_count(area: &Area) -> usize {
    ((area.superblock.keys.end - area.superblock.keys.start) / BLOCK) as usize
}

fn block_of(area: &Area, hash: u128) -> usize {
    (hash as u64 % block_count(area) as u64) as usize
}

fn offsets(area: &Area, blocks: Range<usize>) -> Range<u64> {
    let offset = |block: usize| area.superblock.keys.start + block as u64 * BLOCK;
    offset(blocks.start)..offset(blocks.end)
}

fn decode(area: &Area, block: &[u8]) -> Entries {
    std::array::from_fn(|way| KeyEntry::decode(&block[way * LINE..][..LINE], area.seed()))
}

/// A block that the media has lost reads as empty.
fn read(area: &Area, blocks: Range<usize>) -> io::Result<Blocks> {
    fail::fail_point!("index-read");
    let mut bytes = Blocks::zeroed(blocks.len());
    if area.media.read_into(offsets(area, blocks.clone()).start, &mut bytes).is_err() {
        for (block, into) in blocks.zip(bytes.chunks_mut(BLOCK as usize)) {
            match area.media.read(offsets(area, block..block + 1))? {
                Some(found) => into.copy_from_slice(&found),
                None => into.fill(0),
            }
        }
    }
    Ok(bytes)
}

impl Table {
    pub(super) fn new(area: &Area, is_empty: bool) -> Self {
        let blocks = block_count(area);
        let tags = Tags { of_entries: vec![0; blocks * WAYS], is_known: vec![is_empty; blocks] };
        Self {
            chunk_locks: std::array::from_fn(|_| Mutex::new(())),
            tags: Mutex::new(tags),
            request_micros: AtomicUsize::new(0),
        }
    }

    /// Sorts `entries` by block, and cuts them into the clusters that one write each will enter.
    /// The longer a disk takes over a request, the wider the gaps that a cluster spans.
    pub(super) fn clusters<'a>(
        &self,
        area: &Area,
        entries: &'a mut [KeyEntry],
    ) -> Vec<&'a [KeyEntry]> {
        let block = |entry: &KeyEntry| block_of(area, entry.key.hash);
        let gap = match area.media.streaming() {
            Some(_) => 0,
            None => LEAST_GAP.max(self.request_micros.load(Relaxed) / MICROS_A_BLOCK),
        };
        entries.sort_by_cached_key(|entry| (block(entry), entry.id.position));
        let are_near = |a: &KeyEntry, b: &KeyEntry| {
            block(b) - block(a) <= gap && block(a) / CHUNK == block(b) / CHUNK
        };
        entries.chunk_by(are_near).collect()
    }

    fn lock_chunk_of(&self, block: usize) -> MutexGuard<'_, ()> {
        lock(&self.chunk_locks[block / CHUNK % self.chunk_locks.len()])
    }

    fn cache(&self, block: usize, entries: &Entries) {
        let found = entries.each_ref().map(|entry| entry.map_or(0, |entry| tag(entry.key.hash)));
        let mut tags = lock(&self.tags);
        tags.of_entries[block * WAYS..][..WAYS].copy_from_slice(&found);
        tags.is_known[block] = true;
    }

    /// False if the table is known to lack `hash`. It reads only memory.
    pub(super) fn may_hold(&self, area: &Area, hash: u128) -> bool {
        let block = block_of(area, hash);
        let tags = lock(&self.tags);
        !tags.is_known[block] || tags.of_entries[block * WAYS..][..WAYS].contains(&tag(hash))
    }

    /// Reads the media.
    pub(super) fn find(&self, area: &Area, hash: u128) -> io::Result<Option<KeyEntry>> {
        let block = block_of(area, hash);
        let _chunk = self.lock_chunk_of(block);
        let entries = decode(area, &read(area, block..block + 1)?);
        self.cache(block, &entries);
        Ok(entries.into_iter().flatten().find(|entry| entry.key.hash == hash))
    }

    /// Fills the cache until told to stop, so that appends seldom wait for a disk.
    pub(super) fn warm(&self, area: &Area, keep_going: impl Fn() -> bool) {
        fail::fail_point!("index-warm");
        let count = block_count(area);
        for first in (0..count).step_by(CHUNK).take_while(|_| keep_going()) {
            let blocks = first..count.min(first + CHUNK);
            let _chunk = self.lock_chunk_of(first);
            let is_known = !lock(&self.tags).is_known[blocks.clone()].contains(&false);
            if !is_known && let Ok(bytes) = read(area, blocks.clone()) {
                for (block, bytes) in blocks.zip(bytes.chunks(BLOCK as usize)) {
                    self.cache(block, &decode(area, bytes));
                }
            }
        }
    }

    /// Enters one of the [`clusters`](Self::clusters), not yet durably. Returns the time of the
    /// newest key that gave way, or 0.
    pub(super) fn enter(&self, area: &Area, cluster: &[KeyEntry]) -> io::Result<u64> {
        let block = |entry: &KeyEntry| block_of(area, entry.key.hash);
        let blocks = block(&cluster[0])..block(&cluster[cluster.len() - 1]) + 1;
        let by_block = cluster.chunk_by(|a, b| block(a) == block(b));
        let chunk = self.lock_chunk_of(blocks.start);
        let began = Instant::now();
        let (mut bytes, mut forgotten_until) = match read(area, blocks.clone()) {
            Ok(bytes) => (bytes, 0),
            // Losing one block's keys repeats blobs at worst, which is no reason to stop the log.
            Err(_) if blocks.len() == 1 => (Blocks::zeroed(1), cluster[0].key.time),
            Err(_) => {
                drop(chunk);
                let mut times = by_block.map(|new| self.enter(area, new));
                return times.try_fold(0, |newest, time| Ok(newest.max(time?)));
            }
        };
        for new in by_block {
            let start = (block(&new[0]) - blocks.start) * BLOCK as usize;
            let bytes = &mut bytes[start..][..BLOCK as usize];
            let mut entries = decode(area, bytes);
            for &entry in new {
                let way = way_for(&entries, entry.key.hash);
                if let Some(old) = entries[way].replace(entry)
                    && old.key.hash != entry.key.hash
                {
                    forgotten_until = forgotten_until.max(old.key.time);
                }
                bytes[way * LINE..][..LINE].copy_from_slice(&entry.encode(area.seed()));
            }
            self.cache(block(&new[0]), &entries);
        }
        write(area, blocks.clone(), &bytes)?;
        if blocks.len() == 1 && area.media.is_disk() {
            let micros = began.elapsed().as_micros() as usize;
            self.request_micros
                .store((7 * self.request_micros.load(Relaxed) + micros) / 8, Relaxed);
        }
        Ok(forgotten_until)
    }

    /// Frees the entry of `hash`, not yet durably.
    pub(super) fn remove(&self, area: &Area, hash: u128) -> io::Result<()> {
        let block = block_of(area, hash);
        let _chunk = self.lock_chunk_of(block);
        let mut bytes = read(area, block..block + 1)?;
        let is_it = |entry: &Option<KeyEntry>| entry.is_some_and(|entry| entry.key.hash == hash);
        if let Some(way) = decode(area, &bytes).iter().position(is_it) {
            bytes[way * LINE..][..LINE].fill(0);
        }
        write(area, block..block + 1, &bytes)
    }
}

/// The way that has `hash`, or else a free one, or else that of the oldest key.
fn way_for(entries: &Entries, hash: u128) -> usize {
    let rank = |&way: &usize| match &entries[way] {
        Some(old) if old.key.hash == hash => (0, 0),
        None => (1, 0),
        Some(old) if is_reserved(old.key.hash) => (3, 0),
        Some(old) => (2, old.id.position.0),
    };
    (0..WAYS).min_by_key(rank).unwrap_or(0)
}

fn write(area: &Area, blocks: Range<usize>, bytes: &[u8]) -> io::Result<()> {
    let offsets = offsets(area, blocks);
    // SAFETY: every caller holds the lock of these blocks' chunk.
    unsafe { area.media.write(offsets.start, bytes) }?;
    area.media.flush(offsets);
    Ok(())
}
