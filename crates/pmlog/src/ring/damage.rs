//! Setting damaged bytes aside before the ring reuses them.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use super::scanner::Scanner;
use crate::media::Media;
use crate::position::BLOCK;
use crate::spill::Segment;
use crate::{LogId, Position};

static ZEROES: [u8; BLOCK as usize] = [0; BLOCK as usize];

pub(super) struct DamageDir {
    pub folder: Option<PathBuf>,
    pub log: LogId,
}

impl DamageDir {
    /// Reports `range` of the ring, and saves what can be read of it.
    pub(super) fn set_aside(&self, scanner: &mut Scanner<'_>, range: Range<Position>) {
        let start = range.start;
        let len = range.end - range.start;
        let what = format!("{len} bytes of the log at position {start} are damaged");
        self.report(&what, &format!("{:020}", start.0), |out| copy_readable(scanner, range, out));
    }

    pub(super) fn set_body_aside(&self, position: Position, body: &[u8]) {
        let what = format!("{} bytes of the log at position {position} are damaged", body.len());
        self.report(&what, &format!("{:020}", position.0), |out| out.write_all(body));
    }

    /// Reports and saves bytes of a segment that follow the lane's first `ordinal` records.
    pub(super) fn set_spilled_aside(&self, segment: &Segment, ordinal: u64, bytes: &[u8]) {
        let what = format!("{} bytes of the spill's {} are damaged", bytes.len(), segment.name());
        self.report(&what, &format!("spill-{}-{ordinal}", segment.lane), |out| {
            out.write_all(bytes)
        });
    }

    /// Reports that one of the two slots in `region` is bad, and saves both.
    pub(super) fn set_slots_aside(
        &self,
        name: &str,
        end: Position,
        media: &dyn Media,
        region: Range<u64>,
    ) {
        let what = format!("one copy of the log's {name} is torn or damaged, and will be restored");
        self.report(&what, &format!("{:020}-{name}", end.0), |out| {
            region.step_by(BLOCK as usize).try_for_each(|start| {
                out.write_all(media.read(start..start + BLOCK)?.as_deref().unwrap_or(&ZEROES))
            })
        });
    }

    /// A failure to save stops nothing: the records behind the damage matter more than it does.
    fn report(&self, what: &str, name: &str, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) {
        let Some(folder) = &self.folder else {
            return tracing::error!("{what}");
        };
        let path = folder.join(format!("{}-{name}.bin", self.log));
        // Every lane that passes an unreadable header meets it, and so may the next run.
        if path.exists() {
            return tracing::error!("{what}; set aside earlier in {}", path.display());
        }
        let saved = fs::create_dir_all(folder).and_then(|()| {
            let file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
            let mut out = BufWriter::new(file);
            write(&mut out)?;
            out.into_inner()?.sync_all()?;
            File::open(folder)?.sync_all()
        });
        match saved {
            Ok(()) => tracing::error!("{what}; set aside in {}. Check the media", path.display()),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            Err(error) => {
                let _ = fs::remove_file(&path);
                tracing::error!("{what}; cannot save the bytes to {}: {error}", path.display());
            }
        }
    }
}

/// Writes `range` block by block, with zeroes for the blocks that the media has lost.
pub(super) fn copy_readable(
    scanner: &mut Scanner<'_>,
    range: Range<Position>,
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut position = range.start;
    while position < range.end {
        let len = (position.block_start() + BLOCK).min(range.end) - position;
        out.write_all(scanner.bytes(position, len)?.unwrap_or(&ZEROES[..len as usize]))?;
        position = position + len;
    }
    Ok(())
}
