//! What the benchmarks share: a place for logs, servers to measure, and taking turns.
#![allow(dead_code, unreachable_pub, reason = "each benchmark uses its own part")]

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub const BLOB: usize = 245_760;
const PMGATE: &str = env!("CARGO_BIN_EXE_pmgate");

/// A folder on tmpfs, which stands in for persistent memory and is not that.
pub fn memory_folder() -> TempDir {
    tempfile::tempdir_in("/dev/shm").expect("/dev/shm is writable")
}

pub fn disk_folder() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).expect("target is writable")
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Prints a figure beside its goal.
pub fn verdict(what: &str, figure: f64, goal: &str, met: bool) {
    println!("{what}: {figure:.2} (goal: {goal}) {}", if met { "met" } else { "MISSED" });
}

/// A process that serves HTTP, killed when this is dropped.
pub struct Server {
    process: Child,
    pub url: String,
    pub admin: String,
    /// Stands for a Kafka that never answers.
    _silent_broker: Option<TcpListener>,
}

impl Server {
    /// Returns once `command` has logged where it accepts.
    pub fn start(mut command: Command) -> Self {
        let mut process = command.stderr(Stdio::piped()).spawn().expect("the server starts");
        let mut lines = BufReader::new(process.stderr.take().expect("it is piped")).lines();
        let mut said = String::new();
        let addresses = loop {
            let line =
                lines.next().and_then(Result::ok).unwrap_or_else(|| panic!("it ended: {said}"));
            match line.split_once("accepting on ") {
                Some((_, addresses)) => break addresses.to_owned(),
                None => said += &line,
            }
        };
        std::thread::spawn(|| lines.count());
        let (url, admin) = addresses.split_once(", admin on ").unwrap_or((&addresses, ""));
        Self { process, url: url.to_owned(), admin: admin.to_owned(), _silent_broker: None }
    }

    /// `pmgate serve`, with Kafka away unless `flags` name brokers.
    pub fn gateway(state_dir: &Path, flags: &str) -> Self {
        let broker = TcpListener::bind("127.0.0.1:0").expect("loopback has a free port");
        let mut command = Command::new(PMGATE);
        command.args(["serve", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]);
        command.arg(format!("--brokers={}", broker.local_addr().expect("it is bound")));
        command.arg("--state-dir").arg(state_dir).args(flags.split_whitespace());
        let mut server = Self::start(command);
        server._silent_broker = Some(broker);
        server
    }

    /// Posts `count` blobs with `pmgate load`, and returns its result.
    pub fn load(&self, count: u64, flags: &str) -> Value {
        let mut command = Command::new(PMGATE);
        command.args([
            "load",
            "--json",
            "--duration=1min",
            "--url",
            &self.url,
            &format!("--count={count}"),
        ]);
        let output = command.args(flags.split_whitespace()).output().expect("the load starts");
        let result: Value = serde_json::from_slice(&output.stdout).expect("the load prints JSON");
        assert!(result["accepted"] == count && result["last_error"].is_null(), "{result}");
        result
    }

    /// Runs a command of `pmgate` against the admin port.
    pub fn command(&self, arguments: &str) {
        let mut command = Command::new(PMGATE);
        let output = command.args(arguments.split(' ')).args(["--admin", &self.admin]).output();
        assert!(output.is_ok_and(|output| output.status.success()), "{arguments} failed");
    }

    pub fn status(&self) -> Value {
        let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).build());
        let answer = agent.get(format!("{}/v1/status", self.admin)).call();
        let text = answer.and_then(|mut it| it.body_mut().read_to_string()).expect("it answers");
        serde_json::from_str(&text).expect("the status is JSON")
    }

    fn proc_file(&self, name: &str) -> String {
        std::fs::read_to_string(format!("/proc/{}/{name}", self.process.id())).expect("it runs")
    }

    pub fn anonymous_mib(&self) -> f64 {
        let status = self.proc_file("status");
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"));
        line.and_then(|it| it.trim().trim_end_matches(" kB").parse::<f64>().ok()).expect("in kB")
            / 1024.0
    }

    /// User and system time so far.
    pub fn cpu_seconds(&self) -> f64 {
        let stat = self.proc_file("stat");
        let ticks =
            stat.rsplit(") ").next().into_iter().flat_map(str::split_whitespace).skip(11).take(2);
        ticks.filter_map(|ticks| ticks.parse::<f64>().ok()).sum::<f64>()
            / rustix::param::clock_ticks_per_second() as f64
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
