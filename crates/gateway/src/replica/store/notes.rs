//! The small objects that say which blobs of a log are needed no more: its origin's heartbeat, and its
//! rescuers' claims. Each has one writer. A note that is late or damaged can cause repeats or a false
//! report of loss, and never a loss.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use object_store::ObjectStoreExt;
use object_store::path::Path;
use pmlog::ExcerptName;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Folder;
use super::bucket::{CLAIMS, HEARTBEATS, SHORT_REQUEST, Stamp};
use crate::blob_store::{StoreError, within};
use crate::util::checked_json;

pub(crate) const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
const VERSION: u64 = 1;
/// Each claim takes in the earlier ones. A few are kept, for holders that have not yet seen that
/// they are replaced.
const TERMS_KEPT: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    /// Makes each one differ from the last.
    pub beat: u64,
    pub host: String,
    /// A bookmark of the log's end, by which a copy of the log knows that this is not its own.
    pub end: String,
    /// With one, delivery is exactly once.
    pub progress_topic: Option<String>,
    pub lanes: Vec<LaneNote>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LaneNote {
    pub topic: String,
    pub redirected_to: Option<String>,
    /// Each record before this ordinal is in Kafka, or in a parked file that the store has.
    pub released: u64,
    /// The store's segments have reached this ordinal.
    pub copied: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub beat: u64,
    /// `None` once it is given up.
    pub holder: Option<String>,
    /// By their numbers.
    pub lanes: BTreeMap<usize, Rescued>,
}

/// How far the rescuers have got with a lane.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rescued {
    /// Each record before this ordinal is in Kafka, parked in the store, or lost.
    pub passed: u64,
    /// The name of the last segment that lies wholly before that.
    pub segment: Option<String>,
    pub lost: u64,
}

/// What the notes of a log say.
#[derive(Default)]
pub(crate) struct Notes {
    pub heartbeat: Option<Heartbeat>,
    /// The latest claim's term and stamp, with its holder if it has one.
    pub claim: Option<(u64, Stamp, Option<String>)>,
    /// By all claims together.
    pub rescued: BTreeMap<usize, Rescued>,
}

impl Rescued {
    pub(crate) fn segment(&self) -> Option<ExcerptName> {
        ExcerptName::parse(self.segment.as_ref()?)
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.segment = self.segment().max(other.segment()).map(|name| name.to_string());
        self.passed = self.passed.max(other.passed);
        self.lost = self.lost.max(other.lost);
    }
}

impl Notes {
    pub(crate) fn lane(&self, number: usize) -> Option<&LaneNote> {
        self.heartbeat.as_ref()?.lanes.get(number)
    }

    /// Nobody needs the lane's records before this ordinal.
    pub(crate) fn released(&self, lane: usize) -> u64 {
        let rescued = self.rescued.get(&lane).map_or(0, |it| it.passed);
        self.lane(lane).map_or(0, |it| it.released).max(rescued)
    }
}

fn encode(note: &impl Serialize) -> String {
    let mut note = json!(note);
    note["version"] = VERSION.into();
    checked_json::encode(&note)
}

impl Folder {
    fn claim_path(&self, term: u64) -> Path {
        self.bucket.path(CLAIMS, &self.log).join(format!("{term:010}"))
    }

    /// `None` if it is absent or damaged.
    async fn read_note<T: DeserializeOwned>(&self, path: &Path) -> Result<Option<T>, StoreError> {
        let Some(bytes) = within(SHORT_REQUEST, self.bucket.get(path)).await? else {
            return Ok(None);
        };
        let note = checked_json::decode::<Value>(&bytes);
        if note.as_ref().is_some_and(|note| note["version"].as_u64() > Some(VERSION)) {
            return Err(StoreError(format!("{path} is from a later pmgate")));
        }
        let note = note.and_then(|note| serde_json::from_value(note).ok());
        if note.is_none() {
            tracing::warn!("{path} in the replica store is damaged, and counts as absent");
        }
        Ok(note)
    }

    pub(crate) async fn heartbeat(&self) -> Result<Option<Heartbeat>, StoreError> {
        self.read_note(&self.bucket.path(HEARTBEATS, &self.log)).await
    }

    async fn write_note(&self, path: &Path, note: &impl Serialize) -> Result<(), StoreError> {
        within(SHORT_REQUEST, self.bucket.objects().put(path, encode(note).into())).await?;
        self.bucket.notes_written.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }

    pub(crate) async fn put_heartbeat(&self, heartbeat: &Heartbeat) -> Result<(), StoreError> {
        self.write_note(&self.bucket.path(HEARTBEATS, &self.log), heartbeat).await
    }

    pub(crate) async fn notes(&self) -> Result<Notes, StoreError> {
        let mut notes = Notes { heartbeat: self.heartbeat().await?, ..Notes::default() };
        let listed = self.bucket.list(&self.bucket.path(CLAIMS, &self.log)).await?.into_iter();
        let terms = listed.filter_map(|(name, object)| Some((name.parse::<u64>().ok()?, object)));
        for (term, object) in BTreeMap::from_iter(terms).into_iter().rev().take(TERMS_KEPT) {
            let claim: Claim = self.read_note(&object.location).await?.unwrap_or_default();
            for (&lane, rescued) in &claim.lanes {
                notes.rescued.entry(lane).or_default().merge(rescued);
            }
            notes.claim.get_or_insert((term, Stamp::of(object), claim.holder));
        }
        Ok(notes)
    }

    /// False if another rescuer has taken this term first.
    pub(crate) async fn create_claim(&self, term: u64, claim: &Claim) -> Result<bool, StoreError> {
        let objects = self.bucket.objects();
        let path = self.claim_path(term);
        let creating = self.bucket.create(&path, encode(claim).into());
        let is_created = within(SHORT_REQUEST, creating).await?;
        if let Some(old) = term.checked_sub(TERMS_KEPT as u64).filter(|_| is_created) {
            // If it stays, nobody reads it.
            let _ = within(SHORT_REQUEST, objects.delete(&self.claim_path(old))).await;
        }
        Ok(is_created)
    }

    /// For the holder of this term.
    pub(crate) async fn renew_claim(&self, term: u64, claim: &Claim) -> Result<(), StoreError> {
        self.write_note(&self.claim_path(term), claim).await
    }
}
