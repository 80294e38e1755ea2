//! When a partition's blobs make a batch, and handing that to a producer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::backoff::Backoff;
use super::partition::{Flight, Shape};
use super::pool::{Request, Wait};
use super::ports::{Backlog, Batch, Blob, BrokerId, Cluster, Producer, ProducerId, Role};
use super::queue::Load;
use super::refusals::Verdict;
use super::rules::Rule;
use super::timestamps::{TOO_OLD, Timestamps};
use super::turn::Turn;
use super::{Dispatcher, Notice, transactions};
use crate::util::lock;

/// What a request holds besides its records.
const REQUEST_OVERHEAD: usize = 1024;
/// Under a pace a batch holds only this much time's worth, so that the brokers get an even flow.
const PACED_BATCH: Duration = Duration::from_millis(20);
/// And it waits only this long to be filled, or the cursor would move in jerks.
const PACED_FILL_ROUND_TRIPS: u32 = 10;
/// While the log has more, a batch waits this long to be filled.
const LONGEST_FILL: Duration = Duration::from_secs(1);
/// Behind a batch in flight, a few blobs wait for more for a part of a round trip, or this long.
const SHORTEST_FILL: Duration = Duration::from_millis(5);
/// A blob that has waited longer than this has its checksum checked again before it is sent.
const STALE: Duration = Duration::from_secs(2);
const WARNING_INTERVAL: Duration = Duration::from_secs(600);

/// Which batches go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SendMode {
    /// More blobs may come from the log, so only full ones.
    Full,
    Any,
}

/// Another blob of the usual size would not fit.
fn is_full(load: Load, limit: Load) -> bool {
    load.records >= limit.records || load.bytes + load.bytes / load.records > limit.bytes
}

impl<B: Backlog, C: Cluster<Producer: Producer<Record = B::Record>>> Dispatcher<'_, B, C> {
    pub(super) fn sweep(
        &mut self,
        turn: &mut Turn,
        numbers: impl Iterator<Item = usize>,
        mode: SendMode,
    ) {
        for number in self.sorter().by_age(numbers, self.now) {
            self.send_batches(turn, number, mode);
        }
    }

    pub(super) fn send_batches(&mut self, turn: &mut Turn, number: usize, mode: SendMode) {
        while !turn.is_over() && self.send_batch(turn, number, mode).is_some() {}
    }

    /// `None` if the partition can send nothing now.
    fn send_batch(&mut self, turn: &mut Turn, number: usize, mode: SendMode) -> Option<()> {
        let now = self.now;
        let probation = self.partition(number).probation;
        let leader = self.partition(number).leader.filter(|it| !turn.full_links.contains(it))?;
        if self.partition(number).is_stuck(now) || self.failing.is_some_and(|it| !it.is_over(now)) {
            self.wake_after(probation);
            self.wake_after(self.failing);
            turn.full_links.extend(self.failing.filter(|it| !it.is_over(now)).map(|_| leader));
            return None;
        }
        let is_suspect = match self.verdict_on_first(number) {
            Verdict::Park(refusal) => return self.park_first(turn, number, &refusal),
            Verdict::Store => return self.store_first(number),
            verdict => verdict == Verdict::SendAlone,
        };
        let is_on_trial = is_suspect || probation.is_some() || self.failing.is_some();
        let limit = self.fill_limit(turn, is_on_trial || turn.links[&leader].is_silent);

        let partition = &self.sorter().partitions[number];
        let fill_time = match mode {
            SendMode::Full if turn.pace.is_some() => {
                (turn.delay * PACED_FILL_ROUND_TRIPS).clamp(PACED_BATCH, LONGEST_FILL)
            }
            // No blob counts before the commit, so none gains from going early.
            SendMode::Full if self.transactions.is_some() => transactions::LONGEST,
            SendMode::Full => LONGEST_FILL,
            SendMode::Any if partition.flights.is_empty() => Duration::ZERO,
            SendMode::Any => (turn.delay / 4).max(SHORTEST_FILL),
        };
        let due_at = |busy: &[u32]| {
            let (load, since) = partition.queue.available(busy)?;
            Some(if is_full(load, limit) { now } else { since + fill_time })
        };
        let is_due = |busy: &[u32]| due_at(busy).is_some_and(|at| at <= now);
        let request_limit = Load { records: limit.records, bytes: self.request_size() };
        // Behind a short batch only a short one fits, and so on for ever, unless one waits.
        let is_cut_short = |shape: &Shape| {
            let available = partition.queue.available(&shape.busy);
            available.filter(|&(load, _)| is_full(load, limit)).is_some_and(|(load, _)| {
                let size = load.bytes / load.records;
                let records = shape.most_records(size, request_limit);
                !is_full(Load { records, bytes: records * size }, limit)
            })
        };
        let shape_for = |producer| {
            let shape = self.shape_for(number, producer, limit.records > 1);
            shape.filter(|shape| !shape.is_behind_another() || !is_cut_short(shape))
        };
        let wants_another = is_due(&[]);
        let followers =
            partition.flights.iter().filter_map(|it| due_at(&shape_for(it.producer)?.busy));
        let soonest = if wants_another { Some(now) } else { followers.chain(due_at(&[])).min() };
        if soonest.is_none_or(|at| at > now) {
            if mode == SendMode::Any {
                self.wait_for_more(number, soonest, limit);
            }
            return None;
        }

        let role = if is_on_trial { Role::Probation } else { Role::Shared };
        let spec = self.transactions.as_ref().and_then(|transactions| transactions.spec().cloned());
        let spec = spec.unwrap_or_else(|| self.spec(role));
        let is_full = partition.queue.available(&[]).is_some_and(|(load, _)| is_full(load, limit));
        let is_full = is_full && limit.records > 1;
        let topic = Arc::clone(&self.topic.name);
        let request = Request {
            topic: &topic,
            lane: self.lane,
            leader,
            spec: &spec,
            pace: turn.pace,
            wants_another,
            is_full,
        };
        let rank = |producer| {
            let shape = shape_for(producer).filter(|shape| is_due(&shape.busy))?;
            Some(if shape.is_behind_another() { 2 } else { u8::from(!shape.is_deep) })
        };
        let chosen = lock(&self.egress.pool).choose(&self.egress.cluster, &request, rank, now);
        let (id, producer) = match chosen {
            Ok(chosen) => chosen,
            Err(wait) => return self.note_wait(turn, leader, wait),
        };
        let shape = shape_for(id)?;
        let blobs = self.gather(number, &shape, limit, request_limit, is_suspect);
        if is_suspect {
            // Nothing may follow it, or the client could join the two.
            self.partition(number).probation.get_or_insert(Backoff::after(None, now));
        }
        self.hand_over(turn, number, &request, (id, producer), blobs)
    }

    fn shape_for(&self, number: usize, producer: ProducerId, may_be_deep: bool) -> Option<Shape> {
        let partition = &self.sorter().partitions[number];
        let can_expire = self.tuning.records_expire && Rule::NoDepthIfRecordsExpire.holds();
        // A gap in a transaction aborts all of it.
        let is_safe =
            self.transactions.is_some() || (partition.is_proven(producer, self.now) && !can_expire);
        let shape = partition.shape_for(producer, may_be_deep && is_safe);
        shape.filter(|it| !it.is_behind_another() || !self.refusals.needs_sole_batches(self.now))
    }

    /// The most bytes that the next batch's producer puts into a request.
    fn request_size(&self) -> usize {
        let spec = self.transactions.as_ref().and_then(|it| it.spec());
        spec.map_or_else(|| self.batch_size(), |spec| spec.batch_size)
    }

    fn fill_limit(&self, turn: &Turn, is_single: bool) -> Load {
        let paced = turn.pace.map(|rate| (rate as f64 * PACED_BATCH.as_secs_f64()) as usize);
        let bytes = self.request_size().saturating_sub(REQUEST_OVERHEAD);
        Load {
            records: if is_single { 1 } else { self.tuning.batch_records },
            bytes: bytes.min(paced.unwrap_or(usize::MAX)),
        }
    }

    /// Nothing is due although the log has no more for now. With no `due_at`, only a report can
    /// change that.
    fn wait_for_more(&mut self, number: usize, due_at: Option<Instant>, limit: Load) {
        let now = self.now;
        let partition = self.partition(number);
        let load = partition.queue.ready_load();
        if load.records > 0 && is_full(load, limit) {
            self.holdups.partition = Some(now);
        }
        if let Some(due_at) = due_at {
            self.wake_in(due_at - now);
        }
    }

    fn note_wait(&mut self, turn: &mut Turn, leader: BrokerId, wait: Wait) -> Option<()> {
        match wait {
            Wait::Partition => {
                self.holdups.partition = Some(self.now);
                return None;
            }
            Wait::Link => self.holdups.link = Some(self.now),
            Wait::Opening(time) => self.wake_in(time),
            Wait::CannotOpen(reason) => self.note_trouble(format!("no producer: {reason}")),
        }
        turn.full_links.insert(leader);
        None
    }

    /// Takes a batch from the queue, a vehicle at a time, so that few vehicles are tied to its producer.
    fn gather(
        &mut self,
        number: usize,
        shape: &Shape,
        mut limit: Load,
        request_limit: Load,
        is_suspect: bool,
    ) -> Vec<Blob<B::Record>> {
        let Some(sorter) = &mut self.sorter else { return Vec::new() };
        let queue = &mut sorter.partitions[number].queue;
        let mut blobs = Vec::new();
        let mut bytes = 0;
        let mut busy = shape.busy.iter().copied();
        'vehicles: while let Some(vehicle) = queue.oldest_free_vehicle().or_else(|| busy.next()) {
            while let Some(first) = queue.first_of(vehicle) {
                if blobs.is_empty() {
                    limit.records = shape.most_records(first.payload_len, request_limit);
                } else if blobs.len() >= limit.records || bytes + first.size > limit.bytes {
                    break 'vehicles;
                }
                match self.refusals.verdict(first, self.now) {
                    Verdict::Send => {}
                    Verdict::SendAlone if is_suspect => {}
                    Verdict::SendAlone | Verdict::Store | Verdict::Park(_) => break 'vehicles,
                }
                let Some(mut blob) = queue.take(vehicle) else { break };
                if self.now - blob.checked_at > STALE {
                    let position = blob.position;
                    let Some(valid) = self.backlog.recheck(blob) else {
                        self.storing.forget(position);
                        queue.land(vehicle);
                        continue 'vehicles;
                    };
                    blob = Blob { checked_at: self.now, ..valid };
                }
                bytes += blob.size;
                blobs.push(blob);
                if !shape.is_deep {
                    break;
                }
            }
        }
        blobs.sort_by_key(|blob| blob.position);
        blobs
    }

    fn hand_over(
        &mut self,
        turn: &mut Turn,
        number: usize,
        request: &Request<'_>,
        (producer_id, producer): (ProducerId, C::Producer),
        mut blobs: Vec<Blob<B::Record>>,
    ) -> Option<()> {
        let now = self.now;
        let unix_now = self.unix_millis;
        let size_of = |blobs: &[Blob<_>]| blobs.iter().map(|blob| blob.size).sum::<usize>();
        let payload_of = |blobs: &[Blob<_>]| blobs.iter().map(|it| it.payload_len as u64).sum();
        let is_paid = self.transactions.is_some();
        let oldest = blobs.first()?.accepted;
        if !is_paid && !self.pay(turn, payload_of(&blobs)) {
            blobs.into_iter().for_each(|blob| self.partition(number).queue.put_back(blob));
            return None;
        }
        if self.timestamps.is_too_old(oldest, unix_now)
            && self.warned_at.is_none_or(|at| now - at > WARNING_INTERVAL)
        {
            self.warned_at = Some(now);
            self.output.notices.push(Notice::Warning(TOO_OLD.to_owned()));
        }

        let timestamps =
            Vec::from_iter(blobs.iter().map(|it| self.timestamps.of(it.accepted, unix_now, now)));
        let id = lock(&self.egress.pool).launch(request, producer_id, size_of(&blobs), now);
        let batch = Batch {
            id,
            topic: &self.topic.name,
            partition: number,
            blobs: &blobs,
            timestamps: &timestamps,
            has_store: self.tuning.has_store,
        };
        let taken = producer.send(batch, &self.mailbox);
        if taken < blobs.len() {
            if !is_paid {
                self.egress.pacer.refund(&mut self.share, payload_of(&blobs[taken..]));
            }
            blobs.drain(taken..).for_each(|blob| self.partition(number).queue.put_back(blob));
            lock(&self.egress.pool).shorten(id, size_of(&blobs), now);
        }
        if taken == 0 {
            // The producer has stopped since it was chosen.
            lock(&self.egress.pool).land(id, false, now);
            self.wake_in(SHORTEST_FILL);
            return None;
        }
        self.in_flight_bytes += size_of(&blobs);
        self.flights.insert(id, number);
        self.partition(number).add_flight(Flight {
            id,
            producer: producer_id,
            blobs,
            sent_at: now,
            is_sole: true,
            is_stamped_now: timestamps.iter().all(|&time| Timestamps::is_present(time, unix_now)),
            is_overdue: false,
        });
        Some(())
    }

    /// Returns whether the pace lets `bytes` go now.
    pub(super) fn pay(&mut self, turn: &mut Turn, bytes: u64) -> bool {
        let Err(wait) = self.egress.pacer.pay(&mut self.share, bytes, self.now) else {
            return true;
        };
        turn.is_paced = true;
        self.holdups.pace = Some(self.now);
        self.wake_in(wait);
        false
    }

    fn verdict_on_first(&mut self, number: usize) -> Verdict {
        let queue = self.sorter.as_ref().map(|sorter| &sorter.partitions[number].queue);
        let first = queue.and_then(|queue| queue.first_of(queue.oldest_free_vehicle()?));
        first.map_or(Verdict::Send, |blob| self.refusals.verdict(blob, self.now))
    }
}
