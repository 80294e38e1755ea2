//! What a dispatcher knows of its links and its pace during one step.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::Dispatcher;
use super::partition::Partition;
use super::pool::LinkView;
use super::ports::{Backlog, BrokerId, Cluster, Producer};
use crate::util::lock;

/// What one step has found out.
pub(super) struct Turn {
    pub links: BTreeMap<BrokerId, LinkView>,
    /// The brokers that take no more.
    pub full_links: BTreeSet<BrokerId>,
    /// The longest delay of those links.
    pub delay: Duration,
    pub pace: Option<u64>,
    pub is_paced: bool,
    /// Parking waits for a disk, after which the step's time is no longer true.
    pub has_parked: bool,
}

impl Turn {
    pub(super) fn is_over(&self) -> bool {
        self.is_paced || self.has_parked
    }

    /// Whether the partition waits for something that may take long.
    pub(super) fn must_wait<R>(&self, partition: &Partition<R>, now: Instant) -> bool {
        let link = partition.leader.and_then(|leader| self.links.get(&leader));
        partition.is_stuck(now) || link.is_some_and(|link| link.is_silent && !link.has_room)
    }

    pub(super) fn is_silent<R>(&self, partition: &Partition<R>) -> bool {
        partition.leader.and_then(|leader| self.links.get(&leader)).is_some_and(|it| it.is_silent)
    }

    pub(super) fn is_throttled(&self) -> bool {
        self.links.values().any(|link| link.is_throttled)
    }

    pub(super) fn known_delay(&self) -> Option<Duration> {
        self.links.values().filter_map(|link| link.delay).max()
    }
}

impl<B: Backlog, C: Cluster<Producer: Producer<Record = B::Record>>> Dispatcher<'_, B, C> {
    pub(super) fn begin_turn(&self) -> Turn {
        let pace = self.egress.pacer.rate();
        let mut links = BTreeMap::new();
        let pool = lock(&self.egress.pool);
        for leader in self.sorter().partitions.iter().filter_map(|partition| partition.leader) {
            links.entry(leader).or_insert_with(|| pool.view(leader, self.lane, pace, self.now));
        }
        let turn = Turn {
            links,
            full_links: BTreeSet::new(),
            delay: Duration::ZERO,
            pace,
            is_paced: false,
            has_parked: false,
        };
        Turn { delay: turn.known_delay().unwrap_or_default(), ..turn }
    }
}
