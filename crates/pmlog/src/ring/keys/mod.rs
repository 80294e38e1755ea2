//! The index of keys, by which a repeated append is known.
//!
//! A key is in its record, so an append needs no second durable write. The key stays among the
//! [`recent`] keys in memory until a pass has made it durable in the [`table`]. A pass enters a key
//! only after the key's record is durable.
//!
//! A checkpoint makes that pass itself if it is quick: on persistent memory, or with few keys.
//! Otherwise the checkpoint sets a [`watermark`], and leaves the pass to the indexer's thread. So
//! recovery finds each key in the table, or in the records after the watermark or the checkpoint.

mod lookups;
mod recent;
mod table;
mod watermark;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};
use std::{io, thread};

use super::Area;
use super::stopwatch::Stopwatch;
use crate::Position;
use crate::format::{Checkpoint, KeyEntry, Runs};
use crate::mutex::lock;
use crate::position::BLOCK;
use lookups::Lookups;
pub(crate) use recent::Reservation;
use recent::{Demand, Recent};
use table::Table;
use watermark::Watermark;

/// How far the watermark may lie behind a checkpoint, and so the most that a start reads for keys.
const LONGEST_LAG: u64 = 128 << 20;
/// The reads and writes of one pass that a disk is given at once.
const OVERLAP: usize = 4;

pub(super) struct Keys {
    recent: Recent,
    table: Table,
    lookups: Lookups,
    watermark: Mutex<Watermark>,
    /// Held for a whole pass.
    passing: Mutex<()>,
    pub writing: Stopwatch,
}

pub(crate) enum Lookup<'a> {
    New(Reservation<'a>),
    /// An append with this key has begun. If it is written, this is its entry.
    Recent(Option<KeyEntry>),
    Entered(KeyEntry),
}

/// Which of the keys that a checkpoint passes are entered before it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Entering {
    All,
    IfQuick,
    /// The simulator has too few keys for a pass to be slow.
    #[cfg(test)]
    OnlyIfOverdue,
}

/// At most a quarter of the ring, so that the watermark never keeps an append from its room.
fn longest_lag(area: &Area) -> u64 {
    LONGEST_LAG.min(area.capacity() / 4)
}

impl Keys {
    /// Finds the keys that the table may lack. `scanned` are those of the records from
    /// `scanned_from` on, which recovery has read.
    ///
    /// # Safety
    /// Nothing writes to the ring meanwhile.
    pub(super) unsafe fn recover(
        area: &Area,
        state: &Checkpoint,
        scanned_from: Position,
        scanned: &[KeyEntry],
    ) -> io::Result<Self> {
        let table = Table::new(area, state.keys_forgotten_until.is_none());
        let watermark = Watermark::read(area, &table)?;
        // A watermark that lags further was left while a version without watermarks had the log.
        // A start may have padded the log by up to a block after setting the watermark.
        let longest = longest_lag(area) + BLOCK;
        let is_live = |at: &Position| *at < scanned_from && scanned_from - *at <= longest;
        let from = watermark.position().filter(is_live).unwrap_or(scanned_from);
        // SAFETY: the caller rules out writes to the ring.
        let passed = unsafe { watermark::keys_in(area, &state.runs, from..scanned_from) }?;

        let recent = Recent::new(area.media.is_disk(), state.keys_forgotten_until);
        passed.iter().chain(scanned).for_each(|&entry| recent.add(entry));
        recent.make_room();
        Ok(Self {
            recent,
            table,
            lookups: Lookups::default(),
            watermark: Mutex::new(watermark),
            passing: Mutex::default(),
            writing: Stopwatch::default(),
        })
    }

    pub(super) fn forgotten_until(&self) -> Option<u64> {
        self.recent.forgotten_until()
    }

    /// It never blocks its thread on a disk.
    pub(super) async fn look_up(
        &self,
        area: &Area,
        runs: &Runs,
        hash: u128,
    ) -> io::Result<Lookup<'_>> {
        // Reserved first, so that no other append can enter the key while the table is read.
        let reservation = match self.recent.reserve(hash) {
            Ok(reservation) => reservation,
            Err(earlier) => return Ok(Lookup::Recent(earlier)),
        };
        let found = match self.table.may_hold(area, hash) {
            false => None,
            true if area.media.is_disk() => self.lookups.find(hash).await?,
            true => self.table.find(area, hash)?,
        };
        // A recovery can enter a key and then lose its record, never acknowledged, to a power cut
        // while it pads that block. Another run then holds the record's position.
        let found = found.filter(|entry| runs.wrote(entry.id.run, entry.id.position));
        Ok(found.map_or(Lookup::New(reservation), Lookup::Entered))
    }

    /// Pending while the indexer is too far behind for another key.
    pub(super) fn poll_room(&self, waker: &Waker) -> Poll<()> {
        self.recent.poll_room(waker)
    }

    pub(super) fn wake_stalled(&self) {
        self.recent.wake_stalled();
    }

    /// Makes every key before `end` recoverable from a checkpoint that ends there. Returns the
    /// watermark, from which on the ring must be kept. One thread at a time calls this.
    pub(super) fn prepare_checkpoint(
        &self,
        area: &Area,
        end: Position,
        entering: Entering,
    ) -> io::Result<Option<Position>> {
        if let Some(oldest) = self.recent.oldest_before(end) {
            let lag = end - oldest;
            if entering == Entering::All || lag > longest_lag(area) || !area.commits_in_groups() {
                self.pass(self.pause(), area, end, &|| true)?;
            } else if entering == Entering::IfQuick
                && self.recent.are_few()
                && let Ok(passing) = self.passing.try_lock()
            {
                self.pass(passing, area, end, &|| true)?;
            } else {
                let is_late = lag > longest_lag(area) / 4 * 3;
                self.recent.ask_for_pass(if is_late { Demand::Now } else { Demand::AfterRest });
            }
        }
        let position = self.recent.oldest_before(end);
        lock(&self.watermark).write(area, &self.table, position)?;
        Ok(position)
    }

    /// The indexer's pass. It is given up when the log closes, and the watermark then covers it.
    pub(super) fn enter(&self, area: &Area, durable: Position) -> io::Result<()> {
        self.pass(self.pause(), area, durable, &|| !self.recent.is_closing())
    }

    /// No pass is under way while the guard lives.
    pub(super) fn pause(&self) -> MutexGuard<'_, ()> {
        lock(&self.passing)
    }

    /// Enters the keys of the records before `durable`, durably.
    fn pass(
        &self,
        _passing: MutexGuard<'_, ()>,
        area: &Area,
        durable: Position,
        keep_going: &(dyn Fn() -> bool + Sync),
    ) -> io::Result<()> {
        let began = Instant::now();
        let mut due = self.recent.before(durable);
        if due.is_empty() {
            return Ok(());
        }
        self.writing.time(|| {
            let clusters = self.table.clusters(area, &mut due);
            let Some(forgotten_until) = self.write_clusters(area, &clusters, keep_going)? else {
                return Ok(());
            };
            area.media.barrier()?;
            self.recent.remove_before(durable, forgotten_until, began.elapsed());
            Ok(())
        })
    }

    /// Returns the time of the newest key that gave way, or `None` if it was told to stop.
    fn write_clusters(
        &self,
        area: &Area,
        clusters: &[&[KeyEntry]],
        keep_going: &(dyn Fn() -> bool + Sync),
    ) -> io::Result<Option<u64>> {
        let next = AtomicUsize::new(0);
        let work = || {
            let mut forgotten_until = 0;
            while let Some(cluster) = clusters.get(next.fetch_add(1, Ordering::Relaxed)) {
                if !keep_going() {
                    return Ok(None);
                }
                forgotten_until = forgotten_until.max(self.table.enter(area, cluster)?);
                self.writing.restart();
            }
            io::Result::Ok(Some(forgotten_until))
        };
        // On memory a fence covers only its own thread's stores, so there this thread works alone.
        let helpers = if area.media.is_disk() { (clusters.len() / 8).min(OVERLAP - 1) } else { 0 };
        thread::scope(|scope| {
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
            let helpers = Vec::from_iter((0..helpers).filter_map(spawn));
            helpers.into_iter().fold(work(), |all, helper| {
                let one = helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                Ok(all?.zip(one?).map(|(all, one)| all.max(one)))
            })
        })
    }

    /// Waits until the indexer is to make a pass. Returns false when the log closes.
    pub(super) fn wait_for_demand(&self) -> bool {
        self.recent.wait_for_demand()
    }

    /// Waits up to `timeout` for the indexer, unless a checkpoint can enter those keys itself.
    pub(super) fn wait_until_entered(&self, end: Position, timeout: Duration) {
        if !self.recent.are_few() || self.passing.try_lock().is_err() {
            self.recent.wait_until_entered(end, timeout);
        }
    }

    pub(super) fn serve_lookups(&self, area: &Area) {
        self.lookups.serve(|hash| self.table.find(area, hash));
    }

    pub(super) fn warm(&self, area: &Area, keep_going: impl Fn() -> bool) {
        self.table.warm(area, keep_going);
    }

    /// Ends the indexer and the lookups.
    pub(super) fn close(&self) {
        self.recent.close();
        self.lookups.close();
    }
}
