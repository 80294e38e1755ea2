//! A lane's part of the log, as its dispatcher sees it.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use pmlog::{Bookmark, Branch, Cursor, ReadError, Record, RecordId};

use super::blobs::{self, len_of, name_of};
use super::budget::Account;
use super::context::LaneContext;
use super::control::Control;
use super::dispatch::ports::{Backlog, Blob, Mailbox, Position, Read, Reference, Trouble, Value};
use super::exceptions::{self, Exceptions};
use super::lending::Lending;
use super::rewind::Repeats;
use super::uploader::{Job, Source};
use crate::envelope::{Envelope, EnvelopeError, Payload, position_in};
use crate::parked::{Fate, Parked};
use crate::staging::Name;
use crate::trace::BlobName;
use crate::util::kill_point;

/// Parking syncs a file on a disk that the spill may keep busy.
const LONGEST_PARKING: Duration = Duration::from_secs(60);

pub(super) struct LogBacklog {
    pub lending: Lending,
    /// The latest record that was read.
    pub latest: Option<RecordId>,
    pub repeats: Repeats,
    /// Those of the progress in Kafka at the latest resumption.
    pub exceptions: Exceptions,
    name: String,
    pub cursor: Cursor,
    context: Arc<LaneContext>,
    control: Arc<Control>,
    /// Woken when the log has a new record, or wants a loan back.
    waker: Waker,
    account: Account,
    /// A record whose vehicle is unknown, so that no later one may pass it.
    barrier: Option<(Record, String)>,
    /// The branches whose latest read failed for want of a spilled blob.
    lack_spill: BTreeSet<Branch>,
}

/// A lane's progress as Kafka keeps it.
pub(super) struct Progress {
    bookmark: Bookmark,
    /// With a replica store, the parked blobs that are not there yet are exceptions.
    parked: Option<Arc<Parked>>,
    /// That of a rewind.
    nonce: Option<String>,
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ids = self.parked.iter().flat_map(|parked| parked.copies.uncopied());
        let positions = ids.filter_map(|id| position_in(&id));
        let exceptions = Exceptions::from_iter(positions.map(|at| at..at.saturating_add(1)));
        write!(f, "{}{exceptions}", self.bookmark)?;
        self.nonce.iter().try_for_each(|nonce| write!(f, "-{nonce}"))
    }
}

impl LogBacklog {
    pub(super) fn new(
        name: String,
        cursor: Cursor,
        repeats: Repeats,
        context: Arc<LaneContext>,
        control: Arc<Control>,
    ) -> Self {
        Self {
            lending: Lending::default(),
            repeats,
            exceptions: Exceptions::default(),
            latest: None,
            name,
            cursor,
            waker: Arc::clone(&control).into(),
            account: Account::new(Arc::clone(&context.budget)),
            context,
            control,
            barrier: None,
            lack_spill: BTreeSet::new(),
        }
    }

    /// Before the first read. If it is empty, the lane is woken when that ends.
    pub(super) fn is_empty(&mut self) -> bool {
        let is_empty = matches!(self.read(Branch::default(), Instant::now()), Read::End);
        self.rewind();
        is_empty
    }

    /// Whether the ring waits for a loan to end.
    pub(super) fn is_recalled(&self) -> bool {
        self.cursor.poll_recalled(&mut Context::from_waker(&self.waker)).is_ready()
    }

    /// Copies a record that no producer has out of the ring.
    pub(super) fn detach(&mut self, record: &mut Record) {
        self.account.remove(len_of(record), record.is_in_ring());
        self.cursor.detach(record);
        self.account.add(len_of(record), false);
    }

    /// `number` is the lane's in the log.
    pub(super) fn give_up_spill_if_ordered(&mut self, number: usize) {
        self.control.give_up_spill.execute(|()| {
            let LaneContext { log, parked, .. } = &*self.context;
            let first = log.status().lanes[number].passed.records;
            let lost = self.cursor.give_up_unreadable_spill();
            if lost > 0 {
                tracing::warn!("gave up {lost} spilled blobs of {}, as ordered", self.name);
                parked.undelivered.note_given_up(number, first, lost, log);
            }
            lost
        });
    }

    fn note_spill(&mut self, branch: Branch, is_lacking: bool) {
        let has_changed = if is_lacking {
            self.lack_spill.insert(branch)
        } else {
            self.lack_spill.remove(&branch)
        };
        if has_changed {
            self.control.set_lacks_spill(!self.lack_spill.is_empty());
        }
    }

    fn trouble_of(&self, error: &ReadError) -> Trouble {
        match error {
            ReadError::Spill(_) => Trouble::NeedsOperator(format!(
                "{error}. Bring them back, or run `pmgate lane give-up-spill {}`",
                self.name
            )),
            _ => Trouble::Passing(error.to_string()),
        }
    }

    /// What Kafka is to get for a record with this envelope, as far as that is known.
    fn value_of(&self, record: &Record, envelope: &Envelope<'_>) -> Result<Value, EnvelopeError> {
        if let Payload::Staged(summary, _) = envelope.payload
            && self.repeats.has(record.id().position())
            && let Some(uri) = self.context.uploader.uri_of(&envelope.blob_id(record.id()))
        {
            // Its file is gone, and the store has had it since the first time.
            return Ok(Value::Stored(Arc::new(Reference { uri, summary })));
        }
        if let Payload::Staged(_, name) = envelope.payload {
            let name = Name::parse(name).ok_or(EnvelopeError::Malformed)?;
            self.context.staging.note_record(name, record.id().position().get());
        }
        blobs::value_of(record, envelope)
    }

    /// Ends the wait of a request for a blob that Kafka will not get.
    fn note_undeliverable(&self, blob: &Blob<Record>) {
        if let Some(confirmation_id) = blob.confirmation_id {
            self.context.confirmations.note_undeliverable(confirmation_id);
        }
    }

    fn bar(&mut self, mut record: Record, error: &EnvelopeError) -> Read<Record> {
        let reason = format!("cannot read the record {}: {error}", record.id());
        self.cursor.detach(&mut record);
        self.barrier = Some((record, reason.clone()));
        Read::Failed(Trouble::NeedsOperator(reason))
    }
}

impl Backlog for LogBacklog {
    type Record = Record;
    type Branch = Branch;
    type Bookmark = Progress;

    fn read(&mut self, branch: Branch, now: Instant) -> Read<Record> {
        if let Some((_, reason)) = &self.barrier {
            return Read::Failed(Trouble::NeedsOperator(reason.clone()));
        }
        let read = self.cursor.poll_read_branch(branch, &mut Context::from_waker(&self.waker));
        self.note_spill(branch, matches!(read, Poll::Ready(Err(ReadError::Spill(_)))));
        let record = match read {
            Poll::Ready(Ok(record)) => record,
            Poll::Ready(Err(ReadError::Overflow(None))) => return Read::Awaited,
            Poll::Ready(Err(error)) => return Read::Failed(self.trouble_of(&error)),
            Poll::Pending if self.cursor.is_caught_up(branch) => return Read::End,
            Poll::Pending => return Read::Later,
        };
        if self.repeats.leaves_out(record.id().position()) {
            self.cursor.release(record);
            self.waker.wake_by_ref();
            return Read::Later;
        }
        let mut blob = match blobs::of_record(record, now, |record, it| self.value_of(record, it)) {
            Ok(blob) => blob,
            Err((record, error)) => return self.bar(record, &error),
        };
        let policy = self.context.settings.load().lending;
        if blob.record.is_in_ring() && !self.lending.may_lend(policy, &self.context.log, now) {
            self.cursor.detach(&mut blob.record);
        }
        self.account.add(len_of(&blob.record), blob.record.is_in_ring());
        let id = blob.record.id();
        self.latest = self.latest.filter(|latest| latest.position() > id.position()).or(Some(id));
        Read::Blob(blob)
    }

    fn has_room(&self) -> bool {
        self.account.has_room()
    }

    fn free_bytes(&self) -> usize {
        self.context.log.status().free.saturating_sub(self.context.settings.load().reserve) as usize
    }

    /// Never beyond the latest record, whose bookmark vouches for the saved progress.
    fn position_of(&self, branch: Branch) -> Position {
        let read = self.latest.map_or(0, |latest| latest.position().get() + 1);
        let barrier =
            self.barrier.as_ref().map_or(read, |(record, _)| record.id().position().get());
        self.cursor.position_of(branch).get().min(read).min(barrier)
    }

    fn branch_at(&mut self, blob: &Blob<Record>) -> Branch {
        self.cursor.branch_at(&blob.record)
    }

    fn end_branch(&mut self, branch: Branch) {
        self.note_spill(branch, false);
        self.cursor.end_branch(branch);
    }

    fn recheck(&mut self, blob: Blob<Record>) -> Option<Blob<Record>> {
        let len = len_of(&blob.record);
        let is_lent = blob.record.is_in_ring();
        let Some(record) = self.cursor.recheck(blob.record) else {
            self.account.remove(len, is_lent);
            return None;
        };
        Some(Blob { record, ..blob })
    }

    fn name_of(&self, blob: &Blob<Record>) -> Option<Box<BlobName>> {
        self.context.trace.access_log.is_on().then(|| name_of(&blob.record).into())
    }

    fn release(&mut self, blob: Blob<Record>) {
        if let Value::Stored(_) = blob.value {
            kill_point("store-confirmed");
        }
        self.account.remove(len_of(&blob.record), blob.record.is_in_ring());
        self.cursor.release(blob.record);
    }

    fn store(&mut self, blob: &Blob<Record>, mailbox: &Mailbox) {
        let record = &blob.record;
        let envelope = Envelope::decode(record.meta()).expect("it was decoded when it was read");
        let source = match envelope.payload {
            Payload::Staged(summary, name) => Source::Staged(name.to_owned(), summary),
            _ => Source::Memory(Bytes::copy_from_slice(record.payload())),
        };
        let is_priority = self.control.is_priority();
        let job =
            Job { id: envelope.blob_id(record.id()), position: blob.position, is_priority, source };
        self.context.uploader.start(job, mailbox.clone());
    }

    fn give_up(&mut self, blob: Blob<Record>, cause: &str) {
        let id = name_of(&blob.record).id;
        tracing::error!("the blob {id} of {} is lost to damage: {cause}", self.name);
        self.context.parked.undelivered.note(&id, Fate::Damaged, &self.context.log);
        self.note_undeliverable(&blob);
        self.account.remove(len_of(&blob.record), blob.record.is_in_ring());
        self.cursor.release_as_damaged(blob.record);
    }

    fn park(
        &mut self,
        mut blob: Blob<Record>,
        refusal: &str,
    ) -> Result<(), (Blob<Record>, String)> {
        self.control.set_heartbeat_deadline(LONGEST_PARKING);
        self.detach(&mut blob.record);
        let name = name_of(&blob.record);
        let id = &name.id;
        let topic = self.control.redirect().unwrap_or_else(|| self.name.clone());
        let what = format!("the blob {id} of {} bytes for {topic}", blob.len());
        let (metadata, payload) = blobs::metadata_of(&blob, &self.name, refusal);
        if let Err(error) = self.context.parked.park(id, &metadata, payload) {
            return Err((blob, format!("cannot park {what} ({refusal}): {error}")));
        }
        tracing::warn!("parked {what}: {refusal}. See `pmgate parked list`");
        self.context.trace.parked(&name, blob.len(), &topic, refusal);
        self.note_undeliverable(&blob);
        self.release(blob);
        // Without this checkpoint, a crash could leave the blob both parked and in the backlog. A
        // failure of the checkpoint has been logged already.
        let _ = self.context.log.checkpoint();
        Ok(())
    }

    fn set_frozen(&mut self, frozen: bool) {
        self.cursor.set_frozen(frozen);
    }

    fn rewind(&mut self) {
        self.barrier = None;
        self.lack_spill.clear();
        self.control.set_lacks_spill(false);
        self.account.clear();
        self.cursor.rewind();
    }

    fn bookmark(&self, blob: &Blob<Record>) -> Progress {
        Progress {
            bookmark: self.context.log.bookmark(blob.record.id()),
            parked: self.context.has_replica.then(|| Arc::clone(&self.context.parked)),
            nonce: self.repeats.nonce(),
        }
    }

    fn is_void(&self, bookmark: &str) -> bool {
        self.repeats.voids(bookmark)
    }

    fn locate(&self, bookmark: &str) -> Option<Position> {
        self.context.log.locate(&Bookmark::parse(bookmark)?).map(pmlog::Position::get)
    }

    fn note_resumed(&mut self, bookmark: &str, position: Position) {
        self.exceptions = Exceptions::in_bookmark(bookmark, position);
        if self.repeats.is_ended_by(bookmark) {
            tracing::warn!(
                "a rescuer has delivered later blobs of {}, so its rewind ends unfinished. Order it again",
                self.name
            );
        }
    }

    fn exception(&self, blob: &Blob<Record>) -> Option<&'static str> {
        self.exceptions.has(blob.position).then_some(exceptions::REASON)
    }
}
