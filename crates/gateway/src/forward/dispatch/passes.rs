//! Which pass over the log reads each partition's records.
//!
//! One pass serves all partitions until one of them cannot keep up. That one is left behind: its
//! waiting blobs go back to the log, and a pass of its own reads them when it can send again. So a
//! stuck partition costs no memory, however large its backlog.
//!
//! Invariant: every record of a partition that is before its pass, or before `read_until`, is
//! confirmed, parked, held by the dispatcher or in `left`.

use std::collections::BTreeMap;

use super::delivered::Frontier;
use super::ports::Position;
use super::rules::Rule;

pub(super) struct Passes<Branch> {
    passes: BTreeMap<Branch, Pass>,
    partitions: Vec<Reading<Branch>>,
    /// Records that were given back to the log, each with its partition.
    left: BTreeMap<Position, usize>,
}

#[derive(Default)]
struct Pass {
    next: Position,
    /// When the record at which it stands was accepted.
    accepted: u64,
}

#[derive(Clone)]
struct Reading<Branch> {
    branch: Branch,
    /// How far earlier passes had read for the partition.
    read_until: Position,
}

impl<Branch: Copy + Ord + Default> Passes<Branch> {
    pub(super) fn new(partitions: usize) -> Self {
        let branch = Branch::default();
        Self {
            passes: BTreeMap::from([(branch, Pass::default())]),
            partitions: vec![Reading { branch, read_until: 0 }; partitions],
            left: BTreeMap::new(),
        }
    }

    pub(super) fn branches(&self) -> Vec<Branch> {
        self.passes.keys().copied().collect()
    }

    pub(super) fn count(&self) -> usize {
        self.passes.len()
    }

    pub(super) fn partitions_of(&self, branch: Branch) -> impl Iterator<Item = usize> {
        (0..self.partitions.len()).filter(move |&number| self.partitions[number].branch == branch)
    }

    /// No pass reads a record before this one.
    pub(super) fn rearmost(&self) -> Position {
        self.passes.values().map(|pass| pass.next).min().unwrap_or(0)
    }

    /// When the oldest record that was left behind may have been accepted.
    pub(super) fn oldest_left(&self) -> Option<u64> {
        self.passes.values().map(|pass| pass.accepted).min().filter(|_| self.count() > 1)
    }

    /// Notes that `branch` has read a record, and returns whether the record is that pass's to send.
    pub(super) fn claim(
        &mut self,
        branch: Branch,
        partition: usize,
        position: Position,
        accepted: u64,
    ) -> bool {
        self.passes.insert(branch, Pass { next: position + 1, accepted });
        let reading = &self.partitions[partition];
        reading.branch == branch
            && (self.left.remove(&position).is_some() || position >= reading.read_until)
    }

    /// The pass has gone on to `position`, over records that were on loan.
    pub(super) fn advance(&mut self, branch: Branch, position: Position) {
        self.passes.entry(branch).and_modify(|pass| pass.next = pass.next.max(position));
    }

    pub(super) fn has_passed(&self, partition: usize, position: Position) -> bool {
        self.passes[&self.partitions[partition].branch].next > position
    }

    /// Adds a pass that stands at the record at `position`.
    pub(super) fn add(&mut self, branch: Branch, position: Position, accepted: u64) {
        self.passes.insert(branch, Pass { next: position, accepted });
    }

    pub(super) fn leave(&mut self, partition: usize, position: Position) {
        if Rule::LeftBlobsAreReadAgain.holds() {
            self.left.insert(position, partition);
        }
    }

    /// `branch` must not have passed a record that the partition still needs.
    pub(super) fn hand_over(&mut self, partition: usize, branch: Branch) {
        let read_until = self.read_until(partition);
        self.partitions[partition] = Reading { branch, read_until };
    }

    /// Hands all partitions of `from` to `into`.
    pub(super) fn merge(&mut self, from: Branch, into: Branch) {
        for partition in Vec::from_iter(self.partitions_of(from)) {
            self.hand_over(partition, into);
        }
    }

    pub(super) fn rearmost_of(&self, branches: &[Branch]) -> Option<Branch> {
        branches.iter().copied().min_by_key(|branch| self.passes[branch].next)
    }

    /// Removes the passes that serve no partition, and returns their branches.
    pub(super) fn remove_unused(&mut self) -> Vec<Branch> {
        let mut unused = self.branches();
        unused.retain(|&branch| self.partitions_of(branch).next().is_none());
        self.passes.retain(|branch, _| !unused.contains(branch));
        // What every pass has gone by without meeting it was damaged.
        self.left = self.left.split_off(&self.rearmost());
        unused
    }

    /// What Kafka has, given the records that the dispatcher holds.
    pub(super) fn frontier(&self, held: impl Iterator<Item = (Position, usize)>) -> Frontier {
        let mut except = self.left.clone();
        except.extend(held.filter(|_| Rule::ProgressExceptsUnconfirmed.holds()));
        let until = (0..self.partitions.len()).map(|partition| self.read_until(partition));
        Frontier { until: until.collect(), except }
    }

    fn read_until(&self, partition: usize) -> Position {
        let Reading { branch, read_until } = self.partitions[partition];
        read_until.max(self.passes[&branch].next)
    }
}
