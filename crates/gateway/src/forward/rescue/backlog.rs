//! One lane of a replica, as its dispatcher sees it.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use pmlog::{Bookmark, Excerpt, Record};

use super::Rescuer;
use super::assignment::{Assignment, Loss};
use crate::envelope::{Envelope, Payload};
use crate::forward::blobs::{self, len_of, name_of};
use crate::forward::budget::Account;
use crate::forward::dispatch::ports::{Backlog, Blob, Mailbox, Position, Read, Trouble};
use crate::forward::exceptions::{self, Exceptions};
use crate::forward::rewind::BY_RESCUER;
use crate::forward::uploader::{Job, Source, Uploader};
use crate::replica::store::{self, Fetch, Fetcher, Folder, Object};
use crate::trace::BlobName;
use crate::util::lock;

#[derive(Clone, Copy)]
struct ReadPoint {
    ordinal: u64,
    /// Past the last record before it.
    position: Position,
    /// Whether records are lost between that one and this place.
    follows_loss: bool,
}

struct Reader {
    next: ReadPoint,
    /// No record from `next` to this ordinal can be read.
    searched_until: u64,
    /// With the offset in it.
    segment: Option<(Excerpt, usize)>,
}

enum NoRecord {
    End,
    /// With what is wrong, if anything.
    Fetching(Option<String>),
}

pub(super) struct Progress(Bookmark, Arc<Exceptions>);

pub(super) struct ReplicaBacklog<'a> {
    rescuer: &'a Rescuer,
    folder: &'a Folder,
    lane: &'a Assignment,
    uploader: Arc<Uploader>,
    waker: Waker,
    account: Account,
    fetcher: Fetcher,
    readers: BTreeMap<u64, Reader>,
    newest_branch: u64,
    /// Each record on loan, with the place just before it.
    lent: BTreeMap<Position, ReadPoint>,
    frozen: Option<ReadPoint>,
    /// The records before this ordinal are no news if they cannot be read.
    explained_until: u64,
    /// Where lost records lay.
    holes: Vec<Range<Position>>,
    /// The progress in Kafka at the latest resumption: the position past it, and its exceptions.
    resumed: (Position, Exceptions),
    /// Those of the next commit.
    exceptions: Arc<Exceptions>,
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{BY_RESCUER}{}", self.0, self.1)
    }
}

impl Reader {
    fn at(next: ReadPoint) -> Self {
        Self { next, searched_until: next.ordinal, segment: None }
    }
}

impl<'a> ReplicaBacklog<'a> {
    pub(super) fn new(
        rescuer: &'a Rescuer,
        folder: &'a Folder,
        lane: &'a Assignment,
        uploader: Arc<Uploader>,
        waker: Waker,
    ) -> Self {
        let start = ReadPoint {
            ordinal: lane.ordinals.start,
            position: 0,
            follows_loss: lane.follows_loss,
        };
        Self {
            account: Account::new(Arc::clone(&rescuer.budget)),
            rescuer,
            folder,
            lane,
            uploader,
            waker,
            fetcher: Fetcher::default(),
            readers: BTreeMap::from([(0, Reader::at(start))]),
            newest_branch: 0,
            lent: BTreeMap::new(),
            frozen: None,
            explained_until: 0,
            holes: Vec::new(),
            resumed: Default::default(),
            exceptions: Arc::default(),
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.cursor().ordinal >= self.lane.ordinals.end
    }

    fn cursor(&self) -> ReadPoint {
        let points = self.lent.values().take(1).chain(self.readers.values().map(|it| &it.next));
        self.frozen
            .or(points.min_by_key(|point| point.ordinal).copied())
            .expect("a cursor has a branch")
    }

    fn publish(&self) {
        lock(&self.lane.feedback).passed = self.cursor().ordinal;
    }

    /// The next record that is neither damaged nor on loan.
    fn next_record(&mut self, reader: &mut Reader) -> Result<Record, NoRecord> {
        loop {
            let Some((excerpt, offset)) = &mut reader.segment else {
                self.open_segment(reader)?;
                continue;
            };
            let Some(found) = excerpt.read(offset) else {
                reader.searched_until = excerpt.name().ordinals().end;
                reader.segment = None;
                continue;
            };
            let ordinal = found.ordinal();
            if ordinal < reader.next.ordinal {
                continue;
            }
            let record = found.to_record();
            self.skip_to(&mut reader.next, ordinal);
            let Some(record) = record else {
                reader.next.ordinal += 1;
                continue;
            };
            let position = record.id().position().get();
            if reader.next.follows_loss {
                self.add_hole(reader.next.position..position);
            }
            reader.next =
                ReadPoint { ordinal: ordinal + 1, position: position + 1, follows_loss: false };
            // The origin may have put a lost record back into the store, but Kafka's progress may
            // list that record as lost by now.
            let is_given_up = self.holes.iter().any(|hole| hole.contains(&position));
            if !is_given_up && !self.lent.contains_key(&position) {
                self.lent.insert(position, ReadPoint { ordinal, position, follows_loss: false });
                return Ok(record);
            }
        }
    }

    fn open_segment(&mut self, reader: &mut Reader) -> Result<(), NoRecord> {
        let segments = &self.lane.segments;
        let Some(name) = segments.at_or_after(reader.searched_until.max(reader.next.ordinal))
        else {
            self.skip_to(&mut reader.next, self.lane.ordinals.end);
            return Err(NoRecord::End);
        };
        match self.fetcher.poll(self.folder, segments, name, &self.waker) {
            Fetch::UnderWay(trouble) => return Err(NoRecord::Fetching(trouble)),
            Fetch::NotFound => reader.searched_until = name.ordinals().end,
            Fetch::Done(excerpt) => {
                self.explained_until = self.explained_until.max(excerpt.released());
                reader.segment = Some((excerpt, 0));
            }
        }
        Ok(())
    }

    /// Passes records that cannot be read, and reports those that their origin had not released.
    fn skip_to(&mut self, point: &mut ReadPoint, ordinal: u64) {
        let mut lost = point.ordinal.max(self.explained_until)..ordinal;
        point.ordinal = point.ordinal.max(ordinal);
        if lost.is_empty() {
            return;
        }
        point.follows_loss = true;
        self.explained_until = ordinal;
        while !lost.is_empty() {
            let next = self.lane.segments.at_or_after(lost.start);
            let damaged = next.filter(|name| name.ordinals().contains(&lost.start));
            let (end, cause) = match (damaged, next) {
                (Some(name), _) => {
                    (name.ordinals().end, format!("the object {name} is damaged or gone"))
                }
                (None, next) => (
                    next.map_or(ordinal, |it| it.ordinals().start),
                    "their object is missing".into(),
                ),
            };
            let ordinals = lost.start..end.min(ordinal);
            lost.start = ordinals.end;
            lock(&self.lane.feedback).losses.push(Loss { ordinals, cause, damaged });
        }
    }

    fn add_hole(&mut self, hole: Range<Position>) {
        self.holes.push(hole);
        self.list_exceptions();
    }

    /// What an earlier commit has passed, that commit has accounted for.
    fn list_exceptions(&mut self) {
        let (committed, inherited) = &self.resumed;
        let holes = self.holes.iter().map(|hole| hole.start.max(*committed)..hole.end);
        self.exceptions = Arc::new(holes.chain(inherited.ranges()).collect());
    }
}

impl Backlog for ReplicaBacklog<'_> {
    type Record = Record;
    type Branch = u64;
    type Bookmark = Progress;

    fn read(&mut self, branch: u64, now: Instant) -> Read<Record> {
        let mut reader = self.readers.remove(&branch).expect("the branch has not ended");
        let read = match self
            .next_record(&mut reader)
            .map(|record| blobs::of_record(record, now, blobs::value_of))
        {
            Ok(Ok(blob)) => {
                self.account.add(len_of(&blob.record), false);
                Read::Blob(blob)
            }
            // Its vehicle is unknown, so no later record may pass it.
            Ok(Err((record, error))) => {
                reader = Reader::at(
                    self.lent.remove(&record.id().position().get()).expect("it was just lent"),
                );
                Read::Failed(Trouble::NeedsOperator(format!(
                    "cannot read the record {}: {error}",
                    record.id()
                )))
            }
            Err(NoRecord::End) => Read::End,
            Err(NoRecord::Fetching(None)) => Read::Awaited,
            Err(NoRecord::Fetching(Some(trouble))) => Read::Failed(Trouble::Passing(trouble)),
        };
        self.readers.insert(branch, reader);
        self.publish();
        read
    }

    fn has_room(&self) -> bool {
        self.account.has_room()
    }

    fn free_bytes(&self) -> usize {
        usize::MAX
    }

    fn position_of(&self, branch: u64) -> Position {
        self.readers[&branch].next.position
    }

    fn branch_at(&mut self, blob: &Blob<Record>) -> u64 {
        self.newest_branch += 1;
        self.readers.insert(self.newest_branch, Reader::at(self.lent[&blob.position]));
        self.newest_branch
    }

    fn end_branch(&mut self, branch: u64) {
        self.readers.remove(&branch);
        self.publish();
    }

    /// It is a copy in memory.
    fn recheck(&mut self, blob: Blob<Record>) -> Option<Blob<Record>> {
        Some(blob)
    }

    fn name_of(&self, blob: &Blob<Record>) -> Option<Box<BlobName>> {
        self.rescuer.trace.access_log.is_on().then(|| name_of(&blob.record).into())
    }

    fn release(&mut self, blob: Blob<Record>) {
        self.account.remove(len_of(&blob.record), false);
        self.lent.remove(&blob.position);
        self.publish();
    }

    fn store(&mut self, blob: &Blob<Record>, mailbox: &Mailbox) {
        let record = &blob.record;
        let envelope = Envelope::decode(record.meta()).expect("it was decoded when it was read");
        let source = match envelope.payload {
            Payload::Staged(summary, _) => {
                let object = Object::Staged { lane: self.lane.number, ordinal: record.ordinal() };
                Source::Replica(self.folder.clone(), object, summary)
            }
            _ => Source::Memory(record.payload().to_vec().into()),
        };
        let job = Job {
            id: envelope.blob_id(record.id()),
            position: blob.position,
            is_priority: false,
            source,
        };
        self.uploader.start(job, mailbox.clone());
    }

    fn give_up(&mut self, blob: Blob<Record>, cause: &str) {
        let ordinal = blob.record.ordinal();
        let cause = format!("{cause}, which had the blob {}", name_of(&blob.record).id);
        lock(&self.lane.feedback).losses.push(Loss {
            ordinals: ordinal..ordinal + 1,
            cause,
            damaged: None,
        });
        self.add_hole(blob.position..blob.position + 1);
        self.release(blob);
    }

    fn park(&mut self, blob: Blob<Record>, refusal: &str) -> Result<(), (Blob<Record>, String)> {
        let name = name_of(&blob.record);
        let topic = self.lane.redirected_to.as_ref().unwrap_or(&self.lane.topic);
        let what = format!("the blob {} of {} bytes for {topic}", name.id, blob.len());
        let (metadata, payload) = blobs::metadata_of(&blob, &self.lane.topic, refusal);
        let file = [&metadata.first_line(payload)[..], payload].concat();
        if let Err(error) =
            store::block_on(self.folder.put(&Object::Parked(name.id.clone()), file.into()))
        {
            return Err((blob, format!("cannot park {what} ({refusal}): {error}")));
        }
        tracing::warn!("parked {what} in the replica store: {refusal}");
        self.rescuer.trace.parked(&name, blob.len(), topic, refusal);
        self.release(blob);
        Ok(())
    }

    fn set_frozen(&mut self, frozen: bool) {
        self.frozen = frozen.then(|| self.cursor());
        self.publish();
    }

    fn rewind(&mut self) {
        self.readers = BTreeMap::from([(0, Reader::at(self.cursor()))]);
        self.lent.clear();
        self.frozen = None;
        self.account.clear();
    }

    fn bookmark(&self, blob: &Blob<Record>) -> Progress {
        Progress(blob.record.bookmark(), Arc::clone(&self.exceptions))
    }

    fn locate(&self, bookmark: &str) -> Option<Position> {
        Some(Bookmark::parse(bookmark)?.record().position().get())
    }

    fn note_resumed(&mut self, bookmark: &str, position: Position) {
        self.resumed = (position + 1, Exceptions::in_bookmark(bookmark, position));
        self.list_exceptions();
    }

    fn exception(&self, blob: &Blob<Record>) -> Option<&'static str> {
        self.resumed.1.has(blob.position).then_some(exceptions::REASON)
    }
}

impl Drop for ReplicaBacklog<'_> {
    /// The budget outlives it.
    fn drop(&mut self) {
        self.account.clear();
    }
}
