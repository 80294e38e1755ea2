//! Decides whether an append with a key is new or a repeat, before it claims room.

use std::future::poll_fn;
use std::task::{Poll, Waker};

use siphasher::sip128::SipHasher13;

use super::Ring;
use super::keys::{Lookup, Reservation};
use super::pending::Pending;
use crate::format::{Fingerprint, Key};
use crate::{AppendError, MediaFailure, RecordId};

/// What became of an append with a key.
#[derive(Debug)]
#[must_use = "a new record is not known to be durable until `durable` says so"]
pub enum Keyed<'a> {
    /// The key is new, and the record is written.
    New(Pending<'a>),
    /// This durable record has the same key and payload, so nothing was written.
    Duplicate(RecordId),
    /// A record with another payload has the key.
    Conflict,
    /// An append with the same key is not yet durable, and may still fail.
    UnderWay,
}

impl Ring {
    pub(crate) fn key(&self, bytes: &[u8], time: u64) -> Key {
        let hasher = SipHasher13::new_with_key(&self.area.superblock.secret.to_le_bytes());
        // A hash of 0 stands for a free entry.
        Key { hash: hasher.hash(bytes).as_u128().max(1), time }
    }

    /// Reserves a new key, or says what became of the append that had it first.
    pub(crate) async fn reserve(
        &self,
        key: Key,
        payload: &[&[u8]],
    ) -> Result<Result<Reservation<'_>, Keyed<'_>>, AppendError> {
        let first = match self.keys.look_up(&self.area, &self.runs, key.hash).await {
            Err(error) => return Err(AppendError::Index(error.into())),
            Ok(Lookup::New(reservation)) => {
                poll_fn(|context| self.poll_room_for_key(context.waker())).await?;
                return Ok(Ok(reservation));
            }
            Ok(Lookup::Entered(entry)) => entry,
            Ok(Lookup::Recent(Some(entry)))
                if entry.id.position < self.sequencer.snapshot().durable =>
            {
                entry
            }
            Ok(Lookup::Recent(_)) => {
                self.sequencer.failure().map_or(Ok(()), Err)?;
                return Ok(Err(Keyed::UnderWay));
            }
        };
        let is_same = first.payload == Fingerprint::of(payload, self.area.seed());
        Ok(Err(if is_same { Keyed::Duplicate(first.id) } else { Keyed::Conflict }))
    }

    fn poll_room_for_key(&self, waker: &Waker) -> Poll<Result<(), MediaFailure>> {
        match self.keys.poll_room(waker) {
            Poll::Ready(()) => Poll::Ready(Ok(())),
            Poll::Pending => {
                self.sequencer.failure().map_or(Poll::Pending, |it| Poll::Ready(Err(it)))
            }
        }
    }
}
