//! One simulated machine: its device, what was promised about it, and a crash at every step.

use std::collections::BTreeSet;
use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::{fmt, io};

use fastrand::Rng;

use super::device::{Device, Threads};
use super::promises::Promises;
use crate::position::BLOCK;
use crate::ring::Ring;

/// A flush, fence or sync in the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Site {
    location: &'static Location<'static>,
    action: &'static str,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {} at {}", self.action, self.location)
    }
}

/// Recovers a crashed device, and says which promise it breaks, if any.
type Check = fn(Device, &Promises, &mut Rng) -> Result<(), String>;

pub(super) struct World {
    check: Check,
    pub device: Device,
    pub promises: Promises,
    /// The log of the running process, once it is open.
    pub ring: Weak<Ring>,
    pub random: Rng,
    /// The thread that the workload is playing.
    pub thread: Threads,
    pub left_out: Option<Site>,
    pub sites: BTreeSet<Site>,
    /// One sync in this many fails; 0 for none.
    pub sync_failure_odds: u32,
    /// Steps until the process ends. With `None` there are no steps: nothing crashes.
    pub steps_left: Option<u32>,
    /// The machine as the next process finds it, once this one has ended.
    pub aftermath: Option<(Device, Promises)>,
    pub crash_states: u64,
    pub violation: Option<String>,
}

#[derive(Clone)]
pub(super) struct Shared(Arc<Mutex<World>>);

impl Shared {
    pub(super) fn new(device: Device, random: Rng, check: Check) -> Self {
        Self(Arc::new(Mutex::new(World {
            check,
            device,
            promises: Promises::default(),
            ring: Weak::new(),
            random,
            thread: 1,
            left_out: None,
            sites: BTreeSet::new(),
            sync_failure_odds: 0,
            steps_left: None,
            aftermath: None,
            crash_states: 0,
            violation: None,
        })))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl World {
    /// Notes the caller's flush, fence or sync, and says whether to carry it out.
    #[track_caller]
    pub(super) fn performs(&mut self, action: &'static str) -> bool {
        let site = Site { location: Location::caller(), action };
        self.sites.insert(site);
        self.left_out != Some(site)
    }

    pub(super) fn sync_failure(&mut self) -> io::Result<()> {
        let fails = self.sync_failure_odds > 0 && self.random.u32(..self.sync_failure_odds) == 0;
        if fails { Err(io::Error::other("a simulated failure")) } else { Ok(()) }
    }

    /// Cuts the power on copies of the machine, and checks what recovery makes of each.
    ///
    /// In the middle of one thread's call, others may do whatever the sequencer allows them:
    /// acknowledge all before the durable end, and overwrite all before the tail.
    pub(super) fn step(&mut self) {
        let Some(steps_left) = self.steps_left else { return };
        let mut free = Vec::new();
        if let Some(ring) = self.ring.upgrade() {
            self.promises.promise_before(ring.sequencer.snapshot().durable);
            let in_use = ring.sequencer.in_use();
            free.extend(ring.area.extents(in_use.end..in_use.start + ring.area.capacity()));
        }
        for _ in 0..if self.device.is_in_flux() { 2 } else { 1 } {
            self.crash_states += 1;
            let mut crashed = self.device.after_power_cut(&mut self.random);
            if let Some(latest) = free.last().filter(|_| self.random.bool()) {
                crashed.garble(latest.start.max(latest.end - BLOCK)..latest.end, &mut self.random);
            }
            if let Err(violation) = (self.check)(crashed, &self.promises, &mut self.random) {
                return self.violate(violation);
            }
        }
        match steps_left {
            0 => self.end_process(),
            _ => self.steps_left = Some(steps_left - 1),
        }
    }

    /// The code under test runs on to the end of its call, but nothing of that counts.
    pub(super) fn end_process(&mut self) {
        if self.steps_left.take().is_some() {
            let device = match self.random.bool() {
                true => self.device.after_kill(),
                false => self.device.after_power_cut(&mut self.random),
            };
            self.aftermath = Some((device, self.promises.clone()));
        }
    }

    pub(super) fn violate(&mut self, violation: String) {
        if self.steps_left.take().is_some() {
            self.violation = Some(violation);
        }
    }
}
