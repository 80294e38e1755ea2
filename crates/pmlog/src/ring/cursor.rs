//! Lends a lane's records where they lie, and moves its cursor as they are released.
//!
//! Invariant: the lane's cursor never passes a record on loan, nor the place being read. That is
//! what keeps appends away from those bytes. Only one `Cursor` can move it, and no other can be
//! made until this one and all its records are gone.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::Ring;
use super::scanner::Scanner;
use crate::format::Kind;
use crate::position::Mark;
use crate::{Lane, Position, RecordId};

/// The right to move one lane's cursor. It keeps the mapping alive too.
struct Lease {
    ring: Arc<Ring>,
    lane: Lane,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.ring.sequencer.set_leased(self.lane.index(), false);
    }
}

/// A durable record whose checksum was just found right, lent from the log.
///
/// If it is dropped instead of [released](Cursor::release), the lane's next cursor reads it again.
pub struct Record {
    lease: Arc<Lease>,
    id: RecordId,
    meta: NonNull<[u8]>,
    payload: NonNull<[u8]>,
}

// SAFETY: the pointers stand for shared slices, which the lease keeps valid on any thread.
unsafe impl Send for Record {}
// SAFETY: as above.
unsafe impl Sync for Record {}

impl Record {
    /// The id that its append returned.
    pub fn id(&self) -> RecordId {
        self.id
    }

    /// The metadata, as appended.
    pub fn meta(&self) -> &[u8] {
        // SAFETY: the record is on loan, so by the module's invariant its bytes stay as they are.
        unsafe { self.meta.as_ref() }
    }

    /// The payload, as appended. Its address stays the same when the `Record` moves.
    pub fn payload(&self) -> &[u8] {
        // SAFETY: as for the metadata.
        unsafe { self.payload.as_ref() }
    }
}

/// A place in the lane, with the number of damaged records before it.
#[derive(Clone, Copy)]
struct Place {
    mark: Mark,
    damaged: u64,
}

impl Place {
    /// Moves to `mark`, and counts the lane's records in between as damaged.
    fn skip_damage_to(&mut self, mark: Mark) {
        self.damaged = self.damaged.saturating_add(mark.tally.since(self.mark.tally).records);
        self.mark = mark;
    }
}

/// Reads one lane in order. Damaged records are set aside, counted and passed over.
pub struct Cursor {
    lease: Arc<Lease>,
    /// Where reading goes on.
    next: Place,
    /// The durable end when last asked.
    horizon: Mark,
    /// Each record on loan, with the place just before it.
    lent: BTreeMap<Position, Place>,
    loaded: Range<Position>,
}

impl Cursor {
    pub(crate) fn new(ring: &Arc<Ring>, lane: Lane) -> Option<Self> {
        if ring.sequencer.set_leased(lane.index(), true) {
            return None;
        }
        let (account, _) = ring.sequencer.watch(lane.index(), 0, None);
        Some(Self {
            lease: Arc::new(Lease { ring: Arc::clone(ring), lane }),
            next: Place { mark: account.cursor, damaged: account.damaged },
            horizon: account.cursor,
            lent: BTreeMap::new(),
            loaded: Range::default(),
        })
    }

    /// The lane's next record, if one is durable. On a file this may wait for the disk.
    ///
    /// After an error nothing was passed over, and the call can be tried again.
    pub fn read(&mut self) -> io::Result<Option<Record>> {
        self.read_or_watch(None)
    }

    /// Like [`read`](Self::read), but has the context woken when there is a record.
    pub fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Record>> {
        self.read_or_watch(Some(context.waker())).transpose().map_or(Poll::Pending, Poll::Ready)
    }

    /// Gives up `record` for good. Records may be released in any order; the cursor moves over the
    /// unbroken run of them. After a crash, those released since the last checkpoint come again.
    ///
    /// # Panics
    /// If the record is another cursor's.
    pub fn release(&mut self, record: Record) {
        assert!(Arc::ptr_eq(&record.lease, &self.lease), "the record is another cursor's");
        let position = record.id.position;
        self.lent.remove(&position);
        if self.lent.first_key_value().is_none_or(|(&oldest, _)| oldest > position) {
            self.publish();
        }
    }

    fn publish(&self) {
        let place = self.lent.values().next().unwrap_or(&self.next);
        self.lease.ring.sequencer.move_cursor(self.lease.lane.index(), place.mark, place.damaged);
    }

    fn has_unread(&self) -> bool {
        self.next.mark.tally.records < self.horizon.tally.records
    }

    fn read_or_watch(&mut self, waker: Option<&Waker>) -> io::Result<Option<Record>> {
        loop {
            if !self.has_unread() {
                let (lane, seen) = (self.lease.lane.index(), self.next.mark.tally.records);
                let (account, end) = self.lease.ring.sequencer.watch(lane, seen, waker);
                // The lane has nothing up to the old horizon. And while it had no backlog, its
                // cursor went along with the durable end, over space that may be reused by now.
                let unread_from = self.horizon.position.max(account.cursor.position);
                self.next.mark.position = self.next.mark.position.max(unread_from);
                self.horizon = Mark { position: end, tally: account.appended };
                if !self.has_unread() {
                    return Ok(None);
                }
            }
            let released_until = self.next.mark.position;
            let record = self.scan()?;
            let passed_something = record.as_ref().is_none_or(|it| it.id.position > released_until);
            if passed_something && self.lent.len() == usize::from(record.is_some()) {
                self.publish();
            }
            if record.is_some() {
                return Ok(record);
            }
        }
    }

    /// Reads on to the lane's next sound record before the horizon.
    fn scan(&mut self) -> io::Result<Option<Record>> {
        let Lease { ring, lane } = &*self.lease;
        // SAFETY: the lane has unread records, so its cursor stays at or before `next`, and all
        // from there to the horizon is durable. A record's slices outlive the scanner as a loan.
        let mut scanner = unsafe { Scanner::new(&ring.area, &ring.runs, self.horizon.position) };
        scanner.loaded = self.loaded.clone();

        let mut record = None;
        while record.is_none() && self.has_unread() {
            let position = self.next.mark.position;
            if position >= self.horizon.position {
                self.next.skip_damage_to(self.horizon);
                break;
            }
            let Some(header) = scanner.header(position)? else {
                let unreadable = scanner.unreadable(position)?;
                self.next.mark.position = unreadable.end;
                ring.damage_dir.set_aside(&mut scanner, unreadable);
                continue;
            };
            if !header.belongs_to(*lane) {
                self.next.mark.position = header.end();
                continue;
            }
            self.next.skip_damage_to(Mark { position, tally: header.before });
            if header.kind == Kind::Record {
                if let Some((meta, payload)) = scanner.content(&header)? {
                    self.lent.insert(position, self.next);
                    let (lease, id) = (Arc::clone(&self.lease), header.id());
                    record = Some(Record { lease, id, meta: meta.into(), payload: payload.into() });
                } else {
                    ring.damage_dir.set_aside(&mut scanner, position..header.end());
                    self.next.skip_damage_to(header.mark_after());
                }
            }
            self.next.mark = header.mark_after();
        }
        self.loaded = scanner.loaded;
        Ok(record)
    }
}
