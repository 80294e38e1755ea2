//! Carries requests and answers between the model's clients and its brokers, late or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::brokers::{Answer, BATCH_LIMIT, Brokers, Partition, Request};
use super::client::{Client, RETRY_BACKOFF};
use crate::forward::dispatch::ports::{
    BrokerId, Event, Fault, Lookup, Mailbox, Metadata, TransactionError,
};
use crate::forward::dispatch::ports::{ProducerId, ProducerState, TopicLimits, Trouble};

/// The cluster, and the way to it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    pub brokers: usize,
    pub partitions: usize,
    pub round_trip: Duration,
    /// In bytes a second.
    pub link_rate: f64,
    pub tells_limits: bool,
}

pub(super) enum Happening {
    Opens(ProducerId),
    Wakes(ProducerId),
    Stops(ProducerId),
    Arrives(Request),
    IsHeard(Request, Answer),
    LooksUp(Lookup, Mailbox),
    Resumes(ProducerId, Mailbox),
    Commits(ProducerId, String, Mailbox),
    IsPosted(Event, Mailbox),
}

/// What goes wrong at present.
#[derive(Default)]
pub(super) struct Weather {
    /// The chance of each small fault.
    pub fault_rate: f64,
    pub frozen_until: BTreeMap<BrokerId, Instant>,
    pub away_until: Option<Instant>,
}

pub(super) struct Network {
    pub now: Instant,
    pub layout: Layout,
    pub brokers: Brokers,
    pub clients: BTreeMap<ProducerId, Client>,
    pub weather: Weather,
    pub records_expire: bool,
    /// The ordinals of the blobs that clients were handed in the latest step.
    pub handed: Vec<usize>,
    random: Rng,
    agenda: BTreeMap<(Instant, u64), Happening>,
    scheduled: u64,
    link_free_at: Instant,
    /// A connection keeps its order in both directions.
    last_on_connection: BTreeMap<(ProducerId, BrokerId, bool), Instant>,
    /// Those whose requests under way never arrive.
    reset: BTreeSet<ProducerId>,
}

impl Network {
    pub(super) fn new(layout: Layout, records_expire: bool, random: Rng, now: Instant) -> Self {
        let link_free_at = now;
        Self {
            now,
            layout,
            brokers: Brokers::default(),
            clients: BTreeMap::new(),
            weather: Weather::default(),
            records_expire,
            handed: Vec::new(),
            random,
            agenda: BTreeMap::new(),
            scheduled: 0,
            link_free_at,
            last_on_connection: BTreeMap::new(),
            reset: BTreeSet::new(),
        }
    }

    pub(super) fn is_unlucky(&mut self) -> bool {
        self.random.f64() < self.weather.fault_rate
    }

    pub(super) fn is_away(&self) -> bool {
        self.weather.away_until.is_some_and(|until| self.now < until)
    }

    pub(super) fn client(&mut self, id: ProducerId) -> &mut Client {
        self.clients.get_mut(&id).expect("the producer was opened")
    }

    pub(super) fn any_broker(&mut self) -> BrokerId {
        self.random.usize(..self.layout.brokers) as BrokerId
    }

    pub(super) fn make_topic(&mut self, topic: &str) {
        let partitions = (0..self.layout.partitions).map(|_| Partition::led_by(self.any_broker()));
        let partitions = partitions.collect();
        self.brokers.topics.entry(topic.to_owned()).or_insert(partitions);
    }

    /// Whether a request for the topic is on its way to a broker.
    pub(super) fn carries_request_for(&self, topic: &str) -> bool {
        self.agenda
            .values()
            .any(|it| matches!(it, Happening::Arrives(request) if request.address.0 == topic))
    }

    /// What the kernel has already sent may still arrive.
    pub(super) fn sever(&mut self, id: ProducerId) {
        self.client(id).sever();
        if self.random.bool() {
            self.reset.insert(id);
        }
    }

    pub(super) fn after(&mut self, time: Duration, happening: Happening) {
        self.at(self.now + time, happening);
    }

    pub(super) fn next_time(&self) -> Option<Instant> {
        self.agenda.first_key_value().map(|(&(at, _), _)| at)
    }

    /// Carries out all that is due.
    pub(super) fn run(&mut self) {
        while let Some(entry) = self.agenda.first_entry().filter(|entry| entry.key().0 <= self.now)
        {
            let happening = entry.remove();
            self.carry_out(happening);
        }
    }

    fn at(&mut self, time: Instant, happening: Happening) {
        self.scheduled += 1;
        self.agenda.insert((time, self.scheduled), happening);
    }

    fn one_way(&mut self) -> Duration {
        let late = if self.is_unlucky() { self.random.u64(..400) } else { 0 };
        self.layout.round_trip / 2 + Duration::from_millis(late)
    }

    fn in_order(&mut self, request: &Request, is_answer: bool, at: Instant) -> Instant {
        let last = self.last_on_connection.entry((request.producer, request.broker, is_answer));
        *last.and_modify(|last| *last = at.max(*last)).or_insert(at)
    }

    fn carry_out(&mut self, happening: Happening) {
        let now = self.now;
        match happening {
            Happening::LooksUp(..) | Happening::Resumes(..) | Happening::Commits(..)
                if self.is_away() =>
            {
                self.after(Duration::from_secs(1), happening);
            }
            Happening::Opens(id) if self.client(id).state == ProducerState::Opening => {
                let has_failed = self.is_unlucky() && self.is_unlucky();
                self.client(id).state = if has_failed {
                    ProducerState::Ended(Some("no threads".into()))
                } else {
                    ProducerState::Ready
                };
            }
            Happening::Opens(_) => {}
            Happening::Wakes(id) => self.start_requests(id),
            Happening::Stops(id) => self.client(id).stop(),
            Happening::Arrives(request) => self.serve(request),
            Happening::IsHeard(request, answer) => {
                let id = request.producer;
                self.client(id).hear(&request, answer, now);
                if self.records_expire && self.is_unlucky() && self.client(id).expire_oldest() {
                    self.after(RETRY_BACKOFF, Happening::Stops(id));
                }
                self.start_requests(id);
                if answer == Answer::TryAgain {
                    self.after(RETRY_BACKOFF, Happening::Wakes(id));
                }
            }
            Happening::LooksUp(lookup, mailbox) => {
                let answer = self.look_up(&lookup);
                self.answer(Event::Topic(lookup.topic, answer), mailbox);
            }
            Happening::Resumes(id, mailbox) => self.resume(id, mailbox),
            Happening::Commits(id, bookmark, mailbox) => self.commit(id, bookmark, mailbox),
            Happening::IsPosted(event, mailbox) => mailbox.post(event),
        }
    }

    fn answer(&mut self, event: Event, mailbox: Mailbox) {
        let time = self.one_way();
        self.after(time, Happening::IsPosted(event, mailbox));
    }

    fn start_requests(&mut self, id: ProducerId) {
        let Self { clients, brokers, random, weather, now, .. } = self;
        let is_cut = || random.f64() < weather.fault_rate;
        for request in clients.get_mut(&id).unwrap().start_requests(brokers, is_cut, *now) {
            let bytes: usize = request.records.iter().map(|record| record.size).sum();
            let time = Duration::from_secs_f64(bytes as f64 / self.layout.link_rate);
            self.link_free_at = self.link_free_at.max(self.now) + time;
            let at = self.link_free_at + self.one_way();
            let at = self.in_order(&request, false, at);
            self.at(at, Happening::Arrives(request));
        }
    }

    fn serve(&mut self, request: Request) {
        if self.reset.contains(&request.producer) {
            return;
        }
        if let Some(&until) =
            self.weather.frozen_until.get(&request.broker).filter(|&&it| self.now < it)
        {
            return self.at(until, Happening::Arrives(request));
        }
        let mut answer =
            match (self.is_away() || self.is_unlucky(), self.is_unlucky() && self.is_unlucky()) {
                (true, true) if !self.is_away() => Answer::Refused(Fault::Cluster),
                (true, _) => Answer::TryAgain,
                (false, _) => self.brokers.produce(&request, self.now),
            };
        // An answer that is lost looks like one that asks for a retry.
        if self.is_unlucky() {
            answer = Answer::TryAgain;
        }
        let at = self.now + self.one_way();
        let at = self.in_order(&request, true, at);
        self.at(at, Happening::IsHeard(request, answer));
    }

    fn look_up(&mut self, lookup: &Lookup) -> Result<Metadata, (Fault, String)> {
        if self.is_unlucky() {
            return Err((Fault::Cluster, "no leader yet".into()));
        }
        // Making a topic takes longer than a request takes to arrive.
        if lookup.makes_topic && !self.carries_request_for(&lookup.topic) {
            self.make_topic(&lookup.topic);
        }
        let partitions = self.brokers.topics.get(&lookup.topic);
        let partitions = partitions.ok_or((Fault::NoTopic, "unknown topic".into()))?;
        let limits = TopicLimits { batch_bytes: Some(BATCH_LIMIT), timestamp_age: None };
        Ok(Metadata {
            leaders: partitions.iter().map(|partition| partition.leader).collect(),
            brokers: self.layout.brokers,
            round_trip: self.layout.round_trip,
            limits: (lookup.wants_limits && self.layout.tells_limits).then_some(limits),
        })
    }

    fn resume(&mut self, id: ProducerId, mailbox: Mailbox) {
        let client = self.client(id);
        let transactional_id = client.transactional_id().unwrap();
        if client.state != ProducerState::Ready || client.is_wedged {
            return;
        }
        let bookmark = self.brokers.resume(&transactional_id, id);
        let answer = if self.is_unlucky() {
            Err(Trouble::Passing("timed out".into()))
        } else {
            Ok(bookmark)
        };
        self.answer(Event::Resumed(id, answer), mailbox);
    }

    /// A commit that is under way counts even if its producer has ended since.
    fn commit(&mut self, id: ProducerId, bookmark: String, mailbox: Mailbox) {
        let transactional_id = self.client(id).transactional_id().unwrap();
        let is_committed =
            !self.is_unlucky() && self.brokers.commit(&transactional_id, id, bookmark);
        let answer = if is_committed && !self.is_unlucky() {
            Ok(())
        } else {
            Err(TransactionError("timed out".into()))
        };
        if !self.client(id).is_wedged {
            self.answer(Event::Committed(id, answer), mailbox);
        }
    }
}
