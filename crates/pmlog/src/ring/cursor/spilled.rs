//! Finds a spilled record for a cursor: in a segment, or else in the overflow.

use std::task::Waker;

use crate::position::Account;
use crate::ring::Ring;
use crate::spill::SegmentReader;
use crate::{Fetched, Lane, ReadError};

pub(super) enum Found {
    Segment(SegmentReader),
    /// The records before this ordinal need no reading.
    Released(u64),
}

impl Ring {
    /// Opens what has a lane's record `ordinal`.
    pub(super) fn find_spilled(
        &self,
        lane: Lane,
        ordinal: u64,
        account: Account,
        waker: &Waker,
    ) -> Result<Found, ReadError> {
        let missing = |end: u64, place: &str| {
            let count = end.min(account.ring.tally.records) - ordinal;
            ReadError::Spill(format!("{count} spilled records are missing from {place}"))
        };
        let Some(spill) = &self.spill else {
            return Err(missing(u64::MAX, "a log opened without its spill"));
        };
        let unreadable =
            |error| ReadError::Spill(format!("cannot read {}: {error}", spill.describe()));
        match spill.find(lane, ordinal).map(|(segment, _)| spill.open(segment, segment.len)) {
            Ok(Ok(reader)) => return Ok(Found::Segment(reader)),
            Err(_) if spill.has_overflowed(lane, ordinal..ordinal + 1) => {}
            // The folder may have come or gone.
            _ => {
                _ = spill
                    .discover(&self.runs, self.sequencer.snapshot().durable)
                    .map_err(unreadable)?
            }
        }
        let gap = match spill.find(lane, ordinal) {
            Ok((segment, _)) => {
                return spill.open(segment, segment.len).map(Found::Segment).map_err(unreadable);
            }
            Err(gap) => gap,
        };
        match spill.overflow.get().map(|overflow| overflow.fetch(lane.index(), ordinal, waker)) {
            // What the spill has itself is read from there.
            Some(Fetched::Excerpt(excerpt)) => {
                Ok(Found::Segment(spill.open_excerpt(excerpt, gap.end)))
            }
            Some(Fetched::Released(end)) => Ok(Found::Released(end.min(gap.end))),
            Some(Fetched::Later(trouble)) => Err(ReadError::Overflow(trouble)),
            Some(Fetched::Missing(end)) => Err(missing(end.min(gap.end), &spill.describe())),
            None => Err(missing(gap.end, &spill.describe())),
        }
    }

    /// The ordinal after the records that are unreadable together with the record `ordinal`.
    pub(super) fn end_of_unreadable(&self, lane: Lane, ordinal: u64) -> u64 {
        let Some(spill) = &self.spill else { return u64::MAX };
        let gap = match spill.find(lane, ordinal) {
            Ok((segment, _)) => return segment.end,
            Err(gap) => gap,
        };
        match spill.overflow.get().map(|it| it.fetch(lane.index(), ordinal, Waker::noop())) {
            Some(Fetched::Missing(end)) => end.min(gap.end),
            Some(_) => ordinal,
            None => gap.end,
        }
    }
}
