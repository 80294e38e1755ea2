//! The built `pmgate`, as a process.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;
use ureq::Agent;
use ureq::http::{HeaderMap, Response};

use super::{
    Acked, Door, TIMEOUT, blob, run, scratch, seeded, signal, spawn, tethered, wait_for, wait_until,
};

pub fn pmgate(arguments: &str) -> Command {
    let mut command = tethered(env!("CARGO_BIN_EXE_pmgate"));
    command.args(arguments.split_whitespace());
    command
}

/// A folder in which gateways run one after another.
pub struct Host {
    pub folder: TempDir,
    /// The brokers of a gateway that is given no others.
    pub door: Door,
    flags: String,
}

impl Host {
    /// `flags` apply to every start. Those of one start come later, and win.
    pub fn new(flags: &str) -> Self {
        Self { folder: scratch(), door: Door::closed(), flags: flags.to_owned() }
    }

    pub fn state_dir(&self) -> PathBuf {
        self.folder.path().join("pmgate-data")
    }

    pub fn log(&self) -> PathBuf {
        self.state_dir().join("log")
    }

    /// Where a blob's first byte lies in the log.
    pub fn find(&self, acked: &Acked) -> u64 {
        let (log, start) = (fs::read(self.log()).unwrap(), blob(acked.seed, acked.len));
        log.windows(16).position(|bytes| bytes == &start[..16]).expect("the blob is in the log")
            as u64
    }

    pub fn overwrite(&self, offset: u64, bytes: &[u8]) {
        File::options().write(true).open(self.log()).unwrap().write_all_at(bytes, offset).unwrap();
    }

    /// Any command of `pmgate`, in this folder.
    pub fn pmgate(&self, arguments: &str) -> Command {
        let mut command = pmgate(arguments);
        command.current_dir(&self.folder);
        command
    }

    pub fn serve(&self, flags: &str) -> Command {
        let ports = "--listen 127.0.0.1:0 --admin-listen 127.0.0.1:0";
        let brokers = self.door.address();
        self.pmgate(&format!(
            "serve {ports} --log-size 16MiB --brokers {brokers} {} {flags}",
            self.flags
        ))
    }

    pub fn start(&self, flags: &str) -> Gateway {
        self.launch(self.serve(flags))
    }

    /// Starts with faults, in the syntax of the `fail` crate, at points that only the tests' build has.
    pub fn start_with_faults(&self, faults: &str, flags: &str) -> Gateway {
        // The `fail` crate ignores an unknown point, and the test would pass without its fault.
        for (point, _) in faults.split(';').filter_map(|fault| fault.split_once('=')) {
            let mut grep = Command::new("grep");
            grep.args(["-qF", point, env!("CARGO_BIN_EXE_pmgate")]);
            assert_eq!(run(&mut grep).0, 0, "the gateway has no fault point {point}");
        }
        let mut command = self.serve(flags);
        command.env("FAILPOINTS", faults);
        self.launch(command)
    }

    /// Starts with a full volume of its own at `folder` in the state directory. Returns the file
    /// that fills it.
    pub fn start_with_full_volume(&self, folder: &str, flags: &str) -> (Gateway, PathBuf) {
        let (serve, mount) = (self.serve(flags), self.state_dir().join(folder));
        fs::create_dir_all(&mount).unwrap();
        let script =
            r#"mount -t tmpfs -o size=32M none "$0" && fallocate -l 32M "$0/filler" && exec "$@""#;
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(&mount);
        command.arg(serve.get_program()).args(serve.get_args()).current_dir(&self.folder);
        let gateway = self.launch(command);
        let filler = format!("/proc/{}/root{}/filler", gateway.process.id(), mount.display());
        (gateway, filler.into())
    }

    pub fn launch(&self, mut command: Command) -> Gateway {
        let (output, file) = self.new_output();
        command.stderr(file);
        let mut process = spawn(command);
        let urls = wait_for("the gateway to start", || {
            let ended = process.try_wait().unwrap();
            let text = fs::read_to_string(&output).unwrap();
            assert!(ended.is_none(), "the gateway ended with {ended:?}:\n{text}");
            urls_in(&text)
        });
        Gateway::new(process, output, urls)
    }

    /// Starts with a pipe for standard error, which is left to the caller once it has said where
    /// it listens.
    pub fn start_with_pipe(&self, flags: &str) -> (Gateway, BufReader<PipeReader>, PipeWriter) {
        let (reader, writer) = std::io::pipe().unwrap();
        let mut command = self.serve(flags);
        command.stderr(writer.try_clone().unwrap());
        let process = spawn(command);
        let (output, mut file) = self.new_output();
        let mut reader = BufReader::new(reader);
        let urls = loop {
            let mut line = String::new();
            reader.read_line(&mut line).unwrap();
            assert!(!line.starts_with("pmgate: "), "the start failed: {line}");
            file.write_all(line.as_bytes()).unwrap();
            if let Some(urls) = urls_in(&line) {
                break urls;
            }
        };
        (Gateway::new(process, output, urls), reader, writer)
    }

    fn new_output(&self) -> (PathBuf, File) {
        let path = self.folder.path().join(format!("output-{:08x}", fastrand::u32(..)));
        let file = File::create(&path).unwrap();
        (path, file)
    }

    /// The exit status of `doctor`, and each finding as `level check: found`.
    pub fn doctor(&self, flags: &str) -> (i32, String) {
        let (status, output, errors) =
            run(&mut self.pmgate(&format!("doctor --json --log-size 16MiB {flags}")));
        let report: Value = serde_json::from_str(&output).expect(&errors);
        let lines = report["findings"].as_array().unwrap().iter().map(|finding| {
            assert_eq!(
                finding["level"] == "ok",
                finding.get("remedy").unwrap().is_null(),
                "{finding}"
            );
            let [level, check, found] =
                ["level", "check", "found"].map(|it| finding[it].as_str().unwrap());
            format!("{level} {check}: {found}\n")
        });
        (status, lines.collect())
    }

    /// The exit status and the message of a start that must fail.
    pub fn fail_to_start(&self, flags: &str) -> (i32, String) {
        fail(self.serve(flags))
    }
}

/// The vehicles' and the admin's, once a gateway has logged them.
fn urls_in(output: &str) -> Option<(String, String)> {
    let (line, _) = output.split_once("accepting on ")?.1.split_once('\n')?;
    // In a log of JSON, a quote ends the message.
    let (url, admin) = line.split('"').next()?.split_once(", admin on ")?;
    Some((url.to_owned(), admin.to_owned()))
}

/// The exit status and the message of a command that must end by itself.
pub fn fail(mut command: Command) -> (i32, String) {
    command.stderr(Stdio::piped());
    let mut process = spawn(command);
    let status = wait_for("the command to fail", || process.try_wait().unwrap());
    (status.code().unwrap_or(-1), std::io::read_to_string(process.stderr.unwrap()).unwrap())
}

pub struct Gateway {
    process: Child,
    output: PathBuf,
    pub url: String,
    pub admin: String,
    pub agent: Agent,
}

pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    pub fn of(response: Result<Response<ureq::Body>, ureq::Error>) -> Result<Self, ureq::Error> {
        let (head, mut body) = response?.into_parts();
        Ok(Self {
            status: head.status.as_u16(),
            headers: head.headers,
            text: body.read_to_string()?,
        })
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {}", self.text))
    }

    #[track_caller]
    pub fn id(&self) -> String {
        assert_eq!(self.status, 202, "{}", self.text);
        self.json()["id"].as_str().unwrap().to_owned()
    }
}

impl Gateway {
    fn new(process: Child, output: PathBuf, (url, admin): (String, String)) -> Self {
        let config = Agent::config_builder().http_status_as_error(false).proxy(None);
        let config = config.timeout_global(Some(TIMEOUT)).max_idle_connections_per_host(16);
        Self { process, output, url, admin, agent: config.build().into() }
    }

    /// The vehicles' port, without a scheme.
    pub fn mqtt_url(&self) -> String {
        let output = self.output();
        output.split_once("MQTT is on ").unwrap().1.lines().next().unwrap().to_owned()
    }

    pub fn address(&self) -> &str {
        self.url.split_once("://").unwrap().1
    }

    /// Posts to `/v1/vehicles/{path}`.
    pub fn post(&self, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Answer {
        let request = self.agent.post(format!("{}/v1/vehicles/{path}", self.url));
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        Answer::of(request.send(body)).unwrap()
    }

    /// Posts a new blob to `{vehicle}` or `{vehicle}/{stream}`.
    pub fn try_store(&self, path: &str, len: usize) -> Result<Acked, Answer> {
        let seed = seeded().u64(..);
        let answer = self.post(path, &[], &blob(seed, len));
        let vehicle = path.split(['/', '?']).next().unwrap().to_owned();
        if answer.status == 202 {
            Ok(Acked { vehicle, seed, len, id: answer.id() })
        } else {
            Err(answer)
        }
    }

    #[track_caller]
    pub fn store(&self, path: &str, len: usize) -> Acked {
        self.try_store(path, len).unwrap_or_else(|answer| panic!("refused: {}", answer.text))
    }

    /// Stores `count` blobs for a few vehicles in turn.
    pub fn store_many(&self, count: usize, len: usize) -> Vec<Acked> {
        (0..count).map(|number| self.store(&format!("car-{}", number % 5), len)).collect()
    }

    /// The same, trying again after a 503.
    pub fn store_with_retries(&self, count: usize, len: usize) -> Vec<Acked> {
        (0..count)
            .map(|number| {
                wait_for("room", || self.try_store(&format!("car-{}", number % 5), len).ok())
            })
            .collect()
    }

    /// Stores a blob for each of `vehicles` in turn, `rounds` times, over a few connections.
    pub fn store_rounds(&self, vehicles: usize, rounds: usize, len: usize) -> Vec<Acked> {
        const CONNECTIONS: usize = 8;
        thread::scope(|scope| {
            let connections = Vec::from_iter((0..CONNECTIONS).map(|first| {
                let mut random = seeded();
                scope.spawn(move || {
                    let numbers = (0..rounds).flat_map(|_| (first..vehicles).step_by(CONNECTIONS));
                    Vec::from_iter(numbers.map(|number| {
                        let (vehicle, seed) = (format!("car-{number}"), random.u64(..));
                        let id = self.post(&vehicle, &[], &blob(seed, len)).id();
                        Acked { vehicle, seed, len, id }
                    }))
                })
            }));
            connections.into_iter().flat_map(|it| it.join().unwrap()).collect()
        })
    }

    /// Runs a command of `pmgate` against the admin port, and returns what it printed.
    #[track_caller]
    pub fn command(&self, arguments: &str) -> String {
        let (status, output, errors) =
            run(&mut pmgate(&format!("{arguments} --admin {}", self.admin)));
        assert_eq!(status, 0, "{arguments}: {errors}");
        output
    }

    pub fn get(&self, path: &str) -> Answer {
        Answer::of(self.agent.get(format!("{}{path}", self.admin)).call()).unwrap()
    }

    pub fn status(&self) -> Value {
        self.get("/v1/status").json()
    }

    /// A number of the status.
    pub fn figure(&self, name: &str) -> u64 {
        self.status()[name].as_u64().unwrap_or_else(|| panic!("the status has no {name}"))
    }

    /// A number of the first lane's status.
    pub fn lane_figure(&self, name: &str) -> u64 {
        self.status()["lanes"][0][name].as_u64().unwrap_or_else(|| panic!("the lane has no {name}"))
    }

    /// A field of the first lane's status, which may be null but not absent.
    #[track_caller]
    pub fn lane_field(&self, name: &str) -> Value {
        let field = self.status()["lanes"][0].get(name).cloned();
        field.unwrap_or_else(|| panic!("the lane has no {name}"))
    }

    /// A sample of `/metrics`, by its name after `pmgate_` and its labels.
    #[track_caller]
    pub fn metric(&self, name: &str) -> f64 {
        let (text, start) = (self.get("/metrics").text, format!("pmgate_{name} "));
        let value = text.lines().find_map(|line| line.strip_prefix(&start));
        value.unwrap_or_else(|| panic!("no {name} in:\n{text}")).parse().unwrap()
    }

    /// Records and bytes.
    pub fn backlog(&self) -> (u64, u64) {
        let status = self.status();
        (status["backlog_records"].as_u64().unwrap(), status["backlog_bytes"].as_u64().unwrap())
    }

    #[track_caller]
    pub fn wait_until_drained(&self) {
        wait_for("the backlog to drain", || (self.backlog() == (0, 0)).then_some(()));
    }

    /// Waits until the lane of `topic` is in `state` with `error` in its last error.
    #[track_caller]
    pub fn wait_for_lane(&self, topic: &str, state: &str, error: &str) -> Value {
        wait_for(&format!("the lane to be {state} for {error:?}"), || {
            let lanes = self.status()["lanes"].as_array().unwrap().clone();
            let lane = lanes.into_iter().find(|lane| lane["topic"] == topic)?;
            let last_error = lane["last_error"].as_str().unwrap_or_default();
            (lane["state"] == state && last_error.contains(error)).then_some(lane)
        })
    }

    /// A line of `/proc/PID/status`, such as `RssAnon`, in MiB.
    pub fn memory(&self, kind: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(kind)).unwrap();
        line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<u64>().unwrap() / 1024
    }

    pub fn process_id(&self) -> u32 {
        self.process.id()
    }

    pub fn threads(&self) -> usize {
        fs::read_dir(format!("/proc/{}/task", self.process.id())).unwrap().count()
    }

    /// The CPU time that it has used, in the kernel and outside.
    pub fn cpu_time(&self) -> Duration {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.process.id())).unwrap();
        let after_name = stat.rsplit_once(") ").unwrap().1.split(' ');
        let ticks = after_name.skip(11).take(2).map(|it| it.parse::<u64>().unwrap()).sum();
        Duration::from_secs(ticks) / rustix::param::clock_ticks_per_second() as u32
    }

    /// What it has logged, with the lines that were still in its queue.
    pub fn output(&self) -> String {
        wait_until("the queued lines to be written", || !self.is_writing_lines());
        fs::read_to_string(&self.output).unwrap()
    }

    /// The thread that writes them sleeps only once it has written all.
    fn is_writing_lines(&self) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.process.id()));
        let mut states = (threads.into_iter().flatten().flatten())
            .filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok());
        states.any(|state| state.contains("(log-writer) R") || state.contains("(log-writer) D"))
    }

    pub fn signal(&self, which: Signal) {
        signal(&self.process, which);
    }

    /// SIGTERM, which must end in status 0 within the ten seconds promised.
    #[track_caller]
    pub fn stop(mut self) {
        let start = Instant::now();
        self.signal(Signal::TERM);
        assert_eq!(self.wait_for_exit(), Some(0));
        assert!(start.elapsed() < Duration::from_secs(10), "stopping took {:?}", start.elapsed());
    }

    /// The exit status, or `None` if a signal ended it.
    pub fn wait_for_exit(&mut self) -> Option<i32> {
        wait_for("the gateway to exit", || self.process.try_wait().unwrap()).code()
    }

    /// `kill -9`.
    pub fn kill(self) {}
}

impl Drop for Gateway {
    fn drop(&mut self) {
        if thread::panicking() {
            let status = Answer::of(self.agent.get(format!("{}/v1/status", self.admin)).call());
            eprintln!(
                "{}\n{}",
                self.output(),
                status.map(|answer| answer.text).unwrap_or_default()
            );
        }
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
