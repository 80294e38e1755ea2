//! Opens a ring: the half of recovery that writes.
//!
//! The order matters, and a crash may come between any two steps:
//! 1. Make durable the records that the survey accepted, which after a kill may be only in the CPU's
//!    caches. Then enter their keys in the index, or set the index's watermark before those keys.
//! 2. Write the new end and a new run to one checkpoint slot, then to the other. From here on,
//!    whatever lay beyond a gap belongs to no run, whichever slot a later recovery reads.
//! 3. If the ring is empty, resize it: grow the file, write both superblocks, shrink the file.
//! 4. Delete the spill's segments that the checkpoints do not need.

use std::io;
use std::sync::Mutex;

use super::checkpoints::{Checkpoints, bound_for};
use super::damage::DamageDir;
use super::keys::{Entering, Keys};
use super::plan::Plan;
use super::report::report;
use super::resize::{rewrite_superblock, wanted_superblock};
use super::sequencer::{Limits, Sequencer, Snapshot};
use super::survey::Survey;
use super::{Area, Ring};
use crate::error::while_trying_to;
use crate::format::{Checkpoint, HEADER_LEN, Run, RunId};
use crate::media::{Media, Staging};
use crate::position::BLOCK;
use crate::spill::{Folder, Segment, Spill};
use crate::{OpenError, Position, Status};

impl Ring {
    #[cfg(test)]
    pub(crate) fn open(media: Box<dyn Media>, plan: Plan) -> Result<Self, OpenError> {
        Self::open_if(media, plan, |_| Ok(()))
    }

    /// `check` sees the log as it is about to be, before anything is written.
    pub(crate) fn open_if<E: From<OpenError>>(
        media: Box<dyn Media>,
        plan: Plan,
        check: impl FnOnce(&Status) -> Result<(), E>,
    ) -> Result<Self, E> {
        let mut survey = Survey::of(media)?;
        let wanted = wanted_superblock(&survey, &plan)?;
        check(&survey.status(&wanted))?;

        let damage_dir = DamageDir { folder: plan.damage_dir, log: survey.area.superblock.id };
        let findings = survey.findings();
        report(&survey, &damage_dir).map_err(while_trying_to("read it"))?;
        let bad_blocks_left = survey.area.media.clear_bad_blocks().err();

        let max_record = plan.max_record.min(wanted.largest_record());
        let record_ceiling = plan.record_ceiling.min(wanted.largest_record()).max(max_record);
        let bound = bound_for(plan.window, max_record);
        let is_moving = wanted.ring != survey.area.superblock.ring;
        // A resizing changes the offset of each position, so a watermark would not find its keys.
        let entering = if is_moving { Entering::All } else { plan.entering };
        let (mut keys, watermark) =
            recover_keys(&survey, entering).map_err(while_trying_to("recover it"))?;
        let forgets_keys = wanted.keys != survey.area.superblock.keys;
        survey.state.keys_forgotten_until =
            keys.forgotten_until().map(|time| if forgets_keys { plan.now } else { time });
        let run = begin_run(&mut survey, plan.run, bound).map_err(while_trying_to("recover it"))?;
        rewrite_superblock(&mut survey, wanted)?;
        if forgets_keys {
            // SAFETY: no thread has the ring yet.
            let empty =
                unsafe { Keys::recover(&survey.area, &survey.state, survey.state.end, &[]) };
            keys = empty.map_err(while_trying_to("read it"))?;
        }

        let Survey { area, checkpoint_slots: slots, state, .. } = survey;
        let (spill, spill_size) =
            plan.spill.map(|(folder, size)| (open_spill(folder, &area, &state), size)).unzip();
        let spill_size = spill_size.unwrap_or(0);
        let grouped = area.commits_in_groups();
        let buffer = || {
            let len = bound_for(plan.window, record_ceiling);
            Staging::new(len).map_err(while_trying_to("reserve memory for it"))
        };
        let limits = Limits {
            capacity: area.capacity(),
            window: plan.window,
            checkpoint_interval: plan.checkpoint_interval.min(area.capacity() / 8),
            high_water: if spill_size > 0 { area.capacity() / 2 } else { u64::MAX },
            grouped,
        };
        let accounts = Vec::from_iter(state.lanes.iter().map(|lane| lane.account));
        let tail = watermark.map_or(state.tail(), |watermark| watermark.min(state.tail()));
        let ring = Self {
            saved_cursors: Mutex::new(accounts.iter().map(|it| it.cursor.tally.records).collect()),
            sequencer: Sequencer::new(limits, tail, Snapshot { durable: state.end, accounts }),
            keys,
            entering: plan.entering,
            unpublished: Mutex::default(),
            area,
            max_record: max_record.into(),
            record_ceiling,
            run,
            runs: state.runs.clone(),
            staging: if grouped { Some([buffer()?, buffer()?]) } else { None },
            labels: Mutex::new(state.lanes.iter().map(|lane| lane.label.clone()).collect()),
            spill,
            spill_size,
            spill_turn: Mutex::default(),
            spill_turnstile: Mutex::default(),
            checkpointing: Default::default(),
            committing: Default::default(),
            spilling: Default::default(),
            spill_trouble: Mutex::default(),
            findings,
            damage_dir,
            checkpoints: Mutex::new(Checkpoints {
                slots,
                older: state.clone(),
                newest: state,
                is_older_intact: true,
                bound,
            }),
        };
        // The backlog can still be read, but a record on a bad block would be lost.
        if let Some(error) = bad_blocks_left {
            ring.fail(error);
        }
        Ok(ring)
    }
}

/// Trouble with the spill stops only the lanes that need it, so here it is only a warning.
fn open_spill(folder: Box<dyn Folder>, area: &Area, state: &Checkpoint) -> Spill {
    let spill = Spill::new(folder, &area.superblock);
    // Any other was written just before a crash, or passed just before one.
    let is_needed = |segment: &Segment| {
        state.lanes.get(usize::from(segment.lane)).is_none_or(|lane| {
            (lane.account.cursor.tally.records + 1..=lane.account.ring.tally.records)
                .contains(&segment.end)
        })
    };
    let tidy =
        |foreign| spill.retain(is_needed).and_then(|()| spill.remove_draft()).map(|()| foreign);
    match spill.discover(&state.runs, state.end).and_then(tidy) {
        Ok(0) => {}
        Ok(foreign) => tracing::warn!(
            "leaving alone {foreign} segments in {} that this log did not write",
            spill.describe()
        ),
        Err(error) => tracing::warn!("cannot tidy the spill in {}: {error}", spill.describe()),
    }
    spill
}

/// Step 1. Returns the watermark too.
fn recover_keys(survey: &Survey, entering: Entering) -> io::Result<(Keys, Option<Position>)> {
    let Survey { area, state, .. } = survey;
    let media = &*area.media;

    // Anything further back than the bound was durable before the last claim was made.
    let unsure = (state.end - survey.scanned_from).min(state.bound.into());
    // A run that was killed may have left a superblock on its way, too.
    let superblocks = survey.superblock_slots.region();
    for extent in area.extents(Position(state.end.0 - unsure)..state.end).chain([superblocks]) {
        media.flush(extent);
    }
    if media.streaming().is_some() {
        media.barrier()?;
    }

    // SAFETY: nothing writes while the survey is borrowed.
    let keys = unsafe { Keys::recover(area, state, survey.scanned_from, &survey.keys) }?;
    let watermark = keys.prepare_checkpoint(area, state.end, entering)?;
    Ok((keys, watermark))
}

/// Step 2.
fn begin_run(survey: &mut Survey, id: RunId, bound: u64) -> io::Result<Run> {
    let Survey { area, state, checkpoint_slots: slots, .. } = survey;
    let media = &*area.media;
    let run = state.runs.begin(id, state.end);
    if area.commits_in_groups() {
        state.end = pad_to_block(area, run, state.end)?;
    }
    for lane in &mut state.lanes {
        lane.account = lane.account.at(state.end);
    }
    state.bound = bound as u32;
    state.unsafe_shutdowns = media.unsafe_shutdowns();
    slots.write(media, &state.encode())?;
    slots.write(media, &state.encode())?;
    Ok(run)
}

/// A file's log ends inside a block after a torn group, none of which was acknowledged, or after
/// a run on other media. The padding is the new run's, so that a scan of the old run stops there.
fn pad_to_block(area: &Area, run: Run, end: Position) -> io::Result<Position> {
    let Some(header) = run.padding(end..end.next_block_boundary(), end) else {
        return Ok(end);
    };
    let offset = area.offset(end.block_start());
    let mut block = area.media.read(offset..offset + BLOCK)?.ok_or(rustix::io::Errno::IO)?;
    block[(end.0 % BLOCK) as usize..][..HEADER_LEN].copy_from_slice(&header.encode(area.seed()));
    area.media.persist(offset, &block)?;
    Ok(header.end())
}
