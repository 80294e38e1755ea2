//! One simulated machine: its device, what was promised about it, and a crash at every step.

use std::collections::BTreeSet;
use std::fmt;
use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use fastrand::Rng;

use super::check::check;
use super::device::{Device, Threads};
use super::promises::Promises;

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

pub(super) struct World {
    pub device: Device,
    pub promises: Promises,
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
    pub(super) fn new(device: Device, random: Rng) -> Self {
        Self(Arc::new(Mutex::new(World {
            device,
            promises: Promises::default(),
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

    pub(super) fn sync_fails(&mut self) -> bool {
        self.sync_failure_odds > 0 && self.random.u32(..self.sync_failure_odds) == 0
    }

    /// Cuts the power on copies of the machine, and checks what recovery makes of each.
    pub(super) fn step(&mut self) {
        let Some(steps_left) = self.steps_left else { return };
        for _ in 0..if self.device.is_in_flux() { 2 } else { 1 } {
            self.crash_states += 1;
            let crashed = self.device.after_power_cut(&mut self.random);
            if let Err(violation) = check(crashed, &self.promises, &mut self.random) {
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
