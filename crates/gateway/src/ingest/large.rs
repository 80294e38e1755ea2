//! Blobs that are, or may turn out, too large for the ring: into a draft, through their digests and
//! decoders, and then sealed in staging or back into memory, by their final size.

use std::io::BufRead;

use bytes::{Buf, Bytes};
use tokio::time::Instant;

use super::admit::Admitted;
use super::body::Body;
use super::budget::Charge;
use super::decode::Coding;
use super::incoming::Incoming;
use super::refusal::Failure;
use super::rope::Rope;
use super::store::Blob;
use super::upload::{Upload, Whole};
use super::{Ingest, Refusal};
use crate::envelope::Envelope;
use crate::settings::Limits;
use crate::staging::{self, Draft, Reserved};
use crate::util::background;

impl Ingest {
    /// Tells the operator if the failure is staging's.
    pub(super) fn failed(&self, failure: impl Into<Failure>) -> Refusal {
        match failure.into() {
            Failure::Refused(refusal) => refusal,
            Failure::Staging(error) => {
                self.staging.note_failure(&error);
                error.into()
            }
        }
    }

    pub(super) fn reserve(&self, len: Option<u64>) -> Result<Reserved, Refusal> {
        Reserved::new(&self.staging, len).map_err(|error| self.failed(error))
    }

    /// `start` is what has come before `rest`.
    pub(super) async fn receive_file<'a>(
        &'a self,
        mut head: Admitted,
        room: Reserved,
        start: Option<Whole<'a>>,
        mut rest: Incoming<'a, '_>,
    ) -> Result<Blob<'a>, Refusal> {
        let limits = head.limits;
        let mut draft =
            self.begin_file(room, start.as_ref().map_or(&[], |it| &it.parts), limits).await?;
        drop(start);
        std::mem::swap(&mut rest.digests, &mut head.metadata.digests);
        while let parts = rest.step().await?
            && !parts.is_empty()
        {
            let written =
                background::run(move || write(&mut draft, &parts, &limits).map(|()| draft));
            draft = rest.during(written).await.map_err(|failure| self.failed(failure))?;
        }
        head.metadata.digests = rest.digests;
        self.prepare_file(head, draft, rest.charge).await
    }

    async fn begin_file(
        &self,
        room: Reserved,
        start: &[Bytes],
        limits: Limits,
    ) -> Result<Box<Draft>, Refusal> {
        let parts = start.to_vec();
        let begun = background::run(move || {
            let mut draft = Box::new(room.create()?);
            write(&mut draft, &parts, &limits).map(|()| draft)
        });
        begun.await.map_err(|failure| self.failed(failure))
    }

    /// What [`prepare`](Self::prepare) does for a body in memory.
    pub(super) async fn prepare_file<'a>(
        &'a self,
        head: Admitted,
        draft: Box<Draft>,
        charge: Charge<'a>,
    ) -> Result<Blob<'a>, Refusal> {
        let digests = head.metadata.digests.clone();
        let is_long = digests.needs_bytes();
        let check = move || digests.check_file(&draft).map(|()| draft);
        let checked = if is_long { background::run_long(check).await } else { check() };
        let draft = checked.map_err(|failure| self.failed(failure))?;
        self.decode_and_stage(head, Body::File(draft, charge), Instant::now()).await
    }

    /// For a body whose digests have been checked.
    pub(super) async fn decode_and_stage<'a>(
        &'a self,
        head: Admitted,
        mut body: Body<'a>,
        arrived: Instant,
    ) -> Result<Blob<'a>, Refusal> {
        for &coding in &head.metadata.codings {
            body = self.undo(coding, body, head.limits).await?;
        }
        let most = head.limits.max_inline;
        let (draft, charge) = match body {
            Body::Memory(whole) if whole.len() <= most => {
                return self.blob(head, whole, None, arrived);
            }
            Body::Memory(whole) => {
                let room = self.reserve(Some(whole.len()))?;
                (self.begin_file(room, &whole.parts, head.limits).await?, whole.charge)
            }
            Body::File(draft, charge) if draft.len() <= most => {
                return self.blob(head, self.load(draft, charge).await?, None, arrived);
            }
            Body::File(draft, charge) => (draft, charge),
        };
        let lane = staging::number_of(head.route.lane, &self.log);
        let envelope = head.envelope(crate::util::unix_millis()).encode();
        let sealing = background::run(move || {
            draft.seal(lane, Envelope::decode(&envelope).expect("it was just encoded"))
        });
        let sealed = sealing.await.map_err(|error| self.failed(error))?;
        let hash = Whole { parts: vec![sealed.summary.sha256.to_vec().into()], charge };
        self.blob(head, hash, Some(Box::new(sealed)), Instant::now())
    }

    async fn load<'a>(&self, draft: Box<Draft>, before: Charge<'a>) -> Result<Whole<'a>, Refusal> {
        let mut charge = before.another();
        charge.reserve(draft.len())?;
        let loaded = background::run(move || {
            let mut bytes = Vec::with_capacity(draft.len() as usize);
            draft.visit(|piece| bytes.extend_from_slice(piece)).map(|()| bytes)
        });
        Ok(Whole { parts: vec![loaded.await.map_err(|error| self.failed(error))?.into()], charge })
    }

    async fn undo<'a>(
        &'a self,
        coding: Coding,
        body: Body<'a>,
        limits: Limits,
    ) -> Result<Body<'a>, Refusal> {
        let disk = self.staging.limit();
        let (decoded, charge) = match body {
            Body::Memory(whole) => {
                let output =
                    Upload::new(&limits, whole.charge.another(), 0).up_to(limits.max_inline);
                match self.compute(|| coding.undo(&whole, output)).await {
                    Err(Refusal::TooLarge(..)) if limits.has_store => {}
                    small => return small.map(Body::Memory),
                }
                let room = self.reserve(None)?;
                let parts = whole.parts;
                let undo =
                    move || undo_to_file(coding, Rope::new(&parts).reader(), room, disk, &limits);
                (background::run_long(undo).await, whole.charge)
            }
            Body::File(draft, charge) => {
                let room = self.reserve(None)?;
                let left = disk.saturating_sub(draft.len());
                let undo = move || undo_to_file(coding, draft.reader(), room, left, &limits);
                (background::run_long(undo).await, charge)
            }
        };
        Ok(Body::File(decoded.map_err(|failure| self.failed(failure))?, charge))
    }
}

fn write(draft: &mut Draft, parts: &[impl AsRef<[u8]>], limits: &Limits) -> Result<(), Failure> {
    let parts = Vec::from_iter(parts.iter().map(AsRef::as_ref));
    if draft.len() + parts.iter().map(|part| part.len() as u64).sum::<u64>() > limits.max_body {
        return Err(Refusal::too_large(limits.max_body, limits).into());
    }
    Ok(draft.write(&parts)?)
}

/// `disk` is what the source leaves of an empty staging folder.
fn undo_to_file(
    coding: Coding,
    source: impl BufRead,
    room: Reserved,
    disk: u64,
    limits: &Limits,
) -> Result<Box<Draft>, Failure> {
    let mut draft = Box::new(room.create()?);
    coding.undo_into(source, |piece| {
        if disk < limits.max_body && draft.len() + piece.len() as u64 > disk {
            return Err(Refusal::TooLarge(
                disk,
                "that staging has for it once decoded (--staging-size)",
            )
            .into());
        }
        write(&mut draft, &[piece], limits)
    })?;
    Ok(draft)
}
