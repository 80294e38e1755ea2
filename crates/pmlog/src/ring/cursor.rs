//! Lends a lane's records, from the spill and then from the ring, and moves its cursor as they
//! are released.
//!
//! Invariant: the lane's pin is at or before every record that is lent where it lies in the ring,
//! and the place being read. That keeps appends away from those bytes, even once the spill has a
//! copy. Only one `Cursor` moves the pin, and no other can be made until this one and all its
//! records are gone.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::Ring;
use super::record::{Lease, Record};
use super::scanner::{Loaded, Scanner};
use crate::format::{Header, Kind};
use crate::position::{Account, Mark};
use crate::spill::{Item, SegmentReader};
use crate::{Lane, Position, ReadError, Tally};

/// A place in the lane, with the number of damaged records before it.
#[derive(Clone, Copy)]
struct Place {
    mark: Mark,
    damaged: u64,
}

impl Place {
    fn serial(&self) -> u64 {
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

    /// Counts the records before `serial` as damaged. The next header puts the bytes right.
    fn give_up_until(&mut self, serial: u64) {
        self.skip_damage_to(Mark {
            tally: Tally { records: serial, ..self.mark.tally },
            ..self.mark
        });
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
    /// Those of them that lie in the ring.
    pinned: BTreeSet<Position>,
    frozen: Option<Place>,
    loaded: Loaded,
    segment: Option<SegmentReader>,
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
        Self {
            lease,
            next: Place { mark: account.cursor, damaged: account.damaged },
            horizon: account.cursor,
            lent: BTreeMap::new(),
            pinned: BTreeSet::new(),
            frozen: None,
            loaded: Loaded::default(),
            segment: None,
        }
    }

    /// Reads again from the oldest record that is not released for good, and thaws.
    ///
    /// # Panics
    /// If one of its records still lives.
    pub fn rewind(&mut self) {
        assert!(Arc::strong_count(&self.lease) == 1, "a record is still on loan");
        *self = Self::at_start(Arc::clone(&self.lease));
        self.publish();
    }

    /// The lane's next record, if one is durable. This may wait for a disk.
    ///
    /// After an error nothing was passed over, and the call can be tried again.
    pub fn read(&mut self) -> Result<Option<Record>, ReadError> {
        self.read_or_watch(None)
    }

    /// Like [`read`](Self::read), but has the context woken when there is a record. A long search
    /// among other lanes' records is done in steps, each of which wakes the context for the next.
    pub fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<Result<Record, ReadError>> {
        self.read_or_watch(Some(context.waker())).transpose().map_or(Poll::Pending, Poll::Ready)
    }

    /// Gives up `record` for good. Records may be released in any order; the cursor moves over the
    /// unbroken run of them. After a crash, those released since the last checkpoint come again.
    ///
    /// # Panics
    /// If the record is another cursor's.
    pub fn release(&mut self, record: Record) {
        self.unpin(&record);
        self.lent.remove(&record.id().position);
        drop(record);
        self.publish();
    }

    /// Checks a record again that has been on loan for long. If it has been damaged meanwhile, it
    /// is set aside, counted and released.
    ///
    /// # Panics
    /// If the record is another cursor's.
    pub fn recheck(&mut self, record: Record) -> Option<Record> {
        let (ring, position) = (&self.lease.ring, record.header.position);
        if record.header.content(record.body(), ring.area.seed()).is_some() {
            return Some(record);
        }
        ring.damage_dir.set_body_aside(position, record.body());
        let later = self.lent.range_mut(position..).map(|(_, place)| place);
        later.chain([&mut self.next]).for_each(|place| place.damaged += 1);
        self.release(record);
        None
    }

    /// Ready while a record on loan keeps the ring from reusing space that the spill has freed.
    /// Release it or [detach](Self::detach) it: appends may be waiting.
    pub fn poll_recalled(&self, context: &mut Context<'_>) -> Poll<()> {
        self.lease.ring.sequencer.poll_recalled(self.lease.lane.index(), context.waker())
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
        self.frozen = frozen.then(|| self.place());
        self.publish();
    }

    /// Gives up the spilled records that cannot be read, up to the next segment, and counts them
    /// as damaged. Returns how many: none if the next record can be read.
    pub fn give_up_unreadable_spill(&mut self) -> u64 {
        let (Lease { ring, lane }, from) = (&*Arc::clone(&self.lease), self.next.serial());
        let (account, before) = (ring.sequencer.account(lane.index()), self.next);
        if from >= account.ring.tally.records {
            return 0;
        }
        if let Ok(record) = self.read_spill(account) {
            // Put back, to be read again.
            record.inspect(|record| _ = self.lent.remove(&record.id().position));
            (self.next, self.segment) = (before, None);
            return 0;
        }
        let found = ring.spill.as_ref().map(|spill| spill.find(*lane, self.next.serial()));
        let end = found.map_or(u64::MAX, |it| {
            it.map_or_else(|missing| missing.end, |(segment, _)| segment.end)
        });
        self.give_up_spill_until(end, account);
        self.publish();
        self.next.serial() - from
    }

    fn give_up_spill_until(&mut self, serial: u64, account: Account) {
        self.segment = None;
        if serial < account.ring.tally.records {
            self.next.give_up_until(serial);
        } else {
            self.next.skip_damage_to(account.ring);
        }
    }

    fn unpin(&mut self, record: &Record) {
        assert!(Arc::ptr_eq(&record.lease, &self.lease), "the record is another cursor's");
        self.pinned.remove(&record.id().position);
    }

    fn place(&self) -> Place {
        self.frozen.or(self.lent.values().next().copied()).unwrap_or(self.next)
    }

    fn publish(&self) {
        let (Place { mark, damaged }, pin) = (self.place(), self.pinned.first().copied());
        self.lease.ring.sequencer.move_cursor(self.lease.lane.index(), mark, damaged, pin);
    }

    fn has_unread(&self) -> bool {
        self.next.serial() < self.horizon.tally.records
    }

    fn read_or_watch(&mut self, waker: Option<&Waker>) -> Result<Option<Record>, ReadError> {
        loop {
            if !self.has_unread() {
                // The lane has nothing among the records up to there.
                self.next.mark.position = self.next.mark.position.max(self.horizon.position);
            }
            let (sequencer, lane) = (&self.lease.ring.sequencer, self.lease.lane.index());
            let (account, end) = sequencer.watch(lane, self.next.mark, waker);
            self.horizon = Mark { position: end, tally: account.appended };
            if !self.has_unread() {
                return Ok(None);
            }
            let is_spilled = self.next.serial() < account.ring.tally.records;
            let record = if is_spilled {
                self.read_spill(account)
            } else {
                // What lies before the lane's start in the ring may be reused by now.
                self.next.mark.position = self.next.mark.position.max(account.ring.position);
                self.segment = None;
                self.read_ring().map_err(ReadError::Io)
            };
            self.publish();
            if !matches!(record, Ok(None)) {
                return record;
            }
            if let Some(waker) = waker.filter(|_| !is_spilled && self.has_unread()) {
                waker.wake_by_ref();
                return Ok(None);
            }
        }
    }

    /// Reads on to the lane's next sound record, the horizon or the end of a stretch.
    fn read_ring(&mut self) -> io::Result<Option<Record>> {
        let Lease { ring, lane } = &*self.lease;
        // SAFETY: `watch` has pinned `next`, and all from there to the horizon is durable.
        let mut scanner = unsafe { Scanner::new(&ring.area, &ring.runs, self.horizon.position) };
        scanner.loaded = self.loaded.clone();

        let (mut record, stretch_end) = (None, self.next.mark.position + ring.stretch());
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
            } else if header.kind == Kind::Abandoned {
                self.next.pass(&header);
            } else if let Some(content) = scanner.content(&header)? {
                self.lent.insert(position, self.next.pass(&header));
                self.pinned.insert(position);
                let lease = Arc::clone(&self.lease);
                // SAFETY: it is in `pinned` until it is released or copied out, and the pin lasts
                // as long as the lease.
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
    fn read_spill(&mut self, account: Account) -> Result<Option<Record>, ReadError> {
        let (ring, serial) = (Arc::clone(&self.lease.ring), self.next.serial());
        let mut reader = match self.segment.take().filter(|reader| serial < reader.segment.end) {
            Some(reader) => reader,
            None => ring.open_segment(self.lease.lane, serial, account)?,
        };
        let segment = reader.segment;
        let item = reader.read(serial).map_err(|error| {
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
                ring.damage_dir.set_spilled_aside(&segment, serial, &bytes);
                header.inspect(|header| self.next.skip_damage_to(header.mark_after()));
            }
            Some(Item::Record(header, body)) => {
                self.lent.insert(header.position, self.next.pass(&header));
                return Ok(Some(Record::copied(Arc::clone(&self.lease), header, body)));
            }
        }
        Ok(None)
    }
}
