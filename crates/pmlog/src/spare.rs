//! Large buffers for records that are copied, shared by all threads.
//!
//! An allocator keeps a few MiB of such blocks for each thread that has used one, so a hundred lanes
//! that each hold one copy would cost several hundred MiB.

use std::ops::{Deref, DerefMut};
use std::sync::Mutex;

use crate::mutex::lock;

/// A smaller buffer is left to the allocator.
const LARGE: usize = 32 << 10;
const MOST_BYTES: usize = 32 << 20;

/// Oldest first.
static SPARE: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// Becomes spare when it is dropped.
pub(crate) struct Buffer(Vec<u8>);

impl Buffer {
    /// Its content is left over from an earlier use.
    pub(crate) fn of_len(len: usize) -> Self {
        let fits = |buffer: &Vec<u8>| (len..len + len / 2).contains(&buffer.capacity());
        let spare = (len >= LARGE).then(|| {
            let mut spare = lock(&SPARE);
            spare.iter().rposition(fits).map(|index| spare.remove(index))
        });
        // With some room, since records of one kind differ a little in size.
        let mut bytes = spare.flatten().unwrap_or_else(|| Vec::with_capacity(len + len / 16));
        bytes.resize(len, 0);
        Self(bytes)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if !(LARGE..MOST_BYTES).contains(&self.0.capacity()) {
            return;
        }
        let mut spare = lock(&SPARE);
        spare.push(std::mem::take(&mut self.0));
        while spare.iter().map(Vec::capacity).sum::<usize>() > MOST_BYTES {
            spare.remove(0);
        }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}
