//! Tells the operator what a survey has found wrong.

use std::io;

use super::damage::DamageDir;
use super::survey::Survey;
use super::walk::Entry;

/// Logs each finding, and saves the bytes before recovery overwrites them.
pub(super) fn report(survey: &Survey, damage_dir: &DamageDir) -> io::Result<()> {
    for (intact, what, slots) in [
        (survey.superblock_intact, "superblock", &survey.superblock_slots),
        (survey.checkpoint_intact, "checkpoint", &survey.checkpoint_slots),
    ] {
        if !intact {
            damage_dir.set_slots_aside(what, survey.state.end, &*survey.area.media, slots.region());
        }
    }
    if survey.torn_bytes > 0 {
        let bytes = survey.torn_bytes;
        tracing::warn!("dropping a torn tail of {bytes} bytes, left by appends that were cut off");
    }
    for range in &survey.unreadable {
        damage_dir.set_aside(&mut survey.scanner(), range.clone());
    }
    if survey.findings().unsafe_shutdown {
        verify_all(survey, damage_dir)?;
    }
    Ok(())
}

/// The one start that reads the whole backlog: fences meant nothing at the last power cut.
fn verify_all(survey: &Survey, damage_dir: &DamageDir) -> io::Result<()> {
    let mut valid = 0u64;
    let mut damaged = 0u64;
    for entry in survey.walk() {
        match entry? {
            Entry::Record { .. } => valid += 1,
            Entry::Damage(damage) => {
                damaged += 1;
                damage_dir.set_aside(&mut survey.scanner(), damage.range());
            }
            Entry::Missing { .. } => {}
        }
    }
    tracing::warn!(
        "the log's memory reports an unsafe shutdown, so the last records acknowledged before it \
         may be missing. Verified the backlog: {valid} valid, {damaged} damaged. Check the modules"
    );
    Ok(())
}
