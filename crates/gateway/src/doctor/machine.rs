//! The checks of the media and the host.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use bytesize::ByteSize;
use pmlog::{MediaInfo, MediaKind, Options, Probe};

use super::Findings;
use super::Level::{Fail, Warn};
use crate::forward::EARLIEST_PLAUSIBLE;
use crate::host;
use crate::settings::{NumaNode, Settings};
use crate::staging::STAGING_DIR;
use crate::storage::{PARKED_DIR, SPILL_DIR, preview_open, volatile_folders};

pub(super) fn examine(settings: &Settings, findings: &mut Findings) {
    media(settings, findings);
    match preview_open(&settings.storage) {
        Ok(found) => findings.ok("log", format!("{} {found}", settings.storage.log.display())),
        Err(problem) => {
            findings.flag(Fail, "log", problem, "The gateway does not start until this is fixed.")
        }
    }
    numa(settings, findings);
    space(settings, findings);

    let room = host::room_for_connections(settings.limits.has_store);
    let wanted = settings.connections.most;
    let found = format!("room for {room} connections, and --max-connections is {wanted}");
    let remedy = "Raise LimitNOFILE= or `ulimit -n`, or lower --max-connections.";
    findings.expect(room >= wanted, Warn, "descriptors", found, remedy);
    clock(findings);
}

fn media(Settings { storage, limits, .. }: &Settings, findings: &mut Findings) {
    let probe = Probe::of(&storage.log, storage.media);
    let path = storage.log.display();
    let is_dax = matches!(probe.media, Ok(MediaInfo { kind: MediaKind::Dax, .. }));
    match probe.media {
        Err(error) => findings.flag(
            Fail,
            "media",
            format!("{path}: {error}"),
            "Check --log, --media, the mount and its owner.",
        ),
        Ok(MediaInfo { kind, durable, method, persistent_caches, warnings, .. }) => {
            let granularity = match kind {
                MediaKind::Dax if persistent_caches => "byte",
                MediaKind::Dax | MediaKind::Emulated => "cache line",
                _ => "page",
            };
            let found =
                format!("{path} is on {kind} media, with {granularity} granularity ({method})");
            let remedy = "It does not survive a power cut. Put --log on a disk or on DAX, with --media auto.";
            findings.expect(durable, Warn, "media", found, remedy);
            for warning in warnings {
                let remedy = "See \"Warnings about the media\" in docs/durability.md.";
                findings.flag(Warn, "media", format!("{path} {warning}"), remedy);
            }
        }
    }
    for warning in volatile_folders(storage, limits.has_store) {
        findings.flag(Warn, "media", warning, "Put --state-dir on a disk.");
    }
    let has_modules = ["nd", "dax"].iter().any(|bus| {
        fs::read_dir(format!("/sys/bus/{bus}/devices")).is_ok_and(|mut it| it.next().is_some())
    });
    if has_modules && !is_dax {
        let remedy =
            "To use it, put --log on a DAX device, or on a file system mounted with `-o dax`.";
        findings.flag(
            Warn,
            "dax",
            "this host has persistent memory, and the log is not on it",
            remedy,
        );
    }
    match probe.no_libpmem2 {
        None => findings.ok("libpmem2", "installed"),
        Some(_) => findings.expect(
            !has_modules,
            Warn,
            "libpmem2",
            "not installed; only DAX needs it",
            "Install the package libpmem2.",
        ),
    }
    let instructions = probe.instructions.unwrap_or_else(|| "libpmem2's own".to_owned());
    let is_slow = is_dax && instructions.contains("CLFLUSH,");
    let remedy = "This CPU lacks CLWB, which makes checkpoints slower. In a virtual machine, pass the host's CPU through.";
    findings.expect(!is_slow, Warn, "flush", instructions, remedy);
}

fn numa(settings: &Settings, findings: &mut Findings) {
    match (host::node_count(), host::node_of(&settings.storage.log), settings.numa_node) {
        (.., Some(NumaNode::Number(node))) if host::cpus_of(node).is_err() => {
            findings.flag(Fail, "numa", format!("there is no node {node}"), "Correct --numa-node.");
        }
        (..=1, ..) => findings.ok("numa", "this host has one node"),
        (_, None, _) => findings.ok("numa", "the log's device is on no node"),
        (_, Some(node), pinned) => {
            let is_near = [NumaNode::OfTheLog, NumaNode::Number(node)].map(Some).contains(&pinned);
            let found = format!("the log is on node {node}");
            findings.expect(
                is_near,
                Warn,
                "numa",
                found,
                "Writes across sockets are slow. Set --numa-node auto.",
            );
        }
    }
}

fn bytes_in(folder: &Path) -> u64 {
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

/// What each volume still has to give: for the log at once, and for the rest in time.
fn space(Settings { storage, limits, .. }: &Settings, findings: &mut Findings) {
    let for_log = match fs::metadata(&storage.log) {
        Ok(found) if found.is_file() => storage.log_size.unwrap_or(0).saturating_sub(found.len()),
        Ok(_) => 0,
        Err(_) => storage.log_size.unwrap_or(Options::DEFAULT_SIZE),
    };
    let spill = storage.state_dir.join(SPILL_DIR);
    let parked = storage.state_dir.join(PARKED_DIR);
    let staging = storage.state_dir.join(STAGING_DIR);
    let staging_size = if limits.has_store { storage.staging_size } else { 0 };
    let needs = [
        (&storage.log, for_log, 0),
        (&spill, 0, storage.spill_size.saturating_sub(bytes_in(&spill))),
        (&parked, 0, storage.parked_size.saturating_sub(bytes_in(&parked))),
        (&staging, 0, staging_size.saturating_sub(bytes_in(&staging))),
    ];
    let mut volumes = BTreeMap::new();
    for (path, now, later) in needs.into_iter().filter(|(_, now, later)| now + later > 0) {
        let path = host::nearest_existing(path);
        let volume = fs::metadata(path).map_or(0, |found| found.dev());
        let total = volumes.entry(volume).or_insert((path, 0, 0));
        total.1 += now;
        total.2 += later;
    }
    for (path, now, later) in volumes.into_values() {
        let free =
            rustix::fs::statvfs(path).map_or(0, |it| it.f_bavail.saturating_mul(it.f_frsize));
        let found = format!(
            "{} has {} free, and the settings may take {} more",
            path.display(),
            ByteSize(free),
            ByteSize(now + later)
        );
        let remedy =
            "Free some, or lower --log-size, --spill-size, --staging-size or --parked-size.";
        findings.expect(
            free >= now + later,
            if free < now { Fail } else { Warn },
            "space",
            found,
            remedy,
        );
    }
}

fn clock(findings: &mut Findings) {
    let remedy =
        "Kafka's retention, certificates and JWTs go by it. Run chrony or systemd-timesyncd.";
    let time =
        humantime::format_rfc3339_seconds(std::time::SystemTime::now().max(std::time::UNIX_EPOCH));
    if crate::util::unix_millis() < EARLIEST_PLAUSIBLE {
        return findings.flag(Fail, "clock", format!("{time} cannot be right"), remedy);
    }
    let asked = Command::new("timedatectl")
        .args(["show", "--value", "--property=NTPSynchronized"])
        .output();
    match asked.as_ref().map(|answer| answer.stdout.trim_ascii()) {
        Ok(b"yes") => findings.ok("clock", format!("{time}, synchronised")),
        Ok(b"no") => findings.flag(Warn, "clock", format!("{time}, not synchronised"), remedy),
        _ => findings
            .ok("clock", format!("{time}; timedatectl cannot say whether it is synchronised")),
    }
}
