//! Where recovery starts: the durable end, the runs so far, and every lane with its cursor.

use bytes::{Buf, BufMut};

use super::{ALIGN, Malformed, POSITION_LIMIT, Run, RunId, Runs, Slots, Superblock};
use crate::OpenError;
use crate::media::Media;
use crate::position::{Account, Mark, Position, Tally};

const MAGIC: [u8; 8] = *b"PMLOG\0CP";
pub(crate) const MAX_LANES: usize = 128;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Checkpoint {
    /// Everything before this is durable.
    pub end: Position,
    /// The most bytes that the current run has claimed and not yet durable.
    pub bound: u32,
    /// Records that recovery found damaged, and that no lane can count because their headers
    /// are gone and no later record of their lane shows the hole.
    pub damaged: u64,
    /// The media's count of unsafe shutdowns when the run began, where it has one.
    pub unsafe_shutdowns: Option<u64>,
    /// The time of the newest key that the index has forgotten, or 0. `None` if it never had one.
    pub keys_forgotten_until: Option<u64>,
    pub runs: Runs,
    pub lanes: Vec<LaneEntry>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LaneEntry {
    pub label: Label,
    pub account: Account,
}

/// What the log's owner calls a lane, and what it has noted there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Label {
    pub name: String,
    pub note: String,
}

impl Checkpoint {
    /// The room for one slot: every lane with the longest label, and every run.
    pub(crate) const SLOT_LEN: u64 = 96 << 10;

    pub(crate) fn slots(superblock: &Superblock) -> Slots {
        Slots::new(superblock.checkpoints.clone(), MAGIC, superblock.seed)
    }

    /// Reads the newest checkpoint, and says whether the other slot is valid too.
    pub(crate) fn read(media: &dyn Media, slots: &mut Slots) -> Result<(Self, bool), OpenError> {
        let found = slots.read(media)?;
        let newest = found.newest.and_then(|slot| Self::decode(&slot.body).ok());
        Ok((newest.ok_or(OpenError::Unrecoverable("checkpoint"))?, found.older.is_some()))
    }

    /// The oldest position of the ring that a recovery from this checkpoint needs.
    pub(crate) fn tail(&self) -> Position {
        self.lanes.iter().map(|lane| lane.account.ring.position).fold(self.end, Position::min)
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_u64_le(self.end.0);
        out.put_u32_le(self.bound);
        out.put_u64_le(self.damaged);
        out.put_u64_le(self.unsafe_shutdowns.unwrap_or(u64::MAX));
        out.put_u64_le(self.keys_forgotten_until.unwrap_or(u64::MAX));
        out.put_u16_le(self.runs.0.len() as u16);
        for run in &self.runs.0 {
            out.put_u64_le(run.id.0);
            out.put_u32_le(run.epoch);
            out.put_u64_le(run.start.0);
        }
        out.put_u16_le(self.lanes.len() as u16);
        for lane in &self.lanes {
            for text in [&lane.label.name, &lane.label.note] {
                out.put_u8(text.len() as u8);
                out.put_slice(text.as_bytes());
            }
            for mark in [lane.account.cursor, lane.account.ring] {
                out.put_u64_le(mark.position.0);
                put_tally(&mut out, mark.tally);
            }
            out.put_u64_le(lane.account.damaged);
            put_tally(&mut out, lane.account.appended);
        }
        out
    }

    fn decode(mut body: &[u8]) -> Result<Self, Malformed> {
        let body = &mut body;
        let end = get_position(body, Position(POSITION_LIMIT))?;
        let bound = body.try_get_u32_le()?;
        let damaged = body.try_get_u64_le()?;
        let unsafe_shutdowns = Some(body.try_get_u64_le()?).filter(|&count| count != u64::MAX);
        let keys_forgotten_until = Some(body.try_get_u64_le()?).filter(|&time| time != u64::MAX);
        let runs = (0..body.try_get_u16_le()?)
            .map(|_| {
                let id = RunId(body.try_get_u64_le()?);
                let epoch = body.try_get_u32_le()?;
                Ok(Run { id, epoch, start: get_position(body, end)? })
            })
            .collect::<Result<_, Malformed>>()?;
        let lanes = (0..body.try_get_u16_le()?)
            .map(|_| {
                let label = Label { name: get_text(body)?, note: get_text(body)? };
                let mut mark = || {
                    Ok::<_, Malformed>(Mark {
                        position: get_position(body, end)?,
                        tally: get_tally(body)?,
                    })
                };
                let cursor = mark()?;
                let ring = mark()?;
                let damaged = body.try_get_u64_le()?;
                let appended = get_tally(body)?;
                Ok(LaneEntry { label, account: Account { cursor, ring, damaged, appended } })
            })
            .collect::<Result<_, Malformed>>()?;
        Ok(Self {
            end,
            bound,
            damaged,
            unsafe_shutdowns,
            keys_forgotten_until,
            runs: Runs(runs),
            lanes,
        })
    }
}

fn put_tally(out: &mut Vec<u8>, tally: Tally) {
    out.put_u64_le(tally.records);
    out.put_u64_le(tally.bytes);
}

fn get_tally(body: &mut &[u8]) -> Result<Tally, Malformed> {
    Ok(Tally { records: body.try_get_u64_le()?, bytes: body.try_get_u64_le()? })
}

fn get_position(body: &mut &[u8], limit: Position) -> Result<Position, Malformed> {
    let position = Position(body.try_get_u64_le()?);
    if position <= limit && position.0.is_multiple_of(ALIGN) {
        Ok(position)
    } else {
        Err(Malformed)
    }
}

fn get_text(body: &mut &[u8]) -> Result<String, Malformed> {
    let mut text = vec![0; body.try_get_u8()?.into()];
    body.try_copy_to_slice(&mut text)?;
    String::from_utf8(text).map_err(|_| Malformed)
}

#[cfg(test)]
mod tests {
    use super::super::runs::MAX_RUNS;
    use super::*;

    #[test]
    fn the_largest_checkpoint_fits_its_slot_and_reads_back() {
        let mut checkpoint = Checkpoint { end: Position(1 << 40), ..Checkpoint::default() };
        for run in 0..2 * MAX_RUNS as u64 {
            checkpoint.runs.begin(RunId(run), Position(run * ALIGN));
        }
        let appended = Tally { records: 3, bytes: 4 };
        let account = Account { appended, ..Account::default() };
        let lane =
            LaneEntry { label: Label { name: "n".repeat(255), note: "m".repeat(255) }, account };
        checkpoint.lanes = vec![lane; MAX_LANES];

        let body = checkpoint.encode();
        assert!(body.len() as u64 + 32 <= Checkpoint::SLOT_LEN);
        assert_eq!(checkpoint.runs.0.len(), MAX_RUNS);
        assert_eq!(Checkpoint::decode(&body).unwrap(), checkpoint);
    }
}
