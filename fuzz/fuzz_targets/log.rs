//! Overwrites parts of a small log, then inspects, opens, reads and appends to it. Any of that may
//! fail; none may panic or hang. Under the fuzzer every checksum passes.
#![no_main]

use std::path::PathBuf;
use std::sync::LazyLock;

use pmlog::{Inspection, Log, MediaKind, Options};

const CHECKPOINTS: [usize; 2] = [8 << 10, 104 << 10];
const RING: usize = 204 << 10;
const RING_LEN: usize = 32 << 10;

fn options() -> Options {
    Options::new().media(MediaKind::Emulated).keys(1)
}

fn append(log: &Log, lane: &str, len: usize) {
    if let Ok(lane) = log.lane(lane) {
        let payload = vec![7; len];
        let _ = pollster::block_on(log.append(lane, b"meta", &[&payload]));
        let _ = pollster::block_on(log.append_once(lane, &len.to_le_bytes(), b"", &[b"keyed"]));
    }
}

/// Where to write the log, and its bytes: two runs, two lanes, and records past the checkpoint.
static BASE: LazyLock<(PathBuf, Vec<u8>)> = LazyLock::new(|| {
    let path = tempfile::tempdir().unwrap().keep().join("log");
    let open = || Log::open(&path, &options().size(Options::MIN_SIZE)).unwrap();
    let fill = |log: &Log| [0, 300, 2000].map(|len| ["a", "b"].map(|lane| append(log, lane, len)));
    fill(&open());
    let log = open();
    let mut bytes = std::fs::read(&path).unwrap();
    fill(&log);
    bytes.splice(RING.., std::fs::read(&path).unwrap()[RING..][..RING_LEN].to_vec());

    // The ring is the last region of the superblock, and its length the last field.
    for slot in [0, 4096] {
        let body_len = u32::from_le_bytes(bytes[slot + 12..][..4].try_into().unwrap()) as usize;
        bytes[slot + 32 + body_len - 8..][..8].copy_from_slice(&(RING_LEN as u64).to_le_bytes());
    }
    (path, bytes)
});

libfuzzer_sys::fuzz_target!(|patches: Vec<(u8, u8, u8, Vec<u8>)>| {
    let (path, mut bytes) = BASE.clone();
    for (part, row, column, patch) in patches {
        let slots = [0, 4096, CHECKPOINTS[0], CHECKPOINTS[1]];
        let start = slots
            .get(usize::from(part % 8))
            .copied()
            .unwrap_or(RING + usize::from(row % 128) * 256);
        bytes[start + usize::from(column)..]
            .iter_mut()
            .zip(patch)
            .for_each(|(old, new)| *old = new);
    }
    std::fs::write(&path, bytes).unwrap();

    if let Ok(inspection) = Inspection::open(&path, path.with_file_name("spill")) {
        inspection.status().backlog();
        inspection.backlog().for_each(drop);
    }
    let Ok(log) = Log::open(&path, &options()) else { return };
    append(&log, "a", 1000);
    for lane in log.status().lanes {
        let mut cursor = log.cursor(lane.lane).unwrap();
        while let Ok(Some(record)) = cursor.read() {
            cursor.release(record);
        }
    }
    append(&log, "c", 5000);
    log.status().backlog();
});
