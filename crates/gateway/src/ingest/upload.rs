//! A body while it arrives, and the memory that all such bodies share.

use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{Bytes, BytesMut};

use super::Refusal;

/// A frame is a view of a larger read buffer, which it keeps alive. Smaller ones than this are
/// copied, so that a slow link holds no more memory than it has sent.
const SMALL_FRAME: usize = 16 << 10;

pub(super) struct Budget {
    limit: u64,
    used: AtomicU64,
}

impl Budget {
    pub(super) fn new(limit: u64) -> Self {
        Self { limit, used: AtomicU64::new(0) }
    }
}

/// The buffers in which a body arrived, charged to the budget until this is dropped.
pub(super) struct Upload<'a> {
    budget: &'a Budget,
    max_body: u64,
    len: u64,
    frames: Vec<Bytes>,
    /// The small frames since the last large one.
    gathered: BytesMut,
}

impl<'a> Upload<'a> {
    pub(super) fn new(budget: &'a Budget, max_body: u64) -> Self {
        Self { budget, max_body, len: 0, frames: Vec::new(), gathered: BytesMut::new() }
    }

    /// Refuses rather than waits: bodies that wait for each other's memory would never finish.
    pub(super) fn push(&mut self, frame: Bytes, is_last: bool) -> Result<(), Refusal> {
        let len = frame.len() as u64;
        if self.len + len > self.max_body {
            return Err(Refusal::TooLarge(self.max_body));
        }
        self.len += len;
        if self.budget.used.fetch_add(len, Ordering::Relaxed) + len > self.budget.limit {
            return Err(Refusal::MemoryFull(self.budget.limit));
        }
        if frame.len() < SMALL_FRAME && !is_last {
            self.gathered.extend_from_slice(&frame);
        } else {
            if !self.gathered.is_empty() {
                self.frames.push(self.gathered.split().freeze());
            }
            self.frames.push(frame);
        }
        Ok(())
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }

    pub(super) fn parts(&self) -> Vec<&[u8]> {
        self.frames.iter().map(|frame| &frame[..]).chain([&self.gathered[..]]).collect()
    }
}

impl Drop for Upload<'_> {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.len, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_order_of_small_and_large_frames() {
        let budget = Budget::new(1 << 20);
        let mut upload = Upload::new(&budget, 1 << 20);
        let frames = [1, 5, SMALL_FRAME, 2, SMALL_FRAME, 3].map(|len| vec![len as u8; len]);
        for frame in &frames {
            upload.push(frame.clone().into(), false).unwrap();
        }
        assert_eq!(upload.parts().concat(), frames.concat());
    }

    #[test]
    fn a_spent_budget_refuses_until_an_upload_ends() {
        let budget = Budget::new(100);
        let push = |upload: &mut Upload<'_>| upload.push(vec![0; 60].into(), false);
        let mut first = Upload::new(&budget, 100);
        push(&mut first).unwrap();
        assert!(matches!(push(&mut Upload::new(&budget, 100)), Err(Refusal::MemoryFull(100))));
        drop(first);
        push(&mut Upload::new(&budget, 100)).unwrap();
    }
}
