//! What the origin knows of its objects. Its lock is never held over a request or a disk.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;
use std::task::Waker;
use std::time::{Duration, Instant};

use pmlog::{ExcerptName, Fetched, LaneStatus, Overflow, Tally};
use tokio::sync::Notify;

use super::lag::Lag;
use super::shelf::Shelf;
use crate::log_throttle::LogThrottle;
use crate::replica::store::{Fetch, Fetcher, Folder, Object};
use crate::{lock, unix_millis};

pub(in crate::replica) struct Inventory {
    folder: Folder,
    pub(super) books: Mutex<Books>,
    /// Wakes the keeper.
    pub(super) chores: Notify,
}

#[derive(Default)]
pub(super) struct Books {
    lanes: Vec<LaneBooks>,
    /// Whether a survey has found nothing in the folder that another log has written.
    pub is_own: bool,
    /// Surveys are asked for and answered by number, so that one which began earlier does not count.
    pub surveys_asked: u64,
    pub surveys_answered: u64,
    /// The survey that will explain the latest object that was not found.
    awaited_survey: u64,
    /// What has been put since the survey that is under way began.
    pub added: Option<Vec<(Object, u64)>>,
    /// For each lane that a heartbeat has named, the ordinal that it has called released.
    pub announced: Vec<u64>,
    pub parked_bytes: BTreeMap<String, u64>,
    pub written_bytes: u64,
    troubles: BTreeMap<Task, String>,
    log_throttle: LogThrottle,
}

#[derive(Default)]
pub(super) struct LaneBooks {
    pub shelf: Shelf,
    pub lag: Lag,
    pub fetcher: Fetcher,
    pub next: Option<Uncopied>,
}

/// The first record of the latest segment that had no other before it on its way. After a start,
/// nothing else says how old the exposure is, or at which byte it begins.
#[derive(Clone, Copy)]
pub(super) struct Uncopied {
    pub before: Tally,
    /// In Unix milliseconds.
    pub accepted: Option<u64>,
}

/// In the order in which their troubles explain each other's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Task {
    Keeper,
    Heartbeat,
    Copier(usize),
}

/// How far the store has a lane's backlog.
pub(in crate::replica) struct Copied {
    pub last: ExcerptName,
    /// The lane's payload bytes up to there, or fewer.
    pub bytes: u64,
    pub age_of_next: Duration,
}

#[derive(Default)]
pub(crate) struct Usage {
    /// What the log has in the store.
    pub bytes: u64,
    /// Since the gateway started.
    pub written_bytes: u64,
    pub trouble: Option<String>,
}

impl Books {
    pub(super) fn lane(&mut self, number: usize) -> &mut LaneBooks {
        if self.lanes.len() <= number {
            self.lanes.resize_with(number + 1, LaneBooks::default);
        }
        &mut self.lanes[number]
    }

    pub(super) fn lanes(&mut self) -> impl Iterator<Item = (usize, &mut LaneBooks)> {
        self.lanes.iter_mut().enumerate()
    }

    /// Whether the lane's objects would be found and understood by a rescuer.
    pub(super) fn may_copy(&self, lane: usize) -> bool {
        self.is_own && lane < self.announced.len()
    }
}

impl Inventory {
    pub(super) fn new(folder: Folder) -> Self {
        let books = Books { surveys_asked: 1, awaited_survey: 1, ..Books::default() };
        Self { folder, books: books.into(), chores: Notify::new() }
    }

    pub(in crate::replica) fn usage(&self) -> Usage {
        let books = lock(&self.books);
        let of_lanes: u64 = books.lanes.iter().map(|lane| lane.shelf.bytes).sum();
        Usage {
            bytes: of_lanes + books.parked_bytes.values().sum::<u64>(),
            written_bytes: books.written_bytes,
            trouble: books.troubles.values().next().cloned(),
        }
    }

    /// `None` if the store has nothing that the lane's cursor is at.
    pub(in crate::replica) fn copied(&self, number: usize, lane: &LaneStatus) -> Option<Copied> {
        let mut books = lock(&self.books);
        let LaneBooks { shelf, lag, next, .. } = books.lane(number);
        let last = shelf.last_copied(lane.passed.records)?;
        let end = last.ordinals().end;
        let next = next.filter(|next| next.before.records == end);
        let known = [shelf.tally, lane.passed].into_iter().chain(next.map(|it| it.before));
        let bytes = known.filter(|tally| tally.records <= end).map(|tally| tally.bytes).max();
        let since_accepted =
            next.and_then(|it| it.accepted).map(|time| unix_millis().saturating_sub(time));
        let age =
            lag.age_of(end, Instant::now()).max(Duration::from_millis(since_accepted.unwrap_or(0)));
        Some(Copied { last, bytes: bytes.unwrap_or(0), age_of_next: age })
    }

    /// The store has confirmed a segment or a staged blob. `tally` is the lane's after a segment.
    pub(super) fn note_put(&self, lane: usize, object: Object, size: u64, tally: Option<Tally>) {
        let mut books = lock(&self.books);
        books.written_bytes += size;
        if let Some(added) = &mut books.added {
            added.push((object.clone(), size));
        }
        let shelf = &mut books.lane(lane).shelf;
        shelf.insert(object, size);
        shelf.tally = tally.unwrap_or(shelf.tally);
    }

    /// Whether there is no use in waiting for a copy.
    pub(super) fn is_store_failing(&self) -> bool {
        let books = lock(&self.books);
        books.troubles.keys().any(|&task| task != Task::Keeper || !books.is_own)
    }

    pub(in crate::replica) fn ask_for_survey(&self) {
        lock(&self.books).surveys_asked += 1;
        self.chores.notify_one();
    }

    pub(super) fn set_trouble(&self, task: Task, trouble: Option<String>) {
        let mut books = lock(&self.books);
        let Some(trouble) = trouble else {
            books.troubles.remove(&task);
            let has_ended = books.troubles.is_empty() && books.log_throttle.reset();
            drop(books);
            if has_ended {
                tracing::info!("the replica store takes second copies again");
            }
            return;
        };
        books.troubles.insert(task, trouble.clone());
        if books.log_throttle.allow() {
            drop(books);
            tracing::warn!("what Kafka lacks may have no second copy: {trouble}");
        }
    }
}

impl Overflow for Inventory {
    fn has(&self, lane: usize, ordinals: Range<u64>) -> bool {
        lock(&self.books).lane(lane).shelf.covers(ordinals)
    }

    fn fetch(&self, lane: usize, ordinal: u64, waker: &Waker) -> Fetched {
        let mut books = lock(&self.books);
        let is_surveyed = books.surveys_answered >= books.awaited_survey;
        let trouble = books.troubles.get(&Task::Keeper).cloned();
        let LaneBooks { shelf, fetcher, .. } = books.lane(lane);
        let Some(name) = shelf.segments.with(ordinal) else {
            return match shelf.segments.at_or_after(ordinal) {
                _ if ordinal < shelf.rescued_until() => Fetched::Released(shelf.rescued_until()),
                _ if !is_surveyed => Fetched::Later(trouble),
                next => Fetched::Missing(next.map_or(u64::MAX, |name| name.ordinals().start)),
            };
        };
        match fetcher.poll(&self.folder, &shelf.segments, name, waker) {
            Fetch::Done(excerpt) => Fetched::Excerpt(excerpt),
            Fetch::UnderWay(trouble) => Fetched::Later(trouble),
            // A rescuer may have delivered it, and then its claim says so by now.
            Fetch::NotFound => {
                shelf.remove(Object::Segment(name));
                books.surveys_asked += 1;
                books.awaited_survey = books.surveys_asked;
                self.chores.notify_one();
                Fetched::Later(None)
            }
        }
    }
}
