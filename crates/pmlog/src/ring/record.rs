//! A record on loan.

use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;

use super::Ring;
use crate::format::{Header, Kind};
use crate::spare::Buffer;
use crate::{Bookmark, Excerpted, Lane, RecordId};

/// The right to move one lane's cursor. It keeps the mapping alive too.
pub(crate) struct Lease {
    pub ring: Arc<Ring>,
    pub lane: Lane,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.ring.sequencer.set_leased(self.lane.index(), false);
    }
}

/// A durable record that a [`Cursor`](crate::Cursor) has lent out, after verifying its checksum.
///
/// A record in the ring is read in place, with zero copy, and its space is not reused during the
/// loan. A record that is dropped instead of [released](crate::Cursor::release) is read again by
/// the lane's next cursor.
pub struct Record {
    /// `None` for a copy out of an excerpt.
    pub(super) lease: Option<Arc<Lease>>,
    pub(super) header: Header,
    body: Body,
}

enum Body {
    InRing(NonNull<[u8]>),
    Copied(Arc<Buffer>),
}

// SAFETY: the pointer stands for a shared slice, which the lease keeps valid on any thread.
unsafe impl Send for Body {}
// SAFETY: the bytes are only read, and nothing writes to them during the loan.
unsafe impl Sync for Body {}

impl Record {
    /// # Safety
    /// Nothing writes to `body` until the record is dropped or copied out.
    pub(super) unsafe fn in_ring(lease: Arc<Lease>, header: Header, body: &[u8]) -> Self {
        Self { lease: Some(lease), header, body: Body::InRing(body.into()) }
    }

    pub(super) fn copied(lease: Option<Arc<Lease>>, header: Header, body: Buffer) -> Self {
        Self { lease, header, body: Body::Copied(Arc::new(body)) }
    }

    /// Makes it independent of the ring.
    pub(super) fn copy_out(&mut self) {
        if self.is_in_ring() {
            let mut copy = Buffer::of_len(self.body().len());
            copy.copy_from_slice(self.body());
            self.body = Body::Copied(Arc::new(copy));
        }
    }

    fn ring(&self) -> &Arc<Ring> {
        &self.lease.as_ref().expect("a record in the ring is on loan").ring
    }

    pub(super) fn body(&self) -> &[u8] {
        match &self.body {
            // SAFETY: the caller of `in_ring` rules out writes, and the lease keeps the mapping.
            Body::InRing(body) => unsafe { body.as_ref() },
            Body::Copied(body) => body,
        }
    }

    /// Whether it is lent where it lies in the ring. If not, it is a copy in memory.
    pub fn is_in_ring(&self) -> bool {
        matches!(self.body, Body::InRing(_))
    }

    /// Keeps the memory of the present [`payload`](Self::payload) mapped, for foreign code that may
    /// still read it after the loan. The handle holds no space in the ring, so the bytes may change
    /// then.
    pub fn backing(&self) -> Arc<dyn Send + Sync> {
        match &self.body {
            Body::InRing(_) => Arc::clone(self.ring()) as _,
            Body::Copied(body) => Arc::clone(body) as _,
        }
    }

    /// The id that its append returned.
    pub fn id(&self) -> RecordId {
        self.header.id()
    }

    /// The bookmark that the run which wrote this record would make for it. Needs no open log.
    pub fn bookmark(&self) -> Bookmark {
        Bookmark { epoch: self.header.epoch, run: self.header.run, record: self.id() }
    }

    /// The record's number in its lane, counted from 0.
    pub fn ordinal(&self) -> u64 {
        self.header.before.records
    }

    /// The metadata, as appended.
    pub fn meta(&self) -> &[u8] {
        self.header.split(self.body()).meta
    }

    /// The payload, as appended. Its address stays the same when the `Record` moves.
    pub fn payload(&self) -> &[u8] {
        self.header.split(self.body()).payload
    }
}

impl Excerpted<'_> {
    /// A copy that belongs to no cursor. `None` as for [`meta`](Self::meta).
    pub fn to_record(&self) -> Option<Record> {
        (self.header.kind == Kind::Record).then(|| {
            let mut body = Buffer::of_len(self.body.len());
            body.copy_from_slice(self.body);
            Record::copied(None, self.header, body)
        })
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("id", &self.id())
            .field("lane", &self.header.lane)
            .field("payload_len", &self.header.payload_len)
            .finish_non_exhaustive()
    }
}
