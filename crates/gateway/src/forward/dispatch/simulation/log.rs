//! A model of one lane's part of the log, with the cursor's rules and none of its I/O.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Instant;

use fastrand::Rng;

use super::record::{Record, Staged};
use super::store::Store;
use crate::forward::dispatch::EARLIEST_PLAUSIBLE;
use crate::forward::dispatch::ports::{Backlog, Blob, Mailbox, Position, Read, Trouble, Value};

/// Other lanes' records lie between those of one lane.
const STRIDE: u64 = 10;

/// What outlasts a run of the gateway.
#[derive(Default)]
pub(super) struct Stored {
    pub records: Vec<Record>,
    pub cursor: usize,
    /// Where the cursor is after a crash.
    pub checkpoint: usize,
    /// With those that were given up.
    pub parked: BTreeSet<usize>,
    pub store: Option<Store>,
    /// The chance that a read or a parking fails.
    pub fault_rate: f64,
}

pub(super) struct ModelBacklog {
    stored: Rc<RefCell<Stored>>,
    random: Rng,
    branches: BTreeMap<u32, usize>,
    newest_branch: u32,
    lent: BTreeSet<usize>,
    lent_bytes: usize,
    budget: usize,
    frozen: Option<usize>,
}

impl ModelBacklog {
    pub(super) fn new(stored: Rc<RefCell<Stored>>, budget: usize, random: Rng) -> Self {
        let branches = BTreeMap::from([(0, stored.borrow().cursor)]);
        Self {
            stored,
            random,
            branches,
            newest_branch: 0,
            lent: BTreeSet::new(),
            lent_bytes: 0,
            budget,
            frozen: None,
        }
    }

    fn is_unlucky(&mut self) -> bool {
        self.random.f64() < self.stored.borrow().fault_rate
    }

    fn place(&self) -> usize {
        let oldest = self.lent.iter().take(1).chain(self.branches.values()).min();
        self.frozen.unwrap_or(*oldest.expect("a cursor needs a branch"))
    }

    fn move_cursor(&self) {
        let mut stored = self.stored.borrow_mut();
        assert!(self.place() >= stored.cursor, "the cursor went back");
        stored.cursor = self.place();
    }
}

impl Backlog for ModelBacklog {
    type Record = Record;
    type Branch = u32;
    type Bookmark = Position;

    fn read(&mut self, branch: u32, now: Instant) -> Read<Record> {
        if self.is_unlucky() {
            let failure = Read::Failed(Trouble::Passing("the disk has failed".into()));
            return if self.random.bool() { Read::Later } else { failure };
        }
        let stored = self.stored.borrow();
        let next = self.branches.get_mut(&branch).expect("the branch has not ended");
        while let Some(&record) = stored.records.get(*next) {
            *next += 1;
            if self.lent.insert(record.ordinal) {
                self.lent_bytes += record.size;
                return Read::Blob(Blob {
                    record,
                    position: record.ordinal as u64 * STRIDE,
                    vehicle: record.vehicle,
                    value: if record.staged == Staged::No {
                        Value::Inline
                    } else {
                        Value::Unstored(0)
                    },
                    payload_len: record.size - 100,
                    size: record.size,
                    accepted: EARLIEST_PLAUSIBLE,
                    confirmation_id: Some(record.ordinal as u64),
                    is_replayed: false,
                    checked_at: now,
                });
            }
        }
        Read::End
    }

    fn has_room(&self) -> bool {
        self.lent_bytes < self.budget
    }

    /// The ring is always full.
    fn free_bytes(&self) -> usize {
        0
    }

    fn position_of(&self, branch: u32) -> Position {
        self.branches[&branch] as u64 * STRIDE
    }

    fn branch_at(&mut self, blob: &Blob<Record>) -> u32 {
        self.newest_branch += 1;
        self.branches.insert(self.newest_branch, blob.record.ordinal);
        self.newest_branch
    }

    fn end_branch(&mut self, branch: u32) {
        self.branches.remove(&branch);
        self.move_cursor();
    }

    fn recheck(&mut self, blob: Blob<Record>) -> Option<Blob<Record>> {
        Some(blob)
    }

    fn release(&mut self, blob: Blob<Record>) {
        assert!(self.lent.remove(&blob.record.ordinal), "{:?} is not on loan", blob.record);
        self.lent_bytes -= blob.record.size;
        self.move_cursor();
    }

    fn store(&mut self, blob: &Blob<Record>, mailbox: &Mailbox) {
        let mut stored = self.stored.borrow_mut();
        stored.store.as_mut().expect("there is a store").begin(blob, mailbox);
    }

    fn give_up(&mut self, blob: Blob<Record>, _: &str) {
        self.stored.borrow_mut().parked.insert(blob.record.ordinal);
        self.release(blob);
    }

    fn park(&mut self, blob: Blob<Record>, _: &str) -> Result<(), (Blob<Record>, String)> {
        if self.is_unlucky() {
            return Err((blob, "the disk is full".into()));
        }
        self.stored.borrow_mut().parked.insert(blob.record.ordinal);
        self.release(blob);
        Ok(())
    }

    fn set_frozen(&mut self, frozen: bool) {
        self.frozen = frozen.then(|| self.place());
        self.move_cursor();
    }

    fn rewind(&mut self) {
        *self = Self::new(Rc::clone(&self.stored), self.budget, self.random.fork());
    }

    fn bookmark(&self, blob: &Blob<Record>) -> Position {
        blob.position
    }

    fn locate(&self, bookmark: &str) -> Option<Position> {
        bookmark.parse().ok()
    }
}
