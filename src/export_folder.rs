//! A folder of exported blobs: `NAME.blob` with the bytes, and `NAME.json` with the rest.
//!
//! No text from a client is ever part of a name.

use std::fs::{self, DirBuilder, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::Value;

pub(crate) struct ExportFolder<'a>(&'a Path);

impl<'a> ExportFolder<'a> {
    pub(crate) fn create(path: &'a Path) -> anyhow::Result<Self> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(path);
        let mut entries = made
            .and_then(|()| fs::read_dir(path))
            .with_context(|| format!("cannot make {}", path.display()))?;
        ensure!(entries.next().is_none(), "{} is not empty; choose a new folder", path.display());
        Ok(Self(path))
    }

    /// A name for the record at `position`, so that names sort in the order of acceptance. A spill
    /// may have the files of several logs, so a second one there gets `-2`, and so on.
    pub(crate) fn name_at(&self, position: u64) -> String {
        let name = format!("{position:020}");
        let mut candidate = name.clone();
        let mut number = 1;
        while self.0.join(format!("{candidate}.blob")).exists() {
            number += 1;
            candidate = format!("{name}-{number}");
        }
        candidate
    }

    pub(crate) fn write_blob(
        &self,
        name: &str,
        metadata: &Value,
        payload: &[u8],
    ) -> anyhow::Result<()> {
        Ok(self.copy_blob(name, metadata, payload)?.map(drop)?)
    }

    /// Returns the blob's size. The inner error is that of reading it, and what could be read is
    /// then in `NAME.damaged`.
    pub(crate) fn copy_blob(
        &self,
        name: &str,
        metadata: &Value,
        blob: impl Read,
    ) -> anyhow::Result<io::Result<u64>> {
        let mut blob = BufReader::with_capacity(256 << 10, blob);
        let mut read = Ok(0);
        let whole = format!("{name}.blob");
        self.write(&whole, |file| {
            while let Ok(len) = read {
                match blob.fill_buf() {
                    Ok([]) => break,
                    Ok(bytes) => {
                        file.write_all(bytes)?;
                        let step = bytes.len();
                        blob.consume(step);
                        read = Ok(len + step as u64);
                    }
                    Err(error) => read = Err(error),
                }
            }
            Ok(())
        })?;
        if read.is_ok() {
            self.write(&format!("{name}.json"), |file| writeln!(file, "{metadata:#}"))?;
        } else {
            let renamed = fs::rename(self.0.join(&whole), self.0.join(format!("{name}.damaged")));
            renamed.with_context(|| format!("cannot rename {whole}"))?;
        }
        Ok(read)
    }

    pub(crate) fn write(
        &self,
        name: &str,
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> anyhow::Result<()> {
        let path = self.0.join(name);
        let written =
            File::options().write(true).create_new(true).mode(0o600).open(&path).and_then(|file| {
                let mut file = BufWriter::new(file);
                fill(&mut file)?;
                file.flush()
            });
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    /// Makes the whole export durable, since the next step may be to destroy the original.
    pub(crate) fn finish(self) -> anyhow::Result<()> {
        let synced = File::open(self.0).and_then(|folder| Ok(rustix::fs::syncfs(folder)?));
        synced.with_context(|| format!("cannot sync {}", self.0.display()))
    }
}
