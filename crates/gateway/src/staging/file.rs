//! The file of an acknowledged blob: its name, its layout, and reading it back.
//!
//! ```text
//! LOG-LANE-NONCE-SIZE.blob      | the blob | its envelope | the envelope's length, 4 |
//! ```
//!
//! The name tells a start all that it needs. The envelope is for an export after the log is lost.

use std::fmt;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use pmlog::Tally;

use crate::envelope::{self, Envelope, Summary};
use crate::hashing::Hasher;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Name {
    /// The low half of the log's origin.
    pub(super) log: u64,
    pub(super) lane: usize,
    pub(super) nonce: u64,
    pub(super) size: u64,
}

impl Name {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut fields = text.strip_suffix(".blob")?.split('-');
        let mut next = || u64::from_str_radix(fields.next()?, 16).ok();
        let name = Self { log: next()?, lane: next()? as usize, nonce: next()?, size: next()? };
        (name.to_string() == text).then_some(name)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { log, lane, nonce, size } = self;
        write!(f, "{log:016x}-{lane:04x}-{nonce:016x}-{size:x}.blob")
    }
}

pub(super) fn trailer(envelope: &[u8]) -> Vec<u8> {
    [envelope, &(envelope.len() as u32).to_le_bytes()].concat()
}

/// Reads a staged blob. The read that reaches its end fails with `InvalidData` if it is damaged.
pub struct StagedFile {
    file: File,
    expected: Summary,
    hasher: Hasher,
}

impl StagedFile {
    /// Opens the file that a record names, in the staging `folder`.
    ///
    /// # Errors
    /// Those of the file system, and `InvalidData` for a name that no staged file has.
    pub fn open(folder: &Path, name: &str, expected: Summary) -> io::Result<Self> {
        Name::parse(name).ok_or(ErrorKind::InvalidData)?;
        Ok(Self { file: File::open(folder.join(name))?, expected, hasher: Hasher::default() })
    }

    /// Whether an error of opening or reading says that the blob is gone, and not only that the
    /// disk does not answer.
    pub fn is_loss(error: &io::Error) -> bool {
        matches!(error.kind(), ErrorKind::NotFound | ErrorKind::InvalidData)
    }

    /// The names of the files in `folder`, of any log. An absent folder has none.
    ///
    /// # Errors
    /// If the folder cannot be listed.
    pub fn names_in(folder: &Path) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        if folder.exists() {
            for entry in fs::read_dir(folder)? {
                names.extend(
                    entry?.file_name().to_str().and_then(Name::parse).map(|it| it.to_string()),
                );
            }
        }
        names.sort();
        Ok(names)
    }

    /// The blobs of those files.
    ///
    /// # Errors
    /// If the folder cannot be listed.
    pub fn tally_in(folder: &Path) -> io::Result<Tally> {
        let names = Self::names_in(folder)?;
        let bytes = names.iter().filter_map(|name| Name::parse(name)).map(|name| name.size).sum();
        Ok(Tally { records: names.len() as u64, bytes })
    }

    /// The envelope that a file has of its own, for when its record is lost.
    ///
    /// # Errors
    /// `InvalidData` if that is damaged.
    pub fn envelope_of(folder: &Path, name: &str) -> io::Result<Vec<u8>> {
        let damaged = || io::Error::new(ErrorKind::InvalidData, "its envelope is damaged");
        let size = Name::parse(name).ok_or_else(damaged)?.size;
        let file = File::open(folder.join(name))?;
        let len = file.metadata()?.len().checked_sub(size.saturating_add(4));
        let len = len.filter(|&len| len <= envelope::MAX_LEN).ok_or_else(damaged)?;
        let mut envelope = vec![0; len as usize];
        file.read_exact_at(&mut envelope, size)?;
        Envelope::decode(&envelope).map_err(|_| damaged())?;
        Ok(envelope)
    }
}

impl Read for StagedFile {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let left = self.expected.size - self.hasher.size();
        let len = self.file.by_ref().take(left).read(bytes)?;
        self.hasher.update(&bytes[..len]);
        if len as u64 == left || (len == 0 && !bytes.is_empty()) {
            self.hasher.check(&self.expected)?;
        }
        Ok(len)
    }
}
