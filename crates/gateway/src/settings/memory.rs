//! The limit on memory that a container or a service has been given.

use std::fs;
use std::path::Path;

/// Version 1 of cgroups writes "no limit" as a number above this.
const UNLIMITED: u64 = 1 << 62;

pub(super) fn limit() -> Option<u64> {
    fail::fail_point!("memory-limit", |bytes| bytes?.parse().ok());
    limit_of(&fs::read_to_string("/proc/self/cgroup").ok()?, Path::new("/sys/fs/cgroup"))
}

/// The least limit from the process's own group up. A container may see its own group at the root.
fn limit_of(groups: &str, root: &Path) -> Option<u64> {
    let files = groups.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            "memory" => (root.join("memory"), "memory.limit_in_bytes"),
            _ => return None,
        };
        Some(
            Path::new(group.trim_start_matches('/'))
                .ancestors()
                .map(move |it| root.join(it).join(file)),
        )
    });
    let limits =
        files.flatten().filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok());
    limits.filter(|&bytes| bytes < UNLIMITED).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_among(files: &[(&str, &str)], groups: &str) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        limit_of(groups, root.path())
    }

    #[test]
    fn the_least_memory_limit_on_a_cgroups_path_counts() {
        let files = [
            ("pod/memory.max", "500\n"),
            ("pod/app/memory.max", "max\n"),
            ("other/memory.max", "1\n"),
        ];
        assert_eq!(limit_among(&files, "0::/pod/app\n"), Some(500));
        assert_eq!(limit_among(&files, "0::/\n"), None);
        assert_eq!(limit_among(&[("memory.max", "700\n")], "0::/\n"), Some(700));
    }

    #[test]
    fn cgroup_version_1_has_its_own_folder_and_its_own_word_for_no_limit() {
        let groups = "5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n0::/\n";
        let file = "memory/memory.limit_in_bytes";
        assert_eq!(limit_among(&[(file, "900\n")], groups), Some(900));
        assert_eq!(limit_among(&[(file, "9223372036854771712\n")], groups), None);
    }
}
