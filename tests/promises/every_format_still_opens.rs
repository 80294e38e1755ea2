//! Each `tests/fixtures/format-*` is a state directory that `scripts/make-fixture` left, with
//! what it was sent. The fixture of a released format never changes.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::*;

#[test]
fn and_is_delivered_whole() {
    let topic = Broker::shared().create("fixture", 1, &[("retention.ms", "-1")]);
    let fixtures = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures")).unwrap();
    let fixtures = fixtures.map(Result::unwrap);
    let formats = fixtures.filter(|it| it.file_name().to_string_lossy().starts_with("format-"));
    let fixtures = Vec::from_iter(formats.map(|entry| entry.path()));
    assert!(fixtures.len() >= 2);
    for fixture in &fixtures {
        for media in ["file", "emulated"] {
            let earlier = topic.read().len();
            deliver(fixture, &format!("--media {media} {}", topic.flags()));

            let found = topic.read().into_iter().skip(earlier).map(|it| {
                let (stream, kind) = (&it.headers["pmgate-stream"], &it.headers["content-type"]);
                let lines = str::from_utf8(&it.value).unwrap().lines().collect::<Vec<_>>();
                assert!(lines.iter().all(|line| *line == it.key), "{} has changed", it.id());
                format!("{} {} {stream} {kind} {}\n", it.id(), it.key, lines.len())
            });
            let expected = fs::read_to_string(fixture.join("blobs.txt")).unwrap();
            let found = String::from_iter(found);
            assert_eq!(
                by_vehicle(&found),
                by_vehicle(&expected),
                "{} on {media}",
                fixture.display()
            );
        }
    }
}

/// Only each vehicle's blobs have an order.
fn by_vehicle(blobs: &str) -> Vec<&str> {
    let mut lines = Vec::from_iter(blobs.lines());
    lines.sort_by_key(|line| line.split(' ').nth(1));
    lines
}

fn deliver(fixture: &Path, flags: &str) {
    let host = Host::new(flags);
    let mut unpack = Command::new("tar");
    assert_eq!(
        run(unpack.arg("-xf").arg(fixture.join("state.tar.gz")).current_dir(&host.folder)).0,
        0
    );
    assert_eq!(run(&mut host.pmgate("log verify --state-dir pmgate-data")).0, 0);
    let superblocks = fs::read(host.log()).unwrap()[..8192].to_vec();

    let gateway = host.start("");
    gateway.wait_until_drained();
    assert_eq!(gateway.figure("damaged_records"), 0);
    let repeat = gateway.post("car-1", &[("Idempotency-Key", "car-1-telemetry-1")], b"car-1\n");
    assert_eq!(repeat.json()["duplicate"], true);
    gateway.stop();
    // Only an explicit order upgrades a format, so that the earlier version can still open it.
    assert!(fs::read(host.log()).unwrap()[..8192] == superblocks);
}
