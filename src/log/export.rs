//! `pmgate log export`.

use std::path::Path;

use anyhow::Context;
use pmlog::{Entry, Inspection};

use super::verify::Findings;
use super::{Target, with_progress};
use crate::export_folder::ExportFolder;

pub(super) fn run(target: &Target, out: &Path) -> anyhow::Result<()> {
    let spill = target.spill_dir();
    let has_spill = spill.read_dir().is_ok_and(|mut files| files.next().is_some());
    if has_spill && !target.path().exists() {
        tracing::warn!(
            "{} does not exist, so this exports only its spill",
            target.path().display()
        );
        let entries = Inspection::spill_alone(&spill)
            .with_context(|| format!("cannot read {}", spill.display()))?;
        return export(target, out, Findings::default(), with_progress(entries, 0));
    }
    let log = target.open()?;
    export(
        target,
        out,
        Findings::of(&log),
        with_progress(log.backlog(), log.status().backlog().bytes),
    )
}

fn export<'a>(
    target: &Target,
    out: &Path,
    mut findings: Findings,
    entries: impl Iterator<Item = anyhow::Result<Entry<'a>>>,
) -> anyhow::Result<()> {
    let (folder, mut failure, mut damaged) = (ExportFolder::create(out)?, Ok(()), 0);
    for entry in entries {
        // What cannot be read now is no reason to leave the rest behind.
        let Ok(entry) = entry.map_err(|error| failure = Err(error)) else { continue };
        findings.note(&entry);
        match entry {
            Entry::Record { id, lane, meta, payload, .. } => {
                // The position first, so that the names sort in the order of acceptance.
                // A spill may have the files of several logs, whose positions can be equal.
                let name = folder.unused_name(&format!("{:020}", id.position().get()));
                folder.write_blob(
                    &name,
                    &gateway::describe(&id.to_string(), &lane, &meta),
                    &payload,
                )?;
            }
            Entry::Damage(damage) => {
                damaged += 1;
                folder
                    .write(&format!("{:020}-{damaged}.damaged", damage.position.get()), |it| {
                        damage.write_to(it)
                    })?;
            }
            _ => {}
        }
    }
    folder.finish()?;
    findings.print(target, "exported");
    failure
}
