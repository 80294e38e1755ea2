//! `pmgate log verify`, and the findings that it shares with `export`.

use anyhow::ensure;
use bytesize::ByteSize;
use pmlog::{Damage, Entry, Inspection};
use serde_json::{Value, json};

use super::{Target, read_backlog};

/// What a pass over the backlog found.
#[derive(Default)]
pub(super) struct Findings {
    records: u64,
    bytes: u64,
    damage: Vec<Damage>,
}

impl Findings {
    pub(super) fn note(&mut self, entry: &Entry<'_>) {
        match entry {
            Entry::Record { payload, .. } => {
                self.records += 1;
                self.bytes += payload.len() as u64;
            }
            Entry::Damage(damage) => self.damage.push(damage.clone()),
            _ => {}
        }
    }

    pub(super) fn print(&self, target: &Target, log: &Inspection, verb: &str) {
        let status = log.status();
        let mut lines =
            vec![format!("{verb} {} sound blobs, {}", self.records, ByteSize(self.bytes))];
        let mut list: Vec<Value> = Vec::new();
        for Damage { range, record, .. } in &self.damage {
            let (position, bytes) = (range.start.get(), range.end - range.start);
            let id = record.map(|(id, _)| id.to_string());
            let what = id
                .as_ref()
                .map_or("a header and all up to the next".into(), |id| format!("the blob {id}"));
            lines.push(format!("damaged: {bytes} bytes at position {position}, {what}"));
            list.push(json!({ "position": position, "bytes": bytes, "id": id }));
        }
        if status.damaged_slots > 0 {
            lines.push(format!(
                "damaged: {} of 4 copies of the superblock and checkpoint",
                status.damaged_slots
            ));
        }
        let json = json!({
            "sound_records": self.records,
            "sound_bytes": self.bytes,
            "damage": list,
            "damaged_slots": status.damaged_slots,
            "torn_bytes": log.torn_bytes(),
        });
        target.print(json, &lines.join("\n"));
    }
}

pub(super) fn run(target: &Target) -> anyhow::Result<()> {
    let (log, mut findings) = (target.open()?, Findings::default());
    read_backlog(&log).try_for_each(|entry| entry.map(|entry| findings.note(&entry)))?;
    findings.print(target, &log, "verified");
    let is_sound = findings.damage.is_empty() && log.status().damaged_slots == 0;
    ensure!(is_sound, "{} is damaged; check its media", target.path().display());
    Ok(())
}
