//! What is remembered of a resumable upload: a small file, named by its id and replaced whole.

use std::io::{self, ErrorKind, Read};

use serde::{Deserialize, Serialize};

use super::folder::{Folder, Section};
use crate::util::checked_json;

/// What the request that made an upload has said.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub vehicle: String,
    pub stream: String,
    pub length: u64,
    /// `Upload-Metadata`, as it came.
    pub metadata: Option<String>,
    /// The blob's headers, with their values in base64. None is a credential.
    pub headers: Vec<(String, String)>,
    pub wait_for_kafka: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub wait_for_replica: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Note {
    version: u32,
    #[serde(flatten)]
    pub terms: Terms,
    /// The bytes before this are durable.
    pub offset: u64,
    /// Their CRC-32C.
    pub(super) checksum: u64,
    /// When the upload last changed, in Unix milliseconds.
    pub(super) changed: u64,
    /// The blob's id, once its record is durable.
    pub id: Option<String>,
}

const VERSION: u32 = 1;

impl Note {
    pub(super) fn new(terms: Terms, now: u64) -> Self {
        Self { version: VERSION, terms, offset: 0, checksum: 0, changed: now, id: None }
    }

    /// Durable when this returns. After an error, the disk may have this note or the last.
    pub(super) fn write(&self, folder: &dyn Folder, upload: &str) -> io::Result<()> {
        let draft = format!("{upload}.draft");
        let file = folder.create(&draft)?;
        file.write_at(&[checked_json::encode(self).as_bytes()], 0)?;
        file.sync()?;
        folder.rename(&draft, upload)?;
        folder.sync()
    }

    /// `None` if there is none, or it is damaged.
    pub(super) fn read(folder: &dyn Folder, upload: &str) -> io::Result<Option<Self>> {
        let file = match folder.open(upload) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let mut bytes = Vec::new();
        Section(&*file, 0..file.len()?).read_to_end(&mut bytes)?;
        let note = checked_json::decode(&bytes).filter(|note: &Self| note.version == VERSION);
        if note.is_none() {
            tracing::warn!(
                "the note of the upload {upload} is damaged, so its vehicle must begin again"
            );
        }
        Ok(note)
    }
}
