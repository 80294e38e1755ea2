//! One simulated machine: its disk, its log, and what vehicles have been told.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;

/// A sync in the source.
pub(super) type Site = &'static Location<'static>;

#[derive(Clone, Default)]
pub(super) struct Content {
    pub visible: Vec<u8>,
    pub durable: Vec<u8>,
}

/// Names, each with its place in [`State::contents`].
#[derive(Clone, Default)]
pub(super) struct Names {
    pub visible: BTreeMap<String, usize>,
    pub durable: BTreeMap<String, usize>,
}

/// A durable record of a staged blob. Its position is its place in the log.
#[derive(Clone)]
pub(super) struct Record {
    pub file: String,
    pub blob: Vec<u8>,
    pub upload: Option<String>,
}

/// What the vehicle of a resumable upload knows.
#[derive(Clone, Default)]
pub(super) struct Told {
    pub blob: Vec<u8>,
    pub offset: u64,
    pub id: Option<String>,
    /// `Some` from its `DELETE` on, and true once that is answered.
    pub is_deleted: Option<bool>,
}

#[derive(Clone, Default)]
pub(super) struct State {
    pub contents: Vec<Content>,
    /// Staging, and the notes.
    pub folders: [Names; 2],
    pub records: Vec<Record>,
    pub cursor: u64,
    /// Where the cursor is after a crash.
    pub checkpoint: u64,
    pub uploads: BTreeMap<String, Told>,
}

impl State {
    /// Each change that was not synced is kept or lost by itself.
    pub(super) fn after_power_cut(&self, random: &mut Rng) -> Self {
        let mut left = self.after_kill();
        for Content { visible, durable } in &mut left.contents {
            if visible != durable {
                let len = [durable.len(), visible.len()][random.usize(..2)];
                let mut byte =
                    |at| [&*durable, &*visible][random.usize(..2)].get(at).copied().unwrap_or(0);
                *durable = (0..len).map(&mut byte).collect();
                visible.clone_from(durable);
            }
        }
        for Names { visible, durable } in &mut left.folders {
            let names = BTreeSet::from_iter(visible.keys().chain(durable.keys()));
            let fate = |name: &String| {
                Some((name.clone(), *[&*durable, &*visible][random.usize(..2)].get(name)?))
            };
            *durable = names.into_iter().filter_map(fate).collect();
            visible.clone_from(durable);
        }
        left
    }

    pub(super) fn after_kill(&self) -> Self {
        Self { cursor: self.checkpoint, ..self.clone() }
    }
}

pub(super) struct World {
    pub state: State,
    pub random: Rng,
    /// Starts staging on a crashed machine, and says which promise it breaks.
    pub check: fn(State) -> Result<(), String>,
    pub left_out: Option<Site>,
    pub sites: BTreeSet<Site>,
    /// One sync in this many fails; 0 for none.
    pub failure_odds: u32,
    /// Steps until the process ends. With `None` there are no steps.
    pub steps_left: Option<u32>,
    /// The machine as the next process finds it.
    pub aftermath: Option<State>,
    pub crash_states: u64,
    pub violation: Option<String>,
}

#[derive(Clone)]
pub(super) struct Machine(Arc<Mutex<World>>);

impl Machine {
    pub(super) fn new(state: State, random: Rng, check: fn(State) -> Result<(), String>) -> Self {
        Self(Arc::new(Mutex::new(World {
            state,
            random,
            check,
            left_out: None,
            sites: BTreeSet::new(),
            failure_odds: 0,
            steps_left: None,
            aftermath: None,
            crash_states: 0,
            violation: None,
        })))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, World> {
        crate::util::lock(&self.0)
    }

    /// Makes a change, and then cuts the power on a copy.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut world = self.lock();
        let result = change(&mut world.state);
        world.step();
        result
    }

    /// Carries out the caller's sync, unless that fails or is left out.
    #[track_caller]
    pub(super) fn sync(&self, sync: impl FnOnce(&mut State)) -> io::Result<()> {
        let site = Location::caller();
        let mut world = self.lock();
        world.sites.insert(site);
        let odds = world.failure_odds;
        if odds > 0 && world.random.u32(..odds) == 0 {
            return Err(io::Error::other("a simulated failure"));
        }
        if world.left_out != Some(site) {
            sync(&mut world.state);
        }
        world.step();
        Ok(())
    }
}

impl World {
    /// The code under test runs on after its process has ended, but nothing of that counts.
    fn step(&mut self) {
        let Some(steps_left) = self.steps_left else { return };
        self.crash_states += 1;
        self.steps_left = steps_left.checked_sub(1);
        let crashed = self.state.after_power_cut(&mut self.random);
        if self.steps_left.is_none() {
            self.aftermath =
                Some(if self.random.bool() { self.state.after_kill() } else { crashed.clone() });
        }
        self.violation = self.violation.take().or((self.check)(crashed).err());
    }
}
