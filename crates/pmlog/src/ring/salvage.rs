//! Makes up a checkpoint for a log that has lost both of its own, so that its records can be read.

use super::Area;
use crate::Position;
use crate::format::{ALIGN, Checkpoint, HEADER_LEN, Header, Kind, LaneEntry, MAX_LANES, Runs};
use crate::position::{Account, BLOCK, Mark};

/// Without the cursors, the backlog is every record that the last lap has left in the ring.
pub(super) fn checkpoint_from_headers(area: &Area) -> Checkpoint {
    let end = headers(area).map(|header| header.end()).max().unwrap_or_default();
    let mut accounts: Vec<Option<Account>> = Vec::new();
    let in_last_lap = |header: &Header| end - header.position <= area.capacity();
    for header in headers(area).filter(in_last_lap) {
        let lane = header.lane.index();
        if header.kind == Kind::Padding || lane >= MAX_LANES {
            continue;
        }
        accounts.resize(accounts.len().max(lane + 1), None);
        let (before, after) =
            (Mark { position: header.position, tally: header.before }, header.mark_after());
        let account =
            accounts[lane].get_or_insert(Account { cursor: before, ..Account::default() });
        if before.position < account.cursor.position {
            account.cursor = before;
        }
        if after.tally.records > account.appended.records {
            account.appended = after.tally;
        }
    }
    let lanes = accounts.into_iter().enumerate().map(|(number, account)| LaneEntry {
        name: format!("(lane {number})"),
        account: account.unwrap_or_default().at(end),
    });
    Checkpoint {
        end,
        runs: Runs::unknown_before(end),
        lanes: lanes.collect(),
        ..Checkpoint::default()
    }
}

/// Every whole header that lies where its position belongs.
fn headers(area: &Area) -> impl Iterator<Item = Header> {
    area.superblock.ring.clone().step_by(BLOCK as usize).flat_map(move |start| {
        let block = area.media.read(start..start + BLOCK).unwrap_or_default();
        (0..block.len()).step_by(ALIGN as usize).filter_map(move |at| {
            let bytes = &block[at..at + HEADER_LEN];
            let belongs = |position: Position| area.offset(position) == start + at as u64;
            let header = belongs(Header::claimed_position(bytes))
                .then(|| Header::decode(bytes, area.seed()))?;
            header.filter(|header| header.end() <= area.lap_end(header.position))
        })
    })
}
