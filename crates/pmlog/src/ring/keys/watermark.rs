//! How recovery finds the keys that a checkpoint has passed before they were entered.
//!
//! While there are such keys, two reserved entries of the index hold the position of the oldest:
//! the watermark. Invariants:
//! - Every key before the watermark is durable in the index. With no watermark, so is every key
//!   before the checkpoint's end.
//! - The ring is not reused from the watermark on.
//! - One copy is changed only while the other is durable, so a power cut leaves at least one. A pass
//!   may rewrite the blocks of both unchanged; a disk that garbles both then loses the waiting keys.

use std::io;
use std::ops::Range;

use super::table::{self, Table};
use crate::format::{Fingerprint, Key, KeyEntry, Kind, RunId, Runs, reserved_hash};
use crate::ring::Area;
use crate::ring::scanner::Scanner;
use crate::{Position, RecordId};

pub(super) struct Watermark {
    position: Option<Position>,
    /// The copy to write first: the one that may be torn.
    next_copy: usize,
    copies_agree: bool,
}

/// In the first block and in the last, which no single write of a large index covers.
fn hash_of_copy(area: &Area, copy: usize) -> u128 {
    reserved_hash([0, 2 * table::block_count(area) as u64 - 1][copy])
}

impl Watermark {
    pub(super) fn read(area: &Area, table: &Table) -> io::Result<Self> {
        let read = |copy| table.find(area, hash_of_copy(area, copy));
        let copies = [read(0)?, read(1)?].map(|entry| entry.map(|entry| entry.id.position));
        Ok(Self {
            position: copies[0].max(copies[1]),
            next_copy: usize::from(copies[1] < copies[0]),
            copies_agree: copies[0] == copies[1],
        })
    }

    pub(super) fn position(&self) -> Option<Position> {
        self.position
    }

    /// Sets or removes the watermark, durably.
    pub(super) fn write(
        &mut self,
        area: &Area,
        table: &Table,
        position: Option<Position>,
    ) -> io::Result<()> {
        if self.copies_agree && self.position == position {
            return Ok(());
        }
        self.copies_agree = false;
        for _ in 0..2 {
            let hash = hash_of_copy(area, self.next_copy);
            match position {
                Some(position) => table.enter(area, &[entry(hash, position)]).map(drop)?,
                None => table.remove(area, hash)?,
            }
            area.media.barrier()?;
            self.next_copy = 1 - self.next_copy;
        }
        self.position = position;
        self.copies_agree = true;
        Ok(())
    }
}

fn entry(hash: u128, position: Position) -> KeyEntry {
    KeyEntry {
        key: Key { hash, time: 0 },
        id: RecordId { run: RunId(0), position },
        payload: Fingerprint { len: 0, checksum: 0 },
    }
}

/// The keys of the records in `range`, oldest first. Damage is left for the lanes to report.
///
/// # Safety
/// Nothing writes to the ring meanwhile.
pub(super) unsafe fn keys_in(
    area: &Area,
    runs: &Runs,
    range: Range<Position>,
) -> io::Result<Vec<KeyEntry>> {
    // SAFETY: the caller rules out writes to the ring.
    let mut scanner = unsafe { Scanner::new(area, runs, range.end) };
    let mut keys = Vec::new();
    let mut position = range.start;
    while let Some(header) = scanner.first_header(position..range.end)? {
        if header.keyed
            && header.kind == Kind::Record
            && let Some(content) = scanner.content(&header)?
        {
            keys.extend(content.key_entry(header.id(), area.seed()));
        }
        position = header.end();
    }
    Ok(keys)
}
