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

use pmlog::{Status, Tally};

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

/// The bytes of a `backlog`, in which the log counts each of the `staged` blobs as its hash.
pub fn backlog_bytes(backlog: Tally, staged: Tally) -> u64 {
    backlog.bytes.saturating_sub(staged.records * size_of::<[u8; 32]>() as u64) + staged.bytes
}

impl Name {
    pub(super) fn log_of(log: &Status) -> u64 {
        u64::from_str_radix(&log.origin.to_string()[16..], 16)
            .expect("it has 32 hexadecimal digits")
    }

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

    /// For each lane of a stopped `log`, the blobs of its files. After a crash, some of those may
    /// have been delivered.
    ///
    /// # Errors
    /// If the folder cannot be listed.
    pub fn tallies_in(folder: &Path, log: &Status) -> io::Result<Vec<Tally>> {
        let mut tallies = vec![Tally::default(); log.lanes.len()];
        for name in Self::names_in(folder)?.iter().filter_map(|name| Name::parse(name)) {
            let is_ours = name.log == Name::log_of(log);
            if is_ours && log.lanes.get(name.lane).is_some_and(|lane| lane.backlog.records > 0) {
                tallies[name.lane] = tallies[name.lane] + Tally { records: 1, bytes: name.size };
            }
        }
        Ok(tallies)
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
