//! Reads a body's buffers as one.

use bytes::{Buf, Bytes};

#[derive(Clone)]
pub(super) struct Rope<'a> {
    parts: &'a [Bytes],
    /// Within the first part, and short of its end.
    offset: usize,
    remaining: usize,
}

impl<'a> Rope<'a> {
    pub(super) fn new(parts: &'a [Bytes]) -> Self {
        let mut rope = Self { parts, offset: 0, remaining: parts.iter().map(Bytes::len).sum() };
        rope.advance(0);
        rope
    }

    /// The next `len` bytes, which it must have, as views and not as a copy.
    pub(super) fn split(&mut self, mut len: usize) -> Vec<Bytes> {
        let mut views = Vec::new();
        while len > 0 {
            let step = len.min(self.chunk().len());
            views.push(self.parts[0].slice(self.offset..self.offset + step));
            self.advance(step);
            len -= step;
        }
        views
    }
}

impl Buf for Rope<'_> {
    fn remaining(&self) -> usize {
        self.remaining
    }

    fn chunk(&self) -> &[u8] {
        self.parts.first().map_or(&[], |part| &part[self.offset..])
    }

    fn advance(&mut self, len: usize) {
        self.remaining -= len;
        self.offset += len;
        while let Some((first, rest)) = self.parts.split_first()
            && self.offset >= first.len()
        {
            self.parts = rest;
            self.offset -= first.len();
        }
    }
}
