//! One seed's story: bursts, faults and restarts at random, and then calm.

use std::time::Duration;

use fastrand::Rng;

use super::brokers::{BATCH_LIMIT, PRODUCER_MEMORY};
use super::check::Verdict;
use super::faults::Faults;
use super::network::Layout;
use super::ports::LINGER;
use super::record::Staged;
use super::world::{Run, Setup, World};

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

struct Storm {
    faults: Faults,
    vehicles: u32,
    sizes: &'static [usize],
    has_bad_blobs: bool,
    /// The share of events that are large faults, in percent.
    severity: u8,
}

pub(super) fn simulate(seed: u64) -> Verdict {
    let mut random = Rng::with_seed(seed);
    let is_exactly_once = random.u8(..3) == 0;
    let layout = Layout {
        brokers: pick(&mut random, &[1, 2, 3]),
        partitions: pick(&mut random, &[1, 2, 5, 16]),
        round_trip: Duration::from_millis(pick(&mut random, &[1, 20, 100])),
        link_rate: pick(&mut random, &[2e7, 1e9]),
        tells_limits: random.bool(),
    };
    let setup = Setup {
        layout,
        lanes: pick(&mut random, &[1, 1, 3]),
        is_exactly_once,
        records_expire: !is_exactly_once && random.u8(..4) == 0,
        may_make_topics: random.bool(),
        has_store: random.u8(..3) == 0,
        compresses: random.u8(..4) == 0,
        budget: pick(&mut random, &[1 << 20, 8 << 20, 160 << 20]),
        pace: pick(&mut random, &[None, None, None, Some(10_000_000)]),
        linger: LINGER,
        transaction_timeout: Duration::from_secs(60),
    };
    let mut storm = Storm {
        faults: Faults::default(),
        vehicles: pick(&mut random, &[1, 3, 40]),
        sizes: pick(&mut random, &[&[600][..], &[240_000], &[600, 9_000, 240_000, 550_000]]),
        has_bad_blobs: random.u8(..3) == 0,
        severity: pick(&mut random, &[0, 5, 25]),
    };
    let mut world = World::new(setup, random);
    for _ in 0..world.random.usize(..4) {
        world.run(|run| {
            storm.rage(run)?;
            if run.world.random.bool() { run.stop() } else { Ok(()) }
        })?;
    }
    world.run(|run| storm.rage(run).and_then(|()| storm.abate(run)))
}

impl Storm {
    fn rage(&mut self, run: &mut Run<'_>) -> Verdict {
        for _ in 0..run.world.random.usize(5..40) {
            self.happen(run)?;
            self.faults.restore_topics(&mut run.world.network.borrow_mut());
            let longest = pick(&mut run.world.random, &[2, 50, 500, 2500]);
            let time = Duration::from_millis(run.world.random.u64(..longest));
            run.pass(time)?;
        }
        Ok(())
    }

    fn happen(&mut self, run: &mut Run<'_>) -> Verdict {
        let world = &mut *run.world;
        let lane = world.random.usize(..world.lanes.len());
        if world.random.u8(..100) < self.severity {
            self.faults.strike(&mut world.network.borrow_mut(), &mut world.random);
            return Ok(());
        }
        match world.random.u8(..24) {
            0 if world.setup.has_store => {
                let time = Duration::from_millis(pick(&mut world.random, &[300, 5_000, 30_000]));
                world.stop_store_for(lane, time);
            }
            0..12 => self.burst(world, lane),
            12..15 => {
                let rate = pick(&mut world.random, &[0.0, 0.02, 0.2]);
                set_fault_rate(world, rate);
            }
            15..17 => run.checkpoint(),
            17..19 => run.save_hints(),
            19 if world.random.bool() => run.reconfigure(),
            19 => run.recall(lane),
            20 => world.set_paused(lane, !world.lanes[lane].is_paused),
            21 if world.random.u8(..4) == 0 => {
                let topic = format!("detour-{}", world.random.u8(..2));
                world.network.borrow_mut().make_topic(&topic);
                world.lanes[lane].topic = topic;
            }
            21 => world.set_paused(lane, false),
            _ => {
                // Brokers forget the producers meanwhile.
                run.pass(PRODUCER_MEMORY + Duration::from_secs(2))?;
                self.burst(run.world, lane);
            }
        }
        Ok(())
    }

    fn burst(&self, world: &mut World, lane: usize) {
        for _ in 0..pick(&mut world.random, &[1, 8, 60]) {
            let vehicle = world.random.u32(..self.vehicles);
            let size = pick(&mut world.random, self.sizes);
            match world.random.u8(..200) {
                0 if self.has_bad_blobs => world.append(lane, vehicle, size, true),
                1 if self.has_bad_blobs => world.append(lane, vehicle, 2 * BATCH_LIMIT, false),
                2 if world.setup.has_store => world.append_staged(lane, vehicle, Staged::Lost),
                3..6 if world.setup.has_store => {
                    world.append(lane, vehicle, BATCH_LIMIT + 9, false)
                }
                6..30 if world.setup.has_store => world.append_staged(lane, vehicle, Staged::Whole),
                _ => world.append(lane, vehicle, size, false),
            }
        }
    }

    /// Once the faults end, every lane goes on. Clients that are wedged stay so.
    fn abate(&mut self, run: &mut Run<'_>) -> Verdict {
        set_fault_rate(run.world, 0.0);
        (0..run.world.lanes.len()).for_each(|lane| run.world.set_paused(lane, false));
        self.faults.elect_leaders(&mut run.world.network.borrow_mut());
        while !self.faults.are_over(&mut run.world.network.borrow_mut()) {
            run.pass(Duration::from_millis(330))?;
        }
        run.drain().map(drop)
    }
}

fn set_fault_rate(world: &World, rate: f64) {
    world.network.borrow_mut().weather.fault_rate = rate;
    world.lanes.iter().for_each(|lane| lane.stored.borrow_mut().fault_rate = rate / 10.0);
}
