//! The index of keys: a table in the log, which a start does not rebuild.
//!
//! A key's hash picks a block of 64 entries, of which the oldest gives way. A key is entered only
//! after its record is durable, by the next checkpoint, which makes the entry durable before it
//! passes the record. Until then the key is in memory, and recovery finds it in its record.
//!
//! Memory also caches 16 bits of each entry's hash, so that a new key, which is nearly every key,
//! is known to be new without reading the media.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::{Mutex, PoisonError, RwLock};

use super::{Area, lock};
use crate::Position;
use crate::format::{KeyEntry, Runs};
use crate::media::LINE;
use crate::position::BLOCK;

const WAYS: usize = BLOCK as usize / LINE;
/// Blocks fill unevenly. Half full on average, fewer than one in a million overflows.
pub(crate) const KEYS_PER_BLOCK: u64 = WAYS as u64 / 2;

type Block = [Option<KeyEntry>; WAYS];

pub(super) struct Keys {
    state: Mutex<State>,
    /// Held to write a block, and shared from reading one until what it said is acted on.
    table: RwLock<()>,
}

struct State {
    /// `None` while the record is not yet written.
    recent: HashMap<u128, Option<KeyEntry>>,
    tags: Vec<u16>,
    /// Which blocks `tags` is true for.
    cached: Vec<bool>,
    /// The time of the newest key that has given way, or 0. `None` if there never was a key.
    forgotten_until: Option<u64>,
}

pub(crate) enum Lookup<'a> {
    New(Reservation<'a>),
    /// An append with this key has begun. If it is written, this is its entry.
    Recent(Option<KeyEntry>),
    Entered(KeyEntry),
}

/// A key whose append has begun. Dropped before it is filled, the key is free again.
pub(crate) struct Reservation<'a> {
    keys: &'a Keys,
    hash: u128,
}

impl Reservation<'_> {
    /// Must come before the record's commit, or a checkpoint could pass the record without it.
    pub(super) fn fill(self, entry: KeyEntry) {
        lock(&self.keys.state).recent.insert(self.hash, Some(entry));
        std::mem::forget(self);
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        lock(&self.keys.state).recent.remove(&self.hash);
    }
}

/// Never 0, which stands for a free entry.
fn tag(hash: u128) -> u16 {
    ((hash >> 112) as u16).max(1)
}

fn blocks(area: &Area) -> usize {
    ((area.superblock.keys.end - area.superblock.keys.start) / BLOCK) as usize
}

fn block_of(area: &Area, hash: u128) -> usize {
    (hash as u64 % blocks(area) as u64) as usize
}

fn extent(area: &Area, block: usize) -> Range<u64> {
    let start = area.superblock.keys.start + block as u64 * BLOCK;
    start..start + BLOCK
}

fn read(area: &Area, block: usize) -> io::Result<Block> {
    let bytes = area.media.read(extent(area, block))?.unwrap_or_default();
    let mut lines = bytes.chunks(LINE);
    Ok(std::array::from_fn(|_| KeyEntry::decode(lines.next()?, area.seed())))
}

impl State {
    fn cache(&mut self, block: usize, entries: &Block) {
        let tags = entries.map(|entry| entry.map_or(0, |entry| tag(entry.key.hash)));
        self.tags[block * WAYS..][..WAYS].copy_from_slice(&tags);
        self.cached[block] = true;
    }
}

impl Keys {
    pub(super) fn new(area: &Area, forgotten_until: Option<u64>, recovered: &[KeyEntry]) -> Self {
        let state = State {
            recent: recovered.iter().map(|&entry| (entry.key.hash, Some(entry))).collect(),
            tags: vec![0; blocks(area) * WAYS],
            cached: vec![forgotten_until.is_none(); blocks(area)],
            forgotten_until,
        };
        Self { state: Mutex::new(state), table: RwLock::new(()) }
    }

    pub(super) fn forgotten_until(&self) -> Option<u64> {
        lock(&self.state).forgotten_until
    }

    /// An entry counts only if its record's run holds the record's position. A recovery can enter a
    /// key and then lose its record, never acknowledged, to a power cut while it pads that block.
    pub(super) fn look_up(&self, area: &Area, runs: &Runs, hash: u128) -> io::Result<Lookup<'_>> {
        let block = block_of(area, hash);
        let mut table_was_read = None;
        loop {
            let mut state = lock(&self.state);
            if let Some(&entry) = state.recent.get(&hash) {
                return Ok(Lookup::Recent(entry));
            }
            let is_absent =
                state.cached[block] && !state.tags[block * WAYS..][..WAYS].contains(&tag(hash));
            if is_absent || table_was_read.is_some() {
                state.recent.insert(hash, None);
                return Ok(Lookup::New(Reservation { keys: self, hash }));
            }
            drop(state);

            table_was_read = Some(self.table.read().unwrap_or_else(PoisonError::into_inner));
            let entries = read(area, block)?;
            lock(&self.state).cache(block, &entries);
            let is_it =
                |it: &KeyEntry| it.key.hash == hash && runs.wrote(it.id.run, it.id.position);
            if let Some(entry) = entries.into_iter().flatten().find(is_it) {
                return Ok(Lookup::Entered(entry));
            }
        }
    }

    /// Fills the cache until told to stop, so that appends seldom wait for a disk.
    pub(super) fn warm(&self, area: &Area, keep_going: impl Fn() -> bool) {
        for block in (0..blocks(area)).take_while(|_| keep_going()) {
            let _table = self.table.read().unwrap_or_else(PoisonError::into_inner);
            let is_cached = lock(&self.state).cached[block];
            if !is_cached && let Ok(entries) = read(area, block) {
                lock(&self.state).cache(block, &entries);
            }
        }
    }

    /// Enters the keys of the records before `durable`, durably. One thread at a time calls this.
    pub(super) fn flush(&self, area: &Area, durable: Position) -> io::Result<()> {
        let mut due = Vec::from_iter(lock(&self.state).recent.values().flatten().copied());
        due.retain(|entry| entry.id.position < durable);
        if due.is_empty() {
            return Ok(());
        }
        let block = |entry: &KeyEntry| block_of(area, entry.key.hash);
        due.sort_unstable_by_key(|entry| (block(entry), entry.id.position));
        for of_one_block in due.chunk_by(|a, b| block(a) == block(b)) {
            self.enter(area, block(&of_one_block[0]), of_one_block)?;
        }
        area.media.barrier()
    }

    fn enter(&self, area: &Area, block: usize, new: &[KeyEntry]) -> io::Result<()> {
        let _table = self.table.write().unwrap_or_else(PoisonError::into_inner);
        let (mut entries, mut forgotten) = match read(area, block) {
            Ok(entries) => (entries, 0),
            // Losing keys repeats blobs at worst, which is no reason to stop the log.
            Err(_) => ([None; WAYS], new[0].key.time),
        };
        for &entry in new {
            let is_same = |old: &KeyEntry| old.key.hash == entry.key.hash;
            let claim = |way: &&mut Option<KeyEntry>| {
                (!way.as_ref().is_some_and(is_same), way.map(|old| old.id.position))
            };
            let replaced = entries.iter_mut().min_by_key(claim).and_then(|way| way.replace(entry));
            forgotten =
                forgotten.max(replaced.filter(|old| !is_same(old)).map_or(0, |old| old.key.time));
        }
        let lines = entries.map(|entry| entry.map_or([0; LINE], |entry| entry.encode(area.seed())));
        // SAFETY: only holders of the table's lock use its blocks, and we hold it alone.
        unsafe { area.media.write(extent(area, block).start, lines.as_flattened()) }?;
        area.media.flush(extent(area, block));

        let mut state = lock(&self.state);
        state.cache(block, &entries);
        state.forgotten_until = state.forgotten_until.max(Some(forgotten));
        for entry in new {
            state.recent.remove(&entry.key.hash);
        }
        Ok(())
    }
}
