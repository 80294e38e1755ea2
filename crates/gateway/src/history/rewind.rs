//! Finds where a rewind begins and what it leaves out, and gives the lane its order.

use std::collections::BTreeSet;
use std::io;

use pmlog::{Lane, LaneStatus, Log, Position};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::scan::scan;
use crate::envelope::Payload;
use crate::forward::{Control, Delivered, Rewind, RewindError, Rewound};
use crate::kafka::hash_of;
use crate::parts::Parts;

/// More bytes than appends can have under way. Appends that a crash cut off have overwritten parts
/// of the oldest records, so this many bytes of the oldest records are checked.
const MAY_BE_TORN: u64 = 160 << 20;

/// What `POST /v1/lanes/{topic}/rewind` answers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RewindReport {
    /// The lane's topic.
    pub topic: String,
    /// How many blobs go again.
    pub records: u64,
    /// When the first of them was accepted, in Unix milliseconds.
    pub from: Option<u64>,
    /// Nothing from before this time could have gone again.
    pub reaches_back_to: Option<u64>,
}

/// The records that the cursor has passed.
#[derive(Default)]
struct Passed {
    /// The first from the wanted time on, of those that the ring has without a break.
    first: Option<Position>,
    last_torn: Option<Position>,
    left_out: BTreeSet<u64>,
}

/// The blobs that Kafka has beyond a cursor that is held back. They go again all or none.
#[derive(Default)]
struct Ahead {
    records: u64,
    first_time: Option<u64>,
    is_wanted: bool,
}

/// `since` is in Unix milliseconds. It blocks, and changes nothing once it is `unwanted`.
pub(crate) fn rewind(
    parts: &Parts,
    (lane, control): (Lane, &Control),
    since: u64,
    unwanted: &CancellationToken,
) -> Result<RewindReport, RewindError> {
    let own = parts.log.status().lanes.into_iter().find(|it| it.lane == lane);
    let own = own.expect("the lane is this log's");
    let delivered = control.delivered_beyond_cursor();
    let ahead =
        find_ahead(&parts.log, &own, &delivered, since, unwanted).map_err(RewindError::Search)?;
    let (Passed { first, left_out, .. }, reaches_back_to) =
        find_passed(parts, lane, since, unwanted).map_err(RewindError::Search)?;

    // A drain ends under this lock, so either the drain sees the new backlog or the rewind sees the
    // drain.
    let _no_end = parts.drain.recovering.blocking_lock();
    if parts.drain.ordered.is_cancelled() || unwanted.is_cancelled() {
        return Err(RewindError::Draining);
    }
    let mut report = RewindReport { topic: own.name, records: 0, from: None, reaches_back_to };
    let Some(from) = first.or(ahead.is_wanted.then_some(own.cursor)) else { return Ok(report) };
    let Rewound { records, from: moved_to } = control.rewind(Rewind { lane, from, left_out })?;
    report.records = records + ahead.records;
    report.from = moved_to.map(|(_, time)| time).or(ahead.first_time);
    if moved_to.is_some_and(|(position, _)| position > from) {
        // Appends have overwritten the oldest meanwhile.
        report.reaches_back_to = report.from;
    }
    Ok(report)
}

/// Returns how far back the ring reaches too.
fn find_passed(
    Parts { log, parked, forwarder, .. }: &Parts,
    lane: Lane,
    since: u64,
    unwanted: &CancellationToken,
) -> io::Result<(Passed, Option<u64>)> {
    let status = log.status();
    let cursor = status.lanes.iter().find(|it| it.lane == lane).map(|it| it.cursor);
    let fates = parked.fates()?;
    let has_store = forwarder.uploader().url().is_some();
    let history = log.history().in_ring();
    let scanned = scan(log, &status, history, unwanted, |found: &mut Passed, seen| {
        let position = seen.past.id().position();
        if seen.past.lane() != lane || Some(position) >= cursor {
            return Ok(());
        }
        found.first.take_if(|first| *first < seen.history.unbroken().start);
        let is_wanted = found.first.is_some() || seen.envelope.time >= since;
        let is_oldest = position.get() + status.capacity < status.end.get() + MAY_BE_TORN;
        let lacks_uri = !has_store && matches!(seen.envelope.payload, Payload::Staged(..));
        if is_wanted && is_oldest && seen.history.payload()?.is_none() {
            found.first = None;
            found.last_torn = Some(position);
        } else if lacks_uri || (!fates.is_empty() && fates.of(&seen.id(), position).is_some()) {
            found.left_out.insert(position.get());
        } else if is_wanted {
            found.first.get_or_insert(position);
        }
        Ok(())
    })?;
    let parts = || scanned.parts.iter().map(|part| &part.gathered);
    let last_torn = parts().filter_map(|part| part.last_torn).max();
    let is_usable = |first: &Position| *first >= scanned.complete_from && Some(*first) > last_torn;
    let first = parts().filter_map(|part| part.first).find(is_usable);
    let left_out = parts().flat_map(|part| &part.left_out).copied().collect();
    Ok((Passed { first, last_torn, left_out }, scanned.reaches_back_to))
}

fn find_ahead(
    log: &Log,
    lane: &LaneStatus,
    delivered: &Delivered,
    since: u64,
    unwanted: &CancellationToken,
) -> io::Result<Ahead> {
    if !delivered.reaches_past(lane.cursor.get()) {
        return Ok(Ahead::default());
    }
    let status = log.status();
    let history = log.history().starting_at(lane.cursor);
    let scanned = scan(log, &status, history, unwanted, |ahead: &mut Ahead, seen| {
        let vehicle = hash_of(seen.envelope.vehicle.as_bytes());
        if seen.past.lane() == lane.lane && delivered.has(vehicle, seen.past.id().position().get())
        {
            ahead.records += 1;
            ahead.first_time.get_or_insert(seen.envelope.time);
            ahead.is_wanted |= seen.envelope.time >= since;
        }
        Ok(())
    })?;
    Ok(scanned.parts.into_iter().fold(Ahead::default(), |sum, part| Ahead {
        records: sum.records + part.gathered.records,
        first_time: sum.first_time.or(part.gathered.first_time),
        is_wanted: sum.is_wanted || part.gathered.is_wanted,
    }))
}
