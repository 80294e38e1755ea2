//! Setting damaged bytes aside before the ring reuses them.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::scanner::Scanner;
use crate::position::BLOCK;
use crate::{LogId, Position};

pub(super) struct DamageDir {
    pub folder: Option<PathBuf>,
    pub log: LogId,
}

impl DamageDir {
    /// Reports `range` and saves what can be read of it. A failure to save stops nothing: the
    /// records behind the damage matter more than the damage.
    pub(super) fn set_aside(&self, scanner: &mut Scanner<'_>, range: Range<Position>) {
        let what =
            format!("{} bytes of the log at {} are damaged", range.end - range.start, range.start);
        let Some(folder) = &self.folder else {
            return tracing::error!("{what}");
        };
        let path = folder.join(format!("{}-{:020}.bin", self.log, range.start.0));
        // Every lane that passes an unreadable header meets it, and so may the next run.
        if path.exists() {
            return;
        }
        match save(folder, &path, scanner, range) {
            Ok(()) => tracing::error!("{what}; set aside in {}. Check the media", path.display()),
            Err(error) => {
                let _ = fs::remove_file(&path);
                tracing::error!("{what}, and could not be saved to {}: {error}", path.display());
            }
        }
    }
}

fn save(
    folder: &Path,
    path: &Path,
    scanner: &mut Scanner<'_>,
    range: Range<Position>,
) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
    let mut out = BufWriter::new(file);
    copy_readable(scanner, range, &mut out)?;
    out.into_inner()?.sync_all()?;
    File::open(folder)?.sync_all()
}

/// Writes `range` block by block, with zeroes for the blocks that the media cannot read.
pub(crate) fn copy_readable(
    scanner: &mut Scanner<'_>,
    range: Range<Position>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut position = range.start;
    while position < range.end {
        let len = (position.block_start() + BLOCK).min(range.end) - position;
        out.write_all(
            scanner.bytes(position, len).unwrap_or(&[0; BLOCK as usize][..len as usize]),
        )?;
        position = position + len;
    }
    Ok(())
}
