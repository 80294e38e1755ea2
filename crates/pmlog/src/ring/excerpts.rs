//! Copies consecutive records of one lane's backlog out of the spill or the ring, while appends go on.
//!
//! Like a history, this pins nothing. What an append overwrites meanwhile is released or in the spill
//! by then, so the copy ends there, and the next one begins at the cursor or in the spill.

use std::io::{self, ErrorKind};

use super::{Ring, Window};
use crate::format::{ALIGN, HEADER_LEN, Header};
use crate::mutex::lock;
use crate::position::Account;
use crate::spill::{PREFACE_LEN, Preface, Segment};
use crate::{Excerpt, ExcerptName, Lane, Position};

/// An excerpt that is being filled.
struct Draft {
    bytes: Vec<u8>,
    most: u64,
    /// It has the lane's records before this ordinal, which lie before `until`.
    end: u64,
    until: Position,
}

impl Draft {
    /// The first record always fits.
    fn has_room_for(&self, header: &Header) -> bool {
        let len = self.bytes.len() as u64;
        len == PREFACE_LEN || len + header.stored_len() <= self.most
    }

    /// Checksums travel with the bytes, and are checked when the record is read.
    fn add(&mut self, header: &Header, stored: &[u8]) {
        self.bytes.extend_from_slice(stored);
        self.bytes.resize(self.bytes.len().next_multiple_of(ALIGN as usize), 0);
        self.end = header.before.records + 1;
        self.until = header.end();
    }
}

impl Ring {
    pub(crate) fn excerpt(
        &self,
        lane: Lane,
        after: Option<ExcerptName>,
        most: u64,
    ) -> io::Result<Option<Excerpt>> {
        let (after_ordinal, after_position) =
            after.map_or((0, Position(0)), |name| (name.0.end, name.0.until));
        loop {
            let snapshot = self.sequencer.snapshot();
            let account = snapshot.accounts[lane.index()];
            let released = account.cursor.tally.records;
            let first = released.max(after_ordinal);
            if first >= account.appended.records {
                return Ok(None);
            }
            let lane_name = lock(&self.labels)[lane.index()].name.clone();
            let mut bytes = Preface { seed: self.area.seed(), lane_name, released }.encode();
            let until = account.cursor.position.max(after_position);
            bytes.reserve(most.min(snapshot.durable - until.min(snapshot.durable)) as usize);
            let mut draft = Draft { bytes, most, end: first, until };
            if first >= account.ring.tally.records {
                self.fill_from_ring(&mut draft, lane, account, snapshot.durable)?;
            } else if let Err(error) = self.fill_from_spill(&mut draft, lane) {
                // The segment goes once the cursor has passed it.
                if self.sequencer.account(lane.index()).cursor.tally.records <= first {
                    return Err(error);
                }
            }
            if draft.end > first {
                let Draft { bytes, end, until, .. } = draft;
                let segment = Segment {
                    lane: lane.0,
                    first,
                    end,
                    until,
                    run: self.run_before(until),
                    log: self.area.superblock.origin.0 as u64,
                    len: bytes.len() as u64,
                };
                return Ok(Some(Excerpt::new(ExcerptName(segment), bytes.into())));
            }
        }
    }

    pub(crate) fn wrote(&self, name: ExcerptName) -> bool {
        let log = self.area.superblock.origin.0 as u64;
        name.0.is_of(log, &self.runs, self.sequencer.snapshot().durable)
    }

    fn fill_from_ring(
        &self,
        draft: &mut Draft,
        lane: Lane,
        account: Account,
        end: Position,
    ) -> io::Result<()> {
        let mut window = Window::new(&self.area, end, Some(&self.sequencer));
        let mut position = draft.until.max(account.ring.position);
        while draft.end < account.appended.records {
            if position >= end {
                // The rest were lost with their headers. A reader counts them by the hole.
                draft.end = account.appended.records;
                draft.until = end;
                break;
            }
            let Some(bytes) = window.bytes(position, HEADER_LEN as u64)? else { break };
            let Some(header) = self.area.header_in(bytes, position, &self.runs, end) else {
                position = position + ALIGN;
                continue;
            };
            if header.belongs_to(lane) && header.before.records >= draft.end {
                if !draft.has_room_for(&header) {
                    break;
                }
                let Some(stored) = window.bytes(position, header.stored_len())? else { break };
                draft.add(&header, stored);
            }
            position = header.end();
        }
        Ok(())
    }

    /// Up to the end of one segment.
    fn fill_from_spill(&self, draft: &mut Draft, lane: Lane) -> io::Result<()> {
        let found = self.spill.as_ref().and_then(|it| Some((it, it.find(lane, draft.end).ok()?)));
        let Some((spill, (segment, _))) = found else {
            return Err(io::Error::new(ErrorKind::NotFound, "records are missing from the spill"));
        };
        let mut reader = spill.open(segment, segment.len)?;
        while let Some((header, body)) = reader.next_header()? {
            if header.before.records < draft.end {
                continue;
            }
            if !draft.has_room_for(&header) {
                return Ok(());
            }
            let start = body - HEADER_LEN as u64;
            draft.add(&header, &reader.bytes(start..start + header.stored_len())?);
        }
        draft.end = segment.end;
        draft.until = segment.until;
        Ok(())
    }
}
