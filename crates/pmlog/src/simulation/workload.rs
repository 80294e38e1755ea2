//! A seeded history of one log: process after process, each ended by a kill or a power cut.
//!
//! One thread plays all the log's threads, a call at a time, so that a seed repeats exactly.

use std::collections::HashSet;
use std::sync::Arc;
use std::task::{Poll, Waker};

use fastrand::Rng;

use super::check::{MAX_RECORD, check, plan, verify};
use super::device::{Device, Hardware, INDEX_BLOCKS, SLOTS, Threads};
use super::promises::{Claimed, Fate};
use super::world::{Shared, Site};
use crate::create::write_empty_log;
use crate::format::{Key, LogId, Superblock};
use crate::position::BLOCK;
use crate::ring::{Claim, Group, Reservation, Ring, Shape};
use crate::{Cursor, Lane, Pending, Record, RecordId};

const PROCESSES: usize = 12;
const RING_START: u64 = (SLOTS + INDEX_BLOCKS) * BLOCK;
const SIZES: [u64; 3] = [RING_START + 7 * BLOCK, RING_START + 10 * BLOCK, RING_START + 16 * BLOCK];
const WRITERS: usize = 4;
const LANES: usize = 3;
/// The thread that opens the log, commits groups, writes checkpoints and enters keys.
const KEEPER: Threads = 1 << WRITERS;

/// Whether the readers of a history move their cursors back.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cursors {
    OnlyAdvance,
    MoveBackToo,
}

/// Plays the history of `seed`, and returns the machine at its end or at the first violation.
pub(super) fn play(seed: u64, left_out: Option<Site>, cursors: Cursors) -> Shared {
    let mut random = Rng::with_seed(seed);
    let hardware = [Hardware::CacheLines, Hardware::Eadr, Hardware::Sectors][(seed % 3) as usize];
    let device = Device::new(hardware, SIZES[1] as usize, SIZES[2] as usize, &mut random);
    let machine = Shared::new(device, random.fork(), check);
    machine.lock().left_out = left_out;

    let mut ids = HashSet::new();
    for _ in 0..PROCESSES {
        {
            let mut world = machine.lock();
            // Many processes die young, which is during recovery.
            world.steps_left =
                Some(if random.u8(..3) == 0 { random.u32(..10) } else { random.u32(..400) });
            world.sync_failure_odds = if random.u8(..3) == 0 { 30 } else { 0 };
            world.thread = KEEPER;
            world.promises.writing_slots = true;
        }
        if let Err(violation) = play_process(&machine, &mut random, &mut ids, cursors) {
            machine.lock().violate(violation);
        }
        let world = &mut *machine.lock();
        world.end_process();
        let Some((device, promises)) = world.aftermath.take() else { break };
        world.device = device;
        world.promises = promises;
    }
    machine
}

fn play_process(
    machine: &Shared,
    random: &mut Rng,
    ids: &mut HashSet<RecordId>,
    moves: Cursors,
) -> Result<(), String> {
    if !machine.lock().promises.formatted {
        // A format that was cut off is ordered again, on a device that was wiped meanwhile.
        let mut world = machine.lock();
        world.device.sync();
        world.device.garble(0..SLOTS * BLOCK, random);
        drop(world);
        let superblock = Superblock::new(
            LogId(random.u128(..)),
            random.u128(..),
            random.u32(..),
            BLOCK,
            INDEX_BLOCKS * BLOCK,
            SIZES[1],
        );
        if write_empty_log(machine, &superblock).is_err() {
            return Ok(());
        }
        let mut world = machine.lock();
        world.promises.formatted = true;
        world.step();
    }
    let size = random.choice(SIZES).filter(|_| random.bool());
    let ring = match Ring::open(Box::new(machine.clone()), plan(machine, size, random)) {
        Ok(ring) => Arc::new(ring),
        Err(error) if error.to_string().contains("simulated") => return Ok(()),
        Err(error) => return Err(format!("the log does not open: {error}")),
    };
    let promises = machine.lock().promises.clone();
    let found = verify(&ring, &promises)?;
    {
        let world = &mut *machine.lock();
        world.promises.adopt(&found);
        world.promises.writing_slots = false;
        world.ring = Arc::downgrade(&ring);
    }
    let cursors =
        (0..found.len()).map(|lane| Cursor::new(&ring, Lane(lane as u16)).expect("it is free"));
    let mut process = Process {
        machine,
        ring: &ring,
        reluctance: random.choice([1, 1, 4, 50]).unwrap_or(1),
        random,
        ids,
        claims: Default::default(),
        pending: Vec::new(),
        sealed: None,
        lanes: cursors.map(|cursor| (cursor, Vec::new())).collect(),
        abandons: false,
    };
    process.abandons = process.random.u8(..4) == 0;
    let result = process.play(moves);
    // Before the claims that are still open are dropped, which a dead process would not do.
    match result {
        Ok(()) => machine.lock().end_process(),
        Err(violation) => machine.lock().violate(violation),
    }
    Ok(())
}

/// A record that a writer is about to claim room for.
struct Draft {
    shape: Shape,
    content: Vec<u8>,
    key: Option<Key>,
}

struct Process<'a> {
    machine: &'a Shared,
    ring: &'a Arc<Ring>,
    random: &'a mut Rng,
    ids: &'a mut HashSet<RecordId>,
    /// The batch that each writer has claimed.
    claims: [Vec<(Claim<'a>, Claimed, Option<Reservation<'a>>)>; WRITERS],
    pending: Vec<Pending<'a>>,
    sealed: Option<Group>,
    /// Each lane's cursor and its loans.
    lanes: Vec<(Cursor, Vec<Record>)>,
    /// Readers act on one chance in this many, so that some processes fill the ring.
    reluctance: u8,
    abandons: bool,
}

impl Process<'_> {
    fn play(&mut self, cursors: Cursors) -> Result<(), String> {
        // Some processes only drain, so that the next finds the ring empty and can resize it.
        let only_drains = self.random.u8(..5) == 0;
        while self.machine.lock().steps_left.is_some() {
            self.machine.lock().thread = KEEPER;
            match self.random.u8(..21 + u8::from(cursors == Cursors::MoveBackToo)) {
                _ if self.lanes.is_empty() => self.add_lane(),
                0 if self.lanes.len() < LANES => self.add_lane(),
                1..=2 => self.checkpoint(),
                3..=5 => self.commit_group(),
                6 => self.spill(),
                20 => self.ring.enter_keys(),
                21 if !only_drains && self.random.bool() => {
                    if self.move_back().is_none() {
                        // The model does not follow a cursor whose move a crash may still undo.
                        break;
                    }
                }
                7..=13 if !only_drains => self.write()?,
                _ if only_drains || self.random.u8(..self.reluctance) == 0 => {
                    self.read_or_release()?
                }
                _ => continue,
            }
            self.collect_acknowledgements();
            self.machine.lock().step();
            if self.ring.sequencer.failure().is_some() {
                self.machine.lock().thread = KEEPER;
                match self.random.u8(..15) {
                    0 => break,
                    1..=4 => drop(self.writing_slots(|| self.ring.recover())),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// Runs a call that may write slots. After a failure, one may stay half written.
    fn writing_slots<T, E>(&self, call: impl FnOnce() -> Result<T, E>) -> Option<T> {
        self.machine.lock().promises.writing_slots = true;
        let result = call().ok()?;
        self.machine.lock().promises.writing_slots = false;
        Some(result)
    }

    fn add_lane(&mut self) {
        if let Some(lane) = self.writing_slots(|| self.ring.lane(&self.lanes.len().to_string())) {
            self.lanes.push((Cursor::new(self.ring, lane).expect("it is new"), Vec::new()));
            self.machine.lock().promises.lanes = self.lanes.len();
        }
    }

    fn checkpoint(&mut self) {
        let twice = self.random.u8(..3) == 0;
        let done =
            self.writing_slots(|| (0..=u8::from(twice)).try_for_each(|_| self.ring.checkpoint()));
        if done.is_some() && twice {
            self.machine.lock().promises.save_cursors();
        }
    }

    fn spill(&mut self) {
        self.writing_slots(|| {
            (self.ring.spill_step(), self.ring.sequencer.failure().map_or(Ok(()), Err)).1
        });
        // Some loans stay where they lie, and must hold the ring back.
        for (cursor, lent) in self.lanes.iter_mut().filter(|_| self.random.bool()) {
            lent.iter_mut().for_each(|record| cursor.detach(record));
        }
    }

    /// Has a lane read some of its released records again. `None` if the media fails meanwhile.
    fn move_back(&mut self) -> Option<()> {
        let lane = self.random.usize(..self.lanes.len());
        let cursor = self.ring.sequencer.account(lane).cursor.position;
        let mut history = self.ring.history().in_ring();
        let mut released = Vec::new();
        while let Some(past) = history.read().expect("no read fails here") {
            if past.lane().index() == lane && past.id().position() < cursor {
                match history.payload().expect("no read fails here") {
                    Some(payload) => released.push((past, payload)),
                    // An append that a crash cut off has reached it.
                    None => released.clear(),
                }
            }
        }
        let unbroken = history.unbroken();
        released.retain(|(past, _)| unbroken.contains(&past.id().position()));
        released.drain(..self.random.usize(..=released.len()));
        let is_idle = self.lanes[lane].1.is_empty() && unbroken.end == self.ring.status().end;
        let Some((first, _)) = released.first().filter(|_| is_idle) else { return Some(()) };

        let again = released.iter().map(|(past, payload)| Claimed {
            id: past.id(),
            lane,
            content: [past.meta(), payload].concat().into(),
            meta_len: past.meta().len(),
            key: None,
            fate: Fate::Released,
        });
        self.machine.lock().promises.recall(again);
        self.machine.lock().promises.writing_slots = true;
        assert!(self.lanes[lane].0.move_back(first, 0).ok()?, "the ring has it");
        let promises = &mut self.machine.lock().promises;
        promises.writing_slots = false;
        for (past, _) in &released {
            promises.set_fate(past.id(), Fate::Released, Fate::Promised);
        }
        Some(())
    }

    fn commit_group(&mut self) {
        // A group that was sealed before a failure is still written.
        let has_failed = self.ring.sequencer.failure().is_some();
        if !self.ring.area.commits_in_groups() || (has_failed && self.sealed.is_none()) {
            return;
        }
        let mut open_claims =
            self.claims.iter().flatten().map(|(_, record, _)| record.id.position());
        match self.sealed.take() {
            None => self.sealed = Some(self.ring.sequencer.seal()),
            Some(group) if open_claims.any(|start| start < group.padding.end) => {
                self.sealed = Some(group)
            }
            Some(group) => self.ring.commit_group(group),
        }
    }

    /// One writer's next move: it claims a record or a batch, or it finishes its claims.
    fn write(&mut self) -> Result<(), String> {
        let writer = self.random.usize(..WRITERS);
        self.machine.lock().thread = 1 << writer;
        let batch = std::mem::take(&mut self.claims[writer]);
        if batch.is_empty() {
            return self.claim(writer);
        }
        if self.abandons && self.random.u8(..8) == 0 {
            for (claim, record, _) in batch {
                self.machine.lock().promises.set_fate(record.id, Fate::InFlight, Fate::Abandoned);
                drop(claim);
            }
            return Ok(());
        }
        let mut claims = Vec::new();
        for (mut claim, record, reservation) in batch {
            let (meta, payload) = record.content.split_at(record.meta_len);
            let (first, second) = payload.split_at(self.random.usize(..=payload.len()));
            claim.fill(record.key.zip(reservation), meta, &[first, second]);
            claims.push(claim);
        }
        self.pending.extend(Claim::commit_batch(&mut claims));
        Ok(())
    }

    /// `number` counts the records of the history.
    fn draft(&mut self, number: usize) -> Draft {
        let most = self.random.choice([100, 1000, MAX_RECORD]).unwrap_or_default();
        let mut content = vec![0; self.random.usize(..=most)];
        // Zeroes are what a missing write most often looks like.
        if self.random.u8(..8) > 0 {
            self.random.fill(&mut content);
        }
        let lane = Lane(self.random.usize(..self.lanes.len()) as u16);
        let meta_len = self.random.usize(..=content.len().min(80));
        // So few that the index never has to forget one.
        let keyed = number.is_multiple_of(3) && number < 300;
        let key = keyed.then(|| self.ring.key(&self.random.u64(..).to_le_bytes(), 1));
        let shape =
            Shape { lane, keyed, meta_len, payload_len: content.len() - meta_len, leave_free: 0 };
        Draft { shape, content, key }
    }

    fn claim(&mut self, writer: usize) -> Result<(), String> {
        let count = self.random.choice([1, 1, 1, 2, 5]).unwrap_or(1);
        let drafts = Vec::from_iter((self.ids.len()..).take(count).map(|it| self.draft(it)));
        let shapes = Vec::from_iter(drafts.iter().map(|draft| draft.shape));
        let reserve = |key| pollster::block_on(self.ring.reserve(key, &[])).ok()?.ok();
        let reservations = Vec::from_iter(drafts.iter().map(|draft| draft.key.and_then(reserve)));
        let Poll::Ready(Ok(claims)) = self.ring.poll_claim_batch(&shapes, Waker::noop()) else {
            return Ok(());
        };
        let mut are_new = true;
        for ((claim, draft), reservation) in claims.into_iter().zip(drafts).zip(reservations) {
            let record = Claimed {
                id: claim.id(),
                lane: draft.shape.lane.index(),
                content: draft.content.into(),
                meta_len: draft.shape.meta_len,
                key: draft.key,
                fate: Fate::InFlight,
            };
            let promises = &mut self.machine.lock().promises;
            promises.records.push(record.clone());
            promises.keyed.extend(record.key.map(|_| record.clone()));
            promises.keyed.drain(..promises.keyed.len().saturating_sub(12));
            are_new &= self.ids.insert(record.id);
            self.claims[writer].push((claim, record, reservation));
        }
        if are_new { Ok(()) } else { Err("an id recurs".into()) }
    }

    fn collect_acknowledgements(&mut self) {
        self.pending.retain(|pending| match pending.poll(Waker::noop()) {
            Poll::Ready(Ok(id)) => {
                self.machine.lock().promises.set_fate(id, Fate::InFlight, Fate::Promised);
                false
            }
            _ => true,
        });
    }

    fn read_or_release(&mut self) -> Result<(), String> {
        let lane = self.random.usize(..self.lanes.len());
        let (cursor, lent) = &mut self.lanes[lane];
        for record in std::iter::from_fn(|| cursor.read().transpose()).take(self.random.usize(..4))
        {
            let record = record.map_err(|error| error.to_string())?;
            self.machine.lock().promises.set_fate(record.id(), Fate::InFlight, Fate::Promised);
            lent.push(record);
        }
        for _ in 0..self.random.usize(..=lent.len()) {
            let record = lent.swap_remove(self.random.usize(..lent.len()));
            let mut world = self.machine.lock();
            let claimed = world.promises.records.iter().find(|it| it.id == record.id());
            if claimed.is_none_or(|it| it.content[it.meta_len..] != *record.payload()) {
                return Err(format!("{} changed while it was on loan", record.id()));
            }
            world.promises.set_fate(record.id(), Fate::Promised, Fate::Released);
            drop(world);
            cursor.release(record);
        }
        Ok(())
    }
}
