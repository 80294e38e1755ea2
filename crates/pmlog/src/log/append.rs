//! The ways to append to a log.

use std::future::poll_fn;

use super::{Log, unix_millis};
use crate::ring::{Claim, Shape};
use crate::{AppendError, Keyed, Lane, Pending};

/// One record for [`Log::append_record`] or [`Log::append_batch`].
#[derive(Clone, Copy, Debug)]
pub struct NewRecord<'a> {
    /// The lane that it goes to.
    pub lane: Lane,
    /// With a key it is stored once, as by [`Log::append_once`].
    pub key: Option<&'a [u8]>,
    /// Its metadata.
    pub meta: &'a [u8],
    /// The parts of its payload, which are joined.
    pub payload: &'a [&'a [u8]],
    /// The ring is full for this record unless so many bytes stay free after it. That reserves
    /// them for records that ask for less.
    pub leave_free: u64,
}

impl NewRecord<'_> {
    #[inline]
    fn shape(&self) -> Shape {
        Shape {
            lane: self.lane,
            keyed: self.key.is_some(),
            meta_len: self.meta.len(),
            payload_len: self.payload.iter().map(|part| part.len()).sum(),
            leave_free: self.leave_free,
        }
    }
}

/// # Appending
impl Log {
    /// Copies a record into the log. The parts of `payload` are joined. The record is safe from a
    /// crash only once [`Pending::durable`] has returned.
    ///
    /// The future waits only if many earlier appends are not yet durable, or for space that a
    /// checkpoint or the spill is about to free. It never blocks its thread on a sync. If it is
    /// dropped before it completes, nothing was stored.
    ///
    /// # Errors
    /// [`AppendError::Full`] if the ring has no room until records are released,
    /// [`AppendError::TooLarge`] if the record exceeds the limit, and [`AppendError::Failed`] after
    /// a failure of the media. Nothing was stored in any of these cases.
    ///
    /// # Panics
    /// May panic if the lane is another log's.
    pub async fn append(
        &self,
        lane: Lane,
        meta: &[u8],
        payload: &[&[u8]],
    ) -> Result<Pending<'_>, AppendError> {
        let record = NewRecord { lane, key: None, meta, payload, leave_free: 0 };
        let mut claim = self.claim(record).await?;
        claim.fill(None, meta, payload);
        Ok(claim.commit())
    }

    /// Like [`append`](Self::append), unless a record with this `key` is among the last so many
    /// ([`Options::keys`](crate::Options::keys)). Keys survive a crash.
    ///
    /// It may also wait for one read of the disk, or for the index to catch up with earlier keys.
    /// Neither blocks its thread.
    ///
    /// # Errors
    /// As for [`append`](Self::append), and [`AppendError::Index`] if the index cannot be read. A
    /// known key is no error: [`Keyed`] reports it.
    ///
    /// # Panics
    /// May panic if the lane is another log's.
    pub async fn append_once(
        &self,
        lane: Lane,
        key: &[u8],
        meta: &[u8],
        payload: &[&[u8]],
    ) -> Result<Keyed<'_>, AppendError> {
        self.append_record(NewRecord { lane, key: Some(key), meta, payload, leave_free: 0 }).await
    }

    /// [`append_once`](Self::append_once) for a record with a key, and otherwise
    /// [`append`](Self::append).
    ///
    /// # Errors
    /// As for [`append_once`](Self::append_once).
    ///
    /// # Panics
    /// May panic if the lane is another log's.
    pub async fn append_record(&self, record: NewRecord<'_>) -> Result<Keyed<'_>, AppendError> {
        let mut reserved = None;
        if let Some(key) = record.key.map(|key| self.ring.key(key, unix_millis())) {
            match self.ring.reserve(key, record.payload).await? {
                Ok(reservation) => reserved = Some((key, reservation)),
                Err(known) => return Ok(known),
            }
        }
        let mut claim = self.claim(record).await?;
        claim.fill(reserved, record.meta, record.payload);
        Ok(Keyed::New(claim.commit()))
    }

    /// Appends the first of `records`, and as many of the others as can follow it at once. They
    /// share one claim and one fence or sync, which is most of what a small record costs.
    ///
    /// It returns an outcome for each record that it took, in order, and the caller offers the
    /// rest again. A record whose key is known is taken only as the first, and then alone, so no
    /// record is ever stored ahead of an earlier one. A batch is not atomic: a crash may keep only
    /// its first records. It waits as [`append_once`](Self::append_once) does, and cancelled, it
    /// has stored nothing.
    ///
    /// # Errors
    /// Those of [`append_once`](Self::append_once), for the first record. Nothing is stored then. A
    /// later record that would fail only ends the batch.
    ///
    /// # Panics
    /// May panic if a lane is another log's.
    pub async fn append_batch(
        &self,
        records: &[NewRecord<'_>],
    ) -> Result<Vec<Keyed<'_>>, AppendError> {
        let mut shapes = Vec::with_capacity(records.len());
        let mut reserved = Vec::new();
        for record in records {
            if let Some(key) = record.key {
                let key = self.ring.key(key, unix_millis());
                match self.ring.reserve(key, record.payload).await {
                    Ok(Ok(reservation)) => reserved.push((key, reservation)),
                    _ if !shapes.is_empty() => break,
                    Ok(Err(known)) => return Ok(vec![known]),
                    Err(error) => return Err(error),
                }
            }
            shapes.push(record.shape());
        }
        if shapes.is_empty() {
            return Ok(Vec::new());
        }
        let mut claims =
            poll_fn(|context| self.ring.poll_claim_batch(&shapes, context.waker())).await?;
        let mut reserved = reserved.into_iter();
        for (claim, record) in claims.iter_mut().zip(records) {
            let key = if record.key.is_some() { reserved.next() } else { None };
            claim.fill(key, record.meta, record.payload);
        }
        // The keys of the records that were not taken are free again before any writer is woken.
        drop(reserved);
        Ok(Claim::commit_batch(&mut claims).map(Keyed::New).collect())
    }

    async fn claim(&self, record: NewRecord<'_>) -> Result<Claim<'_>, AppendError> {
        let shape = record.shape();
        poll_fn(|context| self.ring.poll_claim(shape, context.waker())).await
    }

    /// Checks whether a record of `size` bytes, metadata included, would be taken now. It reserves
    /// nothing, and lets a server apply backpressure before it reads a body.
    ///
    /// # Errors
    /// The error that [`append`](Self::append) would return now.
    pub fn check_room(&self, size: u64) -> Result<(), AppendError> {
        self.check_room_leaving(size, 0)
    }

    /// [`check_room`](Self::check_room) for a record that is to
    /// [leave some of the ring free](NewRecord::leave_free).
    ///
    /// # Errors
    /// The error that [`append_record`](Self::append_record) would return now.
    pub fn check_room_leaving(&self, size: u64, leave_free: u64) -> Result<(), AppendError> {
        self.ring.sequencer.has_room(self.ring.span_for(size)?, leave_free)
    }

    /// Raises the limit on a record to `size` bytes, if it is lower. It blocks on the media.
    ///
    /// # Errors
    /// [`AppendError::TooLarge`] if `size` exceeds
    /// [`Options::record_ceiling`](crate::Options::record_ceiling), and [`AppendError::Failed`] if
    /// the media has failed.
    pub fn raise_max_record(&self, size: u64) -> Result<(), AppendError> {
        self.ring.raise_max_record(size)
    }
}
