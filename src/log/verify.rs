//! `pmgate log verify`, and the findings that it shares with `export`.

use std::collections::HashMap;
use std::io;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use gateway::{PROGRESS_DIR, StagedFile};
use pmlog::{Damage, Entry, Inspection, Position};
use serde_json::{Value, json};

use super::delivered::Delivered;
use super::{Target, staged, with_progress};

/// What a pass over a backlog found.
#[derive(Default)]
pub(super) struct Findings {
    records: u64,
    bytes: u64,
    damage: Vec<Value>,
    missing: u64,
    /// The faults, for people.
    faults: Vec<String>,
    damaged_slots: u64,
    cut_off_bytes: u64,
    torn_bytes: u64,
    /// For each lane that is being rewound, the position before which its blobs were delivered once.
    rewound: HashMap<String, u64>,
    /// The large blobs among those.
    in_store: u64,
    pub delivered: Option<Delivered>,
}

impl Findings {
    /// Starts with what opening the log has shown.
    pub(super) fn of(log: &Inspection, target: &Target) -> Self {
        let damaged_slots = log.status().damaged_slots;
        let cut_off_bytes = log.cut_off_bytes();
        let faults = [
            (damaged_slots, "of 4 copies of the superblock and checkpoint are damaged"),
            (cut_off_bytes, "bytes are cut off the end of the file"),
        ];
        let faults = faults
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{count} {what}"));
        Self {
            faults: faults.collect(),
            damaged_slots,
            cut_off_bytes,
            torn_bytes: log.torn_bytes(),
            rewound: gateway::rewound_until(&target.in_state_dir(PROGRESS_DIR), &log.status()),
            ..Self::default()
        }
    }

    /// Whether this is a large blob that a rewind sends again, whose staged file is rightly gone.
    pub(super) fn is_in_store(&mut self, lane: &str, position: Position, meta: &[u8]) -> bool {
        let is_repeat = self.rewound.get(lane).is_some_and(|&until| position.get() < until);
        let is_in_store = is_repeat && staged::named_by(meta).is_some();
        self.in_store += u64::from(is_in_store);
        is_in_store
    }

    /// Takes the outcome of reading a blob to its end. An error says nothing about its bytes.
    pub(super) fn note_blob(
        &mut self,
        id: Option<&str>,
        position: Option<u64>,
        meta: &[u8],
        read: io::Result<u64>,
    ) -> anyhow::Result<()> {
        let (file, bytes) = staged::named_by(meta).unwrap_or_default();
        match read {
            Ok(len) => {
                self.records += 1;
                self.bytes += len;
            }
            Err(error) if StagedFile::is_loss(&error) => {
                let whose = id.map(|id| format!(" of the blob {id}")).unwrap_or_default();
                self.faults.push(format!("damaged: the staged file {file}{whose}: {error}"));
                self.damage.push(
                    json!({ "position": position, "bytes": bytes, "id": id, "staged_file": file }),
                );
            }
            Err(error) => {
                return Err(error).with_context(|| format!("cannot read the staged file {file}"));
            }
        }
        Ok(())
    }

    pub(super) fn note_fault(&mut self, entry: &Entry<'_>) {
        match entry {
            Entry::Damage(Damage { position, len, id, .. }) => {
                let id = id.map(|id| id.to_string());
                let what = id.as_ref().map_or("a header and all up to the next".into(), |id| {
                    format!("the blob {id}")
                });
                self.faults.push(format!("damaged: {len} bytes at position {position}, {what}"));
                self.damage.push(json!({ "position": position.get(), "bytes": len, "id": id }));
            }
            Entry::Missing { lane, records, .. } => {
                self.missing += records;
                self.faults.push(format!(
                    "{records} spilled blobs of {lane} are missing; check --state-dir"
                ));
            }
            _ => {}
        }
    }

    pub(super) fn print(&self, target: &Target, verb: &str) {
        let mut lines =
            vec![format!("{verb} {} valid blobs, {}", self.records, ByteSize(self.bytes))];
        lines.extend(self.faults.iter().cloned());
        if self.torn_bytes > 0 {
            lines.push(format!(
                "the last {} bytes are torn, as by a crash during an append",
                self.torn_bytes
            ));
        }
        if self.in_store > 0 {
            lines.push(format!("{} large blobs of a rewind are in the store alone", self.in_store));
        }
        let mut json = json!({
            "sound_records": self.records,
            "sound_bytes": self.bytes,
            "damage": self.damage,
            "missing_records": self.missing,
            "damaged_slots": self.damaged_slots,
            "cut_off_bytes": self.cut_off_bytes,
            "torn_bytes": self.torn_bytes,
        });
        if let Some(Delivered { records, large_records, unreadable_records }) = self.delivered {
            json["delivered_records"] = records.into();
            json["delivered_large_records"] = large_records.into();
            json["delivered_unreadable_records"] = unreadable_records.into();
            lines.push(format!(
                "{verb} {records} delivered blobs too, and left out {large_records} that only the \
                 store has and {unreadable_records} that are no longer whole"
            ));
        }
        target.print(json, &lines.join("\n"));
    }
}

pub(super) fn run(target: &Target) -> anyhow::Result<()> {
    let log = target.open()?;
    let mut findings = Findings::of(&log, target);
    let staging = target.staging_dir();
    for entry in with_progress(log.backlog(), log.status().backlog().bytes) {
        let entry = entry?;
        findings.note_fault(&entry);
        if let Entry::Record { id, lane, meta, payload, .. } = entry
            && !findings.is_in_store(&lane, id.position(), &meta)
        {
            let blob = staged::blob_of(&staging, &meta, &payload);
            let read = blob.and_then(|mut blob| io::copy(&mut blob, &mut io::sink()));
            findings.note_blob(Some(&id.to_string()), Some(id.position().get()), &meta, read)?;
        }
    }
    findings.print(target, "verified");
    ensure!(
        findings.faults.is_empty(),
        "{} failed the check: {}",
        target.path().display(),
        findings.faults[0]
    );
    Ok(())
}
