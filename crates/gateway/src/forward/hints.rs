//! What a lane remembers in the state directory: which blobs beyond its cursor Kafka has, and which
//! topics it has delivered to.
//!
//! The file is only a hint, and is not synced. Without the file, blobs repeat. A wrong hint would
//! lose blobs, so the file counts only if it is whole and from this log's own past.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use pmlog::{Bookmark, Log, RecordId};
use serde::{Deserialize, Serialize};

use super::dispatch::Delivered;
use crate::util::checked_json;
use crate::util::files::{make_folder, write_whole};

const VERSION: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Content {
    version: u32,
    log: String,
    lane: String,
    topics: BTreeSet<String>,
    /// Of the latest record that `delivered` speaks of.
    bookmark: Option<String>,
    delivered: Delivered,
}

impl Content {
    fn encode(&self) -> String {
        checked_json::encode(self)
    }

    fn decode(text: &str) -> Option<Self> {
        checked_json::decode(text.as_bytes()).filter(|content: &Self| content.version == VERSION)
    }
}

pub(super) struct Hints {
    path: PathBuf,
    content: Content,
    /// The position of the bookmark.
    latest: Option<pmlog::Position>,
    is_saved: bool,
    has_warned: bool,
}

impl Hints {
    /// `number` is the lane's in the log.
    pub(super) fn load(folder: &Path, log: &Log, number: usize) -> Self {
        let path = folder.join(format!("lane-{number}"));
        let status = log.status();
        let lane = &status.lanes[number];
        let found = fs::read_to_string(&path).ok().and_then(|text| Content::decode(&text));
        let found = found.filter(|it| it.log == status.id.to_string() && it.lane == lane.name);
        let mut content = found.unwrap_or_else(|| {
            let topic = if lane.note.is_empty() { &lane.name } else { &lane.note };
            let topics = (lane.passed.records > 0).then(|| topic.clone()).into_iter().collect();
            let log = status.id.to_string();
            let lane = lane.name.clone();
            Content { version: VERSION, log, lane, topics, ..Content::default() }
        });
        let latest = content.bookmark.as_deref().and_then(|it| log.locate(&Bookmark::parse(it)?));
        if latest.is_none() {
            content.bookmark = None;
            content.delivered = Delivered::default();
        }
        Self { path, content, latest, is_saved: true, has_warned: false }
    }

    pub(super) fn topics(&self) -> &BTreeSet<String> {
        &self.content.topics
    }

    pub(super) fn delivered(&self) -> Delivered {
        self.content.delivered.clone()
    }

    pub(super) fn add_topic(&mut self, topic: &str) {
        self.is_saved &= !self.content.topics.insert(topic.to_owned());
    }

    /// `latest` is the latest record that was read in this run.
    pub(super) fn set_delivered(
        &mut self,
        delivered: Delivered,
        latest: Option<RecordId>,
        log: &Log,
    ) {
        if let Some(record) = latest.filter(|record| Some(record.position()) > self.latest) {
            self.content.bookmark = Some(log.bookmark(record).to_string());
            self.latest = Some(record.position());
        }
        self.is_saved &= self.content.delivered == delivered;
        self.content.delivered = delivered;
    }

    /// Before the cursor moves back. This one write is synced, since the earlier content would be wrong.
    pub(super) fn forget_delivered(&mut self) -> io::Result<()> {
        self.content.delivered = Delivered::default();
        self.path.parent().map_or(Ok(()), make_folder)?;
        write_whole(&self.path, &[self.content.encode().as_bytes()])
    }

    /// Writes the file if it has changed.
    pub(super) fn save(&mut self) {
        if self.is_saved {
            return;
        }
        match self.write() {
            Ok(()) => self.is_saved = true,
            Err(error) if !std::mem::replace(&mut self.has_warned, true) => {
                let path = self.path.display();
                tracing::warn!("cannot write {path}, so a restart may repeat more blobs: {error}");
            }
            Err(_) => {}
        }
    }

    fn write(&self) -> io::Result<()> {
        let draft = self.path.with_extension("draft");
        self.path.parent().map_or(Ok(()), make_folder)?;
        fs::write(&draft, self.content.encode())?;
        fs::rename(&draft, &self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hints_file_that_is_cut_short_or_changed_anywhere_is_ignored() {
        let content =
            Content { version: VERSION, bookmark: Some("1234".into()), ..Content::default() };
        let text = content.encode();
        assert_eq!(Content::decode(&text), Some(content));
        for at in 0..text.len() {
            assert_eq!(Content::decode(&text[..at]), None);
            let mut changed = text.clone().into_bytes();
            changed[at] ^= 1;
            assert_eq!(Content::decode(str::from_utf8(&changed).unwrap()), None, "byte {at}");
        }
    }
}
