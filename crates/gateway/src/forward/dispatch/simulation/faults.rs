//! The large faults of a cluster, which strike at random.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::brokers::Partition;
use super::network::Network;

/// An operator makes a deleted topic again after this long, once nothing for it is under way. No
/// client could keep order in a topic that is replaced between two of its requests.
const SHORTEST_ABSENCE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Faults {
    deleted_at: BTreeMap<String, Instant>,
}

/// Mostly short, and sometimes longer than any timeout.
fn duration(random: &mut Rng) -> Duration {
    let longest = [300, 3_000, 35_000][random.usize(..3)];
    Duration::from_millis(random.u64(..longest))
}

impl Faults {
    pub(super) fn strike(&mut self, network: &mut Network, random: &mut Rng) {
        let now = network.now;
        let broker = network.any_broker();
        let Some(topic) = random.choice(network.brokers.topics.keys()).cloned() else { return };
        let partitions = network.brokers.topics.get_mut(&topic).unwrap();
        let number = random.usize(..partitions.len());
        match random.u8(..12) {
            0..3 => partitions[number].leader = Some(broker),
            3..5 => partitions[number].leader = None,
            5 => partitions.push(Partition::led_by(broker)),
            6..8 => {
                let until = network.weather.frozen_until.entry(broker).or_insert(now);
                *until = (now + duration(random)).max(*until);
            }
            8 => network.weather.away_until = Some(now + duration(random)),
            9 => {
                if let Some(client) = network.clients.values_mut().nth_back(random.usize(..3)) {
                    client.is_wedged = true;
                }
            }
            10 => {
                network.brokers.topics.remove(&topic);
                self.deleted_at.insert(topic, now);
            }
            _ => self.elect_leaders(network),
        }
    }

    pub(super) fn elect_leaders(&self, network: &mut Network) {
        let broker = network.any_broker();
        for partition in network.brokers.topics.values_mut().flatten() {
            partition.leader.get_or_insert(broker);
        }
    }

    pub(super) fn are_over(&mut self, network: &mut Network) -> bool {
        self.restore_topics(network);
        let is_frozen = network.weather.frozen_until.values().any(|&until| network.now < until);
        self.deleted_at.is_empty() && !is_frozen && !network.is_away()
    }

    pub(super) fn restore_topics(&mut self, network: &mut Network) {
        self.deleted_at.retain(|topic, &mut at| {
            let is_absent = network.now < at + SHORTEST_ABSENCE
                || network.carries_request_for(topic)
                || network.clients.values().any(|it| !it.is_wedged && it.holds_any_for(topic));
            if !is_absent {
                network.make_topic(topic);
            }
            is_absent
        });
    }
}
