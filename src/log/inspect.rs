//! `pmgate log inspect`.

use anyhow::Context;
use bytesize::ByteSize;
use gateway::{StagedFile, backlog_bytes, counted};
use pmlog::Tally;
use serde_json::json;

use super::Target;

pub(super) fn run(target: &Target) -> anyhow::Result<()> {
    let log = target.open()?;
    let status = log.status();
    let media = log.media();
    let staging = target.staging_dir();
    let by_lane = StagedFile::tallies_in(&staging, &status)
        .with_context(|| format!("cannot list {}", staging.display()))?;
    let staged = by_lane.iter().fold(Tally::default(), |sum, &lane| sum + lane);
    let in_full = |backlog, staged| Tally { bytes: backlog_bytes(backlog, staged), ..backlog };
    let backlog = in_full(status.backlog(), staged);
    let backlogs =
        || status.lanes.iter().zip(&by_lane).map(|(it, &staged)| (it, in_full(it.backlog, staged)));
    let lanes = backlogs().map(|(lane, backlog)| {
        json!({
            "topic": lane.name,
            "backlog_records": lane.backlog.records,
            "backlog_bytes": backlog.bytes,
            "spilled_bytes": lane.spilled.bytes,
            "redirected_to": Some(&lane.note).filter(|topic| !topic.is_empty()),
            "passed_records": lane.passed.records,
            "damaged_records": lane.damaged_records,
        })
    });
    let json = json!({
        "log_id": status.id.to_string(),
        "format_version": log.format_version(),
        "media": media.kind.to_string(),
        "log_bytes": status.size,
        "ring_bytes": status.capacity,
        "ring_used_bytes": status.used,
        "backlog_records": status.backlog().records,
        "backlog_bytes": backlog.bytes,
        "spilled_bytes": status.spilled().bytes,
        "spill_disk_bytes": status.spill_used,
        "staged_records": staged.records,
        "staged_bytes": staged.bytes,
        "idempotency_keys": status.keys,
        "cut_off_bytes": log.cut_off_bytes(),
        "damaged_records": status.damaged_records,
        "damaged_slots": status.damaged_slots,
        "unsafe_shutdown": status.unsafe_shutdown,
        "torn_bytes": log.torn_bytes(),
        "lanes": Vec::from_iter(lanes),
    });

    let blobs =
        |tally: Tally| format!("{}, {}", counted(tally.records, "blob"), ByteSize(tally.bytes));
    let mut lines = vec![
        format!("log      {}, format {}, on {}", status.id, log.format_version(), media.kind),
        format!("ring     {} used of {}", ByteSize(status.used), ByteSize(status.capacity)),
        format!(
            "spill    {}, in {} of files found",
            blobs(status.spilled()),
            ByteSize(status.spill_used)
        ),
        format!("staging  {}", blobs(staged)),
        format!("backlog  {}", blobs(backlog)),
    ];
    lines.extend(
        backlogs().map(|(lane, it)| format!("  {}: {}", lane.name.escape_debug(), blobs(it))),
    );
    lines.push(format!(
        "damaged  {} so far; `pmgate log verify` checks the backlog",
        counted(status.damaged_records, "blob")
    ));
    if status.damaged_slots > 0 {
        lines.push(format!(
            "slots    {} of 4 copies of the superblock and checkpoint are bad",
            status.damaged_slots
        ));
    }
    if log.torn_bytes() > 0 {
        lines.push(format!("torn     {} bytes of appends that a crash cut off", log.torn_bytes()));
    }
    if log.cut_off_bytes() > 0 {
        lines.push(format!(
            "warning  {} bytes are cut off the end of the file",
            log.cut_off_bytes()
        ));
    }
    if status.unsafe_shutdown {
        lines
            .push("warning  the memory reports an unsafe shutdown since the last start".to_owned());
    }
    target.print(json, &lines.join("\n"));
    Ok(())
}
