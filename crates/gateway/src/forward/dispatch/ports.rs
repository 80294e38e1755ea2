//! What a dispatcher needs of the log and of Kafka. No call to Kafka waits: its answer comes later,
//! as an [`Event`].

use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::{Duration, Instant};

use thiserror::Error;

use crate::envelope::Summary;
use crate::trace::BlobName;
use crate::util::lock;

/// librdkafka starts a request for a partition only while fewer of its records than this are in
/// flight, and spins while it holds one that it cannot send.
pub(crate) const RECORDS_IN_FLIGHT: usize = 5;

/// A record's place in the log.
pub(crate) type Position = u64;
pub(crate) type BrokerId = i32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ProducerId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BatchId(pub u64);

/// A record on loan from the log, with what decides where and when it goes.
pub(crate) struct Blob<R> {
    pub record: R,
    pub position: Position,
    /// The hash of the vehicle's id, which gives its partition. Two vehicles with one hash are kept
    /// in order as if they were one.
    pub vehicle: u32,
    pub value: Value,
    /// The bytes of its value in Kafka.
    pub payload_len: usize,
    /// The most that it adds to a batch.
    pub size: usize,
    /// In Unix milliseconds.
    pub accepted: u64,
    /// Names the request that waits for it.
    pub confirmation_id: Option<u64>,
    /// Whether it was parked before.
    pub is_replayed: bool,
    /// When its checksum was last found right.
    pub checked_at: Instant,
}

/// What Kafka gets as a blob's value.
#[derive(Clone, Debug)]
pub(crate) enum Value {
    /// The record's payload.
    Inline,
    /// Nothing yet, since the store must have the blob first. With the bytes of memory that its
    /// upload takes meanwhile.
    Unstored(usize),
    Stored(Arc<Reference>),
    /// Nothing ever, since its staged file is lost. With the cause.
    Lost(Arc<str>),
}

/// Where the store has a blob.
#[derive(Debug)]
pub(crate) struct Reference {
    pub uri: String,
    pub summary: Summary,
}

/// The most that a reference's headers add to a record.
const REFERENCE_HEADERS: usize = 120;

impl<R> Blob<R> {
    pub(crate) fn is_unstored(&self) -> bool {
        matches!(self.value, Value::Unstored(_))
    }

    /// Gives it a value other than its payload.
    pub(crate) fn set_value(&mut self, value: Value) {
        if let Value::Stored(reference) = &value {
            self.size = self.size - self.payload_len + reference.uri.len() + REFERENCE_HEADERS;
            self.payload_len = reference.uri.len();
        }
        self.value = value;
    }

    /// Its bytes as its vehicle counts them.
    pub(crate) fn len(&self) -> u64 {
        match &self.value {
            Value::Stored(reference) => reference.summary.size,
            _ => self.payload_len as u64,
        }
    }
}

/// A blob that Kafka has.
pub(crate) struct Delivery {
    /// If there is an access log to tell.
    pub name: Option<Box<BlobName>>,
    pub confirmation_id: Option<u64>,
    pub accepted: u64,
    pub len: u64,
    pub partition: usize,
    pub offset: i64,
}

/// Why a lane cannot go on.
#[derive(Clone, Debug)]
pub(crate) enum Trouble {
    /// Time may cure it.
    Passing(String),
    NeedsOperator(String),
}

pub(crate) enum Read<R> {
    Blob(Blob<R>),
    /// The branch has passed all that is durable.
    End,
    /// The search is long, and goes on at the next call.
    Later,
    /// The record is on its way from the replica store, and the lane is woken when it has come.
    Awaited,
    Failed(Trouble),
}

/// A lane's part of the log. The calls are those of [`pmlog::Cursor`].
pub(crate) trait Backlog {
    type Record;
    type Branch: Copy + Ord + Default;
    type Bookmark: Display;

    fn read(&mut self, branch: Self::Branch, now: Instant) -> Read<Self::Record>;
    /// Whether the memory that all lanes share allows another blob.
    fn has_room(&self) -> bool;
    /// The room that the ring has for new blobs.
    fn free_bytes(&self) -> usize;
    /// The branch has read, or passed over as on loan, every record before this.
    fn position_of(&self, branch: Self::Branch) -> Position;
    fn branch_at(&mut self, blob: &Blob<Self::Record>) -> Self::Branch;
    fn end_branch(&mut self, branch: Self::Branch);
    /// `None` if the blob has been damaged since it was read.
    fn recheck(&mut self, blob: Blob<Self::Record>) -> Option<Blob<Self::Record>>;
    fn name_of(&self, _blob: &Blob<Self::Record>) -> Option<Box<BlobName>> {
        None
    }
    fn release(&mut self, blob: Blob<Self::Record>);
    /// Has the store take a blob, for as long as that needs, and answers [`Event::Stored`]. The
    /// blob may be released meanwhile.
    fn store(&mut self, blob: &Blob<Self::Record>, mailbox: &Mailbox);
    /// Releases a blob whose bytes are lost, and counts it as damaged.
    fn give_up(&mut self, blob: Blob<Self::Record>, cause: &str);
    /// Parks and releases the blob, or returns it with the reason why it cannot.
    fn park(
        &mut self,
        blob: Blob<Self::Record>,
        refusal: &str,
    ) -> Result<(), (Blob<Self::Record>, String)>;
    fn set_frozen(&mut self, frozen: bool);
    /// Reads again from the cursor. Every blob must have been dropped.
    fn rewind(&mut self);
    fn bookmark(&self, blob: &Blob<Self::Record>) -> Self::Bookmark;
    /// Whether the cursor has been moved back since the bookmark was made, which then says nothing.
    fn is_void(&self, _bookmark: &str) -> bool {
        false
    }
    /// `None` if the bookmark is not from this log's past.
    fn locate(&self, bookmark: &str) -> Option<Position>;
    /// The lane goes on after this bookmark, which is at `position`.
    fn note_resumed(&mut self, _bookmark: &str, _position: Position) {}
    /// Why Kafka lacks a blob that this bookmark has passed, if it does. The blob is then parked.
    fn exception(&self, _blob: &Blob<Self::Record>) -> Option<&'static str> {
        None
    }
}

/// What a producer is for. Lanes share those with equal specifications.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Spec {
    pub role: Role,
    pub batch_size: usize,
    /// A redirected lane shares none. Its topic may be another lane's too, and a client would join
    /// their batches, so that a refusal could be blamed on the wrong blob.
    pub redirected_lane: Option<usize>,
    /// That of the properties which it is made with.
    pub generation: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Shared,
    /// For what has failed before, so that another failure ends no producer of healthy traffic.
    Probation,
    /// For one lane's transactions. On a slow link they get a longer timeout.
    Transactional {
        id: String,
        is_link_slow: bool,
    },
}

/// Blobs for one partition, each with its timestamp.
pub(crate) struct Batch<'a, R> {
    pub id: BatchId,
    pub topic: &'a str,
    pub partition: usize,
    pub blobs: &'a [Blob<R>],
    pub timestamps: &'a [i64],
    /// With a store, every record says whether its value is a reference.
    pub has_store: bool,
}

/// The word on one blob.
#[derive(Clone, Debug)]
pub(crate) enum Outcome {
    Offset(i64),
    /// The client has concluded from a later batch's success that this blob landed.
    Inferred,
    Failed(Fault, Arc<str>),
}

/// Whose fault a failure is, from the least telling to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    /// Nobody's: its producer ended for another blob's sake.
    Bystander,
    /// The cluster's or the network's.
    Cluster,
    NoTopic,
    Timestamp,
    /// The blob's, or that of one in its batch.
    Invalid,
    TooLarge,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum ProducerState {
    #[default]
    Opening,
    Ready,
    /// It sends nothing more, but still reports.
    Stopping,
    /// With the reason, if it never opened.
    Ended(Option<String>),
}

/// A handle to an idempotent producer. It retries by itself, in order, and stops at its first
/// failure.
pub(crate) trait Producer: Clone {
    type Record;

    fn state(&self) -> ProducerState;
    /// Takes the first blobs of `batch`, as many as it can send without waiting, and returns how
    /// many. If it takes any, one [`Event::Report`] follows, and the records must stay on loan
    /// until that report.
    fn send(&self, batch: Batch<'_, Self::Record>, mailbox: &Mailbox) -> usize;
    /// Counts the bytes that have left while more were waiting, as they do on a slow link.
    fn bytes_trickled(&self) -> u64;
    /// Until when a broker's quota holds it back.
    fn throttled_until(&self) -> Option<Instant>;
    /// Its latest error about a broker.
    fn last_error(&self) -> Option<String>;
    /// Has it send nothing more, and abort its transaction.
    fn stop(&self);
    /// Ends it at once. When this returns, no byte can leave it and every batch has its report.
    fn sever(&self);

    /// Commits or aborts the transaction of the id's last producer, and answers [`Event::Resumed`].
    fn resume(&self, mailbox: &Mailbox);
    /// Adds the lane's progress to the transaction.
    fn send_progress(&self, bookmark: String);
    /// Answers [`Event::Committed`], and begins the next transaction.
    fn commit(&self, mailbox: &Mailbox);
}

/// A question about a topic.
#[derive(Clone)]
pub(crate) struct Lookup {
    pub topic: String,
    pub makes_topic: bool,
    pub wants_limits: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Metadata {
    /// One for each partition.
    pub leaders: Vec<Option<BrokerId>>,
    pub brokers: usize,
    pub round_trip: Duration,
    /// If they were asked for, and the broker has told.
    pub limits: Option<TopicLimits>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct TopicLimits {
    pub batch_bytes: Option<usize>,
    /// How old a timestamp may be, in milliseconds.
    pub timestamp_age: Option<u64>,
}

/// Whether any broker answers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) enum Reach {
    #[default]
    Unknown,
    Up,
    Down(String),
}

pub(crate) trait Cluster {
    type Producer: Producer;

    /// A later producer has a greater id. It prepares for `topic`, and sends a batch `linger` after
    /// it was handed the first blob.
    fn open(&self, spec: &Spec, topic: &str, linger: Duration) -> (ProducerId, Self::Producer);
    /// Answers [`Event::Topic`] once a broker can be reached.
    fn look_up(&self, lookup: Lookup, mailbox: &Mailbox);
    fn reach(&self) -> Reach;
}

/// Why a call on a transaction has failed for good, in the words of the client.
#[derive(Debug, Error)]
#[error("{0}")]
pub(crate) struct TransactionError(pub String);

pub(crate) enum Event {
    /// An outcome for each blob that the producer took.
    Report(BatchId, Vec<Outcome>),
    Topic(String, Result<Metadata, (Fault, String)>),
    /// With the bookmark of the last committed transaction.
    Resumed(ProducerId, Result<Option<String>, Trouble>),
    Committed(ProducerId, Result<(), TransactionError>),
    /// With a value that is stored or lost.
    Stored(Position, Value),
}

/// Where a lane's events wait. Each answers one call, so they are as bounded as those.
#[derive(Clone)]
pub(crate) struct Mailbox {
    events: Arc<Mutex<Vec<Event>>>,
    lane: Waker,
}

impl Mailbox {
    pub(crate) fn new(lane: Waker) -> Self {
        Self { events: Arc::default(), lane }
    }

    pub(crate) fn post(&self, event: Event) {
        lock(&self.events).push(event);
        self.lane.wake_by_ref();
    }

    pub(in crate::forward) fn take(&self) -> Vec<Event> {
        std::mem::take(&mut lock(&self.events))
    }
}
