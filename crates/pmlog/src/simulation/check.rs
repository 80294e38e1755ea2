//! Recovers a crashed machine with the production code, and holds the result against the model.

use std::sync::Arc;

use fastrand::Rng;

use super::device::Device;
use super::promises::{FoundLane, Promises};
use super::world::Shared;
use crate::format::RunId;
use crate::position::BLOCK;
use crate::ring::{Plan, Ring, Survey};
use crate::{Cursor, Entry, OpenError};

/// Two superblocks and two checkpoints of one block each come before the ring.
pub(super) const SLOTS: u64 = 4;
pub(super) const MAX_RECORD: usize = 6000;

pub(super) fn plan(size: Option<u64>, random: &mut Rng) -> Plan {
    Plan {
        run: RunId(random.u64(..)),
        size,
        max_record: MAX_RECORD as u64,
        window: 2 * BLOCK,
        checkpoint_interval: 4 * BLOCK,
        damage_dir: None,
    }
}

pub(super) fn check(device: Device, promises: &Promises, random: &mut Rng) -> Result<(), String> {
    let machine = Shared::new(device, random.fork());
    if promises.formatted && random.bool() {
        lose_a_slot(&machine, promises, random)?;
    }
    if promises.formatted && random.u8(..4) == 0 {
        let survey = Survey::of(Box::new(machine.clone())).map_err(|error| error.to_string())?;
        if let Some(damage) = survey.walk().find(|entry| !matches!(entry, Ok(Entry::Record { .. })))
        {
            return Err(format!("a crash looks like {damage:?}"));
        }
    }
    match Ring::open(Box::new(machine), plan(None, random)) {
        Ok(ring) => promises.verify(&read_everything(&Arc::new(ring))?),
        // A format that was cut off leaves no log, or a superblock too torn to say what it is.
        Err(OpenError::Foreign | OpenError::TooNew(_) | OpenError::Unrecoverable("superblock"))
            if !promises.formatted =>
        {
            Ok(())
        }
        Err(error) => Err(format!("the log does not open: {error}")),
    }
}

/// On top of the crash, one of the four slots rots.
fn lose_a_slot(machine: &Shared, promises: &Promises, random: &mut Rng) -> Result<(), String> {
    if promises.writing_slots {
        let survey = Survey::of(Box::new(machine.clone())).map_err(|error| error.to_string())?;
        if survey.findings().damaged_slots > 0 {
            return Ok(());
        }
    }
    let slot = random.u64(..SLOTS) * BLOCK;
    machine.lock().device.garble(slot..slot + BLOCK, random);
    Ok(())
}

/// Reads every lane, releasing nothing.
pub(super) fn read_everything(ring: &Arc<Ring>) -> Result<Vec<FoundLane>, String> {
    let found = ring.status().lanes.into_iter().map(|lane| {
        let mut cursor = Cursor::new(ring, lane.lane).expect("the lane is free");
        let records = std::iter::from_fn(|| cursor.read().expect("it is readable"));
        let records =
            records.map(|it| (it.id(), [it.meta(), it.payload()].concat(), it.meta().len()));
        FoundLane { backlog: lane.backlog, records: records.collect() }
    });
    let found = found.collect();
    match ring.status().damaged_records {
        0 => Ok(found),
        damaged => Err(format!("{damaged} records count as damaged")),
    }
}
