//! Cuts a call's body into its messages, each an upload like any other.

use axum::body::Body;
use bytes::Bytes;
use http_body_util::BodyExt;

use crate::ingest::buffers::Frame;
use crate::ingest::decode::Coding;
use crate::ingest::upload::{Upload, Whole};
use crate::ingest::{Ingest, Refusal};
use crate::settings::DEFAULT_STREAM;
use crate::trace::Sender;

/// What a message may have besides its payload.
pub(super) const WRAPPING: u64 = 32 << 10;
/// A flag for compression, and a length.
const PREFIX_LEN: usize = 5;

pub(super) struct Messages {
    body: Body,
    /// Of the latest frame.
    unread: Bytes,
    coding: Option<Coding>,
}

fn invalid(problem: &str) -> Refusal {
    Refusal::Invalid(problem.to_owned())
}

impl Messages {
    pub(super) fn new(body: Body, coding: Option<Coding>) -> Self {
        Self { body, unread: Bytes::new(), coding }
    }

    /// Frees what HTTP/2 holds of the rest.
    pub(super) fn abandon(&mut self) {
        *self = Self::new(Body::empty(), None);
    }

    /// Waits, with no limit, for more bytes or for the end.
    pub(super) async fn has_more(&mut self) -> Result<bool, Refusal> {
        while self.unread.is_empty() {
            // An empty view would still keep its buffer.
            self.unread = Bytes::new();
            let Some(frame) = self.body.frame().await else { return Ok(false) };
            self.unread = frame.map_err(Refusal::broken_off)?.into_data().unwrap_or_default();
        }
        Ok(true)
    }

    /// The one message of a call that must have no other.
    pub(super) async fn only<'a>(
        &mut self,
        ingest: &'a Ingest,
        sender: &mut Sender,
    ) -> Result<Whole<'a>, Refusal> {
        let (mut upload, coding) = self.receive(ingest, sender).await?;
        if upload.wait(self.has_more()).await?? {
            return Err(invalid("Append takes one message; AppendStream takes more"));
        }
        unpack(ingest, upload, coding).await
    }

    pub(super) async fn next<'a>(
        &mut self,
        ingest: &'a Ingest,
        sender: &mut Sender,
    ) -> Result<Whole<'a>, Refusal> {
        if let Some(message) = self.small_message() {
            // Few messages find the memory spent, so only those are looked into.
            return ingest.whole(message.clone(), false).or_else(|refusal| {
                let is_priority = peek_sender(ingest, &message, sender);
                if is_priority { ingest.whole(message, true) } else { Err(refusal) }
            });
        }
        let (upload, coding) = self.receive(ingest, sender).await?;
        unpack(ingest, upload, coding).await
    }

    /// The next message, if it is uncompressed, within any limit, and all in the latest frame.
    fn small_message(&mut self) -> Option<Bytes> {
        let (&[0, len @ ..], rest) = self.unread.split_first_chunk::<PREFIX_LEN>()? else {
            return None;
        };
        let len = u32::from_be_bytes(len) as usize;
        (len <= rest.len().min(WRAPPING as usize))
            .then(|| self.unread.split_to(PREFIX_LEN + len).split_off(PREFIX_LEN))
    }

    async fn receive<'a>(
        &mut self,
        ingest: &'a Ingest,
        sender: &mut Sender,
    ) -> Result<(Upload<'a>, Option<Coding>), Refusal> {
        let mut upload = Upload::new(&ingest.limits(), ingest.budget.open(), WRAPPING);
        let mut prefix = [0; PREFIX_LEN];
        let mut filled = 0;
        while filled < prefix.len() {
            let bytes = self.take(&mut upload, prefix.len() - filled).await?;
            prefix[filled..][..bytes.len()].copy_from_slice(&bytes);
            filled += bytes.len();
        }
        let [flag, len @ ..] = prefix;
        let coding = match (flag, self.coding) {
            (0, _) => None,
            (1, Some(coding)) => Some(coding),
            _ => return Err(invalid("a message is compressed, but the call has no grpc-encoding")),
        };
        let mut missing = u32::from_be_bytes(len) as usize;
        if coding.is_none() {
            // Only where the stream matters does a refusal wait for more than the prefix.
            if self.unread.is_empty() && missing > 0 && ingest.rules.load().reserve > 0 {
                upload.wait(self.has_more()).await??;
            }
            let start = &self.unread[..missing.min(self.unread.len())];
            upload.set_priority(peek_sender(ingest, start, sender));
        }
        upload.announce(Some(missing as u64))?;
        while missing > 0 {
            let bytes = self.take(&mut upload, missing).await?;
            missing -= bytes.len();
            upload.push(Frame::of_http2(bytes, missing == 0))?;
        }
        Ok((upload, coding))
    }

    async fn take(&mut self, upload: &mut Upload<'_>, most: usize) -> Result<Bytes, Refusal> {
        if self.unread.is_empty() && !upload.wait(self.has_more()).await?? {
            return Err(invalid("the call ended before its message did"));
        }
        Ok(self.unread.split_to(most.min(self.unread.len())))
    }
}

/// Notes whose message begins with `start`, and returns whether its stream has priority. Encoders
/// write the fields in the order of their numbers, so the vehicle and the stream come first.
fn peek_sender(ingest: &Ingest, mut start: &[u8], sender: &mut Sender) -> bool {
    let mut field = |number: u8| {
        let mut rest = start.strip_prefix(&[number << 3 | 2])?;
        let len = prost::decode_length_delimiter(&mut rest).ok()?;
        let value;
        (value, start) = rest.split_at_checked(len)?;
        Some(value)
    };
    let Some(vehicle) = field(1) else { return false };
    let stream = field(2).map_or(DEFAULT_STREAM.into(), String::from_utf8_lossy);
    sender.claim(vehicle, &stream, None);
    ingest.rules.load().is_priority(&stream)
}

async fn unpack<'a>(
    ingest: &'a Ingest,
    upload: Upload<'a>,
    coding: Option<Coding>,
) -> Result<Whole<'a>, Refusal> {
    match coding {
        Some(coding) => Box::pin(ingest.decode(coding, upload.finish()?, WRAPPING)).await,
        None => upload.finish(),
    }
}
