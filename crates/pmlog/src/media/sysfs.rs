//! What the kernel says about the device under a log.

use std::fs::{self, Metadata};
use std::ops::Range;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

const SECTOR: u64 = 512;

/// A device's folder in sysfs, below those of the devices that it is a part of.
pub(super) struct Device(pub PathBuf);

impl Device {
    /// The device that a file is, or else the one that it lies on.
    pub(super) fn of(file: &Metadata) -> Option<Self> {
        let (class, number) = match file.file_type() {
            kind if kind.is_char_device() => ("char", file.rdev()),
            kind if kind.is_block_device() => ("block", file.rdev()),
            _ => ("block", file.dev()),
        };
        let major = rustix::fs::major(number);
        let minor = rustix::fs::minor(number);
        Self::at(format!("/sys/dev/{class}/{major}:{minor}"))
    }

    fn at(link: impl AsRef<Path>) -> Option<Self> {
        fs::canonicalize(link).ok().map(Self)
    }

    /// Its size, if it is a DAX device.
    pub(super) fn dax_len(&self) -> Option<u64> {
        let is_dax = fs::read_link(self.0.join("subsystem")).ok()?.ends_with("dax");
        number(&self.0, "size").filter(|_| is_dax)
    }

    fn ancestor(&self, prefix: &str) -> Option<&Path> {
        self.0.ancestors().find(|folder| is_numbered(folder, prefix))
    }

    /// Whether it is a part of an NVDIMM region, as persistent memory always is. CXL and
    /// high-bandwidth memory can be DAX devices without that.
    pub(super) fn is_nvdimm(&self) -> bool {
        self.ancestor("ndbus").is_some()
    }

    /// Whether it, or a device that it is built on, keeps its blocks in volatile memory.
    pub(super) fn is_in_memory(&self) -> bool {
        let region_type = self.ancestor("region").and_then(|region| text(region, "devtype"));
        let lower = self.0.ancestors().take(2).flat_map(|disk| fs::read_dir(disk.join("slaves")));
        let mut lower = lower.flatten().flatten().filter_map(|link| Self::at(link.path()));
        self.ancestor("zram").or(self.ancestor("ram")).is_some()
            || region_type.is_some_and(|kind| kind == "nd_volatile")
            || lower.any(|device| device.is_in_memory())
    }

    /// The file behind a loop device.
    pub(super) fn backing_file(&self) -> Option<PathBuf> {
        text(self.ancestor("loop")?, "loop/backing_file").map(PathBuf::from)
    }

    /// Whether libpmem2 can find the bad blocks of a file on it. For a partition or a logical
    /// volume it matches no device, and reports that there are none.
    pub(super) fn lists_bad_blocks(&self) -> bool {
        self.0.join("badblocks").exists()
    }

    /// The bad blocks of a DAX device, from the attributes that any user may read. Only root can
    /// see where a namespace lies in its region, so `None` unless the namespace fills the region or
    /// the region has no bad blocks.
    pub(super) fn bad_blocks(&self) -> Option<Vec<Range<u64>>> {
        let region = self.ancestor("region")?;
        let listed = text(region, "badblocks")?;
        if listed.is_empty() {
            return Some(Vec::new());
        }
        let claim = self.0.ancestors().find(|folder| folder.parent() == Some(region))?;
        let namespace_len = number(&region.join(text(claim, "namespace")?), "size")?;
        if number(region, "size")? != namespace_len {
            return None;
        }
        // The kernel's own metadata comes first, and the device ends at the last aligned address.
        let end = namespace_len - namespace_len.checked_rem(number(claim, "align")?)?;
        let start = end.checked_sub(number(&self.0, "size")?)?;
        let in_region = listed.lines().map(sectors).collect::<Option<Vec<_>>>()?;
        let on_device = |offset: u64| offset.clamp(start, end) - start;
        let ranges = in_region.into_iter().map(|bad| on_device(bad.start)..on_device(bad.end));
        Some(ranges.filter(|range| !range.is_empty()).collect())
    }
}

/// Whether the folder's name is `prefix` and a number.
fn is_numbered(folder: &Path, prefix: &str) -> bool {
    let rest = folder.file_name().and_then(|name| name.to_str()?.strip_prefix(prefix));
    rest.is_some_and(|rest| rest.parse::<u32>().is_ok())
}

fn text(folder: &Path, attribute: &str) -> Option<String> {
    Some(fs::read_to_string(folder.join(attribute)).ok()?.trim().to_owned())
}

fn number(folder: &Path, attribute: &str) -> Option<u64> {
    text(folder, attribute)?.parse().ok()
}

/// The bytes of a line that gives a first sector and a count.
fn sectors(line: &str) -> Option<Range<u64>> {
    let (first, count) = line.split_once(' ')?;
    let start = first.parse::<u64>().ok()? * SECTOR;
    Some(start..start + count.parse::<u64>().ok()? * SECTOR)
}

#[cfg(test)]
mod tests {
    use super::*;

    const REGION: &str = "LNXSYSTM:00/ACPI0012:00/ndbus0/region0";

    /// A sysfs with these attributes, and the device at `path` in it.
    fn device(path: &str, attributes: &[(&str, &str)]) -> (tempfile::TempDir, Device) {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join(path)).unwrap();
        for (name, value) in attributes {
            let file = root.path().join(REGION).join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, format!("{value}\n")).unwrap();
        }
        let device = Device(root.path().join(path));
        (root, device)
    }

    #[test]
    fn only_a_dax_device_on_an_nd_bus_is_an_nvdimm() {
        assert!(device(&format!("{REGION}/dax0.1/dax0.0"), &[]).1.is_nvdimm());
        let cxl = "platform/ACPI0017:00/root0/decoder0.0/region0/dax_region0/dax0.0";
        assert!(!device(cxl, &[]).1.is_nvdimm());
        assert!(!device("platform/hmem.0/dax0.0", &[]).1.is_nvdimm());
    }

    #[test]
    fn ram_disks_and_what_is_built_on_them_are_in_memory() {
        let pmem = format!("{REGION}/namespace0.0/block/pmem0");
        assert!(!device(&pmem, &[("devtype", "nd_pmem")]).1.is_in_memory());
        assert!(device(&pmem, &[("devtype", "nd_volatile")]).1.is_in_memory());
        assert!(device("virtual/block/ram0/ram0p1", &[]).1.is_in_memory());

        let (root, volume) = device("virtual/block/dm-0", &[]);
        assert!(!volume.is_in_memory());
        let zram = root.path().join("virtual/block/zram0");
        fs::create_dir_all(&zram).unwrap();
        fs::create_dir(volume.0.join("slaves")).unwrap();
        std::os::unix::fs::symlink(zram, volume.0.join("slaves/zram0")).unwrap();
        assert!(volume.is_in_memory());
    }

    #[test]
    fn a_regions_bad_sectors_are_placed_only_on_a_device_that_fills_it() {
        let bad_blocks = |region_len, listed| {
            let attributes = [
                ("size", region_len),
                ("badblocks", listed),
                ("namespace0.0/size", "17825792"),
                ("dax0.1/namespace", "namespace0.0"),
                ("dax0.1/align", "2097152"),
                ("dax0.1/dax0.0/size", "14680064"),
            ];
            device(&format!("{REGION}/dax0.1/dax0.0"), &attributes).1.bad_blocks()
        };
        // The device is the 14 MiB from 2 MiB on, in a region of 17 MiB.
        let listed = "8 8\n4095 2\n5000 8\n32768 1";
        assert_eq!(bad_blocks("17825792", listed), Some(vec![0..512, 462_848..466_944]));
        assert_eq!(bad_blocks("35651584", listed), None);
        assert_eq!(bad_blocks("35651584", ""), Some(Vec::new()));
    }
}
