//! Real parts for the tests: the built binary, Apache Kafka, and a fleet that remembers.

mod clock;
mod credentials;
mod door;
mod fleet;
mod gateway;
mod kafka;
mod link;
pub mod pki;
mod relay;
mod seed;
mod socket;

use std::path::Path;
use std::process::{Child, Command};
use std::sync::LazyLock;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

pub use clock::{DAY, WallClock};
pub use credentials::{Authority, CERTIFICATES, Card, JWTS, Signer, TLS, claims, unix_seconds};
pub use door::Door;
pub use fleet::{Acked, Fleet, assert_arrived, assert_delivered, blob};
pub use gateway::{Answer, Gateway, Host, fail, pmgate};
pub use kafka::{Broker, Message, Network, Pair, Topic, mock_cluster};
pub use link::{Link, assert_refused, framed, request};
pub use relay::Relay;
pub use seed::seeded;
pub use socket::{connect, read_head, read_to_close, send_head};
use tempfile::TempDir;

/// The usual size of a blob.
pub const BLOB: usize = 245_760;
/// Long enough for a busy machine. No passing test waits it out.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// Polls until `probe` finds something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

/// Runs `test` with each value of `--delivery`, both at once.
pub fn in_both_modes(test: impl Fn(&str) + Sync) {
    let name = thread::current().name().unwrap_or_default().to_owned();
    thread::scope(|scope| {
        for delivery in ["at-least-once", "exactly-once"] {
            let (thread, test) =
                (thread::Builder::new().name(format!("{name}, {delivery}")), &test);
            thread.spawn_scoped(scope, move || test(delivery)).unwrap();
        }
    });
}

/// The flags for a mode, with a progress topic in which no other test leaves a transaction open.
pub fn delivery_flags(delivery: &str, topic: &Topic) -> String {
    format!("--delivery {delivery} --topic {0} --progress-topic progress-{0}", topic.name)
}

/// Under `target`, because the system's temporary folder may be in memory.
pub fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// A command whose process cannot outlive the tests, if it is started with [`spawn`].
pub fn tethered(program: &str) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", program]);
    command
}

/// The kernel ties a child to the thread that started it, so one lasting thread starts them all.
pub fn spawn(command: Command) -> Child {
    type Order = (Command, SyncSender<std::io::Result<Child>>);
    static SPAWNER: LazyLock<SyncSender<Order>> = LazyLock::new(|| {
        let (orders, queue) = mpsc::sync_channel::<Order>(0);
        thread::spawn(move || {
            queue.iter().for_each(|(mut it, reply)| drop(reply.send(it.spawn())))
        });
        orders
    });
    let (reply, child) = mpsc::sync_channel(1);
    SPAWNER.send((command, reply)).unwrap();
    child.recv().unwrap().expect("the program starts")
}

pub fn signal(child: &Child, signal: rustix::process::Signal) {
    rustix::process::kill_process(rustix::process::Pid::from_child(child), signal).unwrap();
}

/// Runs to the end, and returns the exit status, the standard output and the standard error.
pub fn run(command: &mut Command) -> (i32, String, String) {
    let output = command.output().expect("the program starts");
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    (output.status.code().unwrap_or(-1), text(&output.stdout), text(&output.stderr))
}

/// The metadata and the bytes of each blob in an exported folder, in the order of their names.
pub fn exported(folder: &Path) -> Vec<(serde_json::Value, Vec<u8>)> {
    let mut paths =
        Vec::from_iter(std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "blob"));
    paths.sort();
    let read = |path: &Path| std::fs::read(path).unwrap();
    let metadata =
        |path: &Path| serde_json::from_slice(&read(&path.with_extension("json"))).unwrap();
    paths.iter().map(|path| (metadata(path), read(path))).collect()
}
