//! A lane's handle to a producer. Nothing here waits: all that can is left to the producer's own
//! [thread](super::worker), which may be abandoned.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};
use std::thread::Thread;
use std::time::{Duration, Instant};

use pmlog::Record;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::ledger::{Ledger, Tag};
use super::native::{Listener, Native};
use super::progress::{self, ProgressAddress};
use super::records::{Prepared, Target};
use super::sockets::Sockets;
use crate::forward::dispatch::NO_TIMESTAMP;
use crate::forward::dispatch::ports::RECORDS_IN_FLIGHT;
use crate::forward::dispatch::ports::{self, Batch, Fault, Mailbox, Outcome, ProducerState};
use crate::util::lock;

/// The tag of a progress record, which belongs to no batch.
const PROGRESS: Tag = Tag::MAX;

#[derive(Clone)]
pub(in crate::forward) struct Producer(pub(super) Arc<Shared>);

/// What the handles, the client's callbacks and the thread have in common.
#[derive(Default)]
pub(super) struct Shared {
    /// Lanes only borrow the client, so that it is never destroyed on their threads.
    pub native: RwLock<Option<Arc<Native<Self>>>>,
    pub worker: OnceLock<Thread>,
    pub ledger: Mutex<Ledger>,
    pub status: Mutex<Status>,
    pub progress: OnceLock<ProgressAddress>,
    sockets: Sockets,
    linger: Duration,
}

#[derive(Default)]
pub(super) struct Status {
    state: ProducerState,
    pub command: Option<Command>,
    /// Why it has stopped, unless a batch's own report says so or it was told to.
    cause: Option<Arc<str>>,
    last_error: Option<String>,
    throttled_until: Option<Instant>,
    is_progress_confirmed: bool,
}

/// A call that waits for the brokers, with where its answer goes.
pub(super) enum Command {
    Resume(Mailbox),
    Commit(Mailbox),
}

impl Shared {
    pub(super) fn new(linger: Duration) -> Self {
        Self { linger, ..Self::default() }
    }

    pub(super) fn state(&self) -> ProducerState {
        lock(&self.status).state.clone()
    }

    pub(super) fn cause(&self) -> Option<Arc<str>> {
        lock(&self.status).cause.clone()
    }

    pub(super) fn take_progress_confirmation(&self) -> bool {
        std::mem::take(&mut lock(&self.status).is_progress_confirmed)
    }

    pub(super) fn begin(&self) {
        let mut status = lock(&self.status);
        if status.state == ProducerState::Opening {
            status.state = ProducerState::Ready;
        }
    }

    /// Only the first stop counts, since all later failures follow from it.
    pub(super) fn stop(&self, cause: Option<String>) {
        let mut status = lock(&self.status);
        if matches!(status.state, ProducerState::Opening | ProducerState::Ready) {
            status.state = ProducerState::Stopping;
            status.cause = cause.as_deref().map(Arc::from);
            status.last_error = cause.or(status.last_error.take());
        }
        drop(status);
        self.wake_worker();
    }

    /// `reason` says why it never opened.
    pub(super) fn end(&self, reason: Option<String>) {
        self.sockets.sever();
        let mut status = lock(&self.status);
        if !matches!(status.state, ProducerState::Ended(_)) {
            status.state = ProducerState::Ended(reason);
        }
        drop(status);
        lock(&self.ledger).write_off();
        self.wake_worker();
    }

    fn give(&self, command: Command) {
        lock(&self.status).command = Some(command);
        self.wake_worker();
    }

    fn wake_worker(&self) {
        if let Some(worker) = self.worker.get() {
            worker.unpark();
        }
    }

    fn with_client<T>(&self, call: impl FnOnce(&Native<Self>) -> T) -> Option<T> {
        let native = self.native.read().unwrap_or_else(PoisonError::into_inner);
        native.as_deref().filter(|_| self.state() == ProducerState::Ready).map(call)
    }

    /// Stops the producer, since a later blob could overtake the one that has failed.
    fn failure(&self, code: Code) -> Outcome {
        self.stop(None);
        match (fault_of(code), self.cause()) {
            (Fault::Bystander, Some(cause)) => Outcome::Failed(Fault::Cluster, cause),
            (fault, _) => Outcome::Failed(fault, code.to_string().into()),
        }
    }

    /// Returns how many blobs the client has taken, or has refused for good.
    fn hand_over(&self, native: &Native<Self>, batch: &Batch<'_, Record>, first: Tag) -> usize {
        let target = Target::new(native, batch.topic, batch.partition);
        let blobs = batch.blobs.iter().zip(batch.timestamps);
        let records =
            Vec::from_iter(blobs.map(|(blob, &time)| Prepared::blob(blob, time, batch.has_store)));
        // The client sends what it has once the first record has lingered, and would spin on the rest
        // if that is many. Waking the client can cost this thread its core for that long.
        let time = self.linger.mul_f64(0.9);
        let mut deadline = Instant::now() + time;
        for (index, record) in records.into_iter().enumerate() {
            let now = Instant::now();
            if now > deadline && index >= RECORDS_IN_FLIGHT {
                return index;
            } else if now > deadline {
                deadline = now + time;
            }
            let sent = target.as_ref().map_err(|&code| code).and_then(|target| {
                // SAFETY: the ledger holds the memory under this tag.
                unsafe { target.lend(record?, first + index) }
            });
            match sent {
                Ok(()) => {}
                // The listener is about to hear why a client takes nothing more.
                Err(Code::QueueFull | Code::Fatal | Code::State) => return index,
                Err(code) => {
                    self.on_delivery(first + index, Err(code));
                    return index + 1;
                }
            }
        }
        batch.blobs.len()
    }
}

fn fault_of(code: Code) -> Fault {
    match code {
        Code::PurgeQueue | Code::PurgeInflight | Code::InvalidDifferentRecord => Fault::Bystander,
        Code::UnknownTopic
        | Code::UnknownTopicOrPartition
        | Code::UnknownTopicId
        | Code::UnknownPartition => Fault::NoTopic,
        Code::InvalidTimestamp => Fault::Timestamp,
        Code::InvalidRecord => Fault::Invalid,
        Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => Fault::TooLarge,
        _ => Fault::Cluster,
    }
}

impl Listener for Shared {
    fn sockets(&self) -> &Sockets {
        &self.sockets
    }

    fn on_error(&self, reason: String) {
        let mut status = lock(&self.status);
        // What follows a stop is caused by it.
        if status.state == ProducerState::Ready {
            status.last_error = Some(reason);
        }
    }

    fn on_fatal_error(&self, code: Code, reason: String) {
        self.stop(Some(reason).filter(|_| code != Code::GaplessGuarantee));
    }

    fn on_transaction_error(&self, reason: String) {
        self.stop(Some(reason));
    }

    fn on_delivery(&self, tag: Tag, offset: Result<i64, Code>) {
        let outcome = match (offset, self.progress.get()) {
            (Ok(0..), _) if tag == PROGRESS => {
                return lock(&self.status).is_progress_confirmed = true;
            }
            (_, Some(ProgressAddress { topic, .. })) if tag == PROGRESS => {
                let code = offset.err().unwrap_or(Code::NoOffset);
                return self.stop(Some(format!("cannot write the progress to {topic}: {code}")));
            }
            (Ok(offset @ 0..), _) => {
                lock(&self.status).last_error = None;
                Outcome::Offset(offset)
            }
            (Ok(_), _) => {
                self.stop(None);
                Outcome::Inferred
            }
            (Err(code), _) => self.failure(code),
        };
        lock(&self.ledger).note(tag, outcome);
    }

    fn on_throttle(&self, time: Duration) {
        let mut status = lock(&self.status);
        status.throttled_until = status.throttled_until.max(Some(Instant::now() + time));
    }
}

impl ports::Producer for Producer {
    type Record = Record;

    fn state(&self) -> ProducerState {
        self.0.state()
    }

    fn send(&self, batch: Batch<'_, Record>, mailbox: &Mailbox) -> usize {
        let taken = self.0.with_client(|native| {
            let memory = batch.blobs.iter().map(|blob| blob.record.backing()).collect();
            let first = lock(&self.0.ledger).open(batch.id, memory, mailbox);
            let taken = self.0.hand_over(native, &batch, first);
            lock(&self.0.ledger).close(first, taken);
            taken
        });
        taken.unwrap_or(0)
    }

    fn bytes_trickled(&self) -> u64 {
        self.0.sockets.bytes_trickled()
    }

    fn throttled_until(&self) -> Option<Instant> {
        lock(&self.0.status).throttled_until
    }

    fn last_error(&self) -> Option<String> {
        lock(&self.0.status).last_error.clone()
    }

    fn stop(&self) {
        self.0.stop(None);
    }

    fn sever(&self) {
        self.0.end(None);
    }

    fn resume(&self, mailbox: &Mailbox) {
        self.0.give(Command::Resume(mailbox.clone()));
    }

    fn send_progress(&self, bookmark: String) {
        let Some(ProgressAddress { topic, partition, key }) = self.0.progress.get() else { return };
        let value = progress::encode(bookmark);
        let sent = self.0.with_client(|native| {
            let record = Prepared::plain(key, &value, NO_TIMESTAMP);
            Target::new(native, topic, *partition)?.send_copy(record, PROGRESS)
        });
        if let Some(Err(code)) = sent {
            self.0.on_delivery(PROGRESS, Err(code));
        }
    }

    fn commit(&self, mailbox: &Mailbox) {
        self.0.give(Command::Commit(mailbox.clone()));
    }
}
