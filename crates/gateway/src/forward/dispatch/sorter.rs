//! Sorts the records that the passes read into their partitions, and leaves behind the partitions
//! that cannot keep up.

use std::time::Instant;

use super::delivered::{Delivered, Frontier};
use super::partition::Partition;
use super::passes::Passes;
use super::ports::{Backlog, Blob, BrokerId};
use super::queue::Load;

pub(super) struct Sorter<B: Backlog> {
    pub partitions: Vec<Partition<B::Record>>,
    pub passes: Passes<B::Branch>,
}

impl<B: Backlog> Sorter<B> {
    pub(super) fn new(leaders: &[Option<BrokerId>]) -> Self {
        let partitions = leaders.iter().map(|&leader| Partition::new(leader)).collect();
        Self { partitions, passes: Passes::new(leaders.len()) }
    }

    /// The partition of a blob that `branch` has read. `None` if the blob is another pass's to
    /// send, or Kafka has it.
    pub(super) fn claim(
        &mut self,
        branch: B::Branch,
        blob: &Blob<B::Record>,
        delivered: &Delivered,
    ) -> Option<usize> {
        let number = blob.vehicle as usize % self.partitions.len();
        let is_ours = self.passes.claim(branch, number, blob.position, blob.accepted);
        (is_ours && !delivered.has(blob.vehicle, blob.position)).then_some(number)
    }

    /// Without what waits for the store.
    pub(super) fn waiting(&self, numbers: &[usize]) -> Load {
        numbers
            .iter()
            .fold(Load::default(), |sum, &it| sum + self.partitions[it].queue.ready_load())
    }

    /// What waits for the store, or behind a blob that does.
    pub(super) fn held(&self) -> Load {
        self.partitions.iter().fold(Load::default(), |sum, it| sum + it.queue.held_load())
    }

    pub(super) fn has_waiting(&self) -> bool {
        self.partitions.iter().any(|partition| partition.queue.load().records > 0)
    }

    /// When the oldest unconfirmed blob that was read was accepted.
    pub(super) fn oldest(&self) -> Option<u64> {
        let firsts = self.partitions.iter().flat_map(|partition| {
            let free = partition.queue.oldest_free_vehicle();
            let waiting = free.and_then(|vehicle| partition.queue.first_of(vehicle));
            let in_flight = partition.flights.iter().filter_map(|flight| flight.blobs.first());
            in_flight.chain(waiting).chain(partition.queue.oldest_held())
        });
        firsts.map(|blob| blob.accepted).chain(self.passes.oldest_left()).min()
    }

    /// The partitions with a blob that waits, the one that has waited longest first.
    pub(super) fn by_age(&self, numbers: impl Iterator<Item = usize>, now: Instant) -> Vec<usize> {
        let waiting = numbers.filter(|&number| self.partitions[number].queue.load().records > 0);
        let mut waiting = Vec::from_iter(waiting);
        waiting.sort_by_cached_key(|&number| {
            self.partitions[number].queue.available(&[]).map_or(now, |(_, since)| since)
        });
        waiting
    }

    /// Gives the waiting blobs of these partitions back to the log, and the partitions a pass that
    /// will read them again. Returns whether there were any.
    pub(super) fn leave_behind(&mut self, backlog: &mut B, numbers: &[usize]) -> bool {
        let mut blobs = Vec::new();
        for &number in numbers {
            let waiting = self.partitions[number].queue.drain();
            waiting.iter().for_each(|blob| self.passes.leave(number, blob.position));
            blobs.extend(waiting);
        }
        let Some(oldest) = blobs.iter().min_by_key(|blob| blob.position) else { return false };
        // Before the blobs are released, so that the branch holds the cursor in their place.
        let branch = backlog.branch_at(oldest);
        self.passes.add(branch, oldest.position, oldest.accepted);
        for &number in numbers {
            if self.passes.has_passed(number, oldest.position) {
                self.passes.hand_over(number, branch);
            }
        }
        blobs.into_iter().for_each(|blob| backlog.release(blob));
        self.end_unused_passes(backlog);
        true
    }

    /// Makes one pass of all those that serve only partitions in `numbers`, which is sorted.
    pub(super) fn merge_passes_within(&mut self, backlog: &mut B, numbers: &[usize]) {
        let mut branches = self.passes.branches();
        branches.retain(|&branch| {
            self.passes.partitions_of(branch).all(|number| numbers.binary_search(&number).is_ok())
        });
        if let Some(rearmost) = self.passes.rearmost_of(&branches) {
            self.merge_passes(backlog, &branches, rearmost);
        }
    }

    /// `into` must not have passed a record that one of the others has yet to read.
    pub(super) fn merge_passes(
        &mut self,
        backlog: &mut B,
        branches: &[B::Branch],
        into: B::Branch,
    ) {
        branches.iter().for_each(|&branch| self.passes.merge(branch, into));
        self.end_unused_passes(backlog);
    }

    pub(super) fn frontier(&self) -> Frontier {
        let held = self.partitions.iter().enumerate().flat_map(|(number, partition)| {
            partition.held().map(move |blob| (blob.position, number))
        });
        self.passes.frontier(held)
    }

    fn end_unused_passes(&mut self, backlog: &mut B) {
        self.passes.remove_unused().into_iter().for_each(|branch| backlog.end_branch(branch));
    }
}
