//! `pmgate lane rewind`: the lane's cursor moves back, so delivered blobs are its backlog again.
//!
//! The log keeps the new cursor. What the log cannot know is in a **note** in the state directory:
//! that the records up to the former cursor are repeats, and which of them to leave out. The order
//! is:
//!
//! 1. Write both checkpoints, so that a note without a move speaks only of records that are passed.
//! 2. Sync the hints without their progress, and then the note.
//! 3. Move the cursor, durably, and answer.
//! 4. Delete the note once both checkpoints are at the former cursor again.
//!
//! Exactly once, Kafka's progress from before the move would have the lane pass its repeats. So while
//! there is a note, bookmarks end in its nonce, and one without that nonce is void. Only a rescuer's
//! bookmark beyond the repeats counts all the same, or new blobs would repeat. Such a bookmark ends
//! the rewind.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, io};

use pmlog::{Bookmark, Cursor, LaneStatus, Log, Past, Position, Status};
use serde::{Deserialize, Serialize};

use super::context::LaneContext;
use super::control::Control;
use super::hints::Hints;
use super::order::{Rewind, RewindError, Rewound};
use crate::envelope::Envelope;
use crate::util::files::write_whole;
use crate::util::text::counted;
use crate::util::{checked_json, kill_point, lock};

const VERSION: u32 = 1;
/// A field of each bookmark that a rescuer commits.
pub(super) const BY_RESCUER: &str = "-r";
/// A move waits for the spiller's segment, and for checkpoints.
const LONGEST_MOVE: Duration = Duration::from_secs(60);

#[derive(Clone, Serialize, Deserialize)]
struct Note {
    version: u32,
    /// The identity with which the log was made.
    log: String,
    nonce: String,
    /// The former cursor, and how many records it had passed.
    until: u64,
    passed: u64,
    left_out: BTreeSet<u64>,
}

/// What a lane knows of the rewind that it is carrying out, if any.
pub(super) struct Repeats {
    path: PathBuf,
    /// The lane's place among the log's.
    number: usize,
    note: Option<Note>,
}

fn path_in(folder: &Path, number: usize) -> PathBuf {
    folder.join(format!("rewind-{number}"))
}

/// The note of the lane with this `number`, if its rewind is unfinished.
fn read_note(folder: &Path, log: &Status, number: usize) -> Option<Note> {
    let path = path_in(folder, number);
    let lane = &log.lanes[number];
    match fs::read(&path).map(|bytes| checked_json::decode::<Note>(&bytes)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Ok(Some(note)) if note.version == VERSION => {
            let is_own = note.log == log.origin.to_string() && note.until <= log.end.get();
            (is_own && note.passed > lane.passed.records).then_some(note)
        }
        _ => {
            let path = path.display();
            let lane = &lane.name;
            tracing::error!("cannot read {path}, so a rewind of {lane} may stay unfinished");
            None
        }
    }
}

/// For each lane with an unfinished rewind, by its name, where its cursor was before.
pub fn rewound_until(progress_dir: &Path, log: &Status) -> HashMap<String, u64> {
    let until = |(number, lane): (usize, &LaneStatus)| {
        Some((lane.name.clone(), read_note(progress_dir, log, number)?.until))
    };
    log.lanes.iter().enumerate().filter_map(until).collect()
}

impl Repeats {
    pub(super) fn load(folder: &Path, log: &Log, number: usize, control: &Control) -> Self {
        let path = path_in(folder, number);
        let status = log.status();
        let lane = &status.lanes[number];
        let note = read_note(folder, &status, number);
        if let Some(Note { passed, .. }) = &note {
            control.set_rewound_from(*passed);
            let left = control.rewind_records(lane.passed);
            tracing::info!(
                "going on with the rewind of {}, with {} left",
                lane.name,
                counted(left, "blob")
            );
        }
        Self { path, number, note }
    }

    /// Whether the cursor has passed this record once before.
    pub(super) fn has(&self, position: Position) -> bool {
        self.note.as_ref().is_some_and(|note| position.get() < note.until)
    }

    pub(super) fn leaves_out(&self, position: Position) -> bool {
        self.note.as_ref().is_some_and(|note| note.left_out.contains(&position.get()))
    }

    pub(super) fn nonce(&self) -> Option<String> {
        self.note.as_ref().map(|note| note.nonce.clone())
    }

    pub(super) fn voids(&self, progress: &str) -> bool {
        self.note.as_ref().is_some_and(|note| !progress.ends_with(&note.nonce))
            && !self.is_ended_by(progress)
    }

    pub(super) fn is_ended_by(&self, progress: &str) -> bool {
        let rescued = Bookmark::parse(progress).filter(|_| progress.contains(BY_RESCUER));
        let both = self.note.as_ref().zip(rescued);
        both.is_some_and(|(note, bookmark)| bookmark.record().position().get() >= note.until)
    }

    pub(super) fn end_if_passed(&mut self, log: &Log, control: &Control) {
        let Some(note) = &self.note else { return };
        let lane = self.lane(log);
        if lane.passed.records >= note.passed && log.checkpoint().is_ok() {
            // If the note stays, or comes back after a crash, it speaks only of records that are
            // passed.
            let _ = fs::remove_file(&self.path);
            self.note = None;
            control.set_rewound_from(0);
            tracing::info!("the rewind of {} is finished", lane.name);
        }
    }

    fn lane(&self, log: &Log) -> LaneStatus {
        log.status().lanes.swap_remove(self.number)
    }

    /// Steps 1 and 2. A rewind during another one takes that one in.
    fn note_rewind(&mut self, order: &Rewind, hints: &mut Hints, log: &Log) -> io::Result<()> {
        /// The lanes share their folder, which has one draft.
        static WRITING: Mutex<()> = Mutex::new(());
        log.checkpoint().map_err(io::Error::other)?;
        let lane = self.lane(log);
        let mut note = Note {
            version: VERSION,
            log: log.status().origin.to_string(),
            nonce: format!("{:016x}", fastrand::u64(..)),
            until: lane.cursor.get(),
            passed: lane.passed.records,
            left_out: order.left_out.clone(),
        };
        if let Some(earlier) = &self.note {
            note.until = note.until.max(earlier.until);
            note.passed = note.passed.max(earlier.passed);
            note.left_out.extend(&earlier.left_out);
        }
        let _writing = lock(&WRITING);
        hints.forget_delivered()?;
        write_whole(&self.path, &[checked_json::encode(&note).as_bytes()])?;
        self.note = Some(note);
        Ok(())
    }
}

/// On the lane's thread, with nothing on loan.
pub(super) fn carry_out(
    order: &Rewind,
    cursor: &mut Cursor,
    repeats: &mut Repeats,
    hints: &mut Hints,
    context: &LaneContext,
    control: &Control,
) -> Result<Rewound, RewindError> {
    let log = &*context.log;
    control.set_heartbeat_deadline(LONGEST_MOVE);
    let before = repeats.lane(log);
    repeats.note_rewind(order, hints, log).map_err(RewindError::Note)?;
    kill_point("rewind-noted");
    let moved = move_to_oldest(order, before.cursor, cursor, context, control);
    control.set_rewound_from(repeats.note.as_ref().map_or(0, |note| note.passed));
    let Some(first) = moved? else { return Ok(Rewound::default()) };
    kill_point("rewind-moved");

    let position = first.id().position();
    let left_out = order.left_out.range(position.get()..before.cursor.get()).count() as u64;
    let records = before.passed.since(repeats.lane(log).passed).records.saturating_sub(left_out);
    let time = Envelope::decode(first.meta()).map_or(0, |envelope| envelope.time);
    Ok(Rewound { records, from: Some((position, time)) })
}

/// Appends overwrite the oldest records meanwhile, so the cursor moves to the first record that it
/// can still reach.
fn move_to_oldest(
    order: &Rewind,
    until: Position,
    cursor: &mut Cursor,
    context: &LaneContext,
    control: &Control,
) -> Result<Option<Past>, RewindError> {
    let mut history = context.log.history().in_ring().starting_at(order.from);
    while let Some(past) = history.read().map_err(RewindError::Read)?
        && past.id().position() < until
    {
        control.set_heartbeat_deadline(LONGEST_MOVE);
        if past.lane() != order.lane || order.left_out.contains(&past.id().position().get()) {
            continue;
        }
        let moved = cursor.move_back(&past, context.settings.load().reserve);
        if moved.map_err(RewindError::Move)? {
            return Ok(Some(past));
        }
    }
    Ok(None)
}
