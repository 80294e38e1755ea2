//! Claim, copy, commit.

use std::future::poll_fn;
use std::iter::once;
use std::ops::Range;
use std::task::{Poll, Waker};

use super::Ring;
use super::sequencer::{Grant, Stage};
use crate::format::{HEADER_LEN, Header, Kind, Run, span_of};
use crate::media::Streaming;
use crate::{AppendError, Lane, Position, RecordId, Tally};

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
    serial: u64,
    durable: bool,
}

impl Ring {
    /// The room that a record of `size` bytes takes, if the log takes one so large.
    pub(crate) fn span_for(&self, size: u64) -> Result<u64, AppendError> {
        if size > self.max_record {
            return Err(AppendError::TooLarge { size, limit: self.max_record });
        }
        Ok(span_of(size))
    }

    pub(crate) fn poll_claim(
        &self,
        lane: Lane,
        meta_len: usize,
        payload_len: usize,
        waker: &Waker,
    ) -> Poll<Result<Claim<'_>, AppendError>> {
        let span = self.span_for(meta_len as u64 + payload_len as u64)?;
        self.sequencer.claim(lane.index(), span, payload_len as u64, waker).map_ok(|grant| {
            let header = Header {
                position: grant.padding.end,
                run: self.run.id,
                epoch: self.run.epoch,
                durable: grant.durable,
                meta_len: meta_len as u32,
                payload_len: payload_len as u32,
                lane,
                kind: Kind::Abandoned,
                before: grant.before,
                body_checksum: 0,
            };
            Claim { ring: self, grant, header, finished: false }
        })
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
        before: Tally::default(),
        body_checksum: 0,
    })
}

impl<'a> Claim<'a> {
    pub(crate) fn id(&self) -> RecordId {
        self.header.id()
    }

    /// Copies and checksums the record in one pass. Its lengths must be those claimed.
    pub(crate) fn commit(mut self, meta: &[u8], payload: &[&[u8]]) -> Pending<'a> {
        let payload_len: usize = payload.iter().map(|part| part.len()).sum();
        let claimed = (self.header.meta_len as usize, self.header.payload_len as usize);
        assert_eq!((meta.len(), payload_len), claimed, "a record must fit its claim");

        let (target, offset) = self.ring.target(self.grant.stage, self.header.position);
        let mut body = once(meta).chain(payload.iter().copied());
        // SAFETY: the body has the claimed length, and the claim is ours alone until `finish`.
        self.header.body_checksum =
            unsafe { target.stream(offset + HEADER_LEN as u64, &mut body, self.ring.area.seed()) };
        self.header.kind = Kind::Record;

        let durable = self.finish();
        Pending { ring: self.ring, id: self.id(), serial: self.grant.serial, durable }
    }

    /// Returns whether the record is durable already.
    fn finish(&mut self) -> bool {
        self.finished = true;
        let (ring, grant) = (self.ring, &self.grant);
        let lap_padding = padding(ring.run, grant.padding.clone(), grant.durable);
        for header in lap_padding.iter().chain([&self.header]) {
            // SAFETY: both places belong to this claim, which is committed only below.
            unsafe { ring.write_header(grant.stage, header) };
        }
        // A fence covers only its own thread's stores, so no later writer can do this for us.
        ring.target(grant.stage, self.header.position).0.fence();
        ring.sequencer.commit(grant.serial)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if !self.finished {
            self.finish();
        }
    }
}

impl Pending<'_> {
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
            .poll_durable(self.serial, waker)
            .map(|result| Ok(result.map(|()| self.id)?))
    }
}
