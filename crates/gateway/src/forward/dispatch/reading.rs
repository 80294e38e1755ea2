//! How far a dispatcher reads ahead: until its links are full, and no further than batches gain from.

use std::collections::BTreeSet;
use std::time::Duration;

use super::ports::{Backlog, Blob, BrokerId, Cluster, Producer, Read, Trouble};
use super::refusals::Verdict;
use super::rules::Rule;
use super::sending::SendMode;
use super::storing::is_too_much;
use super::turn::Turn;
use super::{Delivered, Dispatcher, Notice};

/// What a pass may hold beyond what is in flight, however many partitions it serves.
const READ_AHEAD: usize = 32 << 20;
const MOST_WAITING_RECORDS: usize = 1 << 16;
/// After this much, a step ends so that reports are heard. Each record counts for some more.
const STEP_BYTES: usize = 4 << 20;
const RECORD_COST: usize = 512;
/// How far transactions look ahead for the next large blobs.
const MOST_UNSORTED: usize = 4096;
/// A partition that is slow but not stuck is left behind once it has held the others up this long,
/// and only while there are few passes, since each reads the backlog again.
const HOG_TIME: Duration = Duration::from_secs(1);
const PASSES_FOR_HOGS: usize = 4;

/// Why a pass reads no further.
#[derive(PartialEq, Eq)]
enum Halt {
    /// None of its partitions could send more.
    LinksFull,
    /// It holds as much as it may.
    BufferFull,
    End,
    /// It cannot read on, or the transaction takes no more.
    Blocked,
    /// It goes on in the next step.
    Later,
}

impl<B: Backlog, C: Cluster<Producer: Producer<Record = B::Record>>> Dispatcher<'_, B, C> {
    /// Gives the backlog its age while nothing can be sent.
    pub(super) fn look_at_oldest(&mut self) {
        match self.backlog.read(B::Branch::default(), self.now) {
            Read::Blob(blob) => {
                self.unsorted.push_back(blob);
                self.watched_at = None;
            }
            Read::Failed(trouble) => self.note_unreadable(trouble),
            Read::End | Read::Awaited => {}
            Read::Later => self.wake_in(Duration::ZERO),
        }
    }

    pub(super) fn read_and_send(&mut self, is_paused: bool) {
        let mut turn = self.begin_turn();
        match &mut self.transactions {
            // What the transaction has taken must still go.
            Some(transactions) if is_paused => transactions.seal(),
            None if is_paused => return self.make_room_for_other_lanes(&turn, true),
            _ => {}
        }
        if !is_paused {
            self.start_uploads();
        }
        let all = 0..self.sorter().partitions.len();
        self.sweep(&mut turn, all, SendMode::Full);

        let mut branches = self.sorter().passes.branches();
        // Each pass is first in turn, since the first takes the room that the links have.
        let first = self.steps % branches.len();
        branches.rotate_left(first);
        let mut ended = Vec::new();
        let mut at_buffer_limit = Vec::new();
        for branch in branches {
            let numbers = Vec::from_iter(self.sorter().passes.partitions_of(branch));
            let halt =
                if is_paused { Halt::Blocked } else { self.read(&mut turn, branch, &numbers) };
            if !matches!(halt, Halt::LinksFull | Halt::Later) {
                self.sweep(&mut turn, numbers.iter().copied(), SendMode::Any);
            }
            match halt {
                Halt::End => ended.push(branch),
                Halt::BufferFull => at_buffer_limit = numbers,
                Halt::Later => self.wake_in(Duration::ZERO),
                Halt::LinksFull | Halt::Blocked => {}
            }
        }
        if !turn.is_paced {
            self.egress.pacer.leave(&self.share);
        }
        if self.transactions.is_some() {
            if !is_paused {
                self.read_ahead_for_store();
            }
            return self.advance_transaction(!ended.is_empty());
        }
        if let (Some(sorter), [first, _, ..]) = (&mut self.sorter, &ended[..]) {
            // The one that met the end first has passed nothing that came since.
            sorter.merge_passes(&mut self.backlog, &ended, *first);
        }
        self.mark_hog_of_store();
        self.unblock_pass(&turn, &at_buffer_limit);
        self.make_room_for_other_lanes(&turn, false);
        self.delivered.forget_before(self.sorter().passes.rearmost());
    }

    /// Reads for the partitions `numbers`, and sends each batch as soon as it is full.
    fn read(&mut self, turn: &mut Turn, branch: B::Branch, numbers: &[usize]) -> Halt {
        let sorter = self.sorter();
        let live = numbers.iter().map(|&number| &sorter.partitions[number]);
        let live = live.filter(|partition| !turn.must_wait(partition, self.now));
        let leaders =
            BTreeSet::<BrokerId>::from_iter(live.filter_map(|partition| partition.leader));
        let partitions = sorter.partitions.len();
        let batch_size = self.batch_size();
        let mut waiting = sorter.waiting(numbers);
        let mut held = sorter.held();
        let mut work = 0;
        let halt = loop {
            let for_batches =
                (numbers.len() * batch_size).min(READ_AHEAD.max(3 * self.in_flight_bytes));
            let most_bytes = for_batches + 2 * batch_size + self.in_flight_bytes;
            if self
                .transactions
                .as_mut()
                .is_some_and(|it| !it.has_room(partitions, turn.delay, self.now))
                || self.transactions_await_store()
            {
                break Halt::Blocked;
            } else if turn.is_over() || leaders.is_subset(&turn.full_links) {
                break Halt::LinksFull;
            } else if work > STEP_BYTES {
                break Halt::Later;
            } else if waiting.bytes >= most_bytes
                || waiting.records >= MOST_WAITING_RECORDS
                || is_too_much(held)
                || (self.unsorted.is_empty() && !self.backlog.has_room())
            {
                break Halt::BufferFull;
            }
            let blob = match self
                .unsorted
                .pop_front()
                .map_or_else(|| self.backlog.read(branch, self.now), Read::Blob)
            {
                Read::Blob(blob) => blob,
                Read::End => break Halt::End,
                Read::Later => break Halt::Later,
                Read::Awaited => break Halt::Blocked,
                Read::Failed(trouble) => {
                    self.note_unreadable(trouble);
                    break Halt::Blocked;
                }
            };
            work += blob.size + RECORD_COST;
            let number = blob.vehicle as usize % partitions;
            let loads = |lane: &Self| {
                let queue = &lane.sorter().partitions[number].queue;
                (queue.ready_load(), queue.held_load())
            };
            let before = loads(self);
            if self.sort(turn, branch, blob).is_some() {
                self.send_batches(turn, number, SendMode::Full);
                let after = loads(self);
                waiting = waiting + after.0 - before.0;
                held = held + after.1 - before.1;
            }
        };
        if let (Some(sorter), None) = (&mut self.sorter, self.unsorted.front()) {
            sorter.passes.advance(branch, self.backlog.position_of(branch));
        }
        halt
    }

    /// Finds the next large blobs while transactions wait for one, so that their uploads overlap.
    fn read_ahead_for_store(&mut self) {
        if !self.transactions_await_store() {
            return;
        }
        let before: usize = self.unsorted.iter().map(|blob| blob.size).sum();
        let mut work = 0;
        while before + work < READ_AHEAD
            && self.unsorted.len() < MOST_UNSORTED
            && self.backlog.has_room()
        {
            match self.backlog.read(B::Branch::default(), self.now) {
                Read::Blob(mut blob) => {
                    if !self.delivered.has(blob.vehicle, blob.position) {
                        self.consider_storing(&mut blob);
                    }
                    work += blob.size + RECORD_COST;
                    self.unsorted.push_back(blob);
                }
                Read::End | Read::Awaited => return,
                Read::Later => return self.wake_in(Duration::ZERO),
                Read::Failed(trouble) => return self.note_unreadable(trouble),
            }
            if work > STEP_BYTES {
                return self.wake_in(Duration::ZERO);
            }
        }
    }

    pub(super) fn note_unreadable(&mut self, trouble: Trouble) {
        self.is_unreadable = true;
        self.output.notices.push(Notice::Trouble(trouble));
    }

    /// Queues a blob that was just read, and returns its partition, unless it is not to be sent.
    fn sort(
        &mut self,
        turn: &mut Turn,
        branch: B::Branch,
        mut blob: Blob<B::Record>,
    ) -> Option<usize> {
        let sorter = self.sorter.as_mut()?;
        let exception = self.backlog.exception(&blob);
        let delivered = if exception.is_some() { &Delivered::default() } else { &self.delivered };
        let Some(number) = sorter.claim(branch, &blob, delivered) else {
            self.backlog.release(blob);
            return None;
        };
        self.consider_storing(&mut blob);
        if let Some(transactions) = &mut self.transactions {
            let is_open = transactions.open_since().is_some();
            // An upload could outlast the transaction's timeout.
            if blob.is_unstored() && Rule::ObjectBeforeRecord.holds() {
                transactions.seal();
                self.unsorted.push_front(blob);
                return None;
            }
            // Parking counts at once, so it cannot be part of a transaction.
            let verdict = match (self.refusals.verdict(&blob, self.now), exception) {
                (Verdict::Send | Verdict::SendAlone | Verdict::Store, Some(reason)) => {
                    Verdict::Park(reason.into())
                }
                (verdict, _) => verdict,
            };
            if let Verdict::Park(refusal) = verdict {
                if is_open {
                    transactions.seal();
                    self.unsorted.push_front(blob);
                } else if let Err(blob) = self.park(turn, blob, &refusal) {
                    self.unsorted.push_front(blob);
                }
                return None;
            }
            // A blob that waited for the pace within a transaction could outlast its timeout.
            if !self.pay(turn, blob.payload_len as u64) {
                self.unsorted.push_front(blob);
                return None;
            }
            self.transactions.as_mut()?.add(self.backlog.bookmark(&blob), blob.size, self.now);
            if !is_open {
                self.set_frozen(true);
            }
        }
        self.sorter.as_mut()?.partitions[number].queue.push(blob);
        Some(number)
    }

    fn advance_transaction(&mut self, is_at_end: bool) {
        let has_waiting = self.sorter().has_waiting();
        let has_flights = self.in_flight_bytes > 0;
        let Some(transactions) = &mut self.transactions else { return };
        if (is_at_end || self.is_unreadable) && !has_waiting {
            transactions.note_dry(has_flights, self.now);
        }
        let is_whole = !has_flights && (!has_waiting || !Rule::CommitWaitsForAll.holds());
        if transactions.is_sealed() && is_whole {
            transactions.commit(&self.mailbox, self.now);
        }
    }

    /// Leaves behind what keeps the pass that serves `at_buffer_limit` from reading on.
    fn unblock_pass(&mut self, turn: &Turn, at_buffer_limit: &[usize]) {
        let hog_before = self.hog.take();
        if at_buffer_limit.is_empty() || self.leave_stuck_behind(turn, false) {
            return;
        }
        let Some(sorter) = &mut self.sorter else { return };
        let share = sorter.waiting(at_buffer_limit).bytes / 2;
        let hog = at_buffer_limit
            .iter()
            .find(|&&it| sorter.partitions[it].queue.ready_load().bytes > share);
        let has_room = |number: &usize| {
            let leader = sorter.partitions[*number].leader;
            Some(number) != hog && leader.is_some_and(|leader| !turn.full_links.contains(&leader))
        };
        let Some(&hog) = hog.filter(|_| !turn.is_paced && at_buffer_limit.iter().any(has_room))
        else {
            return;
        };
        let since = hog_before.filter(|&(before, _)| before == hog).map_or(self.now, |(_, at)| at);
        if self.now - since < HOG_TIME || sorter.passes.count() >= PASSES_FOR_HOGS {
            self.hog = Some((hog, since));
        } else {
            sorter.leave_behind(&mut self.backlog, &[hog]);
            self.wake_in(Duration::ZERO);
        }
    }

    fn make_room_for_other_lanes(&mut self, turn: &Turn, is_paused: bool) {
        if !self.backlog.has_room() {
            self.leave_stuck_behind(turn, is_paused);
        }
    }

    /// Returns whether that has freed anything.
    fn leave_stuck_behind(&mut self, turn: &Turn, are_all_stuck: bool) -> bool {
        let Some(sorter) = &mut self.sorter else { return false };
        let mut stuck = Vec::from_iter(0..sorter.partitions.len());
        stuck.retain(|&it| are_all_stuck || turn.must_wait(&sorter.partitions[it], self.now));
        let has_freed = sorter.leave_behind(&mut self.backlog, &stuck);
        if has_freed {
            sorter.merge_passes_within(&mut self.backlog, &stuck);
            self.wake_in(Duration::ZERO);
        }
        has_freed
    }
}
