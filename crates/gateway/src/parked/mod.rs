//! Blobs that Kafka will never take, a file each, named by id so that parking twice is harmless.
//!
//! A replay renames `ID.parked` to `ID.NONCE.replaying`, appends the blob under the nonce as its
//! key, and deletes the file. A start, or the end of a disk's failure, finishes one that was cut off;
//! the key keeps it from being appended twice.

mod file;

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use pmlog::{AppendError, Keyed, Log, Tally};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::envelope::Envelope;
use crate::files::{make_folder, sync_name};
use crate::{describe, lock};
pub(crate) use file::Slip;

const PARKED: &str = "parked";
const REPLAYING: &str = "replaying";
/// How many the status names.
const LATEST: usize = 5;

pub(crate) struct Parked {
    folder: PathBuf,
    pub limit: u64,
    /// Held for each change. The totals are beside it, so that a status never waits for a disk.
    changing: Mutex<()>,
    totals: Mutex<Tally>,
    latest: Mutex<Vec<ParkedReport>>,
    replays_ended: AtomicBool,
}

/// A parked blob, without anything that its vehicle chose.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ParkedReport {
    /// Its id.
    pub id: String,
    /// Its lane's topic.
    pub topic: String,
    /// Its size.
    pub bytes: u64,
    /// Why Kafka refused it.
    pub reason: String,
}

/// The disk that a file takes.
fn footprint(len: u64) -> u64 {
    len.next_multiple_of(4096)
}

fn totals_of(path: &Path) -> Tally {
    let size = fs::metadata(path).map(|metadata| footprint(metadata.len()));
    size.map_or(Tally::default(), |bytes| Tally { records: 1, bytes })
}

fn id_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()?.split('.').next()).unwrap_or_default()
}

impl Parked {
    pub(crate) fn open(folder: PathBuf, limit: u64, log: &Log) -> io::Result<Self> {
        make_folder(&folder)?;
        let (changing, totals, latest, replays_ended) = Default::default();
        let parked = Self { folder, limit, changing, totals, latest, replays_ended };
        parked.finish_replays(log)?;
        let files = parked.files(PARKED)?;
        *lock(&parked.totals) =
            files.iter().fold(Tally::default(), |sum, path| sum + totals_of(path));
        files.iter().rev().take(LATEST).rev().for_each(|path| parked.note_latest(path));
        Ok(parked)
    }

    /// A few of those parked last, newest first.
    pub(crate) fn latest(&self) -> Vec<ParkedReport> {
        lock(&self.latest).clone()
    }

    /// After the file at `path` has come or gone.
    fn note_latest(&self, path: &Path) {
        let (id, found) = (id_of(path).to_owned(), Slip::read(path));
        let mut latest = lock(&self.latest);
        latest.retain(|other| other.id != id);
        if let Ok((Slip { lane: topic, reason, .. }, bytes)) = found {
            latest.insert(0, ParkedReport { id, topic, bytes, reason });
            latest.truncate(LATEST);
        }
    }

    /// How many there are, and the disk that they take.
    pub(crate) fn totals(&self) -> Tally {
        *lock(&self.totals)
    }

    fn files(&self, extension: &str) -> io::Result<Vec<PathBuf>> {
        let mut paths = fs::read_dir(&self.folder)?
            .map(|entry| Ok(entry?.path()))
            .collect::<io::Result<Vec<_>>>()?;
        paths.retain(|path| path.extension().is_some_and(|found| found == extension));
        // An id ends in its position, so this is the order of acceptance.
        paths.sort_by_cached_key(|path| id_of(path).get(16..).map(str::to_owned));
        Ok(paths)
    }

    fn path(&self, id: &str) -> io::Result<PathBuf> {
        let is_id =
            (1..=64).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_alphanumeric());
        if is_id {
            Ok(self.folder.join(format!("{id}.{PARKED}")))
        } else {
            Err(ErrorKind::NotFound.into())
        }
    }

    /// Runs `change` on the file of `id`, and keeps the totals true whatever it does.
    fn change(&self, id: &str, change: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
        let (_changing, path) = (lock(&self.changing), self.path(id)?);
        let before = totals_of(&path);
        let result = change(&path);
        self.note_latest(&path);
        let (after, mut totals) = (totals_of(&path), lock(&self.totals));
        *totals = (*totals + after).since(before);
        result
    }

    /// Durable when this returns.
    pub(crate) fn park(&self, id: &str, slip: &Slip, blob: &[u8]) -> io::Result<()> {
        self.change(id, |path| {
            if !path.exists() && self.totals().bytes + footprint(blob.len() as u64) > self.limit {
                let full = format!(
                    "parked blobs fill --parked-size, {} bytes; replay or drop some",
                    self.limit
                );
                return Err(io::Error::new(ErrorKind::StorageFull, full));
            }
            slip.write(path, blob)
        })
    }

    pub(crate) fn list(&self) -> io::Result<Vec<Value>> {
        let entry = |path: &PathBuf| match Slip::read(path) {
            Ok((slip, bytes)) => {
                let mut entry = describe(id_of(path), &slip.lane, &slip.envelope);
                (entry["reason"], entry["bytes"]) = (slip.reason.into(), bytes.into());
                Some(entry)
            }
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => Some(json!({ "id": id_of(path), "error": error.to_string() })),
        };
        Ok(self.files(PARKED)?.iter().filter_map(entry).collect())
    }

    pub(crate) fn blob(&self, id: &str) -> io::Result<Vec<u8>> {
        Ok(Slip::read_with_blob(&self.path(id)?)?.1)
    }

    pub(crate) fn remove(&self, id: &str) -> io::Result<()> {
        self.change(id, |path| fs::remove_file(path).and_then(|()| sync_name(path)))
    }

    /// Appends the blob to its lane again, with its first id and time.
    pub(crate) fn replay(&self, id: &str, log: &Log) -> io::Result<()> {
        self.change(id, |path| {
            self.admit_replay()?;
            let replaying = path.with_extension(format!("{:016x}.{REPLAYING}", fastrand::u64(..)));
            fs::rename(path, &replaying)?;
            fail::fail_point!("replay-renamed");
            self.finish_replay(&replaying, log)
        })
    }

    /// Refuses replays from now on, and blocks until one that is under way has ended.
    pub(crate) fn end_replays(&self) {
        self.replays_ended.store(true, Ordering::SeqCst);
        drop(lock(&self.changing));
    }

    /// Under the lock for changes.
    fn admit_replay(&self) -> io::Result<()> {
        if self.replays_ended.load(Ordering::SeqCst) {
            let draining = "the gateway is draining, and takes nothing more into its log";
            return Err(io::Error::new(ErrorKind::ResourceBusy, draining));
        }
        Ok(())
    }

    /// Finishes those that a crash or a failed write cut off.
    pub(crate) fn finish_replays(&self, log: &Log) -> io::Result<()> {
        for path in self.files(REPLAYING)? {
            let id = id_of(&path);
            let finish =
                |_: &Path| self.admit_replay().and_then(|()| self.finish_replay(&path, log));
            if let Err(error) = self.change(id, finish) {
                tracing::warn!("cannot finish the replay of {id}: {error}");
            }
        }
        Ok(())
    }

    fn finish_replay(&self, path: &Path, log: &Log) -> io::Result<()> {
        let appended = sync_name(path).and_then(|()| pollster::block_on(append(path, log)));
        fail::fail_point!("replay-appended");
        match appended {
            Ok(()) => fs::remove_file(path)?,
            // Whether it is in the log, only its recovery can tell.
            Err(error) if log.status().failure.is_some() => return Err(error),
            Err(error) => return fs::rename(path, self.path(id_of(path))?).and(Err(error)),
        }
        sync_name(path)
    }
}

async fn append(path: &Path, log: &Log) -> io::Result<()> {
    let (slip, blob) = Slip::read_with_blob(path)?;
    let envelope = Envelope::decode(&slip.envelope).map_err(io::Error::other)?;
    let envelope = Envelope { first_id: Some(id_of(path)), ticket: None, ..envelope }.encode();
    let lane = log.lane(&slip.lane).map_err(io::Error::other)?;
    // A vehicle's key starts with its id, which has no control character.
    let key = [b"\0", path.file_name().unwrap_or_default().as_encoded_bytes()].concat();
    let appended: Result<(), AppendError> = async {
        loop {
            match log.append_once(lane, &key, &envelope, &[&blob]).await? {
                Keyed::New(pending) => return pending.durable().await.map(drop),
                // The attempt that a failure cut off is about to become durable.
                Keyed::UnderWay => std::thread::sleep(Duration::from_millis(10)),
                Keyed::Duplicate(_) | Keyed::Conflict => return Ok(()),
            }
        }
    }
    .await;
    appended.map_err(|error| match error {
        AppendError::TooLarge { .. } => io::Error::other(format!("{error}; raise --max-body")),
        _ => io::Error::other(error),
    })
}
