//! `pmgate log export --delivered`: the blobs that the cursors have passed, and the log still has.

use std::path::Path;

use anyhow::Context;
use gateway::envelope::Envelope;
use gateway::{Fate, Fates};
use pmlog::Inspection;

use crate::export_folder::ExportFolder;

#[derive(Default)]
pub(super) struct Delivered {
    pub records: u64,
    /// Those that only the store has.
    pub large_records: u64,
    /// Those that are partly overwritten, or damaged.
    pub unreadable_records: u64,
}

pub(super) fn export(
    log: &Inspection,
    parked_dir: &Path,
    folder: &ExportFolder<'_>,
) -> anyhow::Result<Delivered> {
    const UNREADABLE: &str = "cannot read the log";
    let fates = Fates::read(parked_dir).context("cannot list the parked blobs")?;
    let lanes = log.status().lanes;
    let mut counts = Delivered::default();
    let mut history = log.history();
    while let Some(past) = history.read().context(UNREADABLE)? {
        let position = past.id().position();
        let Some((number, lane)) =
            lanes.iter().enumerate().find(|(_, it)| it.lane == past.lane() && position < it.cursor)
        else {
            continue;
        };
        let mut description = gateway::describe(&past.id().to_string(), &lane.name, past.meta());
        let fate = fates.of(description["id"].as_str().unwrap_or_default(), position);
        if matches!(fate, Some(Fate::Replayed | Fate::Dropped | Fate::Damaged)) {
            continue;
        }
        if Envelope::decode(past.meta()).is_ok_and(|it| it.payload.summary().is_some()) {
            counts.large_records += 1;
        } else if let Some(payload) = history.payload().context(UNREADABLE)? {
            let given_up = fates.is_given_up(number, past.ordinal()).then_some(Fate::Damaged);
            description["state"] = fate.or(given_up).map_or("delivered", Fate::name).into();
            folder.write_blob(&folder.name_at(position.get()), &description, &payload)?;
            counts.records += 1;
        } else {
            counts.unreadable_records += 1;
        }
    }
    Ok(counts)
}
