//! Tells repeats from new blobs, in bounded memory.

use std::collections::HashSet;

use gateway::hashing::Hasher;

use super::blob::Blob;

/// Each of two generations has up to so many.
const BLOBS: usize = 1_000_000;

/// What a blob shares with its repeats.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Mark([u8; 16]);

#[derive(Default)]
pub(super) struct Seen {
    recent: HashSet<Mark>,
    older: HashSet<Mark>,
}

impl Mark {
    /// A retry that reached two gateways has two ids, but one key.
    pub(super) fn of(blob: &Blob<'_>) -> Self {
        let identity = match blob.key {
            Some(key) => {
                let stream = blob.stream.as_deref().unwrap_or_default();
                [blob.vehicle.as_bytes(), stream.as_bytes(), key, &blob.sha256()].join(&0)
            }
            None => blob.id.clone().into_bytes(),
        };
        Self(*Hasher::of(&identity).sha256.first_chunk().expect("it has 32 bytes"))
    }
}

impl Seen {
    pub(super) fn has(&self, mark: Mark) -> bool {
        self.recent.contains(&mark) || self.older.contains(&mark)
    }

    pub(super) fn add(&mut self, mark: Mark) {
        if self.recent.len() == BLOBS {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(mark);
    }
}
