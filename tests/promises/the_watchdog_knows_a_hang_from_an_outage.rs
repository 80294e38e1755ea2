use std::os::unix::net::UnixDatagram;

use rustix::process::Signal;

use crate::support::*;

/// Stands where systemd listens.
struct Supervisor {
    socket: UnixDatagram,
    /// Not the host's, since a socket's path must be short.
    _folder: tempfile::TempDir,
}

impl Supervisor {
    fn start(host: &Host, faults: &str, flags: &str) -> (Self, Gateway) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("notify");
        let socket = UnixDatagram::bind(&path).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        let mut command = host.serve(flags);
        command.env("NOTIFY_SOCKET", path).env("WATCHDOG_USEC", "2000000");
        command.env("FAILPOINTS", faults);
        (Self { socket, _folder: folder }, host.launch(command))
    }

    fn next(&self) -> String {
        let mut buffer = [0; 1024];
        let len = self.socket.recv(&mut buffer).unwrap();
        String::from_utf8_lossy(&buffer[..len]).into_owned()
    }

    #[track_caller]
    fn wait_for(&self, text: &str) {
        wait_until(text, || self.next().contains(text));
    }
}

#[test]
fn and_is_fed_while_kafka_is_away() {
    stay_fed("at-least-once");
}

#[test]
fn or_does_not_answer_a_transaction() {
    stay_fed("exactly-once");
}

fn stay_fed(delivery: &str) {
    let (host, silent) = (Host::new(&format!("--delivery {delivery}")), Door::silent());
    let (supervisor, gateway) =
        Supervisor::start(&host, "", &format!("--brokers {}", silent.address()));
    assert_contains(&supervisor.next(), "READY=1");
    gateway.store("car", 1000);
    // Two a second, for longer than any hang takes to be found.
    (0..50).for_each(|_| assert_contains(&supervisor.next(), "WATCHDOG=1"));
    gateway.signal(Signal::HUP);
    supervisor.wait_for("RELOADING=1");
    supervisor.wait_for("READY=1");
    gateway.signal(Signal::TERM);
    supervisor.wait_for("STOPPING=1");
}

#[test]
fn and_starves_when_a_lane_or_the_log_hangs() {
    let [lane_host, log_host, spill_host] = [(); 3].map(|()| Host::new(""));
    let (of_the_lane, _gateway) = Supervisor::start(&lane_host, "lane-starting=pause", "");
    log_host.start("").stop();
    let (of_the_log, gateway) = Supervisor::start(&log_host, "log-sync=10*off->pause", "");
    let (of_the_spill, spilling) =
        Supervisor::start(&spill_host, "spill-written=pause", "--spill-size 1GB");
    let _fleets = [Fleet::start(&gateway, 100, 1000), Fleet::start(&spilling, 12, 250_000)];
    for (supervisor, part) in [
        (of_the_log, "a write to the log or the spill hangs"),
        (of_the_spill, "a write to the log or the spill hangs"),
        (of_the_lane, "the lane vehicle-telemetry hangs"),
    ] {
        supervisor.wait_for(part);
        assert!(!supervisor.next().contains("WATCHDOG=1"));
    }
    assert_eq!([gateway, spilling].map(|it| it.get("/readyz").status), [503, 503]);
}
