//! Getting large blobs into the store ahead of their records.
//!
//! A blob that waits for the store stays in its queue, and holds up only its vehicle. An upload goes
//! on while its blob is left behind or the lane rewinds, and its answer is kept until the blob comes again.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::Dispatcher;
use super::ports::{Backlog, Blob, Cluster, Position, Producer, Value};
use super::queue::Load;
use super::refusals::Verdict;

/// A lane's uploads under way, and the memory of those that are made from a copy of the record.
const MOST_UPLOADS: usize = 64;
const MOST_COPIED: usize = 32 << 20;
/// What a lane holds for vehicles that wait for the store.
const MOST_HELD: Load = Load { records: 1 << 15, bytes: 64 << 20 };
/// An upload that takes longer is shown as the lane's limit.
const SLOW: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(super) struct Storing {
    /// Each with its vehicle.
    wanted: BTreeMap<Position, u32>,
    under_way: BTreeMap<Position, Upload>,
    answers: BTreeMap<Position, Value>,
}

struct Upload {
    vehicle: u32,
    copied: usize,
    since: Instant,
}

impl Storing {
    fn is_pending(&self, position: Position) -> bool {
        self.wanted.contains_key(&position) || self.under_way.contains_key(&position)
    }

    fn has_room(&self) -> bool {
        self.under_way.len() < MOST_UPLOADS
            && self.under_way.values().map(|upload| upload.copied).sum::<usize>() < MOST_COPIED
    }

    pub(super) fn is_slow(&self, now: Instant) -> bool {
        self.under_way.values().any(|upload| now - upload.since > SLOW)
    }

    /// The blob has left the lane.
    pub(super) fn forget(&mut self, position: Position) {
        self.answers.remove(&position);
    }

    /// All blobs before `position` have.
    pub(super) fn forget_before(&mut self, position: Position) {
        self.answers = self.answers.split_off(&position);
    }
}

/// About its memory.
fn weight(load: Load) -> usize {
    load.bytes + load.records * (MOST_HELD.bytes / MOST_HELD.records)
}

pub(super) fn is_too_much(held: Load) -> bool {
    held.records >= MOST_HELD.records || held.bytes >= MOST_HELD.bytes
}

impl<B: Backlog, C: Cluster<Producer: Producer<Record = B::Record>>> Dispatcher<'_, B, C> {
    /// For a blob that was just read: sees to its upload if it needs one, or gives it the answer.
    pub(super) fn consider_storing(&mut self, blob: &mut Blob<B::Record>) {
        let tuning = &self.tuning;
        if tuning.has_store
            && matches!(blob.value, Value::Inline)
            && (blob.payload_len > tuning.max_inline
                || self.storing.is_pending(blob.position)
                || self.storing.answers.contains_key(&blob.position)
                || self.refusals.verdict(blob, self.now) == Verdict::Store)
        {
            self.refusals.forget(blob.position);
            blob.set_value(Value::Unstored(blob.payload_len));
        }
        if !blob.is_unstored() {
            return;
        }
        if let Some(answer) = self.storing.answers.get(&blob.position) {
            blob.set_value(answer.clone());
        } else if !self.storing.is_pending(blob.position) {
            self.storing.wanted.insert(blob.position, blob.vehicle);
            self.wake_in(Duration::ZERO);
        }
    }

    /// Sends the partition's first blob, which has turned out too large, by way of the store.
    pub(super) fn store_first(&mut self, number: usize) -> Option<()> {
        let partition = self.partition(number);
        let vehicle = partition.queue.oldest_free_vehicle()?;
        let mut blob = partition.queue.take(vehicle)?;
        // The failure was that blob's own.
        partition.probation = None;
        self.failing = None;
        self.consider_storing(&mut blob);
        self.partition(number).queue.put_back(blob);
        Some(())
    }

    /// Calls `update` on a blob that the lane holds and has not sent, if this is one.
    fn update(
        &mut self,
        vehicle: u32,
        position: Position,
        update: impl FnOnce(&mut B, &mut Blob<B::Record>),
    ) {
        if let Ok(at) = self.unsorted.binary_search_by_key(&position, |blob| blob.position) {
            update(&mut self.backlog, &mut self.unsorted[at]);
        } else if let Some(sorter) = &mut self.sorter {
            let number = vehicle as usize % sorter.partitions.len();
            sorter.partitions[number]
                .queue
                .update(vehicle, position, |blob| update(&mut self.backlog, blob));
        }
    }

    /// Oldest first. One that the lane no longer holds is wanted again when it is read again.
    pub(super) fn start_uploads(&mut self) {
        self.resume_partitions();
        let mailbox = &self.mailbox.clone();
        let since = self.now;
        while !self.storing.wanted.is_empty() && self.storing.has_room() {
            let Some((position, vehicle)) = self.storing.wanted.pop_first() else { break };
            let mut upload = None;
            self.update(vehicle, position, |backlog, blob| {
                if let Value::Unstored(copied) = blob.value {
                    backlog.store(blob, mailbox);
                    upload = Some(Upload { vehicle, copied, since });
                }
            });
            self.storing.under_way.extend(upload.map(|upload| (position, upload)));
        }
    }

    pub(super) fn take_stored(&mut self, position: Position, value: Value) {
        let Some(Upload { vehicle, .. }) = self.storing.under_way.remove(&position) else { return };
        self.update(vehicle, position, |_, blob| blob.set_value(value.clone()));
        self.storing.answers.insert(position, value);
    }

    /// If held vehicles keep the lane from reading on, has the partition with the most of them left
    /// behind like any that is stuck.
    pub(super) fn mark_hog_of_store(&mut self) {
        let held = self.sorter().held();
        let is_short_of_memory = !self.backlog.has_room() && weight(held) >= MOST_HELD.bytes / 8;
        if !is_too_much(held) && !is_short_of_memory {
            return;
        }
        // So that an upload of its own is under way, or there is no room for one.
        self.start_uploads();
        let partitions = self.sorter.iter_mut().flat_map(|sorter| &mut sorter.partitions);
        if let Some(hog) = partitions.max_by_key(|it| weight(it.queue.held_load())) {
            hog.awaits_store = true;
        }
    }

    /// A partition that was left behind is read again once it has no upload to wait for.
    fn resume_partitions(&mut self) {
        let Some(sorter) = &mut self.sorter else { return };
        let count = sorter.partitions.len();
        for (number, partition) in sorter.partitions.iter_mut().enumerate() {
            let is_its_own = |upload: &Upload| upload.vehicle as usize % count == number;
            partition.awaits_store = partition.awaits_store
                && (!self.storing.has_room() || self.storing.under_way.values().any(is_its_own));
        }
    }

    /// A transaction takes an unbroken sequence of records, so one that waits holds up all.
    pub(super) fn transactions_await_store(&self) -> bool {
        self.transactions.is_some()
            && self.unsorted.front().is_some_and(|blob| self.storing.is_pending(blob.position))
    }
}
