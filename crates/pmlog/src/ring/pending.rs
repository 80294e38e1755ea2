//! Waiting for a written record to become durable.

use std::fmt;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use super::Ring;
use crate::{AppendError, Position, RecordId};

/// A record that is written and has its place in the log's order, but may not be durable yet.
/// Dropping this does not take the record back.
#[must_use = "the record is not known to be durable until `durable` says so"]
pub struct Pending<'a> {
    pub(super) ring: &'a Ring,
    pub(super) id: RecordId,
    /// The number of the record's claim, unless the commit found the record durable already.
    pub(super) awaited_claim: Option<u64>,
}

impl Pending<'_> {
    /// Where the record lies, whether or not it becomes durable.
    pub fn position(&self) -> Position {
        self.id.position
    }

    /// Waits until this record and all before it are durable. Only then does it have an id.
    ///
    /// # Errors
    /// [`AppendError::Failed`] if the media fails first. The record must not be acknowledged then,
    /// though it may be in the log after the next open or [recovery](crate::Log::recover).
    pub async fn durable(self) -> Result<RecordId, AppendError> {
        poll_fn(|context| self.poll(context.waker())).await
    }

    #[inline]
    pub(crate) fn poll(&self, waker: &Waker) -> Poll<Result<RecordId, AppendError>> {
        let Some(number) = self.awaited_claim else { return Poll::Ready(Ok(self.id)) };
        self.ring.sequencer.poll_durable(number, waker).map(|result| Ok(result.map(|()| self.id)?))
    }
}

impl fmt::Debug for Pending<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pending").field("position", &self.position()).finish_non_exhaustive()
    }
}
