//! The promises, checked against what the brokers have stored.

use std::collections::BTreeMap;

use super::brokers::BATCH_LIMIT;
use super::log::Stored;
use super::record::{Record, Staged};

/// What is known about one lane's blobs, by their ordinals.
#[derive(Default)]
pub(super) struct Checker {
    is_exactly_once: bool,
    copies: BTreeMap<usize, usize>,
    /// The last blob of each vehicle to have its first copy.
    latest: BTreeMap<u32, usize>,
    /// The blobs that the gateway knows to be in Kafka, with whether a crash would make it forget.
    known: BTreeMap<usize, bool>,
    checked_until: usize,
}

pub(super) type Verdict = Result<(), String>;

fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Verdict {
    holds.then_some(()).ok_or_else(otherwise)
}

fn is_refused(record: &Record, stored: &Stored) -> bool {
    record.is_invalid
        || record.staged == Staged::Lost
        || (record.size > BATCH_LIMIT && stored.store.is_none())
}

impl Checker {
    pub(super) fn new(is_exactly_once: bool) -> Self {
        Self { is_exactly_once, ..Self::default() }
    }

    /// A consumer can read a copy of `record`.
    pub(super) fn note_copy(&mut self, record: &Record, stored: &Stored) -> Verdict {
        let Record { ordinal, vehicle, .. } = *record;
        let has_object =
            stored.store.as_ref().is_some_and(|store| store.objects.contains(&ordinal));
        let needs_object = record.is_reference || record.staged != Staged::No;
        ensure(has_object || !needs_object, || format!("blob {ordinal} came before its object"))?;
        let copies = self.copies.entry(ordinal).or_default();
        *copies += 1;
        if *copies > 1 {
            return ensure(!self.is_exactly_once, || format!("blob {ordinal} came twice"));
        }
        let from = self.latest.insert(vehicle, ordinal).map_or(0, |before| before + 1);
        let skipped = stored.records.get(from..ordinal).unwrap_or_default();
        let skipped = skipped.iter().find(|it| it.vehicle == vehicle && !is_refused(it, stored));
        ensure(skipped.is_none(), || format!("blob {ordinal} overtook {skipped:?}"))
    }

    /// The lane has announced the blob as delivered.
    pub(super) fn note_delivery(&mut self, ordinal: usize) -> Verdict {
        self.known.insert(ordinal, true);
        ensure(self.copies.contains_key(&ordinal), || {
            format!("blob {ordinal} was announced, and is lost")
        })
    }

    /// The bound on repeats: only what was in flight goes again, or what a crash has made unknown.
    pub(super) fn note_sending(&self, ordinal: usize) -> Verdict {
        ensure(!self.known.contains_key(&ordinal), || {
            format!("blob {ordinal} was confirmed, and went again")
        })
    }

    pub(super) fn note_saved_progress(&mut self) {
        self.known.values_mut().for_each(|is_volatile| *is_volatile = false);
    }

    pub(super) fn note_restart(&mut self, stored: &Stored, has_hints: bool) {
        self.known.retain(|&ordinal, &mut is_volatile| {
            self.is_exactly_once || ordinal < stored.cursor || (has_hints && !is_volatile)
        });
    }

    /// The log may forget all that is before the cursor.
    pub(super) fn check_cursor(&mut self, stored: &Stored) -> Verdict {
        let unchecked = stored.records.get(self.checked_until..stored.cursor).unwrap_or_default();
        self.checked_until = self.checked_until.max(stored.cursor);
        unchecked.iter().try_for_each(|record| {
            let is_parked = stored.parked.contains(&record.ordinal);
            ensure(!is_parked || is_refused(record, stored), || {
                format!("{record:?} was parked for no fault")
            })?;
            ensure(is_parked || self.copies.contains_key(&record.ordinal), || {
                format!("{record:?} is lost")
            })
        })
    }
}
