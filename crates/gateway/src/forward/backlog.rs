//! A lane's unconfirmed blobs, in the order in which they are to be sent.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use pmlog::{Cursor, Position, ReadError};

use super::blob::Blob;

/// A blob that has waited longer than this has its checksum checked again before it is sent.
const STALE: Duration = Duration::from_secs(1);
/// After the spill has had to wait for a loan, blobs are copied rather than lent for this long.
const NO_LENDING: Duration = Duration::from_secs(30);

pub(super) struct Backlog {
    pub cursor: Cursor,
    /// Read from the log, and not with a producer. All of them precede what the cursor has next.
    unsent: VecDeque<Blob>,
    /// Kafka has everything up to here, though the cursor does not know yet.
    delivered: Option<Position>,
    recalled_at: Option<Instant>,
    /// Woken when the log has a new record, or wants a loan back.
    waker: Waker,
}

impl Backlog {
    pub(super) fn new(cursor: Cursor, waker: Waker) -> Self {
        Self { cursor, unsent: VecDeque::new(), delivered: None, recalled_at: None, waker }
    }

    /// Takes the next blob. It must be [put back](Self::put_back) or [released](Self::release).
    pub(super) fn take(&mut self, now: Instant) -> Result<Option<Blob>, ReadError> {
        loop {
            let record = match self.unsent.pop_front() {
                Some(blob) if now - blob.checked_at < STALE => return Ok(Some(blob)),
                Some(blob) => self.cursor.recheck(blob.record),
                None => match self.cursor.poll_read(&mut Context::from_waker(&self.waker)) {
                    Poll::Ready(record) => Some(record?),
                    Poll::Pending => return Ok(None),
                },
            };
            match record {
                Some(record) if Some(record.id().position()) <= self.delivered => {
                    self.cursor.release(record)
                }
                Some(mut record) => {
                    if self.recalled_at.is_some_and(|at| now - at < NO_LENDING) {
                        self.cursor.detach(&mut record);
                    }
                    return Ok(Some(Blob { record, checked_at: now, ticket: None, accepted: 0 }));
                }
                None => {}
            }
        }
    }

    pub(super) fn put_back(&mut self, blob: Blob) {
        let at = self.unsent.partition_point(|other| other.position() < blob.position());
        self.unsent.insert(at, blob);
    }

    /// Lets the log forget a blob that is safe elsewhere.
    pub(super) fn release(&mut self, blob: Blob) {
        self.cursor.release(blob.record);
    }

    /// Before a long wait, during which the ring may need the space.
    pub(super) fn detach_unsent(&mut self) {
        self.unsent.iter_mut().for_each(|blob| self.cursor.detach(&mut blob.record));
    }

    /// Whether the ring waits for blobs that a producer has.
    pub(super) fn is_recalled(&mut self, now: Instant) -> bool {
        let is_recalled =
            |it: &Self| it.cursor.poll_recalled(&mut Context::from_waker(&it.waker)).is_ready();
        if !is_recalled(self) {
            return false;
        }
        self.recalled_at = Some(now);
        self.detach_unsent();
        is_recalled(self)
    }

    /// Starts again at the cursor. No producer may have a blob.
    pub(super) fn rewind(&mut self) {
        self.unsent.clear();
        self.cursor.rewind();
    }

    pub(super) fn skip_through(&mut self, delivered: Position) {
        self.delivered = Some(delivered);
    }
}
