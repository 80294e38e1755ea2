//! The three steps of an append: claim room, copy the record, commit it.

use std::iter::once;
use std::slice;
use std::sync::atomic::Ordering;
use std::task::{Poll, Waker};

use super::Ring;
use super::keys::Reservation;
use super::pending::Pending;
use super::sequencer::{Grant, Need, Stage};
use crate::format::{Fingerprint, HEADER_LEN, Header, Key, KeyEntry, Kind, span_of};
use crate::media::Streaming;
use crate::{AppendError, Lane, Position, RecordId, Tally};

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
/// so a claim is never held across a wait. A dropped claim becomes padding.
pub(crate) struct Claim<'a> {
    ring: &'a Ring,
    grant: Grant,
    header: Header,
    finished: bool,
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
        unsafe { target.stream(offset, &mut once(&header.encode(self.area.seed())[..]), 0) };
    }
}

impl<'a> Claim<'a> {
    pub(crate) fn id(&self) -> RecordId {
        self.header.id()
    }

    /// Copies and checksums the record in one pass. The lengths must be those of the claim.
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
        let payload_start = start + self.header.payload_offset();
        let seed = self.ring.area.seed();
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
            let lap_padding = ring.run.padding(grant.padding.clone(), grant.durable);
            for header in lap_padding.iter().chain([&*header]) {
                // SAFETY: both places belong to this claim, which is committed only below.
                unsafe { ring.write_header(grant.stage, header) };
            }
        }
        let Self { ring, grant: first, header, .. } = &claims[0];
        // A fence covers only its own thread's stores, so each writer fences before it commits.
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
