//! Exactly once: blobs and the lane's progress go to Kafka in one transaction, and the cursor,
//! frozen meanwhile, moves only on its commit.
//!
//! Nothing here recovers from a failure. The session ends, and the next producer's first step
//! settles the transaction one way or the other; the progress topic then says which.

use std::time::{Duration, Instant};

use pmlog::RecordId;
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::producer::Producer as _;

use super::blob::Blob;
use super::control::LaneState;
use super::lane::{Confirmed, Lane};
use super::producer::Producer;
use super::progress::{self, Place};

/// Long enough that the pause for a commit costs little, and short enough for consumers.
const LONGEST: Duration = Duration::from_millis(500);
/// A transaction that outlasts its timeout is sent again. So the first is small, and they grow only
/// while they take less than `BRISK`, as they do not under a quota or on a slow link.
const FIRST_BYTES: u64 = 256 << 10;
const BRISK: Duration = Duration::from_secs(2);
/// Each wait is short, so that the lane can report and can stop.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Transactions {
    place: Place,
    most_bytes: u64,
    /// The ring is freed only by a commit, so one transaction takes only a part of it.
    ceiling: u64,
    open: Option<Open>,
}

struct Open {
    since: Instant,
    bytes: u64,
    last: RecordId,
    progress_sent: bool,
    /// What the broker has confirmed, which counts only on commit.
    confirmed: Vec<Confirmed>,
}

/// Calls until the answer is not "try again".
fn persist(
    lane: &Lane,
    producer: &mut Producer,
    call: impl Fn(&Producer) -> KafkaResult<()>,
) -> Result<(), String> {
    loop {
        lane.control.promise_sign_within(PATIENCE);
        match call(producer) {
            Err(KafkaError::Transaction(error))
                if error.is_retriable() && !lane.control.is_stopping() =>
            {
                producer.poll();
                producer
                    .take_complaint()
                    .inspect(|it| lane.note_trouble(LaneState::Retrying, it.clone()));
            }
            result => return result.map_err(|error| error.to_string()),
        }
    }
}

impl Transactions {
    /// Settles what an earlier producer left open, and has the lane pass what Kafka has.
    pub(super) fn resume(
        lane: &mut Lane,
        producer: &mut Producer,
        topic: &str,
    ) -> Result<Self, (LaneState, String)> {
        let retry = |error| (LaneState::Retrying, error);
        persist(lane, producer, |it| it.transactions().init_transactions(PATIENCE))
            .map_err(retry)?;
        lane.control.promise_sign_within(progress::LONGEST_READ);
        let found = progress::read(&lane.shared.kafka, topic, &lane.transactional_id());
        let (place, value) = found
            .map_err(|error| retry(format!("cannot read the progress in {topic}: {error}")))?;
        if let Some(value) = value {
            let Some(bookmark) = progress::decode(&value) else {
                return Err((
                    LaneState::Held,
                    format!("the progress in {topic} is from a later pmgate"),
                ));
            };
            let Some(delivered) = lane.shared.log.locate(&bookmark) else {
                let copy = format!(
                    "the progress in {topic} is from a run that this log never had, so it is a copy or was \
                     restored. To send all of its backlog, stop the gateway and run `pmgate log reidentify`"
                );
                return Err((LaneState::Held, copy));
            };
            lane.backlog.skip_through(delivered);
        }
        Ok(Self {
            place,
            most_bytes: FIRST_BYTES,
            ceiling: lane.shared.log.status().capacity / 4,
            open: None,
        })
    }

    pub(super) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    /// Whether the open transaction takes no more blobs.
    pub(super) fn is_full(&self, now: Instant) -> bool {
        self.open.as_ref().is_some_and(|it| {
            it.progress_sent || it.bytes >= self.most_bytes || now - it.since >= LONGEST
        })
    }

    /// Before `blob` is sent.
    pub(super) fn add(
        &mut self,
        lane: &mut Lane,
        producer: &Producer,
        blob: &Blob,
        now: Instant,
    ) -> Result<(), String> {
        if self.open.is_none() {
            producer.transactions().begin_transaction().map_err(|error| error.to_string())?;
            lane.backlog.cursor.set_frozen(true);
        }
        let last = blob.record.id();
        let open = self.open.get_or_insert(Open {
            since: now,
            bytes: 0,
            last,
            progress_sent: false,
            confirmed: Vec::new(),
        });
        (open.bytes, open.last) = (open.bytes + blob.len() as u64, last);
        Ok(())
    }

    pub(super) fn tell_on_commit(&mut self, confirmed: Confirmed) {
        self.open.iter_mut().for_each(|open| open.confirmed.push(confirmed));
    }

    /// Takes the next step towards a commit, if it is due. Returns whether it has committed.
    pub(super) fn advance(
        &mut self,
        lane: &mut Lane,
        producer: &mut Producer,
        has_more: bool,
    ) -> Result<bool, String> {
        let is_quiet = producer.in_flight().0 == 0;
        let is_due = self.is_full(Instant::now()) || (is_quiet && !has_more);
        let Some(open) = self.open.as_mut().filter(|_| is_due) else {
            return Ok(false);
        };
        if !std::mem::replace(&mut open.progress_sent, true) {
            let (Place { topic, partition, key }, bookmark) =
                (&self.place, lane.shared.log.bookmark(open.last));
            let sent = producer.send_progress(topic, *partition, key, &progress::encode(&bookmark));
            sent.map_err(|error| format!("cannot write the progress to {topic}: {error}"))?;
        }
        let Some(outcome) = is_quiet.then(|| producer.take_progress_outcome()).flatten() else {
            return Ok(false);
        };
        outcome.map_err(|error| {
            format!("cannot write the progress to {}: {error}", self.place.topic)
        })?;
        lane.backlog.detach_unsent();
        persist(lane, producer, |it| it.transactions().commit_transaction(PATIENCE))?;

        lane.backlog.cursor.set_frozen(false);
        if let Some(Open { since, bytes, confirmed, .. }) = self.open.take() {
            self.most_bytes = match since.elapsed() {
                time if time < BRISK => self.most_bytes.max(4 * bytes).min(self.ceiling),
                _ => (bytes / 2).max(FIRST_BYTES),
            };
            let now = crate::unix_millis();
            confirmed.into_iter().for_each(|blob| lane.announce(blob, now));
        }
        Ok(true)
    }

    /// A courtesy to consumers, who would otherwise wait for the transaction to time out.
    pub(super) fn abort(&self, producer: &Producer) {
        if self.is_open() {
            let _ = producer.transactions().abort_transaction(PATIENCE / 2);
        }
    }
}
