//! The claim, commit and wake-up protocol under loom, which tries every interleaving.
//!
//! The sequencer's own source is compiled here a second time, with loom's lock in place of the
//! standard one. A lost wake-up shows as a deadlock. A record acknowledged or read too early
//! shows as a race on the cell that stands for its bytes.
#![allow(dead_code, missing_docs, unreachable_pub, unsafe_code, clippy::unwrap_used)]

#[path = "../src/error.rs"]
mod error;
#[path = "../src/position.rs"]
mod position;
#[path = "../src/ring/sequencer/mod.rs"]
mod sequencer;
mod sync {
    pub use loom::sync::{Condvar, Mutex, MutexGuard};
}

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use error::{AppendError, MediaFailure};
use loom::cell::UnsafeCell;
use loom::future::block_on;
use loom::thread::{self, JoinHandle};
use position::{Account, BLOCK, Mark, Position, Tally};
use sequencer::{Grant, Group, Limits, Need, Sequencer, Snapshot};

const RECORD: Need = Need { lane: 0, span: BLOCK, bytes: 1, leave_free: 0 };

/// A ring of one lane whose records are one block each.
struct Ring {
    sequencer: Sequencer,
    /// For each block, the ordinal of the record in it, plus one.
    blocks: Vec<UnsafeCell<u64>>,
}

// SAFETY: loom checks every access to the cells.
unsafe impl Sync for Ring {}

impl Ring {
    fn new(blocks: u64, window: u64, grouped: bool) -> Arc<Self> {
        Self::with(Limits { window, grouped, ..limits(blocks) })
    }

    /// The spill takes every record at once.
    fn with_spill(blocks: u64) -> Arc<Self> {
        Self::with(Limits { high_water: 0, ..limits(blocks) })
    }

    fn with(limits: Limits) -> Arc<Self> {
        let empty = Snapshot { durable: Position(0), accounts: vec![Account::default()] };
        let blocks = (0..limits.capacity / BLOCK).map(|_| UnsafeCell::new(0)).collect();
        Arc::new(Self { sequencer: Sequencer::new(limits, Position(0), empty), blocks })
    }

    fn block(&self, ordinal: u64) -> &UnsafeCell<u64> {
        &self.blocks[ordinal as usize % self.blocks.len()]
    }

    fn assert_written(&self, ordinal: u64) {
        // SAFETY: loom fails the test if a write can race with this.
        assert_eq!(self.block(ordinal).with(|cell| unsafe { *cell }), ordinal + 1);
    }

    /// Returns the record's ordinal once it is acknowledged.
    fn append(&self) -> Result<u64, AppendError> {
        let grant = block_on(poll_fn(|context| self.sequencer.claim(RECORD, context.waker())))?;
        self.write(&[grant])
    }

    /// Appends two records, in as many batches as the ring makes of them.
    fn append_two_after_all_before(&self) {
        let mut left = &[RECORD; 2][..];
        while !left.is_empty() {
            let claim = poll_fn(|context| {
                self.sequencer.claim_batch(left[0], left[1..].iter().copied(), context.waker())
            });
            let grants = block_on(claim).unwrap();
            left = &left[grants.len()..];
            (0..=self.write(&grants).unwrap()).for_each(|ordinal| self.assert_written(ordinal));
        }
    }

    /// Returns the last record's ordinal once it is acknowledged.
    fn write(&self, grants: &[Grant]) -> Result<u64, AppendError> {
        let ordinals = grants[0].number..grants[0].number + grants.len() as u64;
        for (grant, ordinal) in grants.iter().zip(ordinals.clone()) {
            assert_eq!((grant.number, grant.padding.end), (ordinal, Position(ordinal * BLOCK)));
            // SAFETY: loom fails the test if any access can race with this.
            self.block(ordinal).with_mut(|cell| unsafe { *cell = ordinal + 1 });
        }
        let last = ordinals.end - 1;
        if !self.sequencer.commit(ordinals) {
            block_on(poll_fn(|context| self.sequencer.poll_durable(last, context.waker())))?;
        }
        Ok(last)
    }

    fn append_after_all_before(&self) {
        (0..=self.append().unwrap()).for_each(|ordinal| self.assert_written(ordinal));
    }

    /// Waits for a record and reads it.
    fn read(&self, ordinal: u64) {
        block_on(poll_fn(|context| {
            let (account, _) = self.sequencer.watch(0, after(ordinal), Some(context.waker()));
            if account.appended.records > ordinal { Poll::Ready(()) } else { Poll::Pending }
        }));
        self.assert_written(ordinal);
    }

    fn release_first(&self) {
        self.sequencer.move_cursor(0, after(1), 0, None);
    }

    /// Copies the first record to the spill, unless it has been released.
    fn spill_first(&self) {
        if let Some((lane, account, _)) = self.sequencer.pin_oldest() {
            let is_first = account.ring == after(0);
            if is_first {
                self.assert_written(0);
            }
            self.sequencer.unpin_spilled(lane, is_first.then_some(after(1)));
        }
        self.checkpoint();
    }

    fn checkpoint(&self) {
        self.sequencer.free_until(self.sequencer.snapshot().accounts[0].ring.position);
    }

    /// Under loom this wait never times out, so whoever needs a checkpoint has to ask.
    fn keeper_loop(&self) {
        while self.sequencer.wait_for_checkpoint(Duration::MAX) {
            self.checkpoint();
        }
    }

    /// Syncs a group, which counts as a write: it must precede any reading that an acknowledgement
    /// allows.
    fn sync(&self, group: &Group) {
        for ordinal in group.stage.start.0 / BLOCK..group.padding.end.0 / BLOCK {
            self.assert_written(ordinal);
            // SAFETY: as in `write`.
            self.block(ordinal).with_mut(|cell| unsafe { *cell = ordinal + 1 });
        }
    }

    fn seal(&self) -> Group {
        let group = self.sequencer.seal();
        self.sequencer.wait_until_written(&group);
        group
    }

    fn committer_loop(&self) {
        while self.sequencer.wait_for_claims() {
            let group = self.seal();
            self.sync(&group);
            assert!(self.sequencer.publish(group).is_ok());
        }
    }

    fn fail(&self) {
        self.sequencer.fail(MediaFailure(Arc::new(std::io::ErrorKind::Other.into())));
    }
}

fn limits(blocks: u64) -> Limits {
    let capacity = blocks * BLOCK;
    let checkpoint_interval = u64::MAX;
    let high_water = u64::MAX;
    Limits { capacity, window: capacity, checkpoint_interval, high_water, grouped: false }
}

fn after(records: u64) -> Mark {
    Mark { position: Position(records * BLOCK), tally: Tally { records, bytes: records } }
}

fn spawn(ring: &Arc<Ring>, job: fn(&Ring)) -> JoinHandle<()> {
    let ring = Arc::clone(ring);
    thread::spawn(move || job(&ring))
}

fn join<const N: usize>(threads: [JoinHandle<()>; N]) {
    threads.into_iter().for_each(|thread| thread.join().unwrap());
}

/// Nearly all concurrency faults need no more preemptions than this.
fn model(test: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(test);
}

#[test]
fn writers_are_acknowledged_in_order_and_wake_the_reader() {
    model(|| {
        let ring = Ring::new(4, 4 * BLOCK, false);
        let writers = [(); 2].map(|()| spawn(&ring, Ring::append_after_all_before));
        ring.read(0);
        ring.read(1);
        join(writers);
    });
}

#[test]
fn a_writer_stalled_by_the_window_is_woken() {
    model(|| {
        let ring = Ring::new(4, 0, false);
        let writers = [(); 2].map(|()| spawn(&ring, Ring::append_after_all_before));
        ring.append_after_all_before();
        join(writers);
    });
}

#[test]
fn a_group_is_synced_only_when_written_and_acknowledged_only_when_synced() {
    model(|| {
        let ring = Ring::new(4, 4 * BLOCK, true);
        let committer = spawn(&ring, Ring::committer_loop);
        let writer = spawn(&ring, Ring::append_after_all_before);
        ring.append_after_all_before();
        join([writer]);
        ring.sequencer.close();
        join([committer]);
    });
}

#[test]
fn a_batch_is_unbroken_and_acknowledged_only_after_all_before_it() {
    model(|| {
        let ring = Ring::new(4, 4 * BLOCK, false);
        let batch = spawn(&ring, Ring::append_two_after_all_before);
        let lone = spawn(&ring, Ring::append_after_all_before);
        (0..3).for_each(|ordinal| ring.read(ordinal));
        join([batch, lone]);
    });
}

#[test]
fn a_batch_that_the_window_cuts_short_goes_on_in_the_next_group() {
    model(|| {
        let ring = Ring::new(4, BLOCK, true);
        let committer = spawn(&ring, Ring::committer_loop);
        let lone = spawn(&ring, Ring::append_after_all_before);
        ring.append_two_after_all_before();
        join([lone]);
        ring.sequencer.close();
        join([committer]);
    });
}

#[test]
fn a_failure_reaches_every_writer() {
    model(|| {
        let ring = Ring::new(4, 0, true);
        let refused = |ring: &Ring| assert!(matches!(ring.append(), Err(AppendError::Failed(_))));
        let writers = [(); 2].map(|()| spawn(&ring, refused));
        ring.fail();
        join(writers);
    });
}

#[test]
fn a_full_ring_is_reused_only_after_its_reader_and_a_checkpoint() {
    model(|| {
        let ring = Ring::new(1, BLOCK, false);
        ring.append().unwrap();
        let keeper = spawn(&ring, Ring::keeper_loop);
        let reader = spawn(&ring, |ring| {
            ring.read(0);
            ring.release_first();
        });
        let early = ring.append();
        join([reader]);
        if let Err(error) = early {
            assert!(matches!(error, AppendError::Full));
            ring.append().unwrap();
        }
        ring.sequencer.close();
        join([keeper]);
    });
}

#[test]
fn the_committer_sleeps_through_a_failure_and_goes_on_after_it() {
    model(|| {
        let ring = Ring::new(4, 4 * BLOCK, true);
        let writer = spawn(&ring, |ring| assert!(ring.append().is_err()));
        ring.sequencer.wait_for_claims();
        let group = ring.seal();
        ring.fail();
        let group = ring.sequencer.publish(group).expect_err("the log has failed");
        join([writer]);

        let committer = spawn(&ring, Ring::committer_loop);
        ring.sync(&group);
        ring.sequencer.resume(Some(group));
        ring.append_after_all_before();
        ring.sequencer.close();
        join([committer]);
    });
}

#[test]
fn what_the_spiller_copies_is_not_reused_though_its_reader_releases_it() {
    model(|| {
        let ring = Ring::with_spill(1);
        ring.append().unwrap();
        let keeper = spawn(&ring, Ring::keeper_loop);
        let spiller = spawn(&ring, Ring::spill_first);
        ring.release_first();
        ring.append().unwrap();
        ring.sequencer.close();
        join([keeper, spiller]);
    });
}

#[test]
fn a_loan_that_was_spilled_is_recalled_and_reused_only_once_it_is_back() {
    model(|| {
        let ring = Ring::with_spill(1);
        ring.append().unwrap();
        ring.read(0);
        let keeper = spawn(&ring, Ring::keeper_loop);
        let reader = spawn(&ring, |ring| {
            block_on(poll_fn(|context| ring.sequencer.poll_recalled(0, context.waker())));
            // It copies the record out, and keeps its cursor before it.
            ring.assert_written(0);
            ring.sequencer.move_cursor(0, after(0), 0, None);
        });
        ring.spill_first();
        ring.append().unwrap();
        ring.sequencer.close();
        join([keeper, reader]);
    });
}
