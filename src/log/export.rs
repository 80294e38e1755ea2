//! `pmgate log export`.

use std::path::Path;

use pmlog::Entry;

use super::verify::Findings;
use super::{Target, read_backlog};
use crate::export_folder::ExportFolder;

pub(super) fn run(target: &Target, out: &Path) -> anyhow::Result<()> {
    let (log, mut findings) = (target.open()?, Findings::default());
    let (folder, lanes) = (ExportFolder::create(out)?, log.status().lanes);
    for entry in read_backlog(&log) {
        let entry = entry?;
        findings.note(&entry);
        match entry {
            Entry::Record { id, lane, meta, payload, .. } => {
                let topic = lanes.iter().find(|it| it.lane == lane).map_or("", |it| &it.name);
                // The position first, so that the names sort in the order of acceptance.
                let name = format!("{:020}", id.position().get());
                folder.write_blob(&name, &id.to_string(), topic, meta, payload)?;
            }
            Entry::Damage(damage) => {
                let name = format!("{:020}.damaged", damage.range.start.get());
                folder.write(&name, |file| log.copy_damage(&damage, file))?;
            }
            _ => {}
        }
    }
    folder.finish()?;
    findings.print(target, &log, "exported");
    Ok(())
}
