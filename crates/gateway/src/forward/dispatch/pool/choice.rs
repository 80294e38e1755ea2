//! Which producer takes a batch, and when another one is opened for it.

use std::time::{Duration, Instant};

use super::{Pool, Request, SPREAD};
use crate::forward::dispatch::ports::{
    BrokerId, Cluster, Producer, ProducerId, ProducerState, Role,
};

/// The batches that one producer may have for one broker.
const SLOTS: usize = 5;
/// A transaction adds its partitions in one round trip only if it knows them together.
const TRANSACTION_SLOTS: usize = 128;
/// Up to this delay, beyond the client's own, round trips do not limit the rate.
const NEAR: Duration = Duration::from_millis(5);

/// Why no producer takes a batch now.
pub(in crate::forward::dispatch) enum Wait {
    /// Nor one for any other partition of that broker.
    Link,
    Partition,
    /// A producer is on its way. Ask again after this time.
    Opening(Duration),
    CannotOpen(String),
}

impl<P: Producer> Pool<P> {
    /// Chooses the producer for a batch. `rank` is lower for a better one, and `None` for one that
    /// the partition cannot use.
    pub(in crate::forward::dispatch) fn choose(
        &mut self,
        cluster: &impl Cluster<Producer = P>,
        request: &Request<'_>,
        rank: impl Fn(ProducerId) -> Option<u8>,
        now: Instant,
    ) -> Result<(ProducerId, P), Wait> {
        let Request { lane, leader, spec, .. } = *request;
        if spec.generation != self.generation {
            return Err(Wait::Opening(Duration::ZERO));
        }
        if !self.links[&leader].has_room(lane, request.pace) {
            return Err(self.note_full(leader));
        }
        let is_transactional = matches!(spec.role, Role::Transactional { .. });
        let slots = if is_transactional { TRANSACTION_SLOTS } else { SLOTS };
        let mut ready = Vec::new();
        let mut opening = None;
        for (&id, member) in self.serving(spec) {
            match member.producer.state() {
                ProducerState::Ready => {
                    ready.push((id, member.load.get(&leader).map_or(0, |it| *it)))
                }
                // One that could not open keeps its place until the watch has taken its reason.
                ProducerState::Opening | ProducerState::Ended(Some(_)) => {
                    opening = Some(now.saturating_duration_since(member.used_at));
                }
                ProducerState::Stopping | ProducerState::Ended(None) => {}
            }
        }
        let usable =
            Vec::from_iter(ready.iter().filter_map(|&(id, load)| Some((rank(id)?, load, id))));
        // A backlog is spread. Light traffic keeps to the oldest producers, so that the rest can close.
        let best = usable
            .iter()
            .filter(|(_, load, _)| *load < slots)
            .min_by_key(|(rank, load, id)| (*rank, if request.is_full { *load } else { 0 }, *id));

        let wants_spread = request.is_full
            && request.pace.is_none()
            && ready.len() < SPREAD
            && ready.iter().all(|&(_, load)| load > 0);
        let link = &self.links[&leader];
        let waits_for_round_trips =
            |delay| delay > NEAR + self.linger && best.is_none() && !link.window.is_queueing();
        let gains = link.window.delay().is_some_and(|it| wants_spread || waits_for_round_trips(it))
            && !link.is_silent
            && !link.is_throttled(now)
            && self.members.values().filter(|it| it.spec.role == spec.role).count()
                < self.most_producers;
        let is_owed = link.is_owed_a_slot(lane, slots * ready.len());
        if !is_transactional
            && opening.is_none()
            && request.wants_another
            && (ready.is_empty() || gains)
        {
            match &self.cannot_open {
                Some((reason, backoff)) if !backoff.is_over(now) => {
                    if ready.is_empty() {
                        return Err(Wait::CannotOpen(reason.clone()));
                    }
                }
                _ => {
                    self.open(cluster, spec, request.topic, now);
                    opening = Some(Duration::ZERO);
                }
            }
        }

        let owed = usable.iter().min_by_key(|(_, load, _)| *load).filter(|_| is_owed);
        match (best.or(owed), opening) {
            (Some(&(.., id)), _) => Ok((id, self.members[&id].producer.clone())),
            (None, Some(age)) => Err(Wait::Opening(age / 2 + Duration::from_millis(1))),
            (None, None) if ready.iter().all(|&(_, load)| load >= slots) => {
                Err(self.note_full(leader))
            }
            (None, None) => Err(Wait::Partition),
        }
    }

    fn note_full(&mut self, leader: BrokerId) -> Wait {
        self.link(leader).window.note_full();
        Wait::Link
    }
}
