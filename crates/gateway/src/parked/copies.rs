//! Which parked blobs the replica store has.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use crate::util::lock;

/// Its calls never wait for a disk.
#[derive(Default)]
pub(crate) struct Copies(Mutex<Index>);

#[derive(Default)]
struct Index {
    copied: BTreeMap<String, File>,
    uncopied: BTreeMap<String, File>,
    /// Those that were copied, and have been dropped or replayed since.
    gone: BTreeSet<String>,
}

#[derive(Clone, Copy)]
pub(crate) struct File {
    pub bytes: u64,
    /// When it was parked, in Unix milliseconds.
    pub time: u64,
}

impl Copies {
    /// After the blob's file has come, or with `None` gone.
    pub(super) fn note_file(&self, id: &str, file: Option<File>) {
        let mut index = lock(&self.0);
        match file {
            Some(_) if index.copied.contains_key(id) => {}
            Some(file) => {
                index.gone.remove(id);
                index.uncopied.insert(id.to_owned(), file);
            }
            None if index.copied.remove(id).is_some() => _ = index.gone.insert(id.to_owned()),
            None => _ = index.uncopied.remove(id),
        }
    }

    pub(crate) fn note_copied(&self, id: &str) {
        let mut index = lock(&self.0);
        match index.uncopied.remove(id) {
            Some(file) => _ = index.copied.insert(id.to_owned(), file),
            None if index.copied.contains_key(id) => {}
            None => _ = index.gone.insert(id.to_owned()),
        }
    }

    /// The store has just these. Returns those of them that are not parked here.
    pub(crate) fn note_listing(&self, mut listed: BTreeSet<String>) -> BTreeSet<String> {
        let mut index = lock(&self.0);
        let mut files = std::mem::take(&mut index.copied);
        files.append(&mut index.uncopied);
        (index.copied, index.uncopied) = files.into_iter().partition(|(id, _)| listed.remove(id));
        listed.retain(|id| !index.gone.contains(id));
        listed
    }

    /// Those whose copies are needed no more.
    pub(crate) fn take_gone(&self) -> BTreeSet<String> {
        std::mem::take(&mut lock(&self.0).gone)
    }

    pub(crate) fn is_parked(&self, id: &str) -> bool {
        let index = lock(&self.0);
        index.copied.contains_key(id) || index.uncopied.contains_key(id)
    }

    pub(crate) fn is_uncopied(&self, id: &str) -> bool {
        lock(&self.0).uncopied.contains_key(id)
    }

    pub(crate) fn has_uncopied(&self) -> bool {
        !lock(&self.0).uncopied.is_empty()
    }

    pub(crate) fn uncopied(&self) -> Vec<String> {
        lock(&self.0).uncopied.keys().cloned().collect()
    }

    /// The bytes of the uncopied files, with the time of the oldest.
    pub(crate) fn exposure(&self) -> Option<File> {
        let both = |a: File, b: File| File { bytes: a.bytes + b.bytes, time: a.time.min(b.time) };
        lock(&self.0).uncopied.values().copied().reduce(both)
    }
}
