//! The blobs that the gateway still has, and what has become of each.

use std::collections::BTreeMap;
use std::io;
use std::sync::Mutex;

use pmlog::LaneStatus;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::scan::{Seen, scan};
use crate::envelope::{Envelope, position_in};
use crate::forward::Delivered;
use crate::kafka::hash_of;
use crate::parked::{Fate, Fates};
use crate::parts::Parts;
use crate::util::lock;

/// Which blobs are wanted.
pub(crate) struct Query {
    pub vehicle: Option<String>,
    pub id: Option<String>,
    /// In Unix milliseconds.
    pub since: u64,
    pub limit: usize,
}

/// What `GET /v1/blobs` answers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FoundReport {
    /// The newest of those that match, oldest first.
    pub blobs: Vec<BlobReport>,
    /// How many match in all.
    pub matches: u64,
    /// Every blob since this time, in Unix milliseconds, was looked at.
    pub reaches_back_to: Option<u64>,
}

/// One blob that was found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BlobReport {
    /// The id under which it was acknowledged.
    pub id: String,
    /// Who sent it.
    pub vehicle: String,
    /// Where to.
    pub stream: String,
    /// Its lane's topic.
    pub topic: String,
    /// When it was accepted, in Unix milliseconds.
    pub time: u64,
    /// Its size.
    pub bytes: u64,
    /// `waiting`, `delivered`, `parked`, `dropped` or `damaged`.
    pub state: String,
}

impl Query {
    fn wants(&self, envelope: &Envelope<'_>) -> bool {
        envelope.time >= self.since && self.vehicle.as_ref().is_none_or(|it| it == envelope.vehicle)
    }
}

impl BlobReport {
    fn new(
        id: String,
        envelope: &Envelope<'_>,
        payload_len: u64,
        topic: &str,
        state: &str,
    ) -> Self {
        Self {
            id,
            vehicle: envelope.vehicle.to_owned(),
            stream: envelope.stream.to_owned(),
            topic: topic.to_owned(),
            time: envelope.time,
            bytes: envelope.payload.summary().map_or(payload_len, |summary| summary.size),
            state: state.to_owned(),
        }
    }
}

/// The newest matches, by the position of their first record, with which an id ends.
struct Newest {
    blobs: BTreeMap<(u64, String), BlobReport>,
    matches: u64,
    limit: usize,
}

impl Newest {
    fn add(&mut self, blob: BlobReport) {
        let position = position_in(&blob.id);
        let earlier = self.blobs.insert((position.unwrap_or(0), blob.id.clone()), blob);
        self.matches += u64::from(earlier.is_none());
        if self.blobs.len() > self.limit {
            self.blobs.pop_first();
        }
    }
}

/// It blocks, until it is done or `unwanted`.
pub(crate) fn find(
    Parts { log, parked, forwarder, .. }: &Parts,
    query: &Query,
    unwanted: &CancellationToken,
) -> io::Result<FoundReport> {
    // A blob is parked before its lane's cursor passes it. So the cursors are read first, and a
    // parked blob never seems delivered.
    let status = log.status();
    let beyond_cursor = |lane: &LaneStatus| {
        forwarder.control(lane.lane).map(|it| it.delivered_beyond_cursor()).unwrap_or_default()
    };
    let lanes = Vec::from_iter(status.lanes.iter().map(|lane| (lane, beyond_cursor(lane))));
    let fates = parked.fates()?;

    let newest = Mutex::new(Newest { blobs: BTreeMap::new(), matches: 0, limit: query.limit });
    let scanned = scan(log, &status, log.history(), unwanted, |(), mut seen| {
        let Some(id) = query.wants(&seen.envelope).then(|| seen.id()) else { return Ok(()) };
        let lane = lanes.iter().enumerate().find(|(_, (lane, _))| lane.lane == seen.past.lane());
        if let Some((number, (lane, delivered))) = lane
            && query.id.as_ref().is_none_or(|wanted| *wanted == id)
            && let Some(state) = state_of(&mut seen, &id, (number, lane), delivered, &fates)?
        {
            let blob =
                BlobReport::new(id, &seen.envelope, seen.past.payload_len(), &lane.name, state);
            lock(&newest).add(blob);
        }
        Ok(())
    })?;

    let newest = &mut *lock(&newest);
    for id in fates.parked.iter().filter(|id| query.id.as_ref().is_none_or(|it| it == *id)) {
        // One whose file has just gone, or is damaged, is for `pmgate parked list` to explain.
        let Ok((metadata, len)) = parked.metadata(id) else { continue };
        if let Some(envelope) =
            Envelope::decode(&metadata.envelope).ok().filter(|it| query.wants(it))
        {
            newest.add(BlobReport::new(id.clone(), &envelope, len, &metadata.lane, "parked"));
        }
    }
    Ok(FoundReport {
        blobs: std::mem::take(&mut newest.blobs).into_values().collect(),
        matches: newest.matches,
        reaches_back_to: scanned.reaches_back_to,
    })
}

/// `None` if a later record or a parked file stands for the blob, or the ring has just lost it.
fn state_of(
    seen: &mut Seen<'_, '_>,
    id: &str,
    (number, lane): (usize, &LaneStatus),
    beyond_cursor: &Delivered,
    fates: &Fates,
) -> io::Result<Option<&'static str>> {
    let position = seen.past.id().position();
    let vehicle = hash_of(seen.envelope.vehicle.as_bytes());
    Ok(match fates.of(id, position) {
        Some(Fate::Parked | Fate::Replayed) => None,
        Some(fate) => Some(fate.name()),
        None if fates.is_given_up(number, seen.past.ordinal()) => Some(Fate::Damaged.name()),
        // Reading payloads is slow, so it is done only where one may be damaged.
        None if lane.damaged_records > 0 && seen.history.payload()?.is_none() => {
            seen.history.still_has(seen.past).then_some(Fate::Damaged.name())
        }
        None if position < lane.cursor || beyond_cursor.has(vehicle, position.get()) => {
            Some("delivered")
        }
        None => Some("waiting"),
    })
}
