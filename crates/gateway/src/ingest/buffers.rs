//! The bytes of a body that have come so far.
//!
//! A frame is a view of a read buffer, and keeps all of that buffer alive. What the buffer has
//! besides the frame is the frame's slack. A frame is kept as it came only if it is large, its
//! upload is quick, and the budget has plenty of room for its slack. The rest are copied into chunks.

use bytes::{Bytes, BytesMut};

use super::Refusal;
use super::budget::Charge;

pub(super) const CHUNK: usize = 16 << 10;

/// A part of a body, as it was read.
pub(super) struct Frame {
    pub bytes: Bytes,
    pub slack: u64,
    pub is_last: bool,
}

impl Frame {
    pub(super) fn of_http1(bytes: Bytes, read_buffer: u64, is_last: bool) -> Self {
        Self { slack: read_buffer.saturating_sub(bytes.len() as u64), bytes, is_last }
    }

    /// h2 gives a large frame a buffer of its own, which the allocator rounds up.
    pub(super) fn of_http2(bytes: Bytes, is_last: bool) -> Self {
        Self { slack: bytes.len() as u64 / 4, bytes, is_last }
    }

    pub(super) fn owned(bytes: Vec<u8>) -> Self {
        Self { slack: (bytes.capacity() - bytes.len()) as u64, bytes: bytes.into(), is_last: false }
    }
}

#[derive(Default)]
pub(super) struct Buffers {
    parts: Vec<Bytes>,
    /// What follows the parts.
    chunk: BytesMut,
    len: u64,
    /// Of all the frames that were kept.
    slack: u64,
}

impl Buffers {
    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn push(&mut self, frame: Frame, charge: &mut Charge<'_>) -> Result<(), Refusal> {
        let Frame { bytes, slack, is_last } = frame;
        self.len += bytes.len() as u64;
        // The last frame's buffer is the one that its connection has anyway.
        if !is_last {
            if bytes.len() < CHUNK || charge.is_slow() || !charge.add_slack(slack) {
                return self.copy(&bytes, charge);
            }
            self.slack += slack;
        }
        charge.add(bytes.len() as u64)?;
        self.close_chunk();
        self.parts.push(bytes);
        Ok(())
    }

    fn copy(&mut self, mut bytes: &[u8], charge: &mut Charge<'_>) -> Result<(), Refusal> {
        loop {
            let room = self.chunk.capacity() - self.chunk.len();
            let (now, later) = bytes.split_at(room.min(bytes.len()));
            self.chunk.extend_from_slice(now);
            if later.is_empty() {
                return Ok(());
            }
            // Powers of two, which the allocator does not round up.
            let capacity = (2 * self.len as usize).clamp(1 << 10, CHUNK).next_power_of_two();
            charge.add(capacity as u64)?;
            self.close_chunk();
            self.chunk = BytesMut::with_capacity(capacity);
            bytes = later;
        }
    }

    fn close_chunk(&mut self) {
        if !self.chunk.is_empty() {
            self.parts.push(self.chunk.split().freeze());
        }
    }

    /// Copies the frames out of their read buffers, and gives their slack back.
    pub(super) fn compact(&mut self, charge: &mut Charge<'_>) {
        if self.slack > 0 {
            let pieces =
                |part: Bytes| Vec::from_iter(part.chunks(CHUNK).map(Bytes::copy_from_slice));
            self.parts = std::mem::take(&mut self.parts).into_iter().flat_map(pieces).collect();
            charge.release(std::mem::take(&mut self.slack));
        }
    }

    pub(super) fn into_parts(mut self) -> Vec<Bytes> {
        self.close_chunk();
        self.parts
    }
}
