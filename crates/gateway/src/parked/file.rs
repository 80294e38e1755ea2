//! The file of one parked blob: a line of JSON, and then the blob as it was sent.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use base64::prelude::*;
use crc_fast::{CrcAlgorithm, Digest};
use serde::{Deserialize, Serialize};

use crate::util::files::write_whole;

const VERSION: u32 = 1;

/// All about a parked blob but its bytes.
pub(crate) struct ParkedMetadata {
    pub lane: String,
    pub reason: String,
    pub envelope: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct FirstLine {
    version: u32,
    lane: String,
    reason: String,
    envelope_base64: String,
    /// CRC-32C of the lane, the envelope and the blob.
    checksum: u64,
}

fn invalid(problem: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.to_string())
}

impl ParkedMetadata {
    fn checksum(&self, blob: &[u8]) -> u64 {
        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        [self.lane.as_bytes(), &self.envelope, blob]
            .into_iter()
            .for_each(|part| digest.update(part));
        digest.finalize()
    }

    pub(super) fn write(&self, path: &Path, blob: &[u8]) -> io::Result<()> {
        write_whole(path, &[&self.first_line(blob), blob])
    }

    /// What comes before `blob` in its file.
    pub(crate) fn first_line(&self, blob: &[u8]) -> Vec<u8> {
        let line = serde_json::to_string(&FirstLine {
            version: VERSION,
            lane: self.lane.clone(),
            reason: self.reason.clone(),
            envelope_base64: BASE64_STANDARD.encode(&self.envelope),
            checksum: self.checksum(blob),
        });
        (line.expect("it has only text and numbers") + "\n").into_bytes()
    }

    /// Returns the checksum too, and the file at the start of the blob.
    fn open(path: &Path) -> io::Result<(Self, u64, BufReader<File>)> {
        let mut file = BufReader::new(File::open(path)?);
        let mut line = Vec::new();
        file.read_until(b'\n', &mut line)?;
        let FirstLine { version, lane, reason, envelope_base64, checksum } =
            serde_json::from_slice(&line).map_err(invalid)?;
        if version > VERSION {
            return Err(invalid("a later version of pmgate parked it"));
        }
        let envelope = BASE64_STANDARD.decode(envelope_base64).map_err(invalid)?;
        Ok((Self { lane, reason, envelope }, checksum, file))
    }

    /// With the size of the blob, which is not read.
    pub(super) fn read(path: &Path) -> io::Result<(Self, u64)> {
        let (metadata, _, mut file) = Self::open(path)?;
        Ok((metadata, file.get_ref().metadata()?.len() - io::Seek::stream_position(&mut file)?))
    }

    pub(super) fn read_with_blob(path: &Path) -> io::Result<(Self, Vec<u8>)> {
        let (metadata, checksum, mut file) = Self::open(path)?;
        let mut blob = Vec::new();
        file.read_to_end(&mut blob)?;
        if metadata.checksum(&blob) == checksum {
            Ok((metadata, blob))
        } else {
            Err(invalid("its file is damaged"))
        }
    }
}
