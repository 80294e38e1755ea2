//! Finds what a log holds, without writing to it: the first half of recovery.
//!
//! The scan starts at the checkpoint's end, so its length does not depend on the backlog. From
//! there the scan takes only the records of the checkpoint's own run.
//!
//! | at the next position | a later header says it was durable | verdict                        |
//! |----------------------|------------------------------------|--------------------------------|
//! | a valid record       |                                    | keep it                        |
//! | a bad body           | yes                                | damage: its lane sets it aside |
//! | a bad header         | yes                                | damage: go on at the next one  |
//! | either               | no                                 | a torn tail: the log ends here |

use std::io;
use std::ops::Range;

use super::salvage::checkpoint_from_headers;
use super::scanner::Scanner;
use super::{Area, CHECKPOINT_INTERVAL};
use crate::error::while_trying_to;
use crate::format::{Checkpoint, KeyEntry, Kind, Slots, Superblock};
use crate::media::Media;
use crate::status::Findings;
use crate::{OpenError, Position, Status};

pub(crate) struct Survey {
    pub area: Area,
    pub superblock_slots: Slots,
    pub checkpoint_slots: Slots,
    /// Whether both slots of each were in order.
    pub superblock_intact: bool,
    pub checkpoint_intact: bool,
    /// Whether both checkpoints were lost, and `state` is made up from the ring's headers.
    pub salvaged: bool,
    /// The checkpoint, brought forward over the records found after it.
    pub state: Checkpoint,
    /// Where the scan began.
    pub scanned_from: Position,
    /// Damage past the checkpoint that begins with a header.
    pub unreadable: Vec<Range<Position>>,
    /// The keys of the records past the checkpoint, which the index may lack.
    pub keys: Vec<KeyEntry>,
    /// How far past the end there are traces of records that never became durable.
    pub torn_bytes: u64,
}

impl Survey {
    /// Nothing else may write to `media` while the survey lives; the log's file lock ensures this.
    pub(crate) fn of(media: Box<dyn Media>) -> Result<Self, OpenError> {
        Self::take(media, false)
    }

    /// For reading only: a made-up checkpoint would send released records again. It also reads
    /// what is left of a file that is cut off.
    pub(crate) fn even_without_checkpoint(media: Box<dyn Media>) -> Result<Self, OpenError> {
        Self::take(media, true)
    }

    fn take(media: Box<dyn Media>, may_salvage: bool) -> Result<Self, OpenError> {
        media.sync_before_reading().map_err(while_trying_to("sync it"))?;
        let mut superblock_slots = Superblock::slots();
        let (superblock, superblock_intact) = Superblock::read(&*media, &mut superblock_slots)?;
        if media.len() < superblock.size() && (!may_salvage || media.len() < superblock.ring.start)
        {
            return Err(OpenError::CutOff { expected: superblock.size(), actual: media.len() });
        }
        let mut checkpoint_slots = Checkpoint::slots(&superblock);
        let area = Area { media, superblock };
        let read = Checkpoint::read(&*area.media, &mut checkpoint_slots);
        let salvaged = may_salvage && matches!(read, Err(OpenError::Unrecoverable(_)));
        let (state, checkpoint_intact) = if salvaged {
            (checkpoint_from_headers(&area).map_err(while_trying_to("read it"))?, false)
        } else {
            read?
        };
        if state.end - state.tail() > area.capacity() {
            return Err(OpenError::Unrecoverable("checkpoint"));
        }
        let mut survey = Self {
            area,
            salvaged,
            superblock_slots,
            checkpoint_slots,
            superblock_intact,
            checkpoint_intact,
            scanned_from: state.end,
            state,
            unreadable: Vec::new(),
            keys: Vec::new(),
            torn_bytes: 0,
        };
        survey.scan().map_err(while_trying_to("read it"))?;
        Ok(survey)
    }

    /// Reads the backlog, up to the end that the survey found.
    pub(crate) fn scanner(&self) -> Scanner<'_> {
        // SAFETY: writing takes the survey apart, which the borrow rules out.
        unsafe { Scanner::new(&self.area, &self.state.runs, self.state.end) }
    }

    pub(crate) fn backlog_records(&self) -> u64 {
        self.state
            .lanes
            .iter()
            .map(|lane| lane.account.backlog().records)
            .fold(0, u64::saturating_add)
    }

    /// What the log holds, by its own counts, if it is laid out as `superblock` says.
    pub(crate) fn status(&self, superblock: &Superblock) -> Status {
        let state = &self.state;
        let mut status = Status::new(superblock, state.end, self.findings(), state.lanes.clone());
        status.keys_forgotten_until = state.keys_forgotten_until.filter(|&time| time > 0);
        status
    }

    pub(crate) fn findings(&self) -> Findings {
        let damaged = [!self.superblock_intact, !self.checkpoint_intact, self.salvaged];
        let counts = self.state.unsafe_shutdowns.zip(self.area.media.unsafe_shutdowns());
        Findings {
            damaged_records: self.state.damaged,
            damaged_slots: damaged.into_iter().map(u64::from).sum(),
            unsafe_shutdown: counts.is_some_and(|(then, now)| then != now),
        }
    }

    fn scan(&mut self) -> io::Result<()> {
        let limit = self.state.tail().block_start() + self.area.capacity();
        let Checkpoint { end, bound, damaged, runs, lanes, .. } = &mut self.state;
        // SAFETY: nothing writes during a survey.
        let mut scanner = unsafe { Scanner::new(&self.area, runs, limit) };
        let mut witnessed = *end;
        let mut missing_from_lanes = 0u64;
        loop {
            let header = scanner.header(*end)?;
            let record = header.filter(|header| header.kind == Kind::Record);
            let content = record.map_or(Ok(None), |header| scanner.content(&header))?;
            let is_valid = content.is_some() || (header.is_some() && record.is_none());
            if !is_valid && witnessed <= *end {
                let ahead =
                    look_ahead(&mut scanner, *end, u64::from(*bound) + CHECKPOINT_INTERVAL)?;
                if ahead.durable <= *end {
                    self.torn_bytes = ahead.claimed - *end;
                    break;
                }
                witnessed = ahead.durable;
            }
            let Some(header) = header else {
                let unreadable = scanner.unreadable(*end)?;
                *end = unreadable.end;
                self.unreadable.push(unreadable);
                continue;
            };
            if let Some(lane) = lanes.get_mut(header.lane.index())
                && header.kind != Kind::Padding
            {
                let hole = header.before.since(lane.account.appended).records;
                missing_from_lanes = missing_from_lanes.saturating_add(hole);
                lane.account.appended = header.mark_after().tally;
            }
            if let Some(content) = content {
                self.keys.extend(content.key_entry(header.id(), self.area.seed()));
            }
            *end = header.end();
        }
        // A lane counts a hole in its own tally. The last record of a lane leaves no hole.
        let uncounted = (self.unreadable.len() as u64).saturating_sub(missing_from_lanes);
        *damaged = damaged.saturating_add(uncounted);
        for lane in lanes {
            lane.account = lane.account.at(*end);
        }
        Ok(())
    }
}

/// What the headers after a bad record say about how far the log had got.
struct Ahead {
    durable: Position,
    claimed: Position,
}

/// Had the record at `bad` been durable, the first claim after that moment would say so, and
/// would lie within the bound. Damage may have taken that claim's header too, so `distance` also spans
/// all that can have been appended since the checkpoint.
fn look_ahead(scanner: &mut Scanner<'_>, bad: Position, distance: u64) -> io::Result<Ahead> {
    let mut ahead = Ahead { durable: bad, claimed: bad };
    let until = bad + distance + 1;
    // Past that distance it goes on only from one header to the very next.
    while ahead.durable <= bad
        && let Some(header) = scanner.first_header(ahead.claimed..until.max(ahead.claimed + 1))?
    {
        ahead = Ahead { durable: ahead.durable.max(header.durable), claimed: header.end() };
    }
    Ok(ahead)
}
