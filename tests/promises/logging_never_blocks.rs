use std::fs::File;
use std::io::{BufRead, ErrorKind, PipeWriter, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

use rustix::fs::OFlags;
use rustix::process::Signal;

use crate::support::*;

/// Makes the Kafka client log without pause for as long as its brokers are away.
const CHATTY: &str = "-X debug=all -X reconnect.backoff.ms=1 -X reconnect.backoff.max.ms=1";

/// Fills the pipe with empty lines, and leaves it blocking for the gateway.
fn fill(pipe: &PipeWriter) {
    let mut options = File::options();
    options.write(true).custom_flags(OFlags::NONBLOCK.bits() as i32);
    let mut own_end = options.open(format!("/proc/self/fd/{}", pipe.as_raw_fd())).unwrap();
    let full = std::iter::repeat_with(|| own_end.write(b"\n")).find_map(Result::err).unwrap();
    assert_eq!(full.kind(), ErrorKind::WouldBlock);
}

#[test]
fn on_a_full_pipe_while_kafka_goes_away_and_the_metrics_are_scraped() {
    let broker = Broker::own();
    let topic = broker.create(&Topic::new_name(), 1, &[]);
    let host = Host::new(&topic.flags());
    let (gateway, _reader, writer) = host.start_with_pipe("");
    let mut acked = gateway.store_many(3, 1000);
    gateway.wait_until_drained();

    fill(&writer);
    broker.kill();
    acked.extend(gateway.store_many(3, 1000));
    gateway.wait_for_lane(&topic.name, "retrying", "");
    assert_eq!(gateway.metric("accepted_records_total"), 6.0);
    assert_eq!(gateway.get("/healthz").status, 200);
    broker.start();
    acked.extend(gateway.store_many(3, 1000));
    gateway.wait_until_drained();
    assert_delivered(&acked, &topic.read());
    gateway.stop();
}

#[test]
fn and_dropped_lines_are_counted_in_a_metric_and_in_a_line_once_the_pipe_drains() {
    let host = Host::new(CHATTY);
    let (gateway, reader, writer) = host.start_with_pipe("");
    fill(&writer);
    gateway.store("car", 1000);
    let dropped = || gateway.metric("dropped_log_lines_total");
    let before = wait_for("the queue to overflow", || Some(dropped()).filter(|&it| it > 0.0));

    // The client goes on logging, so a missing report would be read past.
    let mut lines = reader.lines().map(Result::unwrap).filter(|it| !it.is_empty()).take(30_000);
    let report = lines.find(|line| line.contains("log lines, since")).expect("a report");
    let reported: f64 = report.rsplit_once("dropped=").unwrap().1.parse().unwrap();
    assert!((before..=dropped()).contains(&reported), "{report}");
}

#[test]
fn and_lines_that_waited_for_a_slow_reader_all_come_by_the_exit() {
    let host = Host::new("");
    let (mut gateway, reader, writer) = host.start_with_pipe("");
    fill(&writer);
    drop(writer);
    for order in ["pause", "resume"].repeat(3) {
        gateway.command(&format!("lane {order} vehicle-telemetry"));
    }

    let output = std::thread::spawn(|| std::io::read_to_string(reader).unwrap());
    gateway.signal(Signal::TERM);
    assert_eq!(gateway.wait_for_exit(), Some(0));
    let output = output.join().unwrap();
    assert_eq!(output.matches("an operator").count(), 6, "{}", output.trim());
    assert_contains(output.trim(), "stopped, with a backlog of 0 blobs");
}

#[test]
fn the_exit_of_a_failed_start() {
    let host = Host::new("");
    for (flags, status) in [("--max-body 0", 2), ("--media dax", 1)] {
        let (_reader, writer) = std::io::pipe().unwrap();
        fill(&writer);
        let mut command = host.serve(flags);
        command.stderr(writer);
        let mut process = spawn(command);
        assert_eq!(wait_for("the exit", || process.try_wait().unwrap()).code(), Some(status));
    }
}
