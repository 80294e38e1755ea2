//! What the store has of one lane.

use std::collections::BTreeMap;
use std::ops::Range;

use pmlog::ExcerptName;

use crate::replica::store::{Object, Segments};

#[derive(Default)]
pub(super) struct StoredObjects {
    /// With their sizes, by the ordinal at which each is needed no more.
    objects: BTreeMap<(u64, Object), u64>,
    pub bytes: u64,
    /// Those of them that are segments of the right size.
    pub segments: Segments,
    /// A rescuer has dealt with this segment and all before it.
    pub rescued: Option<ExcerptName>,
    /// The store has the backlog up to the end of this one, without a gap.
    last: Option<ExcerptName>,
    /// The payload bytes that the lane had at an ordinal, if this run has copied up to there.
    pub tally: pmlog::Tally,
}

fn key_of(object: Object) -> (u64, Object) {
    (object.needed_until().map_or(0, |(_, ordinal)| ordinal), object)
}

impl StoredObjects {
    pub(super) fn insert(&mut self, object: Object, size: u64) {
        if let Object::Segment(name) = object
            && name.size() == size
        {
            self.segments.insert(name);
        }
        self.bytes += size;
        self.bytes -= self.objects.insert(key_of(object), size).unwrap_or(0);
    }

    pub(super) fn remove(&mut self, object: Object) {
        if let Object::Segment(name) = object {
            self.segments.remove(name);
        }
        self.bytes -= self.objects.remove(&key_of(object)).unwrap_or(0);
    }

    pub(super) fn has_object(&self, object: Object) -> bool {
        self.objects.contains_key(&key_of(object))
    }

    /// Those with no record from `ordinal` on.
    pub(super) fn before(&self, ordinal: u64) -> impl Iterator<Item = &Object> {
        self.objects.keys().take_while(move |(end, _)| *end <= ordinal).map(|(_, object)| object)
    }

    pub(super) fn rescued_until(&self) -> u64 {
        self.rescued.map_or(0, |name| name.ordinals().end)
    }

    pub(super) fn covers(&self, ordinals: Range<u64>) -> bool {
        self.segments.cover(ordinals.start.max(self.rescued_until())..ordinals.end)
    }

    /// The end of what is safe beyond the `cursor`, if anything is.
    pub(super) fn last_copied(&mut self, cursor: u64) -> Option<ExcerptName> {
        self.last = self.last.max(self.rescued);
        let end = |last: Option<ExcerptName>| last.map_or(0, |it| it.ordinals().end).max(cursor);
        while let Some(next) = self.segments.with(end(self.last)) {
            self.last = Some(next);
        }
        self.last.filter(|last| last.ordinals().end > cursor)
    }

    /// Goes on after a gap whose records neither the store nor the spill has. Returns whether there
    /// is anything after it.
    pub(super) fn skip_gap(&mut self, cursor: u64) -> bool {
        let gap = self.last_copied(cursor).map_or(cursor, |last| last.ordinals().end);
        let next = self.segments.at_or_after(gap);
        self.last = next.or(self.last);
        next.is_some()
    }

    /// Takes in a survey. `added` is what has been put since the survey began.
    pub(super) fn replace_with(
        &mut self,
        listed: Self,
        added: impl Iterator<Item = (Object, u64)>,
    ) {
        *self = Self { tally: self.tally, ..listed };
        added.for_each(|(object, size)| self.insert(object, size));
    }
}
