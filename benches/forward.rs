//! Drains into a real broker: at a set rate, and exactly once against at least once. The logs and
//! the broker's data are on tmpfs.

mod support;

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use support::{BLOB, Server, median, memory_folder, verdict};

const TURNS: usize = 5;
/// A broker gets faster for its first half minute.
const WARM_UP_TURNS: usize = 3;
const BACKLOG: u64 = 7000;
const RATE: u64 = 50_000_000;
const PACED_SECONDS: u32 = 15;

struct Broker {
    process: Child,
    address: String,
    admin: AdminClient<DefaultClientContext>,
    _folder: tempfile::TempDir,
}

impl Broker {
    fn start() -> Self {
        let is_free = |port| TcpListener::bind(("127.0.0.1", port)).is_ok();
        let port =
            (19_092..).find(|&port| is_free(port) && is_free(port + 1)).expect("a free port");
        let (folder, address) = (memory_folder(), format!("127.0.0.1:{port}"));
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka"));
        command
            .args(["--port", &port.to_string(), "log.segment.delete.delay.ms=0", "--dir"])
            .arg(folder.path());
        let process =
            command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().expect("it starts");
        let admin =
            ClientConfig::new().set("bootstrap.servers", &address).create().expect("a client");
        Self { process, address, admin, _folder: folder }
    }

    /// Fills a new gateway's log while its lane is paused, resumes it, and has `watch` measure.
    fn drain<T>(&self, flags: &str, count: u64, watch: impl FnOnce(&Server) -> T) -> T {
        let (topic, folder) = (format!("bench-{}", fastrand::u32(..)), memory_folder());
        let options = AdminOptions::new().request_timeout(Some(Duration::from_secs(300)));
        let new = NewTopic::new(&topic, 6, TopicReplication::Fixed(1));
        pollster::block_on(self.admin.create_topics([&new], &options)).expect("the broker is up");

        let flags = format!(
            "--media emulated --log-size 2GiB --brokers {} --topic {topic} {flags}",
            self.address
        );
        let gateway = Server::gateway(folder.path(), &flags);
        // The producer's start is no part of a sustained rate.
        gateway.load(100, "");
        wait_until_drained(&gateway);
        gateway.command(&format!("lane pause {topic}"));
        gateway.load(count, "");
        gateway.command(&format!("lane resume {topic}"));
        let result = watch(&gateway);
        drop(gateway);
        pollster::block_on(self.admin.delete_topics(&[&topic], &options))
            .expect("the broker is up");
        result
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn backlog_bytes(gateway: &Server) -> f64 {
    gateway.status()["backlog_bytes"].as_f64().expect("it is a number")
}

fn wait_until_drained(gateway: &Server) {
    let start = Instant::now();
    while backlog_bytes(gateway) > 0.0 {
        assert!(start.elapsed() < Duration::from_secs(120), "{}", gateway.status());
        sleep(Duration::from_millis(20));
    }
}

fn blobs_a_second(gateway: &Server) -> f64 {
    let start = Instant::now();
    wait_until_drained(gateway);
    BACKLOG as f64 / start.elapsed().as_secs_f64()
}

/// What the broker confirmed in each second, as a share of the rate.
fn shares_of_the_rate(gateway: &Server) -> Vec<f64> {
    let start = Instant::now();
    let samples = Vec::from_iter((0..=PACED_SECONDS).map(|second| {
        sleep((Duration::from_secs(1) * second).saturating_sub(start.elapsed()));
        (backlog_bytes(gateway), start.elapsed().as_secs_f64())
    }));
    samples
        .windows(2)
        .map(|pair| (pair[0].0 - pair[1].0) / (pair[1].1 - pair[0].1) / RATE as f64)
        .collect()
}

fn main() {
    let broker = Broker::start();
    let modes = ["--delivery at-least-once", "--delivery exactly-once"];
    let turns = [(); WARM_UP_TURNS + TURNS]
        .map(|()| modes.map(|mode| broker.drain(mode, BACKLOG, blobs_a_second)));
    let [default, exact] =
        [0, 1].map(|side| median(turns[WARM_UP_TURNS..].iter().map(|turn| turn[side])));
    println!(
        "A backlog of {BACKLOG} blobs of 240 KiB into one broker, all on tmpfs, medians of {TURNS} turns."
    );
    println!("at least once {default:.0} blobs/s, exactly once {exact:.0} blobs/s");
    verdict("exactly once / at least once", exact / default, "0.8 or more", exact / default >= 0.8);

    let count = RATE * u64::from(PACED_SECONDS + 2) / BLOB as u64;
    let shares = broker.drain(&format!("--forward-rate {RATE}"), count, shares_of_the_rate);
    println!("\nAt {} MB/s, each second's share of the rate: {shares:.2?}", RATE / 1_000_000);
    let worst = shares.iter().map(|share| (share - 1.0).abs()).fold(0.0, f64::max);
    verdict("the worst second's error", worst, "0.1 or less", worst <= 0.1);
}
