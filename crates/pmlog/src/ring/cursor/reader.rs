//! One pass over a lane's records: first those in the spill, then those in the ring.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::task::Waker;

use super::spilled::Found;
use crate::format::{Header, Kind};
use crate::position::{Account, Mark};
use crate::ring::record::{Lease, Record};
use crate::ring::scanner::{Loaded, Scanner};
use crate::spill::{Item, SegmentReader};
use crate::{Position, ReadError, Tally};

/// A place in the lane, with the number of damaged records before it.
#[derive(Clone, Copy)]
pub(super) struct CursorMark {
    pub mark: Mark,
    pub damaged: u64,
}

impl CursorMark {
    pub(super) fn ordinal(&self) -> u64 {
        self.mark.tally.records
    }

    /// Moves to `mark`, and counts the lane's records in between as damaged.
    fn skip_damage_to(&mut self, mark: Mark) {
        self.damaged = self.damaged.saturating_add(mark.tally.since(self.mark.tally).records);
        self.mark = mark;
    }

    /// Moves past a record that is whole or abandoned, and returns the place just before it.
    fn pass(&mut self, header: &Header) -> Self {
        self.skip_damage_to(Mark { position: header.position, tally: header.before });
        let before = *self;
        self.mark = header.mark_after();
        before
    }

    /// Counts the records before `ordinal` as damaged. The next header puts the bytes right.
    fn give_up_until(&mut self, ordinal: u64) {
        self.skip_damage_to(Mark {
            tally: Tally { records: ordinal, ..self.mark.tally },
            ..self.mark
        });
    }
}

/// What the readers of one cursor have lent.
pub(super) struct Loans {
    pub lease: Arc<Lease>,
    /// Each record on loan, with the place just before it.
    pub lent: BTreeMap<Position, CursorMark>,
    /// Those of them that lie in the ring.
    pub pinned: BTreeSet<Position>,
}

pub(super) struct Reader {
    /// Where reading goes on.
    pub next: CursorMark,
    /// The durable end when last asked.
    pub horizon: Mark,
    loaded: Loaded,
    segment: Option<SegmentReader>,
}

impl Reader {
    pub(super) fn at(next: CursorMark) -> Self {
        Self { next, horizon: next.mark, loaded: Loaded::default(), segment: None }
    }

    pub(super) fn has_unread(&self) -> bool {
        self.next.ordinal() < self.horizon.tally.records
    }

    pub(super) fn is_in_spill(&self, account: Account) -> bool {
        self.next.ordinal() < account.ring.tally.records
    }

    /// Reads on to the lane's next valid record that is not on loan, the horizon or the end of a
    /// stretch.
    ///
    /// # Safety
    /// `account` and the horizon come from a `watch` for `next`, whose pin still holds.
    pub(super) unsafe fn read_ring(
        &mut self,
        loans: &mut Loans,
        account: Account,
    ) -> io::Result<Option<Record>> {
        // What lies before the lane's start in the ring may be reused by now.
        self.next.mark.position = self.next.mark.position.max(account.ring.position);
        self.segment = None;
        let Lease { ring, lane } = &*loans.lease;
        // SAFETY: `next` is pinned, and all from there to the horizon is durable.
        let mut scanner = unsafe { Scanner::new(&ring.area, &ring.runs, self.horizon.position) };
        scanner.loaded = self.loaded.clone();

        let mut record = None;
        let stretch_end = self.next.mark.position + ring.stretch();
        while record.is_none() && self.has_unread() && self.next.mark.position < stretch_end {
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
            } else if header.kind == Kind::Abandoned || loans.lent.contains_key(&position) {
                self.next.pass(&header);
            } else if let Some(content) = scanner.content(&header)? {
                loans.lent.insert(position, self.next.pass(&header));
                loans.pinned.insert(position);
                let lease = Arc::clone(&loans.lease);
                // SAFETY: the record stays in `pinned` until it is released or copied out, and
                // the pin lasts as long as the lease.
                record = Some(unsafe { Record::in_ring(lease, header, content.whole) });
            } else {
                ring.damage_dir.set_aside(&mut scanner, position..header.end());
                self.next.skip_damage_to(header.mark_after());
            }
        }
        self.loaded = scanner.loaded;
        Ok(record)
    }

    /// Reads one item of the segment that has the next record.
    pub(super) fn read_spill(
        &mut self,
        loans: &mut Loans,
        account: Account,
        waker: &Waker,
    ) -> Result<Option<Record>, ReadError> {
        let ring = Arc::clone(&loans.lease.ring);
        let ordinal = self.next.ordinal();
        let mut reader = match self.segment.take().filter(|reader| ordinal < reader.segment.end) {
            Some(reader) => reader,
            None => match ring.find_spilled(loans.lease.lane, ordinal, account, waker)? {
                Found::Segment(reader) => reader,
                Found::Released(end) => {
                    let damaged = self.next.damaged;
                    self.give_up_spill_until(end, account);
                    self.next.damaged = damaged;
                    return Ok(None);
                }
            },
        };
        let segment = reader.segment;
        let item = reader.read(ordinal).map_err(|error| {
            let is_cut_off = error.kind() == io::ErrorKind::UnexpectedEof;
            let cause =
                if is_cut_off { "its end is missing".to_owned() } else { error.to_string() };
            ReadError::Spill(format!("cannot read {}: {cause}", segment.name()))
        })?;
        // Only now, so that after an error the file is opened afresh.
        self.segment = Some(reader);
        match item {
            None => self.give_up_spill_until(segment.end, account),
            Some(Item::Abandoned(header)) => _ = self.next.pass(&header),
            Some(Item::Damage(header, bytes)) => {
                ring.damage_dir.set_spilled_aside(&segment, ordinal, &bytes);
                if let Some(header) = header {
                    self.next.skip_damage_to(header.mark_after());
                }
            }
            Some(Item::Record(header, _)) if loans.lent.contains_key(&header.position) => {
                self.next.pass(&header);
            }
            Some(Item::Record(header, body)) => {
                loans.lent.insert(header.position, self.next.pass(&header));
                return Ok(Some(Record::copied(Some(Arc::clone(&loans.lease)), header, body)));
            }
        }
        Ok(None)
    }

    /// Passes the spilled records that cannot be read, up to the next segment. Returns how many.
    pub(super) fn give_up_unreadable_spill(&mut self, loans: &mut Loans, account: Account) -> u64 {
        let before = self.next;
        if !self.is_in_spill(account) {
            return 0;
        }
        if let Ok(record) = self.read_spill(loans, account, Waker::noop()) {
            // Put back, to be read again.
            if let Some(record) = record {
                loans.lent.remove(&record.id().position);
            }
            self.next = before;
            self.segment = None;
            return 0;
        }
        let Lease { ring, lane } = &*loans.lease;
        self.give_up_spill_until(ring.end_of_unreadable(*lane, self.next.ordinal()), account);
        self.next.ordinal() - before.ordinal()
    }

    fn give_up_spill_until(&mut self, ordinal: u64, account: Account) {
        self.segment = None;
        if ordinal < account.ring.tally.records {
            self.next.give_up_until(ordinal);
        } else {
            self.next.skip_damage_to(account.ring);
        }
    }
}
