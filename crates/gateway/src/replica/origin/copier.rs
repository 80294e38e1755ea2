//! Copies the records of one lane that Kafka is behind on.
//!
//! Requests that wait share a segment, as in a group commit: the next one is read when the last has
//! been confirmed. Only large segments overlap. Their parts go at once, and each is completed only
//! after the one before it, so segments appear in order.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use pmlog::{ExcerptName, Lane, Tally};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::inventory::Task;
use super::upload::Upload;
use super::{Origin, Signal};
use crate::blob_store::StoreError;
use crate::replica::store;
use crate::util::lock;

/// A reader holds a segment of each lane whole, so more lanes get smaller ones.
const LARGEST_SEGMENT: u64 = 32 << 20;
const SMALLEST_LIMIT: u64 = 1 << 20;
/// One stream gets a fraction of a store's rate. But a segment that overlaps takes three requests.
const IN_FLIGHT: usize = 8;
const WORTH_OVERLAPPING: u64 = 1 << 20;
/// So many of the largest segments fit the memory.
const LARGEST_AT_ONCE: u64 = 3;
/// About what a record takes in a segment besides its payload.
const RECORD_OVERHEAD: u64 = 256;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

type Sending = AbortOnDropHandle<Result<Upload, StoreError>>;

pub(super) struct Copier {
    origin: Arc<Origin>,
    number: usize,
    lane: Lane,
    signal: Arc<Signal>,
    in_flight: AtomicUsize,
}

/// How far the lane has been read.
#[derive(Clone, Copy, Default)]
struct ReadMark {
    last: Option<ExcerptName>,
    /// The lane's payload bytes up to there, or fewer.
    bytes: u64,
}

impl Copier {
    pub(super) fn new(origin: &Arc<Origin>, number: usize, lane: Lane) -> Self {
        let signal = origin.signal(lane);
        Self { origin: Arc::clone(origin), number, lane, signal, in_flight: 0.into() }
    }

    /// A failure drops all that is in flight, and the next attempt begins after what the store has.
    pub(super) async fn run(self) {
        let mut pause = FIRST_PAUSE;
        loop {
            self.in_flight.store(0, Ordering::SeqCst);
            let (sender, receiver) = mpsc::channel(IN_FLIGHT);
            let trouble = tokio::select! {
                error = self.read(sender) => format!("cannot read the backlog: {error}"),
                error = self.commit(receiver, &mut pause) => {
                    format!("cannot write to {}: {error}", self.origin.folder.bucket.url())
                }
            };
            self.origin.inventory.set_trouble(Task::Copier(self.number), Some(trouble));
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    async fn read(&self, uploads: mpsc::Sender<Sending>) -> io::Error {
        let mut mark = ReadMark::default();
        loop {
            let Some(most) = self.due(&mut mark) else {
                self.signal.changed.notified().await;
                continue;
            };
            let upload = match self.next_upload(mark.last, most).await {
                Ok(Some(upload)) => upload,
                Ok(None) => continue,
                Err(error) if error.kind() == ErrorKind::NotFound && self.skip_gap() => continue,
                Err(error) => return error,
            };
            if let Some(first) = upload.first.filter(|_| self.in_flight.load(Ordering::SeqCst) == 0)
            {
                lock(&self.origin.inventory.state).lane(self.number).next = Some(first);
            }
            mark = ReadMark {
                last: Some(upload.name()),
                bytes: upload.tally.map_or(mark.bytes, |it| it.bytes),
            };
            let follows_another = self.in_flight.fetch_add(1, Ordering::SeqCst) > 0;
            // There is room, and the receiver lives as long as this does.
            let _ = uploads
                .try_send(store::spawn(upload.send(Arc::clone(&self.origin), follows_another)));
        }
    }

    /// Only one segment of all lanes is read at a time, and waits for its memory. Its size is not known
    /// before, since it has at least one record however large.
    async fn next_upload(
        &self,
        after: Option<ExcerptName>,
        most: u64,
    ) -> io::Result<Option<Upload>> {
        let _turn = self.origin.reading.lock().await;
        let log = Arc::clone(&self.origin.log);
        let lane = self.lane;
        let read =
            store::on_disk(move || io::Result::Ok(log.excerpt(lane, after, most)?.map(Upload::of)));
        let Some(mut upload) = read.await? else { return Ok(None) };
        let size = upload.name().size().min(self.origin.memory_size);
        upload.memory = Arc::clone(&self.origin.memory).acquire_many_owned(size as u32).await.ok();
        Ok(Some(upload))
    }

    async fn commit(
        &self,
        mut uploads: mpsc::Receiver<Sending>,
        pause: &mut Duration,
    ) -> StoreError {
        loop {
            let sending = uploads.recv().await.expect("the sender lives as long as this does");
            let committed = match sending.await.expect("an upload is neither aborted nor panics") {
                Ok(upload) => upload.commit(&self.origin).await,
                Err(error) => Err(error),
            };
            if let Err(error) = committed {
                return error;
            }
            *pause = FIRST_PAUSE;
            self.origin.inventory.set_trouble(Task::Copier(self.number), None);
            self.in_flight.fetch_sub(1, Ordering::SeqCst);
            self.signal.changed.notify_one();
        }
    }

    /// The most bytes of the next segment, if it is time for one.
    fn due(&self, mark: &mut ReadMark) -> Option<u64> {
        let lanes = self.origin.log.status().lanes;
        let lane = &lanes[self.number];
        let in_flight = self.in_flight.load(Ordering::SeqCst);
        if in_flight == 0 {
            let copied = self.origin.inventory.copied(self.number, lane);
            let bytes = copied.as_ref().map_or(0, |it| it.bytes);
            *mark = ReadMark { last: copied.map(|it| it.last), bytes };
        }
        let mut state = lock(&self.origin.inventory.state);
        let may_copy = state.may_copy(self.number);
        let overdue = state.lane(self.number).lag.overdue;
        drop(state);

        let read = Tally {
            records: mark.last.map_or(0, |last| last.ordinals().end).max(lane.passed.records),
            bytes: mark.bytes.max(lane.passed.bytes),
        };
        let unread = (lane.passed + lane.backlog).since(read);
        if !may_copy
            || unread.records == 0
            || lane.passed.records >= overdue
            || in_flight >= IN_FLIGHT
        {
            return None;
        }
        let most =
            (2 * LARGEST_SEGMENT / lanes.len() as u64).clamp(SMALLEST_LIMIT, LARGEST_SEGMENT);
        let most = most.min(self.origin.memory_size / LARGEST_AT_ONCE);
        let size = unread.bytes + unread.records * RECORD_OVERHEAD;
        let read_until = mark.last.map_or(lane.cursor, |last| last.until()).get();
        let is_wanted = self.signal.wanted_until.load(Ordering::SeqCst) > read_until;
        let is_time = is_wanted || read.records < overdue;
        let is_large = size >= WORTH_OVERLAPPING;
        (size >= most || (is_time && (in_flight == 0 || is_large))).then_some(most)
    }

    /// The records that are next are neither in the spill nor in the store. Their lane reports that.
    fn skip_gap(&self) -> bool {
        let cursor = self.origin.log.status().lanes[self.number].passed.records;
        self.in_flight.load(Ordering::SeqCst) == 0
            && lock(&self.origin.inventory.state).lane(self.number).stored.skip_gap(cursor)
    }
}
