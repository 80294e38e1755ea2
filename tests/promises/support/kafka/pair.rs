//! A cluster of two brokers, which a gateway reaches through relays and a test directly.
//!
//! A client goes to the addresses that the brokers advertise on the listener by which it came. So
//! each broker has many listeners, each behind its own relay, and a test borrows one of each broker.
//! What it does to that [`Network`] touches no other test.

use std::fs;
use std::path::PathBuf;
use std::sync::{Condvar, LazyLock, Mutex};
use std::time::Duration;

use rdkafka::admin::{NewTopic, TopicReplication};

use super::{Broker, Topic, lasting_folder, with_timeouts};
use crate::support::{Relay, scratch, wait_until};

/// Further tests wait for their turn.
const NETWORKS: usize = 12;

pub struct Pair {
    /// The first is the controller too.
    pub brokers: [Broker; 2],
    unused: Mutex<Vec<[Relay; 2]>>,
    returned: Condvar,
}

impl Pair {
    /// The pair of all tests that leave it running. It makes topics on demand, with six partitions.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Pair> =
            LazyLock::new(|| Pair::start(["pair-0", "pair-1"].map(lasting_folder), true));
        &SHARED
    }

    /// A pair for one test to restart. It makes no topic on demand.
    pub fn own() -> Self {
        Self::start([(); 2].map(|()| scratch().keep()), false)
    }

    fn start(folders: [PathBuf; 2], makes_topics: bool) -> Self {
        let ports = [(); 2].map(|()| Broker::free_ports());
        let relayed = [(); NETWORKS].map(|()| Broker::free_ports()).map(|port| [port, port + 1]);
        let relays = relayed.map(|ports| ports.map(Relay::to));
        let controller = format!("127.0.0.1:{}", ports[0] + 1);
        let brokers = [0, 1].map(|index| {
            let mut listeners = format!("PLAINTEXT://127.0.0.1:{}", ports[index]);
            if index == 0 {
                listeners += &format!(",CONTROLLER://{controller}");
            }
            let mut advertised = listeners.clone();
            let mut protocols = "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT".to_owned();
            for (number, (ports, relays)) in relayed.iter().zip(&relays).enumerate() {
                listeners += &format!(",RELAYED{number}://127.0.0.1:{}", ports[index]);
                advertised += &format!(",RELAYED{number}://{}", relays[index].address());
                protocols += &format!(",RELAYED{number}:PLAINTEXT");
            }
            let properties = vec![
                format!("node.id={}", node_id(index)),
                format!("process.roles={}", ["broker,controller", "broker"][index]),
                format!("controller.quorum.voters={}@{controller}", node_id(0)),
                format!("listeners={listeners}"),
                format!("advertised.listeners={advertised}"),
                format!("listener.security.protocol.map={protocols}"),
                format!("auto.create.topics.enable={makes_topics}"),
                // For each listener.
                "num.network.threads=1".to_owned(),
            ];
            Broker::prepare(folders[index].clone(), ports[index], properties)
        });
        brokers.iter().for_each(Broker::launch);
        brokers.iter().for_each(Broker::wait_until_up);
        Self { brokers, unused: Mutex::new(relays.into()), returned: Condvar::new() }
    }

    pub fn network(&self) -> Network<'_> {
        let unused = self.unused.lock().unwrap();
        let relays = self.returned.wait_while(unused, |it| it.is_empty()).unwrap().pop();
        Network { pair: self, relays }
    }

    /// A new topic whose partitions the first broker leads.
    pub fn topic(&self, partitions: usize, settings: &[(&str, &str)]) -> Topic {
        self.create(&Topic::new_name(), &vec![0; partitions], settings)
    }

    /// `leaders` has, for each partition, the index of the one broker that keeps it.
    pub fn create(&self, name: &str, leaders: &[usize], settings: &[(&str, &str)]) -> Topic {
        let replicas = Vec::from_iter(leaders.iter().map(|&index| [node_id(index)]));
        let replicas = Vec::from_iter(replicas.iter().map(|nodes| &nodes[..]));
        let partitions = leaders.len() as i32;
        let mut topic = NewTopic::new(name, partitions, TopicReplication::Variable(&replicas));
        topic.config = settings.to_vec();
        let admin = self.brokers[0].admin();
        pollster::block_on(admin.create_topics([&topic], &with_timeouts()))
            .unwrap()
            .remove(0)
            .unwrap();
        let topic = Topic { brokers: self.brokers[0].address(), name: name.to_owned(), partitions };
        // Or a test that counts requests would count those that came too early.
        topic.wait_for_leaders();
        topic
    }

    /// Returns once no partition of it takes records. A client may have had it made again by then.
    pub fn delete(&self, topic: &Topic) {
        let before = self.ids_on_disk(topic);
        let admin = self.brokers[0].admin();
        let deleted = pollster::block_on(admin.delete_topics(&[&topic.name], &with_timeouts()));
        deleted.unwrap().remove(0).unwrap();
        wait_until("the brokers to drop the topic", || {
            self.ids_on_disk(topic).iter().all(|id| !before.contains(id))
        });
    }

    /// Whether a broker keeps a partition of it. Asking the brokers could have them make it.
    pub fn has(&self, topic: &Topic) -> bool {
        !self.ids_on_disk(topic).is_empty()
    }

    /// The topic's id, as each of its partitions has it.
    fn ids_on_disk(&self, topic: &Topic) -> Vec<String> {
        let folders = self.brokers.iter().flat_map(|broker| {
            (0..topic.partitions).map(|partition| broker.partition_folder(topic, partition))
        });
        folders.filter_map(|it| fs::read_to_string(it.join("partition.metadata")).ok()).collect()
    }
}

fn node_id(index: usize) -> i32 {
    index as i32 + 1
}

/// One test's way to both brokers. Its methods are those of [`Relay`], for both at once.
pub struct Network<'a> {
    pair: &'a Pair,
    /// Taken only by `drop`.
    relays: Option<[Relay; 2]>,
}

impl Network<'_> {
    /// In the order of [`Pair::brokers`].
    pub fn relays(&self) -> &[Relay; 2] {
        self.relays.as_ref().unwrap()
    }

    /// The flag that sends a gateway this way.
    pub fn flags(&self) -> String {
        format!("--brokers {}", self.relays()[0].address())
    }

    pub fn delay_ms(&self, millis: u64) {
        self.relays().iter().for_each(|relay| relay.delay(Duration::from_millis(millis)));
    }

    pub fn freeze(&self) {
        self.relays().iter().for_each(Relay::freeze);
    }

    pub fn freeze_existing(&self) {
        self.relays().iter().for_each(Relay::freeze_existing);
    }

    pub fn thaw(&self) {
        self.relays().iter().for_each(Relay::thaw);
    }

    pub fn connections(&self) -> usize {
        self.relays().iter().map(Relay::connections).sum()
    }

    pub fn produce_requests(&self) -> usize {
        self.relays().iter().map(Relay::produce_requests).sum()
    }
}

impl Drop for Network<'_> {
    fn drop(&mut self) {
        self.relays().iter().for_each(Relay::reset);
        self.pair.unused.lock().unwrap().extend(self.relays.take());
        self.pair.returned.notify_one();
    }
}
