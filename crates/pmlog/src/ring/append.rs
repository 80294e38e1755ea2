//! The three steps of an append: claim room, copy the record, commit it.

use std::iter::once;
use std::slice;
use std::sync::atomic::Ordering;
use std::task::{Poll, Waker};

use super::Ring;
use super::keys::Reservation;
use super::pending::Pending;
use super::sequencer::{Grant, Need, Stage};
use crate::format::{
    Fingerprint, HEADER_LEN, Header, Key, KeyEntry, Kind, exact_span, payload_offset, span_of,
};
use crate::media::Streaming;
use crate::{AppendError, Lane, Position, RecordId};

/// What a claim must know of its record.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub lane: Lane,
    pub keyed: bool,
    pub meta_len: usize,
    pub payload_len: usize,
    pub leave_free: u64,
}

/// Room for one record. No later record becomes durable until this claim is committed or dropped,
/// so a claim is never held across a wait. A claim that is dropped unfilled becomes padding.
pub(crate) struct Claim<'a> {
    ring: &'a Ring,
    grant: Grant,
    shape: Shape,
    step: Step,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Claimed,
    /// The header is written, and not yet fenced.
    Written,
    Committed,
}

impl Ring {
    /// Room enough for a record of `size` bytes, if the log takes one so large.
    #[inline]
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
        let first = self.need(shapes[0])?;
        let others = shapes[1..].iter().map_while(|&shape| self.need(shape).ok());
        self.sequencer.claim_batch(first, others, waker).map_ok(|grants| {
            grants.into_iter().zip(shapes).map(|(grant, &shape)| self.claim(shape, grant)).collect()
        })
    }

    #[inline]
    fn need(&self, shape: Shape) -> Result<Need, AppendError> {
        let bytes = shape.payload_len as u64;
        self.span_for(shape.meta_len as u64 + bytes)?;
        let span = exact_span(shape.keyed, shape.meta_len as u32, shape.payload_len as u32);
        Ok(Need { lane: shape.lane.index(), span, bytes, leave_free: shape.leave_free })
    }

    fn claim(&self, shape: Shape, grant: Grant) -> Claim<'_> {
        Claim { ring: self, grant, shape, step: Step::Claimed }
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
        // SAFETY: the caller holds the claim, so no other thread uses the header's line.
        unsafe { target.stream_line(offset, &header.encode(self.area.seed())) };
    }
}

impl<'a> Claim<'a> {
    fn position(&self) -> Position {
        self.grant.padding.end
    }

    pub(crate) fn id(&self) -> RecordId {
        RecordId { run: self.ring.run.id, position: self.position() }
    }

    /// Copies and checksums the record in one pass, and writes its header. The lengths must be those
    /// of the claim.
    pub(crate) fn fill(
        &mut self,
        key: Option<(Key, Reservation<'_>)>,
        meta: &[u8],
        payload: &[&[u8]],
    ) {
        let Shape { keyed, meta_len, payload_len, .. } = self.shape;
        let given = (key.is_some(), meta.len(), payload.iter().map(|part| part.len()).sum());
        assert!(given == (keyed, meta_len, payload_len), "a record must fit its claim");

        let (target, header_start) = self.ring.target(self.grant.stage, self.position());
        let body_start = header_start + HEADER_LEN as u64;
        let payload_start = body_start + payload_offset(keyed, meta_len as u32);
        let encoded_key = key.as_ref().map(|(key, _)| key.encode());
        let mut front = encoded_key.iter().map(|bytes| &bytes[..]).chain(once(meta));
        let seed = self.ring.area.seed();
        // SAFETY: the payload has the claimed length, and no other thread uses the claim's lines
        // until `finish` has fenced them.
        let checksum = unsafe { target.stream(payload_start, &mut payload.iter().copied(), seed) };
        // SAFETY: the key and the metadata have the claimed lengths, and lie in the same claim.
        let body_checksum = unsafe { target.stream(body_start, &mut front, checksum) };
        self.write_headers(Kind::Record, body_checksum);
        if let Some((key, reservation)) = key {
            let payload = Fingerprint { len: payload_len as u32, checksum };
            reservation.fill(KeyEntry { key, id: self.id(), payload });
        }
    }

    /// Writes the record's header, and that of the padding before the record if there is any.
    #[inline]
    fn write_headers(&mut self, kind: Kind, body_checksum: u32) {
        let Self { ring, grant, shape, .. } = &*self;
        let header = Header {
            position: self.position(),
            run: ring.run.id,
            epoch: ring.run.epoch,
            durable: grant.durable,
            meta_len: shape.meta_len as u32,
            payload_len: shape.payload_len as u32,
            lane: shape.lane,
            kind,
            keyed: shape.keyed,
            before: grant.before,
            body_checksum,
        };
        // SAFETY: both places belong to this claim, which is not yet committed.
        unsafe {
            if let Some(lap_padding) = ring.run.padding(grant.padding.clone(), grant.durable) {
                ring.write_header(grant.stage, &lap_padding);
            }
            ring.write_header(grant.stage, &header);
        }
        self.step = Step::Written;
    }

    /// Commits a claim that is filled.
    pub(crate) fn commit(mut self) -> Pending<'a> {
        let durable = Self::finish(slice::from_mut(&mut self));
        self.pending(durable)
    }

    /// Commits the filled claims of one batch, under one fence.
    pub(crate) fn commit_batch(claims: &mut [Self]) -> impl Iterator<Item = Pending<'a>> {
        let durable = Self::finish(claims);
        claims.iter().map(move |claim| claim.pending(durable))
    }

    fn pending(&self, durable: bool) -> Pending<'a> {
        Pending {
            ring: self.ring,
            id: self.id(),
            awaited_claim: (!durable).then_some(self.grant.number),
        }
    }

    /// `claims` were granted together. Returns whether all are durable already.
    fn finish(claims: &mut [Self]) -> bool {
        for claim in &mut *claims {
            match claim.step {
                Step::Claimed => claim.write_headers(Kind::Abandoned, 0),
                Step::Written => {}
                Step::Committed => unreachable!("a claim is committed once"),
            }
            claim.step = Step::Committed;
        }
        let Self { ring, grant: first, .. } = &claims[0];
        // A fence covers only its own thread's stores, so each writer fences before it commits.
        ring.target(first.stage, claims[0].position()).0.fence();
        ring.sequencer.commit(first.number..first.number + claims.len() as u64)
    }
}

impl Drop for Claim<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.step != Step::Committed {
            Self::finish(slice::from_mut(self));
        }
    }
}
