//! An HTTP body on its way to a file. It is read a step at a time, so its memory is the same at any size.

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::body::Frame;
use tokio::time::{Instant, timeout_at};

use super::budget::Charge;
use super::deadline::Deadline;
use super::digest::Digests;
use super::{Ingest, Refusal};
use crate::server::{HTTP2_WINDOW, NARROW_BUFFER};
use crate::settings::Limits;

/// Frames that have arrived together make one write, up to about this much.
const STEP: usize = 128 << 10;

pub(super) struct Incoming<'a, 'b> {
    limits: &'a Limits,
    body: &'b mut Body,
    pub charge: Charge<'a>,
    /// Those of the trailers are added.
    pub digests: Digests,
    began: Instant,
    /// When the present wait for the client began. Time spent on the disk is not its silence.
    waits_since: Option<Instant>,
    received: u64,
    /// What follows the bytes that were last returned.
    end: Option<Result<(), Refusal>>,
}

impl<'a, 'b> Incoming<'a, 'b> {
    /// Takes the memory for a step, and for what the protocol reads ahead while that is written.
    pub(super) fn charge(ingest: &'a Ingest, is_http1: bool) -> Result<Charge<'a>, Refusal> {
        let bytes = if is_http1 { 2 * NARROW_BUFFER } else { STEP + HTTP2_WINDOW as usize };
        let mut charge = ingest.budget.open();
        charge.reserve((bytes as u64).min(ingest.limits.max_inflight / 2).max(1))?;
        Ok(charge)
    }

    pub(super) fn new(limits: &'a Limits, body: &'b mut Body, charge: Charge<'a>) -> Self {
        Self {
            limits,
            body,
            charge,
            digests: Digests::default(),
            began: Instant::now(),
            waits_since: None,
            received: 0,
            end: None,
        }
    }

    /// The next bytes, or none at the end. Cancelled, it has lost nothing.
    pub(super) async fn step(&mut self) -> Result<Vec<Bytes>, Refusal> {
        let mut parts = Vec::new();
        let before = self.received;
        while self.end.is_none() && self.received - before < STEP as u64 {
            let frame = if self.body.is_end_stream() {
                None
            } else if parts.is_empty() {
                let heard = *self.waits_since.get_or_insert_with(Instant::now);
                let deadline = Deadline::next(self.limits, self.began, heard, self.received);
                // A client that is never silent is held to the other limits too.
                if Instant::now() > deadline.at {
                    return Err(deadline.refusal(self.limits));
                }
                let frame = timeout_at(deadline.at, self.body.frame()).await;
                frame.map_err(|_| deadline.refusal(self.limits))?
            } else if let Some(frame) = self.body.frame().now_or_never() {
                frame
            } else {
                break;
            };
            match frame.map(|frame| self.take(frame, &mut parts)) {
                Some(Ok(())) => {}
                end => self.end = Some(end.unwrap_or(Ok(()))),
            }
        }
        if parts.is_empty() {
            self.end.replace(Ok(())).unwrap_or(Ok(()))?;
        }
        self.waits_since = None;
        Ok(parts)
    }

    fn take(
        &mut self,
        frame: Result<Frame<Bytes>, axum::Error>,
        parts: &mut Vec<Bytes>,
    ) -> Result<(), Refusal> {
        match frame.map_err(Refusal::broken_off)?.into_data() {
            Ok(data) => {
                self.received += data.len() as u64;
                parts.extend(Some(data).filter(|data| !data.is_empty()));
                Ok(())
            }
            Err(other) => self.digests.add_trailers(other.trailers_ref()),
        }
    }
}
