//! A model of librdkafka's idempotent producer, with the habits that make order hard to keep.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::brokers::{Address, Answer, Brokers, Request};
use super::record::Record;
use crate::forward::dispatch::ports::{Batch, BatchId, Event, Fault, Mailbox, Outcome, Value};
use crate::forward::dispatch::ports::{ProducerId, ProducerState, RECORDS_IN_FLIGHT, Role, Spec};

pub(super) const RETRY_BACKOFF: Duration = Duration::from_millis(100);

pub(super) struct Client {
    id: ProducerId,
    spec: Spec,
    pub state: ProducerState,
    /// It does nothing more and says nothing, as a client does that waits on a clock gone wrong.
    pub is_wedged: bool,
    pub progress: Option<String>,
    lines: BTreeMap<Address, Line>,
    reports: BTreeMap<BatchId, (Mailbox, Vec<Option<Outcome>>)>,
}

/// What the client has for one partition.
#[derive(Default)]
struct Line {
    unsent: VecDeque<Entry>,
    /// The requests that have no outcome yet, by their first sequence number.
    requests: BTreeMap<usize, Sent>,
    epoch: u32,
    next_sequence: usize,
}

#[derive(Clone, Copy)]
struct Entry {
    record: Record,
    batch: BatchId,
    index: usize,
}

struct Sent {
    entries: Vec<Entry>,
    /// `None` while it is in flight.
    retry_at: Option<Instant>,
}

impl Client {
    pub(super) fn new(id: ProducerId, spec: Spec) -> Self {
        Self {
            id,
            spec,
            state: ProducerState::default(),
            is_wedged: false,
            progress: None,
            lines: BTreeMap::new(),
            reports: BTreeMap::new(),
        }
    }

    pub(super) fn transactional_id(&self) -> Option<String> {
        match &self.spec.role {
            Role::Transactional { id, .. } => Some(id.clone()),
            Role::Shared | Role::Probation => None,
        }
    }

    pub(super) fn held_bytes(&self) -> usize {
        let entries = self.lines.values().flat_map(|line| {
            line.requests.values().flat_map(|sent| &sent.entries).chain(&line.unsent)
        });
        entries.map(|entry| entry.record.size).sum()
    }

    pub(super) fn holds_any_for(&self, topic: &str) -> bool {
        let has_any = |line: &Line| !line.unsent.is_empty() || !line.requests.is_empty();
        self.lines.iter().any(|((name, _), line)| name == topic && has_any(line))
    }

    pub(super) fn take(&mut self, batch: &Batch<'_, Record>, count: usize, mailbox: &Mailbox) {
        let line = self.lines.entry((batch.topic.to_owned(), batch.partition)).or_default();
        let blobs = batch.blobs[..count].iter().enumerate();
        line.unsent.extend(blobs.map(|(index, it)| Entry {
            record: Record {
                size: it.size,
                is_reference: !matches!(it.value, Value::Inline),
                ..it.record
            },
            batch: batch.id,
            index,
        }));
        self.reports.insert(batch.id, (mailbox.clone(), vec![None; count]));
    }

    /// The requests that it starts now. It may cut a batch anywhere, and join two.
    pub(super) fn start_requests(
        &mut self,
        brokers: &Brokers,
        mut is_cut: impl FnMut() -> bool,
        now: Instant,
    ) -> Vec<Request> {
        let mut started = Vec::new();
        let transactional_id = self.transactional_id();
        if self.state != ProducerState::Ready || self.is_wedged {
            return started;
        }
        for (address, line) in &mut self.lines {
            // For a partition that is gone, some broker says so.
            let Some(broker) = brokers.leader_of(address).unwrap_or(Some(0)) else { continue };
            while let Some(first_sequence) =
                line.next_request(self.spec.batch_size, &mut is_cut, now)
            {
                started.push(Request {
                    address: address.clone(),
                    broker,
                    producer: self.id,
                    epoch: line.epoch,
                    first_sequence,
                    records: line.requests[&first_sequence]
                        .entries
                        .iter()
                        .map(|it| it.record)
                        .collect(),
                    transactional_id: transactional_id.clone(),
                });
            }
        }
        started
    }

    pub(super) fn hear(&mut self, request: &Request, answer: Answer, now: Instant) {
        let line = self.lines.get_mut(&request.address).filter(|_| !self.is_wedged);
        let Some(line) = line.filter(|line| line.epoch == request.epoch) else { return };
        let Some(mut sent) = line.requests.remove(&request.first_sequence) else { return };
        match answer {
            Answer::Stored => {
                // The broker has checked the sequence numbers, or so the client believes.
                let later = line.requests.split_off(&request.first_sequence);
                let earlier = std::mem::replace(&mut line.requests, later);
                self.report_outcome(&sent.entries, &Outcome::Offset(request.first_sequence as i64));
                earlier
                    .values()
                    .for_each(|sent| self.report_outcome(&sent.entries, &Outcome::Inferred));
            }
            Answer::TryAgain => {
                sent.retry_at = Some(now + RETRY_BACKOFF);
                line.requests.insert(request.first_sequence, sent);
            }
            Answer::Refused(fault) => {
                self.report_outcome(&sent.entries, &Outcome::Failed(fault, "refused".into()));
                self.stop();
            }
        }
        if self.state == ProducerState::Stopping {
            self.stop();
        }
    }

    /// Gives up on a request that waits for its retry, and goes on with the later ones, as it does
    /// with a message timeout. Returns whether it has. Its owner hears of that only later.
    pub(super) fn expire_oldest(&mut self) -> bool {
        let is_waiting = |line: &&mut Line| {
            !line.requests.is_empty() && line.requests.values().all(|sent| sent.retry_at.is_some())
        };
        let Some(line) = self.lines.values_mut().find(is_waiting) else { return false };
        let mut requests = std::mem::take(&mut line.requests).into_values();
        let expired = requests.next().map_or(Vec::new(), |sent| sent.entries);
        line.unsent = requests.flat_map(|sent| sent.entries).chain(line.unsent.drain(..)).collect();
        line.epoch += 1;
        line.next_sequence = 0;
        self.report_outcome(&expired, &Outcome::Failed(Fault::Cluster, "timed out".into()));
        true
    }

    /// Fails what is not in flight, and ends once all is reported.
    pub(super) fn stop(&mut self) {
        if matches!(self.state, ProducerState::Ended(_)) {
            return;
        }
        self.state = ProducerState::Stopping;
        if !self.is_wedged {
            self.purge(|sent| sent.retry_at.is_some());
            if self.reports.is_empty() {
                self.state = ProducerState::Ended(None);
            }
        }
    }

    pub(super) fn sever(&mut self) {
        self.purge(|_| true);
        self.state = ProducerState::Ended(None);
    }

    fn purge(&mut self, is_purged: impl Fn(&Sent) -> bool) {
        let mut entries = Vec::new();
        for line in self.lines.values_mut() {
            let requests = line.requests.extract_if(.., |_, sent| is_purged(sent));
            entries
                .extend(requests.flat_map(|(_, sent)| sent.entries).chain(line.unsent.drain(..)));
        }
        self.report_outcome(&entries, &Outcome::Failed(Fault::Bystander, "purged".into()));
    }

    fn report_outcome(&mut self, entries: &[Entry], outcome: &Outcome) {
        for entry in entries {
            let (mailbox, outcomes) = self.reports.get_mut(&entry.batch).unwrap();
            outcomes[entry.index] = Some(outcome.clone());
            // A batch's last blobs are mostly reported last.
            if outcomes.iter().rev().all(Option::is_some) {
                mailbox.post(Event::Report(entry.batch, outcomes.drain(..).flatten().collect()));
                self.reports.remove(&entry.batch);
            }
        }
    }
}

impl Line {
    /// Marks a request as in flight, and returns its first sequence number.
    fn next_request(
        &mut self,
        batch_size: usize,
        mut is_cut: impl FnMut() -> bool,
        now: Instant,
    ) -> Option<usize> {
        let in_flight = self.requests.values().filter(|sent| sent.retry_at.is_none());
        if in_flight.map(|sent| sent.entries.len()).sum::<usize>() >= RECORDS_IN_FLIGHT {
            return None;
        }
        if let Some((&first, sent)) = self.requests.iter_mut().find(|(_, it)| it.retry_at.is_some())
        {
            return sent.retry_at.take_if(|at| *at <= now).map(|_| first);
        }
        let mut entries = vec![self.unsent.pop_front()?];
        let mut bytes = entries[0].record.size;
        while let Some(next) =
            self.unsent.pop_front_if(|it| bytes + it.record.size <= batch_size && !is_cut())
        {
            bytes += next.record.size;
            entries.push(next);
        }
        let first = self.next_sequence;
        self.next_sequence += entries.len();
        self.requests.insert(first, Sent { entries, retry_at: None });
        Some(first)
    }
}
