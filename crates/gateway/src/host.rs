//! The gateway's place on this machine: its descriptors and its NUMA node.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CpuSet, sched_setaffinity};
use thiserror::Error;

use crate::settings::{NumaNode, Settings};

/// Descriptors kept for the log, the spill, Kafka, the admin port and connections over the limit.
const RESERVED: u64 = 1024;

/// How many connections of vehicles the limit on descriptors allows.
pub(crate) fn room_for_connections(has_store: bool) -> u64 {
    let limit = descriptors();
    let for_files = if has_store { room_for_staged_files() } else { 0 };
    limit.saturating_sub(RESERVED + for_files).max(limit / 2)
}

/// How many files may be arriving in staging at once, each with a descriptor.
pub(crate) fn room_for_staged_files() -> u64 {
    (descriptors() / 8).min(4096)
}

fn descriptors() -> u64 {
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// `path`, or the nearest folder above it that exists.
pub(crate) fn nearest_existing(path: &Path) -> &Path {
    path.ancestors().find(|it| it.exists()).unwrap_or(Path::new("."))
}

/// The NUMA node of the device that has, or would have, the log at `path`.
pub(crate) fn node_of(path: &Path) -> Option<u32> {
    let found = fs::metadata(nearest_existing(path)).ok()?;
    let (class, number) = match found.file_type() {
        kind if kind.is_char_device() => ("char", found.rdev()),
        kind if kind.is_block_device() => ("block", found.rdev()),
        _ => ("block", found.dev()),
    };
    let major = rustix::fs::major(number);
    let minor = rustix::fs::minor(number);
    let device = fs::canonicalize(format!("/sys/dev/{class}/{major}:{minor}")).ok()?;
    // A partition has no node of its own, and -1 stands for none.
    device
        .ancestors()
        .find_map(|it| fs::read_to_string(it.join("numa_node")).ok()?.trim().parse().ok())
}

pub(crate) fn node_count() -> usize {
    fs::read_to_string("/sys/devices/system/node/has_cpu").map_or(1, |list| numbers(&list).count())
}

pub(crate) fn cpus_of(node: u32) -> std::io::Result<String> {
    fs::read_to_string(format!("/sys/devices/system/node/node{node}/cpulist"))
}

/// The kernel's lists read `0-3,8`.
fn numbers(list: &str) -> impl Iterator<Item = usize> {
    let ranges =
        list.trim().split(',').map(|range| range.split_once('-').unwrap_or((range, range)));
    ranges.filter_map(|(first, last)| Some(first.parse().ok()?..=last.parse().ok()?)).flatten()
}

/// The process cannot be held to the node that `--numa-node` names.
#[derive(Debug, Error)]
#[error("cannot run on the CPUs of NUMA node {node}: {cause}")]
pub struct NumaError {
    node: u32,
    cause: std::io::Error,
}

/// Obeys `--numa-node`. Threads inherit this, and memory follows them, so call it before any start.
pub fn pin_to_node(settings: &Settings) -> Result<(), NumaError> {
    let node = match settings.numa_node {
        None => return Ok(()),
        Some(NumaNode::Number(node)) => Some(node),
        Some(NumaNode::OfTheLog) => node_of(&settings.storage.log),
    };
    let Some(node) = node else {
        tracing::warn!("the log's device is on no NUMA node, so --numa-node auto has no effect");
        return Ok(());
    };
    let failed = |cause| NumaError { node, cause };
    let list = cpus_of(node).map_err(failed)?;
    let mut cpus = CpuSet::new();
    numbers(&list).filter(|&cpu| cpu < CpuSet::MAX_CPU).for_each(|cpu| cpus.set(cpu));
    sched_setaffinity(None, &cpus).map_err(std::io::Error::from).map_err(failed)?;
    tracing::info!("running on NUMA node {node}, CPUs {}", list.trim());
    Ok(())
}

/// What operators call this machine.
pub(crate) fn name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_kernels_lists_of_cpus_are_parsed() {
        assert_eq!(Vec::from_iter(super::numbers("0-2,8,10-11\n")), [0, 1, 2, 8, 10, 11]);
        assert_eq!(super::numbers("\n").count(), 0);
    }
}
