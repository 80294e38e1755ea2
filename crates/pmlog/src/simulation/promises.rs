//! The model: what the log was given, and what it has said about that.

use std::sync::Arc;

use crate::format::Key;
use crate::{Position, RecordId, Tally};

#[derive(Clone, Default)]
pub(super) struct Promises {
    pub formatted: bool,
    /// Whether a slot may be half written. At any other time, either slot alone must do.
    pub writing_slots: bool,
    /// How many lanes the log has confirmed.
    pub lanes: usize,
    /// In the order of their claims. A record that a recovery did not find is taken out, so that
    /// it counts as invented if it comes back.
    pub records: Vec<Claimed>,
    /// The latest records with keys, kept when they have left `records`.
    pub keyed: Vec<Claimed>,
}

#[derive(Clone)]
pub(super) struct Claimed {
    pub id: RecordId,
    pub lane: usize,
    /// The metadata and then the payload.
    pub content: Arc<[u8]>,
    pub meta_len: usize,
    pub key: Option<Key>,
    pub fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// It may be found or not.
    InFlight,
    /// Its claim was dropped: it is never found, but counts as backlog until it is passed.
    Abandoned,
    /// Acknowledged, shown to a reader, or found by a recovery: it must be found.
    Promised,
    /// It may be found again, if no checkpoint has saved the cursor.
    Released,
    /// Both slots are past it.
    Forgotten,
}

/// What a reader found in one lane.
pub(super) struct FoundLane {
    pub backlog: Tally,
    pub records: Vec<(RecordId, Vec<u8>, usize)>,
}

pub(super) fn was_found(found: &[FoundLane], id: RecordId) -> bool {
    found.iter().any(|lane| lane.records.iter().any(|it| it.0 == id))
}

impl Promises {
    pub(super) fn set_fate(&mut self, id: RecordId, from: Fate, to: Fate) {
        self.all().filter(|it| it.id == id && it.fate == from).for_each(|it| it.fate = to);
    }

    pub(super) fn promise_before(&mut self, end: Position) {
        let durable = self.all().filter(|it| it.fate == Fate::InFlight && it.id.position() < end);
        durable.for_each(|it| it.fate = Fate::Promised);
    }

    fn all(&mut self) -> impl Iterator<Item = &mut Claimed> {
        self.records.iter_mut().chain(&mut self.keyed)
    }

    /// Each lane's unbroken prefix of released records is gone for good.
    pub(super) fn save_cursors(&mut self) {
        for lane in 0..self.lanes {
            let own =
                self.records.iter_mut().filter(|it| it.lane == lane && it.fate != Fate::Abandoned);
            own.take_while(|it| matches!(it.fate, Fate::Released | Fate::Forgotten))
                .for_each(|it| it.fate = Fate::Forgotten);
        }
        self.records.retain(|it| it.fate != Fate::Forgotten);
    }

    /// These released records may be found again, even if they were forgotten.
    pub(super) fn recall(&mut self, records: impl Iterator<Item = Claimed>) {
        for record in records {
            if self.records.iter().all(|it| it.id != record.id) {
                let later = |it: &Claimed| {
                    it.fate != Fate::Abandoned && it.id.position() > record.id.position()
                };
                let at = self.records.iter().position(later).unwrap_or(self.records.len());
                self.records.insert(at, record);
            }
        }
    }

    /// A recovery has finished: what it found is promised, and the rest is gone.
    pub(super) fn adopt(&mut self, found: &[FoundLane]) {
        self.lanes = found.len();
        for record in self.keyed.iter_mut().filter(|it| it.fate == Fate::InFlight) {
            record.fate =
                if was_found(found, record.id) { Fate::Promised } else { Fate::Abandoned };
        }
        self.records.retain(|it| it.fate == Fate::Abandoned || was_found(found, it.id));
        self.records
            .iter_mut()
            .filter(|it| it.fate != Fate::Abandoned)
            .for_each(|it| it.fate = Fate::Promised);
    }

    pub(super) fn verify(&self, found: &[FoundLane]) -> Result<(), String> {
        if found.len() < self.lanes {
            return Err(format!("only {} of {} lanes are left", found.len(), self.lanes));
        }
        let mut unread: Vec<_> = found.iter().map(|lane| &lane.records[..]).collect();
        let mut lane_has_begun = vec![false; found.len()];
        let mut log_has_ended = false;
        for record in self.records.iter().filter(|it| it.fate != Fate::Abandoned) {
            let id = record.id;
            let lane = record.lane;
            let Some((_, content, meta_len)) = unread[lane].first().filter(|it| it.0 == id) else {
                match record.fate {
                    Fate::InFlight => log_has_ended = true,
                    Fate::Released if !lane_has_begun[lane] => {}
                    fate => return Err(format!("{id} is missing, though it was {fate:?}")),
                }
                continue;
            };
            if log_has_ended {
                return Err(format!("{id} was kept beyond a gap"));
            }
            if (&content[..], *meta_len) != (&record.content[..], record.meta_len) {
                return Err(format!("{id} has changed"));
            }
            unread[lane] = &unread[lane][1..];
            lane_has_begun[lane] = true;
        }
        if let Some((id, ..)) = unread.iter().find_map(|left| left.first()) {
            return Err(format!("{id} is invented, out of order, or back after it was gone"));
        }
        found.iter().enumerate().try_for_each(|(lane, found)| self.verify_counts(lane, found))
    }

    fn verify_counts(&self, lane: usize, found: &FoundLane) -> Result<(), String> {
        let add = |tally: Tally, len: usize| tally.with_record(len as u64);
        let least = found.records.iter().map(|it| it.1.len() - it.2).fold(Tally::default(), add);
        let abandoned =
            self.records.iter().filter(|it| it.lane == lane && it.fate == Fate::Abandoned);
        let most = abandoned.map(|it| it.content.len() - it.meta_len).fold(least, add);
        let Tally { records, bytes } = found.backlog;
        if (least.records..=most.records).contains(&records)
            && (least.bytes..=most.bytes).contains(&bytes)
        {
            return Ok(());
        }
        Err(format!("lane {lane} counts {:?}, and holds {least:?}", found.backlog))
    }
}
