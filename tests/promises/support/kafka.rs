//! Apache Kafka, started through `scripts/kafka`.

mod pair;
mod secured;
mod topic;

use std::fs::File;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::admin::{
    AdminClient, AdminOptions, AlterConfig, NewTopic, ResourceSpecifier, TopicReplication,
};
use rdkafka::client::DefaultClientContext;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;

use super::{TIMEOUT, scratch, spawn, tethered, wait_for, wait_until};
pub use pair::{Network, Pair};
pub use topic::{Message, Topic};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka");

pub struct Broker {
    pub port: u16,
    folder: PathBuf,
    properties: Vec<String>,
    process: Mutex<Option<Child>>,
}

impl Broker {
    /// The broker of all tests that leave it running.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Broker> = LazyLock::new(|| {
            let folder = lasting_folder("shared-broker");
            let broker = Broker::prepare(folder, Broker::free_ports(), Vec::new());
            broker.start();
            broker
        });
        &SHARED
    }

    /// A broker for one test to kill or freeze.
    pub fn own() -> Self {
        let broker = Self::prepare(scratch().keep(), Self::free_ports(), Vec::new());
        broker.start();
        broker
    }

    /// A cluster that keeps three copies of everything.
    pub fn three() -> Vec<Self> {
        let ports = [(); 3].map(|()| Self::free_ports());
        let voters = Vec::from_iter(
            (1..).zip(ports).map(|(node, port)| format!("{node}@127.0.0.1:{}", port + 1)),
        );
        let brokers = Vec::from_iter((1..).zip(ports).map(|(node, port): (u8, _)| {
            let mut properties = vec![
                format!("node.id={node}"),
                format!("controller.quorum.voters={}", voters.join(",")),
            ];
            let replicated = [
                "default.replication.factor=3",
                "transaction.state.log.replication.factor=3",
                "min.insync.replicas=2",
            ];
            properties.extend(replicated.map(String::from));
            Self::prepare(scratch().keep(), port, properties)
        }));
        brokers.iter().for_each(Self::launch);
        brokers.iter().for_each(Self::wait_until_up);
        brokers
    }

    pub fn prepare(folder: PathBuf, port: u16, properties: Vec<String>) -> Self {
        std::fs::create_dir_all(&folder).unwrap();
        Self { port, folder, properties, process: Mutex::new(None) }
    }

    /// The first of four free ports, below the range from which the kernel hands out its own.
    pub fn free_ports() -> u16 {
        static NEXT: LazyLock<AtomicU16> =
            LazyLock::new(|| (20_000 + fastrand::u16(..2000) * 4).into());
        let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
        wait_for("free ports", || {
            Some(NEXT.fetch_add(4, Ordering::SeqCst)).filter(|&at| (at..at + 4).all(is_free))
        })
    }

    pub fn start(&self) {
        self.launch();
        self.wait_until_up();
    }

    pub fn launch(&self) {
        let mut command = tethered(SCRIPT);
        command.arg("--dir").arg(&self.folder).args(["--port", &self.port.to_string()]);
        command.arg("auto.create.topics.enable=false").args(&self.properties);
        let output = File::create(self.folder.join("output")).unwrap();
        command.stdout(output.try_clone().unwrap()).stderr(output);
        *self.process.lock().unwrap() = Some(spawn(command));
    }

    pub fn wait_until_up(&self) {
        let admin = self.admin();
        wait_until("Kafka to start", || {
            let ended = self.process.lock().unwrap().as_mut().unwrap().try_wait().unwrap();
            assert!(
                ended.is_none(),
                "{}",
                std::fs::read_to_string(self.folder.join("output")).unwrap()
            );
            admin.inner().fetch_metadata(None, Duration::from_secs(1)).is_ok()
        });
    }

    pub fn kill(&self) {
        if let Some(mut process) = self.process.lock().unwrap_or_else(|it| it.into_inner()).take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    pub fn signal(&self, which: rustix::process::Signal) {
        super::signal(self.process.lock().unwrap().as_ref().unwrap(), which);
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// One of Kafka's own tools, aimed at this broker.
    pub fn tool(&self, class: &str) -> Command {
        tool(class, &self.address())
    }

    fn admin(&self) -> AdminClient<DefaultClientContext> {
        client(&self.address()).create().unwrap()
    }

    /// A new topic of six partitions.
    pub fn topic(&self) -> Topic {
        self.create(&Topic::new_name(), 6, &[])
    }

    pub fn create(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) -> Topic {
        let mut topic = NewTopic::new(name, partitions, TopicReplication::Fixed(-1));
        topic.config = settings.to_vec();
        let created = pollster::block_on(self.admin().create_topics([&topic], &with_timeouts()));
        created.unwrap().remove(0).unwrap();
        Topic { brokers: self.address(), name: name.to_owned(), partitions }
    }

    pub fn alter(&self, topic: &Topic, name: &str, value: &str) {
        let change = AlterConfig::new(ResourceSpecifier::Topic(&topic.name)).set(name, value);
        pollster::block_on(self.admin().alter_configs([&change], &with_timeouts()))
            .unwrap()
            .remove(0)
            .unwrap();
    }

    /// One setting of a topic, once the broker knows that topic.
    pub fn setting(&self, topic: &str, name: &str) -> String {
        let (admin, resource) = (self.admin(), ResourceSpecifier::Topic(topic));
        wait_for("the topic's settings", || {
            let described =
                pollster::block_on(admin.describe_configs([&resource], &with_timeouts()));
            described.ok()?.pop()?.ok()?.get(name)?.value.clone()
        })
    }

    /// How many record batches this broker has of a topic that fits one segment a partition.
    pub fn batches(&self, topic: &Topic) -> usize {
        let mut batches = 0;
        for partition in 0..topic.partitions {
            let segment = self.partition_folder(topic, partition).join(format!("{:020}.log", 0));
            let segment = std::fs::read(segment).unwrap();
            // A batch begins with an offset of eight bytes, and the length of its rest in four.
            let mut rest = &segment[..];
            while let Some(length) = rest.get(8..12) {
                rest = &rest[12 + u32::from_be_bytes(length.try_into().unwrap()) as usize..];
                batches += 1;
            }
        }
        batches
    }

    /// The latest that this broker has written down.
    pub fn leader_epoch(&self, topic: &Topic, partition: i32) -> Option<u32> {
        let path = self.partition_folder(topic, partition).join("leader-epoch-checkpoint");
        // Each line after the first two has an epoch and the offset at which it began.
        std::fs::read_to_string(path).ok()?.lines().last()?.split_once(' ')?.0.parse().ok()
    }

    fn partition_folder(&self, topic: &Topic, partition: i32) -> PathBuf {
        self.folder.join(format!("data/{}-{partition}", topic.name))
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.kill();
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}

/// For a broker in a static. That is never dropped, so each run clears the folder of the last.
fn lasting_folder(name: &str) -> PathBuf {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    folder
}

fn tool(class: &str, brokers: &str) -> Command {
    let mut command = Command::new(SCRIPT);
    command.args(["run", class, "--bootstrap-server", brokers]);
    command
}

fn with_timeouts() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT))
}

fn client(brokers: &str) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", brokers).set("reconnect.backoff.max.ms", "200");
    config
}

/// librdkafka's own broker with a topic of one partition, for faults that Kafka cannot be asked for.
///
/// Do not use its `broker_down`. That binds the port anew, and aborts all tests if a process that
/// another test has just forked still holds the old socket.
pub fn mock_cluster() -> (MockCluster<'static, DefaultProducerContext>, Topic) {
    let cluster = MockCluster::new(1).unwrap();
    let topic =
        Topic { brokers: cluster.bootstrap_servers(), name: Topic::new_name(), partitions: 1 };
    cluster.create_topic(&topic.name, 1, 1).unwrap();
    (cluster, topic)
}
