//! Makes up a checkpoint for a log that has lost both of its own, so that its records can be read.

use std::io;

use super::Area;
use crate::Position;
use crate::format::{ALIGN, Checkpoint, Header, Kind, Label, LaneEntry, MAX_LANES, Runs};
use crate::position::{Account, BLOCK, Mark};

/// Without the cursors, the backlog is every record that the last lap has left in the ring.
pub(super) fn checkpoint_from_headers(area: &Area) -> io::Result<Checkpoint> {
    let mut end = Position(0);
    for_each_header(area, |header| end = end.max(header.end()))?;
    let mut accounts: Vec<Option<Account>> = Vec::new();
    for_each_header(area, |header| {
        let lane = header.lane.index();
        if header.kind == Kind::Padding
            || lane >= MAX_LANES
            || end - header.position > area.capacity()
        {
            return;
        }
        accounts.resize(accounts.len().max(lane + 1), None);
        let before = Mark { position: header.position, tally: header.before };
        let after = header.mark_after();
        let account =
            accounts[lane].get_or_insert(Account { cursor: before, ..Account::default() });
        if before.position < account.cursor.position {
            account.cursor = before;
        }
        account.ring = account.cursor;
        if after.tally.records > account.appended.records {
            account.appended = after.tally;
        }
    })?;
    let lanes = accounts.into_iter().enumerate().map(|(number, account)| LaneEntry {
        label: Label { name: format!("(lane {number})"), note: String::new() },
        account: account.unwrap_or_default().at(end),
    });
    Ok(Checkpoint {
        end,
        runs: Runs::unknown_before(end),
        lanes: lanes.collect(),
        ..Checkpoint::default()
    })
}

/// Visits every whole header that lies where its position belongs.
fn for_each_header(area: &Area, mut visit: impl FnMut(Header)) -> io::Result<()> {
    for start in area.superblock.ring.clone().step_by(BLOCK as usize) {
        let block = area.media.read(start..start + BLOCK)?.unwrap_or_default();
        for (bytes, offset) in block.chunks(ALIGN as usize).zip((start..).step_by(ALIGN as usize)) {
            if area.offset(Header::claimed_position(bytes)) == offset
                && let Some(header) = Header::decode(bytes, area.seed())
                && header.end() <= area.lap_end(header.position)
            {
                visit(header);
            }
        }
    }
    Ok(())
}
