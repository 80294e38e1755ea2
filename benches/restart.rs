//! The time from starting `pmgate serve` after `kill -9` to its first status, with a backlog of
//! 4 GB against none, on logs of one size.

mod support;

use std::path::Path;
use std::time::Instant;

use support::{BLOB, Server, disk_folder, median, memory_folder, verdict};

const TURNS: usize = 7;
const BACKLOG: u64 = 16_300;
/// Appended just before each kill, so that each recovery has records to scan.
const FRESH: u64 = 100;

/// Milliseconds and anonymous MiB. The gateway is killed after `then` more blobs.
fn restart(folder: &Path, flags: &str, then: u64) -> [f64; 2] {
    let start = Instant::now();
    let gateway = Server::gateway(folder, flags);
    let status = gateway.status();
    let figures = [start.elapsed().as_secs_f64() * 1000.0, gateway.anonymous_mib()];
    assert_eq!(status["backlog_bytes"].as_u64() > Some(4_000_000_000), then == FRESH);
    if then > 0 {
        gateway.load(then, "");
    }
    figures
}

fn main() {
    println!("Medians of {TURNS} turns; the backlog is {} bytes and up.", BACKLOG * BLOB as u64);
    for (media, new_folder) in [("file", disk_folder as fn() -> _), ("emulated", memory_folder)] {
        let (empty, full) = (new_folder(), new_folder());
        let flags = format!("--media {media} --log-size 4400MiB");
        restart(empty.path(), &flags, 0);
        restart(full.path(), &flags, BACKLOG);

        let turns = [(); TURNS]
            .map(|()| [restart(empty.path(), &flags, 0), restart(full.path(), &flags, FRESH)]);
        let [[empty_ms, empty_mib], [full_ms, full_mib]] =
            [0, 1].map(|side| [0, 1].map(|figure| median(turns.map(|turn| turn[side][figure]))));
        println!(
            "\n{media}: empty {empty_ms:.0} ms in {empty_mib:.1} MiB, full {full_ms:.0} ms in {full_mib:.1} MiB"
        );
        let share = full_ms / (1.5 * empty_ms + 100.0);
        verdict("full / (1.5 × empty + 100 ms)", share, "1 or less", share <= 1.0);
    }
    println!("\nThe emulated media is tmpfs, not persistent memory.");
}
