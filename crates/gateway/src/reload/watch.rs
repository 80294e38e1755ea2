//! Notices that a file has changed, by looking at it once a second.
//!
//! inotify would miss a symlink that is swapped further up the path, as Kubernetes does, and any change
//! on a network file system.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A file that keeps changing holds up a reload for no longer than this.
const MOST_LOOKS: u32 = 6;

/// What tells one content of a regular file from the next. `None` if there is no such file.
pub(super) type Stamp = Option<[i128; 5]>;

pub(super) fn stamp_of(path: &Path) -> Stamp {
    let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
    let nanos = |seconds, nanos| i128::from(seconds) * 1_000_000_000 + i128::from(nanos);
    Some([
        file.dev().into(),
        file.ino().into(),
        file.len().into(),
        nanos(file.mtime(), file.mtime_nsec()),
        nanos(file.ctime(), file.ctime_nsec()),
    ])
}

#[derive(Default)]
pub(super) struct Watch {
    /// From just before each file was last read.
    read: BTreeMap<PathBuf, Stamp>,
    seen: BTreeMap<PathBuf, Stamp>,
    /// How many looks in a row have found a change that is not read.
    looks: u32,
}

impl Watch {
    fn look(&self) -> BTreeMap<PathBuf, Stamp> {
        self.read.keys().map(|path| (path.clone(), stamp_of(path))).collect()
    }

    /// Before the files are read, so that a change during the reading is noticed.
    pub(super) fn note_reading(&mut self) {
        self.read = self.look();
        self.looks = 0;
    }

    /// Watches these from now on.
    pub(super) fn set_files(&mut self, files: impl IntoIterator<Item = PathBuf>) {
        let stamp = |path: &PathBuf| self.read.get(path).copied().unwrap_or_else(|| stamp_of(path));
        self.read = files.into_iter().map(|path| (path.clone(), stamp(&path))).collect();
    }

    /// Whether a file has changed, and all are as at the last look: a certificate and its key are
    /// written one after the other.
    pub(super) fn is_due(&mut self) -> bool {
        let now = self.look();
        let is_stable = std::mem::replace(&mut self.seen, now) == self.seen;
        self.looks = if self.seen == self.read { 0 } else { self.looks + 1 };
        self.looks > 0 && (is_stable || self.looks >= MOST_LOOKS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_swapped_symlink_makes_a_reload_due_once_it_is_stable_and_until_it_is_read() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name| folder.path().join(name);
        for name in ["one", "two"] {
            fs::create_dir(path(name)).unwrap();
            fs::write(path(name).join("file"), "same").unwrap();
        }
        std::os::unix::fs::symlink("one", path("data")).unwrap();
        let mut watch = Watch::default();
        watch.set_files([path("data/file")]);
        assert_eq!([watch.is_due(), watch.is_due()], [false, false]);

        std::os::unix::fs::symlink("two", path("next")).unwrap();
        fs::rename(path("next"), path("data")).unwrap();
        assert_eq!([watch.is_due(), watch.is_due(), watch.is_due()], [false, true, true]);
        watch.note_reading();
        assert!(!watch.is_due());
    }
}
