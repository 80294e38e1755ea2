//! Runs a gateway's dispatchers against the model on a simulated clock, and checks every step.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Wake;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::check::{Checker, Verdict};
use super::log::{ModelBacklog, Stored};
use super::network::{Layout, Network};
use super::ports::ModelCluster;
use super::record::{Record, Staged};
use super::store::Store;
use crate::forward::dispatch::ports::Mailbox;
use crate::forward::dispatch::{Delivered, Destination, Dispatcher, EARLIEST_PLAUSIBLE};
use crate::forward::dispatch::{Egress, ExactlyOnce, Input, SendStatus, Tuning};

/// What a step takes, so that a dispatcher that spins moves the clock and is counted.
const STEP_TIME: Duration = Duration::from_micros(50);

/// With no new faults. Two clients in a row may be wedged, and each takes up to 40 s to replace.
const LONGEST_STALL: Duration = Duration::from_secs(90);

/// What stays the same through a simulation.
#[derive(Clone, Copy, Debug)]
pub(super) struct Setup {
    pub layout: Layout,
    pub lanes: usize,
    pub is_exactly_once: bool,
    pub records_expire: bool,
    pub may_make_topics: bool,
    pub has_store: bool,
    /// A blob's size then tells the dispatcher nothing.
    pub compresses: bool,
    /// The bytes that a lane may hold.
    pub budget: usize,
    pub pace: Option<u64>,
    pub linger: Duration,
    pub transaction_timeout: Duration,
}

/// The part of a lane that outlasts a run of the gateway, and the operator's orders.
pub(super) struct Lane {
    pub stored: Rc<RefCell<Stored>>,
    pub topic: String,
    pub is_paused: bool,
    pub send_status: SendStatus,
    hints: Delivered,
    checker: Checker,
    alarm: Arc<Alarm>,
}

#[derive(Default)]
struct Alarm(AtomicBool);

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

pub(super) struct World {
    pub setup: Setup,
    pub network: Rc<RefCell<Network>>,
    pub lanes: Vec<Lane>,
    pub random: Rng,
    pub steps: usize,
    checked_history: usize,
}

/// One run of the gateway.
pub(super) struct Run<'a> {
    pub world: &'a mut World,
    /// Each with when its next step is due.
    dispatchers: Vec<(Dispatcher<'a, ModelBacklog, ModelCluster>, Instant)>,
    is_stopping: bool,
}

impl World {
    pub(super) fn new(setup: Setup, mut random: Rng) -> Self {
        let mut network =
            Network::new(setup.layout, setup.records_expire, random.fork(), Instant::now());
        let lanes = Vec::from_iter((0..setup.lanes).map(|number| {
            let topic = format!("topic-{number}");
            let checker = Checker::new(setup.is_exactly_once);
            network.make_topic(&topic);
            Lane {
                stored: Rc::new(RefCell::new(Stored {
                    store: setup.has_store.then(Store::default),
                    ..Stored::default()
                })),
                topic,
                is_paused: false,
                send_status: SendStatus::default(),
                hints: Delivered::default(),
                checker,
                alarm: Arc::default(),
            }
        }));
        Self {
            setup,
            network: Rc::new(RefCell::new(network)),
            lanes,
            random,
            steps: 0,
            checked_history: 0,
        }
    }

    pub(super) fn now(&self) -> Instant {
        self.network.borrow().now
    }

    pub(super) fn append(&mut self, lane: usize, vehicle: u32, size: usize, is_invalid: bool) {
        self.append_as(lane, vehicle, size, is_invalid, Staged::No);
    }

    pub(super) fn append_staged(&mut self, lane: usize, vehicle: u32, staged: Staged) {
        self.append_as(lane, vehicle, 300, false, staged);
    }

    /// Uploads end only after that.
    pub(super) fn stop_store_for(&mut self, lane: usize, time: Duration) {
        let until = self.now() + time;
        self.lanes[lane]
            .stored
            .borrow_mut()
            .store
            .iter_mut()
            .for_each(|it| it.away_until = Some(until));
    }

    /// Returns when the next upload ends.
    fn run_stores(&mut self) -> Option<Instant> {
        let now = self.now();
        let run = |lane: &Lane| lane.stored.borrow_mut().store.as_mut()?.run(now, &mut self.random);
        self.lanes.iter().filter_map(run).min()
    }

    fn append_as(
        &mut self,
        lane: usize,
        vehicle: u32,
        size: usize,
        is_invalid: bool,
        staged: Staged,
    ) {
        let records = &mut self.lanes[lane].stored.borrow_mut().records;
        records.push(Record {
            lane,
            ordinal: records.len(),
            vehicle,
            size,
            is_invalid,
            staged,
            is_reference: false,
        });
        self.lanes[lane].alarm.wake_by_ref();
    }

    pub(super) fn set_paused(&mut self, lane: usize, is_paused: bool) {
        self.lanes[lane].is_paused = is_paused;
        self.lanes[lane].alarm.wake_by_ref();
    }

    pub(super) fn backlog(&self) -> usize {
        let stored = self.lanes.iter().map(|lane| lane.stored.borrow());
        stored.map(|stored| stored.records.len() - stored.cursor).sum()
    }

    /// Starts the gateway, and kills it when `life` returns.
    pub(super) fn run<T>(&mut self, life: impl FnOnce(&mut Run<'_>) -> T) -> T {
        let Setup { records_expire, is_exactly_once, budget, pace, linger, .. } = self.setup;
        let tuning = Tuning {
            generation: 0,
            batch_size: 1_000_000,
            batch_records: 10_000,
            linger,
            transaction_timeout: self.setup.transaction_timeout,
            records_expire,
            compresses: self.setup.compresses,
            max_inline: 1_000_000,
            has_store: self.setup.has_store,
        };
        let egress = Egress::new(ModelCluster(Rc::clone(&self.network)), tuning, pace);
        let now = self.now();
        let dispatchers = Vec::from_iter(self.lanes.iter().enumerate().map(|(number, lane)| {
            let backlog = ModelBacklog::new(Rc::clone(&lane.stored), budget, self.random.fork());
            let mailbox = Mailbox::new(Arc::clone(&lane.alarm).into());
            let mode =
                ExactlyOnce { transactional_id: format!("lane-{number}"), ring_capacity: 1 << 30 };
            let mode = is_exactly_once.then_some(mode);
            (Dispatcher::new(backlog, &egress, number, mailbox, lane.hints.clone(), mode, now), now)
        }));
        let result = life(&mut Run { world: self, dispatchers, is_stopping: false });

        let mut network = self.network.borrow_mut();
        Vec::from_iter(network.clients.keys().copied())
            .into_iter()
            .for_each(|id| network.sever(id));
        for lane in &mut self.lanes {
            let mut stored = lane.stored.borrow_mut();
            let has_hints = self.random.u8(..8) > 0;
            stored.cursor = stored.checkpoint;
            stored.store.iter_mut().for_each(Store::cut_off);
            if !has_hints {
                lane.hints = Delivered::default();
            }
            lane.checker.note_restart(&stored, has_hints);
        }
        result
    }

    fn check_history(&mut self) -> Verdict {
        let network = self.network.borrow();
        let unchecked = &network.brokers.history[self.checked_history..];
        self.checked_history += unchecked.len();
        unchecked.iter().try_for_each(|record| {
            let lane = &mut self.lanes[record.lane];
            lane.checker.note_copy(record, &lane.stored.borrow())
        })
    }
}

impl Run<'_> {
    pub(super) fn pass(&mut self, time: Duration) -> Verdict {
        let end = self.world.now() + time;
        while self.world.now() < end {
            self.world.network.borrow_mut().run();
            self.world.check_history()?;
            let mut next = end;
            for number in 0..self.dispatchers.len() {
                let is_woken = self.world.lanes[number].alarm.0.swap(false, Relaxed);
                if is_woken || self.dispatchers[number].1 <= self.world.now() {
                    self.step(number)?;
                }
                next = next.min(self.dispatchers[number].1);
            }
            next = next.min(self.world.run_stores().unwrap_or(end));
            let mut network = self.world.network.borrow_mut();
            if !self.world.lanes.iter().any(|lane| lane.alarm.0.load(Relaxed)) {
                network.now = network.now.max(next.min(network.next_time().unwrap_or(end)));
            }
        }
        Ok(())
    }

    /// As a reload does that has found other properties.
    pub(super) fn reconfigure(&mut self) {
        let egress = self.dispatchers[0].0.egress;
        egress.reconfigure(|_| egress.tuning());
    }

    fn step(&mut self, number: usize) -> Verdict {
        let now = self.world.now();
        let (dispatcher, due) = &mut self.dispatchers[number];
        let lane = &mut self.world.lanes[number];
        let output = dispatcher.step(Input {
            is_priority: false,
            now,
            unix_millis: EARLIEST_PLAUSIBLE,
            destination: Destination {
                topic: &lane.topic,
                is_redirect: lane.topic != format!("topic-{number}"),
                may_be_made: self.world.setup.may_make_topics,
            },
            is_paused: lane.is_paused,
            is_stopping: self.is_stopping,
        });
        *due = now + output.wait;
        lane.send_status = output.send_status.unwrap_or(lane.send_status);
        self.world.steps += 1;
        let mut network = self.world.network.borrow_mut();
        network.now += STEP_TIME;
        for delivery in output.deliveries {
            lane.checker.note_delivery(delivery.confirmation_id.unwrap() as usize)?;
        }
        network.handed.drain(..).try_for_each(|ordinal| lane.checker.note_sending(ordinal))?;
        lane.checker.check_cursor(&lane.stored.borrow())
    }

    pub(super) fn checkpoint(&mut self) {
        for lane in &self.world.lanes {
            let mut stored = lane.stored.borrow_mut();
            stored.checkpoint = stored.cursor;
        }
    }

    pub(super) fn wants_hints(&self, lane: usize) -> bool {
        self.dispatchers[lane].0.is_far_ahead_of_cursor()
    }

    pub(super) fn save_hints(&mut self) {
        for (lane, (dispatcher, _)) in self.world.lanes.iter_mut().zip(&self.dispatchers) {
            if let Some(delivered) = dispatcher.progress() {
                lane.hints = delivered;
                lane.checker.note_saved_progress();
            }
        }
    }

    /// Ends the loans of one lane, as the ring does when it needs their space.
    pub(super) fn recall(&mut self, lane: usize) {
        self.dispatchers[lane].0.recall(|_| true);
    }

    pub(super) fn stop(&mut self) -> Verdict {
        self.is_stopping = true;
        self.world.lanes.iter().for_each(|lane| lane.alarm.wake_by_ref());
        self.pass(Duration::from_millis(700))?;
        self.save_hints();
        self.checkpoint();
        Ok(())
    }

    /// Returns how long the backlog took to go.
    pub(super) fn drain(&mut self) -> Result<Duration, String> {
        let start = self.world.now();
        let mut left = self.world.backlog();
        let mut moved_at = start;
        while left > 0 {
            self.pass(Duration::from_millis(50))?;
            if self.world.backlog() < left {
                left = self.world.backlog();
                moved_at = self.world.now();
            } else if self.world.now() - moved_at > LONGEST_STALL {
                return Err(format!("{left} blobs are stuck"));
            }
        }
        Ok(self.world.now() - start)
    }
}
