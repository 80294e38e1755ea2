//! The producers that all lanes share, and the batches that each has in flight. [`choice`] says which
//! producer takes a batch, and [`watch`] when one is given up.
//!
//! A producer has five requests in flight to a broker. A backlog takes a few producers to keep a
//! near broker busy, and a far link needs more.

mod choice;
mod link;
mod watch;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::backoff::Backoff;
use super::ports::{BatchId, BrokerId, Cluster, Metadata, Producer, ProducerId, Role, Spec};
pub(super) use choice::Wait;
pub(crate) use link::LaneId;
use link::Link;
#[cfg(test)]
pub(super) use window::MOST as LARGEST_WINDOW;

/// A broker serves a connection's requests one after another, replication included. So a backlog
/// is spread over this many even where batches wait behind each other.
const SPREAD: usize = 4;
/// Handing over a full batch of tiny blobs takes this long, which a far link can spare.
const LONGEST_LINGER: Duration = Duration::from_millis(8);
const MOST_PRODUCERS: usize = 32;
/// A producer has a thread for each broker, and three more.
const MOST_THREADS: usize = 512;

pub(crate) struct Pool<P> {
    members: BTreeMap<ProducerId, Member<P>>,
    links: BTreeMap<BrokerId, Link>,
    flights: BTreeMap<BatchId, Flight>,
    most_producers: usize,
    linger: Duration,
    /// That of the properties with which producers are now opened.
    generation: u64,
    last_batch: u64,
    /// Why the latest producer could not be made.
    cannot_open: Option<(String, Backoff)>,
    watched_at: Option<Instant>,
}

struct Member<P> {
    producer: P,
    spec: Spec,
    /// Its batches for each broker.
    load: BTreeMap<BrokerId, usize>,
    bytes: usize,
    /// The brokers that have answered it, and how often.
    answers: BTreeMap<BrokerId, usize>,
    /// Those that have since the last watch.
    heard_from: BTreeSet<BrokerId>,
    trickled: u64,
    used_at: Instant,
    stopped_at: Option<Instant>,
}

struct Flight {
    lane: LaneId,
    producer: ProducerId,
    leader: BrokerId,
    bytes: usize,
    sent_at: Instant,
    alive_at: Instant,
    /// The producer's answers and trickled bytes are signs of life for this batch only up to these
    /// counts, which allow for all that was ahead of it.
    answers_until: usize,
    trickle_until: u64,
    is_cold: bool,
    is_overdue: bool,
}

pub(super) struct Request<'a> {
    pub lane: LaneId,
    pub leader: BrokerId,
    pub spec: &'a Spec,
    pub topic: &'a str,
    pub pace: Option<u64>,
    /// Whether a producer that has nothing for the partition would get a batch, and a full one.
    pub wants_another: bool,
    pub is_full: bool,
}

/// What a lane sees of a link.
pub(super) struct LinkView {
    pub has_room: bool,
    pub is_silent: bool,
    pub is_throttled: bool,
    pub delay: Option<Duration>,
}

/// How a batch's flight went.
pub(super) struct Landing {
    pub time: Duration,
    pub was_overdue: bool,
}

impl<P: Producer> Pool<P> {
    pub(crate) fn new(linger: Duration) -> Self {
        Self {
            members: BTreeMap::new(),
            links: BTreeMap::new(),
            flights: BTreeMap::new(),
            most_producers: MOST_PRODUCERS,
            linger,
            generation: 0,
            last_batch: 0,
            cannot_open: None,
            watched_at: None,
        }
    }

    pub(super) fn begin_generation(&mut self, generation: u64, linger: Duration) {
        self.generation = generation;
        self.linger = linger;
        self.cannot_open = None;
    }

    pub(crate) fn producers(&self) -> usize {
        self.members.len()
    }

    pub(super) fn meet(&mut self, metadata: &Metadata, now: Instant) {
        self.most_producers = (MOST_THREADS / (metadata.brokers + 3)).clamp(SPREAD, MOST_PRODUCERS);
        for &leader in metadata.leaders.iter().flatten() {
            self.links.entry(leader).or_insert_with(|| Link::new(metadata.round_trip, now));
        }
    }

    pub(super) fn view(
        &self,
        leader: BrokerId,
        lane: LaneId,
        pace: Option<u64>,
        now: Instant,
    ) -> LinkView {
        let link = &self.links[&leader];
        LinkView {
            has_room: link.has_room(lane, pace),
            is_silent: link.is_silent,
            is_throttled: link.is_throttled(now),
            delay: link.window.delay(),
        }
    }

    pub(super) fn open(
        &mut self,
        cluster: &impl Cluster<Producer = P>,
        spec: &Spec,
        topic: &str,
        now: Instant,
    ) -> (ProducerId, P) {
        let nearest = self.links.values().filter_map(|link| link.window.delay()).min();
        let linger = (nearest.unwrap_or_default() / 20).min(LONGEST_LINGER).max(self.linger);
        let (id, producer) = cluster.open(spec, topic, linger);
        let member = Member {
            producer: producer.clone(),
            spec: spec.clone(),
            used_at: now,
            load: BTreeMap::new(),
            bytes: 0,
            answers: BTreeMap::new(),
            heard_from: BTreeSet::new(),
            trickled: 0,
            stopped_at: None,
        };
        self.members.insert(id, member);
        (id, producer)
    }

    /// Opens a producer ahead of the first blob, if there is none.
    pub(super) fn prepare(
        &mut self,
        cluster: &impl Cluster<Producer = P>,
        spec: &Spec,
        topic: &str,
        now: Instant,
    ) {
        let is_current = spec.generation == self.generation;
        if is_current && self.serving(spec).next().is_none() && self.cannot_open.is_none() {
            self.open(cluster, spec, topic, now);
        }
    }

    /// Before a batch is handed to `producer`. [`land`](Self::land) must follow.
    pub(super) fn launch(
        &mut self,
        request: &Request<'_>,
        producer: ProducerId,
        bytes: usize,
        now: Instant,
    ) -> BatchId {
        let Request { lane, leader, .. } = *request;
        let mut flight = Flight {
            lane,
            producer,
            leader,
            bytes,
            sent_at: now,
            // The client may keep it for this long.
            alive_at: now + self.linger,
            answers_until: 0,
            trickle_until: 0,
            is_cold: true,
            is_overdue: false,
        };
        if let Some(member) = self.members.get_mut(&producer) {
            let load = member.load.entry(leader).or_default();
            *load += 1;
            member.bytes += bytes;
            member.used_at = now;
            let answers = member.answers.get(&leader).map_or(0, |it| *it);
            flight.answers_until = answers + 2 * *load;
            flight.trickle_until = member.trickled + 2 * member.bytes as u64;
            flight.is_cold = answers == 0;
        }
        if matches!(request.spec.role, Role::Transactional { .. }) {
            self.link(leader).window.note_transaction();
        }
        self.link(leader).enter(lane, bytes, now);
        self.last_batch += 1;
        self.flights.insert(BatchId(self.last_batch), flight);
        BatchId(self.last_batch)
    }

    /// The producer took only `bytes` of the batch.
    pub(super) fn shorten(&mut self, batch: BatchId, bytes: usize, now: Instant) {
        let flight = self.flights.get_mut(&batch).expect("the batch was launched");
        let before = std::mem::replace(&mut flight.bytes, bytes);
        if let Some(member) = self.members.get_mut(&flight.producer) {
            member.bytes -= before - bytes;
        }
        if !flight.is_overdue {
            let lane = flight.lane;
            let leader = flight.leader;
            self.link(leader).enter(lane, bytes, now);
            self.link(leader).leave(lane, before);
        }
    }

    pub(super) fn land(&mut self, batch: BatchId, is_confirmed: bool, now: Instant) -> Landing {
        let flight = self.flights.remove(&batch).expect("the batch was launched");
        let mut throttled_until = None;
        if let Some(member) = self.members.get_mut(&flight.producer) {
            *member.load.entry(flight.leader).or_default() -= 1;
            member.bytes -= flight.bytes;
            if is_confirmed {
                *member.answers.entry(flight.leader).or_default() += 1;
                member.heard_from.insert(flight.leader);
                throttled_until = member.producer.throttled_until();
            }
        }
        let link = self.link(flight.leader);
        if !flight.is_overdue {
            link.leave(flight.lane, flight.bytes);
        }
        if is_confirmed {
            link.window.confirm(
                flight.bytes,
                flight.sent_at,
                flight.is_cold || flight.is_overdue,
                now,
            );
            link.throttled_until = link.throttled_until.max(throttled_until);
            link.confirmed_at = Some(now);
            link.is_silent = false;
            link.has_timed_out = false;
        }
        Landing { time: now - flight.sent_at, was_overdue: flight.is_overdue }
    }

    /// The producer gets no more batches, and ends once it has reported on those that it has.
    pub(super) fn stop(&mut self, producer: ProducerId, now: Instant) {
        if let Some(member) = self.members.get_mut(&producer).filter(|it| it.stopped_at.is_none()) {
            member.stopped_at = Some(now);
            member.producer.stop();
        }
    }

    /// Ends the producer now. Whatever it had, for any lane, is reported as failed.
    pub(super) fn sever(&mut self, producer: ProducerId) {
        if let Some(member) = self.members.remove(&producer) {
            member.producer.sever();
        }
    }

    pub(super) fn sever_all(&mut self) {
        std::mem::take(&mut self.members).into_values().for_each(|member| member.producer.sever());
    }

    pub(super) fn last_error(&self, producer: ProducerId) -> Option<String> {
        self.members.get(&producer)?.producer.last_error()
    }

    fn serving(&self, spec: &Spec) -> impl Iterator<Item = (&ProducerId, &Member<P>)> {
        self.members.iter().filter(move |(_, it)| it.spec == *spec && it.stopped_at.is_none())
    }

    fn link(&mut self, leader: BrokerId) -> &mut Link {
        self.links.get_mut(&leader).expect("the pool has met every leader")
    }
}
