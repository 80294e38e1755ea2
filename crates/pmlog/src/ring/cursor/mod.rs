//! Lends a lane's records, from the spill and then from the ring, and moves its cursor as they
//! are released.
//!
//! Invariants:
//! - The cursor is at or before every record on loan, and the place of every branch.
//! - The lane's pin is at or before every record that is lent where it lies in the ring, and the
//!   place being read. The pin keeps appends away from those bytes, even once the spill has a copy.
//!   Only one `Cursor` moves the pin, and no other can be made until that `Cursor` and all its records
//!   are gone.

mod reader;
mod spilled;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::Ring;
use super::record::{Lease, Record};
use crate::position::Mark;
use crate::{Lane, MediaFailure, Past, Position, ReadError};
use reader::{CursorMark, Loans, Reader};

/// One of the places at which a [`Cursor`] reads. The default is the one with which it begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Branch(u64);

/// The reader of one lane, from [`Log::cursor`](crate::Log::cursor).
///
/// It lends out the lane's durable records in order. Several can be on loan at once, and the
/// position that checkpoints save is that of the oldest record not yet [released](Self::release).
/// Damaged records are set aside, counted in the [`Status`](crate::Status) and passed over.
pub struct Cursor {
    loans: Loans,
    /// Never empty.
    readers: BTreeMap<Branch, Reader>,
    newest_branch: Branch,
    frozen: Option<CursorMark>,
}

impl Cursor {
    pub(crate) fn new(ring: &Arc<Ring>, lane: Lane) -> Option<Self> {
        if ring.sequencer.set_leased(lane.index(), true) {
            return None;
        }
        Some(Self::at_start(Arc::new(Lease { ring: Arc::clone(ring), lane })))
    }

    fn at_start(lease: Arc<Lease>) -> Self {
        let account = lease.ring.sequencer.account(lease.lane.index());
        let start = CursorMark { mark: account.cursor, damaged: account.damaged };
        Self {
            loans: Loans { lease, lent: BTreeMap::new(), pinned: BTreeSet::new() },
            readers: BTreeMap::from([(Branch::default(), Reader::at(start))]),
            newest_branch: Branch::default(),
            frozen: None,
        }
    }

    /// Reads again from the oldest record that is not released for good, on the default branch
    /// alone, and thaws.
    ///
    /// # Panics
    /// If one of its records still lives.
    pub fn rewind(&mut self) {
        assert!(Arc::strong_count(&self.loans.lease) == 1, "a record is still on loan");
        *self = Self::at_start(Arc::clone(&self.loans.lease));
        self.publish();
    }

    /// Makes the released records from `to` on the lane's backlog again, durably, and then
    /// [rewinds](Self::rewind). It blocks on the media.
    ///
    /// It returns false, and moves nothing, if `to` is not released, or if the ring has overwritten
    /// it or would have less than `leave_free` bytes free. A record after `to` that is missing from
    /// the ring counts as damaged, so `to` should be from [an unbroken
    /// part](crate::History::unbroken).
    ///
    /// # Errors
    /// If the media has failed. If it failed during the call, the cursor has moved, and a crash
    /// before the log recovers may undo the move.
    ///
    /// # Panics
    /// If one of its records still lives, or `to` is another lane's.
    pub fn move_back(&mut self, to: &Past, leave_free: u64) -> Result<bool, MediaFailure> {
        assert_eq!(to.lane(), self.loans.lease.lane, "the record is another lane's");
        self.rewind();
        let moved = self.loans.lease.ring.move_back(&to.header, leave_free);
        self.rewind();
        moved
    }

    /// The lane's next record, if one is durable. This may wait for a disk.
    ///
    /// # Errors
    /// A [`ReadError`] if the ring, the spill or the overflow cannot supply the record now. No
    /// record was passed over, and the call can be repeated.
    pub fn read(&mut self) -> Result<Option<Record>, ReadError> {
        self.read_or_watch(self.oldest_branch(), None)
    }

    /// Like [`read`](Self::read), but has the context woken when there is a record. A long search
    /// among other lanes' records is done in steps, each of which wakes the context for the next.
    ///
    /// # Errors
    /// As for [`read`](Self::read).
    pub fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<Result<Record, ReadError>> {
        self.poll_read_branch(self.oldest_branch(), context)
    }

    /// Adds a branch that reads from `record` on, so that a reader can release records that it has
    /// no use for yet and come back for them. The cursor passes no branch. A branch reads released
    /// records again, and passes over those that are on loan when it reaches them.
    ///
    /// # Panics
    /// If the record is another cursor's.
    pub fn branch_at(&mut self, record: &Record) -> Branch {
        self.assert_owns(record);
        self.newest_branch.0 += 1;
        self.readers.insert(self.newest_branch, Reader::at(self.loans.lent[&record.id().position]));
        self.newest_branch
    }

    /// [`poll_read`](Self::poll_read), which reads the oldest branch, for any branch.
    ///
    /// # Errors
    /// As for [`read`](Self::read).
    ///
    /// # Panics
    /// If the branch has ended.
    pub fn poll_read_branch(
        &mut self,
        branch: Branch,
        context: &mut Context<'_>,
    ) -> Poll<Result<Record, ReadError>> {
        let read = self.read_or_watch(branch, Some(context.waker()));
        read.transpose().map_or(Poll::Pending, Poll::Ready)
    }

    /// Whether the branch has passed all records that were durable at its latest read.
    ///
    /// # Panics
    /// If the branch has ended.
    pub fn is_caught_up(&self, branch: Branch) -> bool {
        !self.readers[&branch].has_unread()
    }

    /// Where the branch reads on.
    ///
    /// # Panics
    /// If the branch has ended.
    pub fn position_of(&self, branch: Branch) -> Position {
        self.readers[&branch].next.mark.position
    }

    /// Lets the cursor pass the branch's place.
    ///
    /// # Panics
    /// If no branch would be left.
    pub fn end_branch(&mut self, branch: Branch) {
        self.readers.remove(&branch);
        assert!(!self.readers.is_empty(), "a cursor needs a branch");
        self.publish();
    }

    /// Gives up `record` for good. Records may be released in any order; the cursor moves over the
    /// unbroken prefix of them. After a crash, those released since the last checkpoint come again.
    ///
    /// # Panics
    /// If the record is another cursor's.
    pub fn release(&mut self, record: Record) {
        self.unpin(&record);
        self.loans.lent.remove(&record.id().position);
        drop(record);
        self.publish();
    }

    /// Checks a record again that has been on loan for long. If it has been damaged meanwhile, it
    /// is set aside, counted and released.
    ///
    /// # Panics
    /// If the record is another cursor's.
    pub fn recheck(&mut self, record: Record) -> Option<Record> {
        let ring = &self.loans.lease.ring;
        let position = record.header.position;
        if record.header.content(record.body(), ring.area.seed()).is_some() {
            return Some(record);
        }
        ring.damage_dir.set_body_aside(position, record.body());
        let later = self.loans.lent.range_mut(position..).map(|(_, place)| place);
        let readers = self.readers.values_mut().map(|reader| &mut reader.next);
        let past = readers.filter(|place| place.mark.position > position);
        later.chain(past).for_each(|place| place.damaged += 1);
        self.release(record);
        None
    }

    /// Releases a record whose reader has found it useless, as when it names something that is
    /// gone, and counts it as damaged at once. If it comes again after a crash, it can count twice.
    ///
    /// # Panics
    /// If the record is another cursor's.
    pub fn release_as_damaged(&mut self, record: Record) {
        let readers = self.readers.values_mut().map(|reader| &mut reader.next);
        self.loans.lent.values_mut().chain(readers).for_each(|place| place.damaged += 1);
        self.release(record);
    }

    /// Ready while a record on loan keeps the ring from reusing space that the spill has freed.
    /// Release it or [detach](Self::detach) it: appends may be waiting.
    pub fn poll_recalled(&self, context: &mut Context<'_>) -> Poll<()> {
        self.loans
            .lease
            .ring
            .sequencer
            .poll_recalled(self.loans.lease.lane.index(), context.waker())
    }

    /// Copies a record out of the ring, so that its loan holds no space there.
    ///
    /// # Panics
    /// If the record is another cursor's.
    pub fn detach(&mut self, record: &mut Record) {
        self.unpin(record);
        record.copy_out();
        self.publish();
    }

    /// While frozen, releases are provisional: they count when the cursor thaws, and if it is
    /// rewound or dropped first, those records are read again.
    pub fn set_frozen(&mut self, frozen: bool) {
        self.frozen = frozen.then(|| self.oldest_mark());
        self.publish();
    }

    /// Gives up the spilled records that cannot be read, up to the next segment, and counts them
    /// as damaged. Returns how many: none if the next record can be read.
    pub fn give_up_unreadable_spill(&mut self) -> u64 {
        let Lease { ring, lane } = &*self.loans.lease;
        let account = ring.sequencer.account(lane.index());
        let readers = self.readers.values_mut();
        let lost = readers.map(|it| it.give_up_unreadable_spill(&mut self.loans, account)).max();
        self.publish();
        lost.unwrap_or_default()
    }

    fn assert_owns(&self, record: &Record) {
        let is_own = record.lease.as_ref().is_some_and(|it| Arc::ptr_eq(it, &self.loans.lease));
        assert!(is_own, "the record is another cursor's");
    }

    fn unpin(&mut self, record: &Record) {
        self.assert_owns(record);
        self.loans.pinned.remove(&record.id().position);
    }

    fn oldest_branch(&self) -> Branch {
        *self.readers.keys().next().expect("a cursor has a branch")
    }

    fn oldest_mark(&self) -> CursorMark {
        let readers = self.readers.values().map(|reader| &reader.next);
        let places = self.loans.lent.values().take(1).chain(readers);
        let oldest = places.min_by_key(|place| (place.ordinal(), place.mark.position));
        self.frozen.or(oldest.copied()).expect("a cursor has a branch")
    }

    fn publish(&self) {
        let CursorMark { mark, damaged } = self.oldest_mark();
        let Lease { ring, lane } = &*self.loans.lease;
        ring.sequencer.move_cursor(lane.index(), mark, damaged, self.loans.pinned.first().copied());
    }

    fn read_or_watch(
        &mut self,
        branch: Branch,
        waker: Option<&Waker>,
    ) -> Result<Option<Record>, ReadError> {
        loop {
            let reader = self.readers.get_mut(&branch).expect("the branch has not ended");
            if !reader.has_unread() {
                // The lane has nothing among the records up to there.
                reader.next.mark.position = reader.next.mark.position.max(reader.horizon.position);
            }
            let Lease { ring, lane } = &*self.loans.lease;
            let (account, end) = ring.sequencer.watch(lane.index(), reader.next.mark, waker);
            reader.horizon = Mark { position: end, tally: account.appended };
            if !reader.has_unread() {
                return Ok(None);
            }
            let is_spilled = reader.is_in_spill(account);
            let record = if is_spilled {
                reader.read_spill(&mut self.loans, account, waker.unwrap_or(Waker::noop()))
            } else {
                // SAFETY: `watch` has just pinned `next`, and only `publish` moves that pin.
                unsafe { reader.read_ring(&mut self.loans, account) }.map_err(ReadError::Io)
            };
            let has_unread = reader.has_unread();
            self.publish();
            if !matches!(record, Ok(None)) {
                return record;
            }
            if let Some(waker) = waker.filter(|_| !is_spilled && has_unread) {
                waker.wake_by_ref();
                return Ok(None);
            }
        }
    }
}

impl fmt::Debug for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cursor")
            .field("lane", &self.loans.lease.lane)
            .field("position", &self.oldest_mark().mark.position)
            .field("on_loan", &self.loans.lent.len())
            .finish_non_exhaustive()
    }
}
