//! Moves the oldest backlog from the ring to the spill, a segment at a time.
//!
//! The order is: sync the segment and its folder, move the lane's start in the ring, write both
//! checkpoints, and only then reuse the ring. A segment is deleted once the cursor in both
//! checkpoints is past it, or to make room once the overflow has its records.

use std::io::{self, Write};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::Ring;
use super::damage::copy_readable;
use super::scanner::Scanner;
use crate::format::{ALIGN, Header, span_of};
use crate::mutex::lock;
use crate::position::{Account, Mark};
use crate::spill::{PREFACE_LEN, Preface, Segment, Spill};
use crate::{Lane, Position};

/// How often the spiller looks for segments to delete, and tries again after a failure.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// After a write has failed, the next waits this many times as long as that one took. So a disk
/// that fails late, as at a quota, is not kept busy with drafts.
const RETRY_FACTOR: u32 = 100;
const LONGEST_RETRY: Duration = Duration::from_secs(30);
const MOST_RECORDS: usize = 1 << 16;
/// Left free on the spill's volume, for the file system's own blocks.
const SPARE_SPACE: u64 = 1 << 20;

/// The records of one segment.
struct Selection {
    headers: Vec<Header>,
    end: Mark,
    len: u64,
}

impl Ring {
    pub(crate) fn spiller_loop(&self) {
        let mut retry_at = Instant::now();
        loop {
            let began = Instant::now();
            if began >= retry_at {
                if self.spill_step() {
                    continue;
                }
                if lock(&self.spill_trouble).is_some() {
                    retry_at = Instant::now() + (began.elapsed() * RETRY_FACTOR).min(LONGEST_RETRY);
                }
            }
            if !self.sequencer.wait_for_pressure(POLL_INTERVAL) {
                return;
            }
        }
    }

    /// Deletes what is passed, and writes a segment if the ring is past its high-water mark.
    /// Returns whether it wrote one.
    pub(crate) fn spill_step(&self) -> bool {
        let Some(spill) = &self.spill else { return false };
        let _turn = self.take_spill_turn();
        let outcome = self.spilling.time(|| self.reclaim(spill).and_then(|()| self.relieve(spill)));
        let trouble = outcome
            .as_ref()
            .err()
            .map(|error| format!("cannot spill to {}: {error}", spill.describe()));
        self.sequencer.set_relief(self.spill_size > 0 && trouble.is_none());
        let before = std::mem::replace(&mut *lock(&self.spill_trouble), trouble.clone());
        if let (None, Some(trouble)) = (before, trouble) {
            tracing::warn!("{trouble}; appends are refused once the ring is full too");
        }
        outcome.unwrap_or(false)
    }

    /// For each lane, the ordinal before which no start can need a record again.
    fn passed_for_good(&self) -> Vec<u64> {
        let mut saved = lock(&self.saved_cursors).clone();
        // A cursor that has moved back is behind the saved one until its checkpoints are written.
        for (cursor, account) in saved.iter_mut().zip(self.sequencer.snapshot().accounts) {
            *cursor = account.cursor.tally.records.min(*cursor);
        }
        saved
    }

    fn reclaim(&self, spill: &Spill) -> io::Result<()> {
        let passed = self.passed_for_good();
        spill.retain(|segment| {
            passed.get(usize::from(segment.lane)).is_none_or(|&cursor| cursor < segment.end)
        })
    }

    /// What the limit and what the volume leave for a segment.
    fn room_in(&self, spill: &Spill) -> (u64, u64) {
        let free = spill.free_space().map_or(u64::MAX, |free| free.saturating_sub(SPARE_SPACE));
        (self.spill_size.saturating_sub(spill.size()), free)
    }

    /// Deletes segments that the overflow has, until another fits. The newest go first, since they
    /// are due last.
    fn overflow(&self, spill: &Spill) -> io::Result<()> {
        let one_record = PREFACE_LEN + span_of(self.max_record.load(Ordering::Relaxed));
        let wanted = self.stretch().min(self.spill_size / 2).max(one_record);
        let is_full = || {
            let (allowed, free) = self.room_in(spill);
            allowed.min(free) < wanted
        };
        if spill.overflow.get().is_none() || !is_full() {
            return Ok(());
        }
        let passed = self.passed_for_good();
        let mut segments = Vec::from_iter(spill.segments().into_keys());
        segments.sort_by_key(|segment| segment.until);
        while let Some(segment) = segments.pop().filter(|_| is_full()) {
            let first =
                passed.get(usize::from(segment.lane)).map_or(0, |&it| it).max(segment.first);
            if spill.has_overflowed(Lane(segment.lane), first..segment.end) {
                spill.remove(segment)?;
            }
        }
        Ok(())
    }

    /// The run that wrote the last bytes before `position`, or 0 if that is too long ago.
    pub(super) fn run_before(&self, position: Position) -> u64 {
        self.runs.at(Position(position.0.saturating_sub(1))).map_or(0, |run| run.id.0)
    }

    fn relieve(&self, spill: &Spill) -> io::Result<bool> {
        let Some((lane, account, end)) = self.sequencer.pin_oldest() else {
            return Ok(false);
        };
        let spilled = self.spill_lane(spill, Lane(lane as u16), account, end);
        self.sequencer.unpin_spilled(lane, spilled.as_ref().ok().copied());
        spilled?;
        fail::fail_point!("spill-written");
        (0..2).try_for_each(|_| self.checkpoint()).map_err(io::Error::other)?;
        Ok(true)
    }

    /// Returns where the lane's part of the ring now begins.
    fn spill_lane(
        &self,
        spill: &Spill,
        lane: Lane,
        account: Account,
        end: Position,
    ) -> io::Result<Mark> {
        if !self.spill_is_whole(spill) {
            spill.discover(&self.runs, end)?;
        }
        if !self.spill_is_whole(spill) {
            // A new segment would go under the missing mount, and be hidden when that returns.
            return Err(io::Error::other("segments that should be there are missing"));
        }
        // SAFETY: the lane's start is pinned, and all from there to `end` is durable.
        let mut scanner = unsafe { Scanner::new(&self.area, &self.runs, end) };
        self.overflow(spill)?;
        let (allowed, free) = self.room_in(spill);
        let selection = self.select(&mut scanner, lane, account, end, allowed.min(free))?;
        let first = account.ring.tally.records;
        let until = selection.end.position;
        if selection.end.tally.records <= first {
            if free < allowed {
                return Err(rustix::io::Errno::NOSPC.into());
            }
            let full = format!("it has reached its limit of {} bytes", self.spill_size);
            return Err(io::Error::new(io::ErrorKind::StorageFull, full));
        }
        let segment = Segment {
            lane: lane.0,
            first,
            end: selection.end.tally.records,
            until,
            run: self.run_before(until),
            log: 0,
            len: selection.len,
        };
        let lane_name = lock(&self.labels)[lane.index()].name.clone();
        let preface = Preface { seed: self.area.seed(), lane_name, released: 0 }.encode();
        spill.add(segment, &mut |out: &mut dyn Write| {
            out.write_all(&preface)?;
            // Checksums travel with the bytes, and are checked when the record is read.
            for header in &selection.headers {
                self.spilling.restart();
                let len = header.stored_len();
                copy_readable(&mut scanner, header.position..header.position + len, out)?;
                out.write_all(
                    &[0; ALIGN as usize][..(len.next_multiple_of(ALIGN) - len) as usize],
                )?;
            }
            Ok(())
        })?;
        Ok(selection.end)
    }

    fn spill_is_whole(&self, spill: &Spill) -> bool {
        // An overflow may have any segment, and not know that yet. Another one then shows the mount.
        if spill.overflow.get().is_some() && spill.size() > 0 {
            return true;
        }
        // Only the oldest segment of each lane, which keeps this quick and shows a missing mount.
        let mut accounts = (0..).map(Lane).zip(self.sequencer.snapshot().accounts);
        accounts.all(|(lane, account)| match spill.contents(lane, account).next() {
            Some(Err(missing)) => spill.has_overflowed(lane, missing),
            _ => true,
        })
    }

    /// The lane's records in the next stretch of the ring, as far as they fit in `room`.
    fn select(
        &self,
        scanner: &mut Scanner<'_>,
        lane: Lane,
        account: Account,
        end: Position,
        room: u64,
    ) -> io::Result<Selection> {
        let mut selection = Selection { headers: Vec::new(), end: account.ring, len: PREFACE_LEN };
        let stretch_end = account.ring.position + self.stretch();
        let at = &mut selection.end;
        while at.tally.records < account.appended.records
            && (at.position < stretch_end || selection.headers.is_empty())
            && selection.headers.len() < MOST_RECORDS
        {
            if at.position >= end {
                // The rest were lost with their headers. A reader counts them by the hole.
                at.tally = account.appended;
                break;
            }
            match scanner.header(at.position)? {
                None => {
                    let unreadable = scanner.unreadable(at.position)?;
                    at.position = unreadable.end;
                    self.damage_dir.set_aside(scanner, unreadable);
                }
                Some(header) if header.belongs_to(lane) => {
                    let len = selection.len + header.stored_len().next_multiple_of(ALIGN);
                    if len > room {
                        break;
                    }
                    *at = header.mark_after();
                    selection.len = len;
                    selection.headers.push(header);
                }
                Some(header) => at.position = header.end(),
            }
        }
        Ok(selection)
    }
}
