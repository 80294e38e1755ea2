//! The segments that the store has of one lane. They overlap where an upload was made again.

use std::collections::BTreeMap;
use std::ops::Range;

use pmlog::ExcerptName;

/// By where each ends and begins.
#[derive(Clone, Default)]
pub(crate) struct Segments(BTreeMap<(u64, u64), ExcerptName>);

fn key_of(name: &ExcerptName) -> (u64, u64) {
    (name.ordinals().end, name.ordinals().start)
}

impl Segments {
    pub(crate) fn insert(&mut self, name: ExcerptName) {
        self.0.insert(key_of(&name), name);
    }

    pub(crate) fn remove(&mut self, name: ExcerptName) {
        self.0.remove(&key_of(&name));
    }

    /// Those that have the record `ordinal` or later ones.
    pub(crate) fn from(&self, ordinal: u64) -> impl Iterator<Item = ExcerptName> + Clone {
        self.0.range((ordinal + 1, 0)..).map(|(_, &name)| name)
    }

    /// One that has the record `ordinal`, or else the first after it.
    pub(crate) fn at_or_after(&self, ordinal: u64) -> Option<ExcerptName> {
        self.with(ordinal).or_else(|| self.from(ordinal).min_by_key(|name| name.ordinals().start))
    }

    pub(crate) fn with(&self, ordinal: u64) -> Option<ExcerptName> {
        self.from(ordinal).find(|name| name.ordinals().start <= ordinal)
    }

    pub(crate) fn cover(&self, mut ordinals: Range<u64>) -> bool {
        while !ordinals.is_empty() {
            let Some(name) = self.with(ordinals.start) else { return false };
            ordinals.start = name.ordinals().end;
        }
        true
    }

    /// The ordinal after the last record, or 0.
    pub(crate) fn end(&self) -> u64 {
        self.0.last_key_value().map_or(0, |((end, _), _)| *end)
    }
}
