//! Claim, copy, commit.

use std::future::poll_fn;
use std::iter::once;
use std::ops::Range;
use std::slice;
use std::sync::atomic::Ordering;
use std::task::{Poll, Waker};

use siphasher::sip128::SipHasher13;

use super::Ring;
use super::keys::{Lookup, Reservation};
use super::sequencer::{Grant, Need, Stage};
use crate::format::{Fingerprint, HEADER_LEN, Header, Key, KeyEntry, Kind, Run, span_of};
use crate::media::Streaming;
use crate::{AppendError, Lane, MediaFailure, Position, RecordId, Tally};

/// What a claim must know of its record.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub lane: Lane,
    pub keyed: bool,
    pub meta_len: usize,
    pub payload_len: usize,
    pub leave_free: u64,
}

/// Room for one record. Nothing after it becomes durable until it is committed or dropped, so it
/// is never held across a wait. Dropped, it becomes padding.
pub(crate) struct Claim<'a> {
    ring: &'a Ring,
    grant: Grant,
    header: Header,
    finished: bool,
}

/// A record that is written and has its place in the log's order, but may not be durable yet.
/// Dropping this does not take the record back.
#[must_use = "the record is not known to be durable until `durable` says so"]
pub struct Pending<'a> {
    ring: &'a Ring,
    id: RecordId,
    number: u64,
    durable: bool,
}

/// What became of an append with a key.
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
    /// Room enough for a record of `size` bytes, if the log takes one so large.
    pub(crate) fn span_for(&self, size: u64) -> Result<u64, AppendError> {
        let limit = self.max_record.load(Ordering::Relaxed);
        if size > limit {
            return Err(AppendError::TooLarge { size, limit });
        }
        Ok(span_of(size))
    }

    pub(crate) fn poll_claim(
        &self,
        shape: Shape,
        waker: &Waker,
    ) -> Poll<Result<Claim<'_>, AppendError>> {
        self.sequencer.claim(self.need(shape)?, waker).map_ok(|grant| self.claim(shape, grant))
    }

    /// Claims room for the first record, and for as many of the others as can follow it at once.
    pub(crate) fn poll_claim_batch(
        &self,
        shapes: &[Shape],
        waker: &Waker,
    ) -> Poll<Result<Vec<Claim<'_>>, AppendError>> {
        let mut needs = Vec::with_capacity(shapes.len());
        needs.push(self.need(shapes[0])?);
        needs.extend(shapes[1..].iter().map_while(|&shape| self.need(shape).ok()));
        self.sequencer.claim_batch(&needs, waker).map_ok(|grants| {
            grants.into_iter().zip(shapes).map(|(grant, &shape)| self.claim(shape, grant)).collect()
        })
    }

    fn need(&self, shape: Shape) -> Result<Need, AppendError> {
        let bytes = shape.payload_len as u64;
        self.span_for(shape.meta_len as u64 + bytes)?;
        let span = self.header(shape).span();
        Ok(Need { lane: shape.lane.index(), span, bytes, leave_free: shape.leave_free })
    }

    /// The header of a record that has neither a place nor a body yet.
    fn header(&self, shape: Shape) -> Header {
        Header {
            position: Position(0),
            run: self.run.id,
            epoch: self.run.epoch,
            durable: Position(0),
            meta_len: shape.meta_len as u32,
            payload_len: shape.payload_len as u32,
            lane: shape.lane,
            kind: Kind::Abandoned,
            keyed: shape.keyed,
            before: Tally::default(),
            body_checksum: 0,
        }
    }

    fn claim(&self, shape: Shape, grant: Grant) -> Claim<'_> {
        let header = Header {
            position: grant.padding.end,
            durable: grant.durable,
            before: grant.before,
            ..self.header(shape)
        };
        Claim { ring: self, grant, header, finished: false }
    }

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

    /// Where the bytes of `position` are written: the media itself, or the group's buffer.
    pub(super) fn target(&self, stage: Stage, position: Position) -> (&dyn Streaming, u64) {
        match (&self.staging, self.area.media.streaming()) {
            (Some(buffers), _) => (&buffers[stage.buffer], position - stage.start),
            (None, Some(media)) => (media, self.area.offset(position)),
            (None, None) => unreachable!("media without streaming stores have buffers"),
        }
    }

    /// # Safety
    /// The header's place is claimed by the caller, and not yet committed.
    pub(super) unsafe fn write_header(&self, stage: Stage, header: &Header) {
        let (target, offset) = self.target(stage, header.position);
        // SAFETY: a claim is its holder's alone.
        unsafe { target.stream(offset, &mut once(&header.encode(self.area.seed())[..]), 0) };
    }
}

/// The header of padding over `range`, unless that is empty.
pub(super) fn padding(run: Run, range: Range<Position>, durable: Position) -> Option<Header> {
    (!range.is_empty()).then(|| Header {
        position: range.start,
        run: run.id,
        epoch: run.epoch,
        durable,
        meta_len: 0,
        payload_len: (range.end - range.start) as u32 - HEADER_LEN as u32,
        lane: Lane(0),
        kind: Kind::Padding,
        keyed: false,
        before: Tally::default(),
        body_checksum: 0,
    })
}

impl<'a> Claim<'a> {
    pub(crate) fn id(&self) -> RecordId {
        self.header.id()
    }

    /// Copies and checksums the record in one pass. Its lengths must be those claimed.
    pub(crate) fn fill(
        &mut self,
        key: Option<(Key, Reservation<'_>)>,
        meta: &[u8],
        payload: &[&[u8]],
    ) {
        let Header { keyed, meta_len, payload_len, .. } = self.header;
        let given = (key.is_some(), meta.len(), payload.iter().map(|part| part.len()).sum());
        assert_eq!(
            given,
            (keyed, meta_len as usize, payload_len as usize),
            "a record must fit its claim"
        );

        let (target, start) =
            self.ring.target(self.grant.stage, self.header.position + HEADER_LEN as u64);
        let encoded_key = key.as_ref().map(|(key, _)| key.encode());
        let mut front = encoded_key.iter().map(|bytes| &bytes[..]).chain(once(meta));
        let (payload_start, seed) = (start + self.header.payload_offset(), self.ring.area.seed());
        // SAFETY: both parts have the claimed lengths, and the claim is ours alone until `finish`.
        let checksum = unsafe {
            let checksum = target.stream(payload_start, &mut payload.iter().copied(), seed);
            self.header.body_checksum = target.stream(start, &mut front, checksum);
            checksum
        };
        self.header.kind = Kind::Record;
        if let Some((key, reservation)) = key {
            reservation.fill(KeyEntry {
                key,
                id: self.id(),
                payload: Fingerprint { len: payload_len, checksum },
            });
        }
    }

    /// Commits a claim that is filled.
    pub(crate) fn commit(mut self) -> Pending<'a> {
        let durable = Self::finish(slice::from_mut(&mut self));
        self.pending(durable)
    }

    /// Commits the filled claims of one batch, under one fence.
    pub(crate) fn commit_batch(mut claims: Vec<Self>) -> impl Iterator<Item = Pending<'a>> {
        let durable = Self::finish(&mut claims);
        claims.into_iter().map(move |claim| claim.pending(durable))
    }

    fn pending(&self, durable: bool) -> Pending<'a> {
        Pending { ring: self.ring, id: self.id(), number: self.grant.number, durable }
    }

    /// `claims` were granted together. Returns whether all are durable already.
    fn finish(claims: &mut [Self]) -> bool {
        for Self { ring, grant, header, finished } in &mut *claims {
            *finished = true;
            let lap_padding = padding(ring.run, grant.padding.clone(), grant.durable);
            for header in lap_padding.iter().chain([&*header]) {
                // SAFETY: both places belong to this claim, which is committed only below.
                unsafe { ring.write_header(grant.stage, header) };
            }
        }
        let Self { ring, grant: first, header, .. } = &claims[0];
        // A fence covers only its own thread's stores, so no later writer can do this for us.
        ring.target(first.stage, header.position).0.fence();
        ring.sequencer.commit(first.number..first.number + claims.len() as u64)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if !self.finished {
            Self::finish(slice::from_mut(self));
        }
    }
}

impl Pending<'_> {
    /// Where the record lies, whether or not it becomes durable.
    pub fn position(&self) -> Position {
        self.id.position
    }

    /// Waits until this record and all before it are durable. Only then does it have an id.
    pub async fn durable(self) -> Result<RecordId, AppendError> {
        poll_fn(|context| self.poll(context.waker())).await
    }

    pub(crate) fn poll(&self, waker: &Waker) -> Poll<Result<RecordId, AppendError>> {
        if self.durable {
            return Poll::Ready(Ok(self.id));
        }
        self.ring
            .sequencer
            .poll_durable(self.number, waker)
            .map(|result| Ok(result.map(|()| self.id)?))
    }
}
