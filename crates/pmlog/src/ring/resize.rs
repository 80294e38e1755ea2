//! Gives a log that is being opened a new size or a new identity: step 3 of [`super::open`].

use std::io;

use super::Area;
use super::plan::Plan;
use super::survey::Survey;
use crate::OpenError;
use crate::error::while_trying_to;
use crate::format::Superblock;

/// The log takes a new size only while its ring is empty.
pub(super) fn wanted_superblock(survey: &Survey, plan: &Plan) -> Result<Superblock, OpenError> {
    let present = &survey.area.superblock;
    let is_empty = survey.state.tail() == survey.state.end;
    let mut wanted =
        if is_empty { present.resized(plan.size, plan.keys_len) } else { present.clone() };
    wanted.id = plan.new_id.unwrap_or(wanted.id);
    if wanted.ring != present.ring && !wanted.leaves_room_for_the_ring() {
        return Err(OpenError::TooManyKeys);
    }
    Ok(wanted)
}

/// Also restores a damaged superblock slot, and finishes a resizing that was cut off.
pub(super) fn rewrite_superblock(survey: &mut Survey, wanted: Superblock) -> Result<(), OpenError> {
    let Area { media, superblock } = &mut survey.area;
    let failed = || while_trying_to::<io::Error>("resize it");
    let before = superblock.size();
    let size = wanted.size();
    if media.len() < size {
        media.set_len(size).map_err(failed())?;
    }
    if wanted != *superblock || !survey.superblock_intact {
        let slots = &mut survey.superblock_slots;
        slots.write(&**media, &wanted.encode()).map_err(failed())?;
        slots.write(&**media, &wanted.encode()).map_err(failed())?;
        *superblock = wanted;
    }
    if media.len() > size {
        media.set_len(size).map_err(failed())?;
    }
    if size != before {
        tracing::info!("resized the log from {before} to {size} bytes");
    }
    Ok(())
}
