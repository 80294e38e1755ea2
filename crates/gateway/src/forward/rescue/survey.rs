//! What the store has of one log, and which of that is still to be delivered.

use std::collections::BTreeMap;
use std::ops::Range;

use pmlog::ExcerptName;

use crate::blob_store::StoreError;
use crate::replica::store::{Folder, Notes, Object, Segments};

pub(super) struct Survey {
    /// With their sizes.
    pub objects: Vec<(Object, u64)>,
    pub notes: Notes,
    /// By their numbers.
    pub lanes: BTreeMap<usize, Surveyed>,
}

#[derive(Default)]
pub(super) struct Surveyed {
    pub segments: Segments,
    /// The ordinals of its backlog.
    pub left: Range<u64>,
}

/// Each with whether it has its whole size.
fn segments_in(objects: &[(Object, u64)]) -> impl Iterator<Item = (ExcerptName, bool)> {
    objects.iter().filter_map(|(object, size)| match *object {
        Object::Segment(name) => Some((name, name.size() == *size)),
        _ => None,
    })
}

impl Survey {
    pub(super) async fn of(folder: &Folder) -> Result<Self, StoreError> {
        // A listing is no snapshot: it can show a new segment and lack the one put just before. So the
        // first only says where to end. The second has all up to there, unless the notes that are read
        // after it call that released, or it is lost.
        let mut lanes = BTreeMap::<usize, Surveyed>::new();
        for (number, lane) in folder.heartbeat().await?.iter().flat_map(|it| &it.lanes).enumerate()
        {
            lanes.entry(number).or_default().left.end = lane.copied;
        }
        for (name, _) in segments_in(&folder.list().await?) {
            let left = &mut lanes.entry(name.lane()).or_default().left;
            left.end = left.end.max(name.ordinals().end);
        }
        let objects = folder.list().await?;
        let notes = folder.notes().await?;

        for (number, _) in objects.iter().filter_map(|(object, _)| object.needed_until()) {
            lanes.entry(number).or_default();
        }
        let mut segments = Vec::from_iter(segments_in(&objects));
        segments.sort_by_key(|&(_, is_whole)| !is_whole);
        for (name, is_whole) in segments {
            let lane = lanes.entry(name.lane()).or_default();
            // An origin copies again what it finds cut off.
            let is_replaced = !is_whole && lane.segments.cover(name.ordinals());
            if name.ordinals().end <= lane.left.end && !is_replaced {
                lane.segments.insert(name);
            }
        }
        for (&number, lane) in &mut lanes {
            let start = notes.released(number);
            lane.left = start..lane.left.end.max(start);
        }
        Ok(Self { objects, notes, lanes })
    }

    pub(super) fn backlog_records(&self) -> u64 {
        self.lanes.values().map(|lane| lane.left.end - lane.left.start).sum()
    }

    fn is_released(&self, object: &Object) -> bool {
        object.needed_until().is_some_and(|(lane, end)| end <= self.notes.released(lane))
    }

    /// The objects that have the backlog, with their sizes.
    fn backlog(&self) -> impl Iterator<Item = &(Object, u64)> {
        self.objects.iter().filter(|(object, _)| {
            let is_named = |(lane, end)| end <= self.lanes[&lane].left.end;
            object.needed_until().is_some_and(is_named) && !self.is_released(object)
        })
    }

    pub(super) fn backlog_bytes(&self) -> u64 {
        self.backlog().map(|(_, size)| size).sum()
    }

    pub(super) fn has_staged_backlog(&self) -> bool {
        self.backlog().any(|(object, _)| matches!(object, Object::Staged { .. }))
    }

    /// Whether there is something to deliver or to delete. A staged blob beyond the last segment is
    /// neither: nobody was told that it has a second copy, and its origin may be about to say so.
    pub(super) fn has_work(&self) -> bool {
        self.backlog_records() > 0
            || self.objects.iter().any(|(object, _)| self.is_released(object))
    }

    /// The last of the lane's objects that has no record from `ordinal` on, whole or not.
    pub(super) fn last_segment_before(&self, lane: usize, ordinal: u64) -> Option<ExcerptName> {
        let names = segments_in(&self.objects).map(|(name, _)| name);
        names.filter(|name| name.lane() == lane && name.ordinals().end <= ordinal).max()
    }

    pub(super) fn parked(&self) -> impl Iterator<Item = &Object> {
        self.objects.iter().map(|(object, _)| object).filter(|it| matches!(it, Object::Parked(_)))
    }
}
