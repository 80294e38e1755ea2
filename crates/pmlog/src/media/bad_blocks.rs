//! The ranges of persistent memory that the hardware has lost. Touching one raises SIGBUS.

use std::fs::File;
use std::io;
use std::ops::Range;

use super::pmem2::Map;
use super::sysfs::Device;

#[derive(Default)]
pub(super) struct BadBlocks {
    ranges: Vec<Range<u64>>,
    /// Why the ranges are not known, if so.
    listing_error: Option<io::Error>,
}

impl BadBlocks {
    /// `map` is a mapping of `file`.
    pub(super) fn of(file: &File, map: &Map) -> Self {
        match list(file, map) {
            Ok(ranges) => Self { ranges, listing_error: None },
            Err(error) => Self { ranges: Vec::new(), listing_error: Some(error) },
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    pub(super) fn overlap(&self, range: &Range<u64>) -> bool {
        self.ranges.iter().any(|bad| bad.start < range.end && range.start < bad.end)
    }

    /// One of [`MediaInfo::warnings`](crate::MediaInfo::warnings), if the ranges are not known.
    pub(super) fn warning(&self) -> Option<String> {
        let cause = self.listing_error.as_ref()?;
        Some(format!("has no list of its bad blocks, so one would raise SIGBUS: {cause}"))
    }

    /// Replaces each range with zeroes, and returns how many there were.
    pub(super) fn clear(&mut self, map: &Map) -> io::Result<usize> {
        let count = self.ranges.len();
        while let Some(block) = self.ranges.last() {
            tracing::error!("the hardware has lost bytes {block:?} of the log; clearing them");
            map.clear(block.clone()).map_err(|cause| {
                io::Error::other(format!("cannot clear the bad bytes {block:?}: {cause}"))
            })?;
            self.ranges.pop();
        }
        Ok(count)
    }
}

fn list(file: &File, map: &Map) -> io::Result<Vec<Range<u64>>> {
    let device = file.metadata().ok().and_then(|metadata| Device::of(&metadata));
    if !map.is_device() && !device.as_ref().is_some_and(Device::lists_bad_blocks) {
        return Err(io::Error::other("its file system is not on a whole pmem device"));
    }
    // For a DAX device libpmem2 needs root.
    map.bad_blocks().or_else(|error| {
        let from_sysfs = device.filter(|_| map.is_device()).and_then(|device| device.bad_blocks());
        from_sysfs.ok_or(error)
    })
}
