//! Blobs that Kafka will never take, a file each, named by id so that parking twice is harmless.
//!
//! A replay renames `ID.parked` to `ID.NONCE.replaying`, appends the blob under the nonce as its
//! key, and deletes the file. A start, or the end of a disk's failure, finishes a replay that was
//! cut off; the key keeps the blob from being appended twice. Until then the blob still counts as
//! parked.

mod copies;
mod file;
mod undelivered;

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, UNIX_EPOCH};

use pmlog::{AppendError, Keyed, Log, NewRecord, Tally};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::describe;
use crate::envelope::{Envelope, Payload};
use crate::staging::{self, Reserved, Sealed, Staging};
use crate::util::files::{make_folder, sync_name, write_whole};
use crate::util::lock;
use copies::{Copies, File};
pub(crate) use file::ParkedMetadata;
use undelivered::Undelivered;
pub use undelivered::{Fate, Fates};

const PARKED: &str = "parked";
const REPLAYING: &str = "replaying";
/// How many the status names.
const LATEST: usize = 5;
/// How long an order may wait for other changes. Later, its sender may have given up on it.
const ORDER_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Parked {
    folder: PathBuf,
    pub limit: u64,
    /// Held for each change. The totals are beside it, so that a status never waits for a disk.
    changing: Mutex<()>,
    totals: Mutex<Tally>,
    latest: Mutex<Vec<ParkedReport>>,
    replays_ended: AtomicBool,
    /// With a store: where a replayed blob goes that has more than `max_inline` bytes.
    staging: Option<Arc<Staging>>,
    max_inline: AtomicU64,
    /// What a replay leaves free of the ring.
    reserve: AtomicU64,
    pub undelivered: Undelivered,
    pub copies: Copies,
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
    /// When it was parked, in Unix milliseconds.
    #[serde(default)]
    pub time: u64,
}

/// The disk that a file takes.
fn footprint(len: u64) -> u64 {
    len.next_multiple_of(4096)
}

fn tally_of(path: &Path) -> Tally {
    let size = fs::metadata(path).map(|metadata| footprint(metadata.len()));
    size.map_or(Tally::default(), |bytes| Tally { records: 1, bytes })
}

fn file_at(path: &Path) -> Option<File> {
    let file = fs::metadata(path).ok()?;
    let time = file.modified().ok().and_then(|it| it.duration_since(UNIX_EPOCH).ok());
    Some(File { bytes: file.len(), time: time.map_or(0, |since| since.as_millis() as u64) })
}

fn total_of<P: AsRef<Path>>(paths: &[P]) -> Tally {
    paths.iter().fold(Tally::default(), |sum, path| sum + tally_of(path.as_ref()))
}

fn check_in_time(ordered: Instant) -> io::Result<()> {
    if ordered.elapsed() > ORDER_TIMEOUT {
        let late = "an earlier change to the parked blobs is slow, so nothing was done";
        return Err(io::Error::new(ErrorKind::ResourceBusy, late));
    }
    Ok(())
}

fn id_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()?.split('.').next()).unwrap_or_default()
}

impl Parked {
    pub(crate) fn open(
        folder: PathBuf,
        limit: u64,
        staging: Option<Arc<Staging>>,
        max_inline: u64,
    ) -> io::Result<Self> {
        make_folder(&folder)?;
        let parked = Self {
            undelivered: Undelivered::new(folder.with_file_name(undelivered::FOLDER)),
            copies: Copies::default(),
            folder,
            limit,
            changing: Default::default(),
            totals: Default::default(),
            latest: Default::default(),
            replays_ended: Default::default(),
            staging,
            max_inline: max_inline.into(),
            reserve: 0.into(),
        };
        let files = parked.files(&[PARKED, REPLAYING])?;
        *lock(&parked.totals) = total_of(&files);
        files.iter().for_each(|path| parked.copies.note_file(id_of(path), file_at(path)));
        files.iter().rev().take(LATEST).rev().for_each(|path| parked.note_latest(path));
        Ok(parked)
    }

    pub(crate) fn set_limits(&self, max_inline: u64, reserve: u64) {
        self.max_inline.store(max_inline, Ordering::Relaxed);
        self.reserve.store(reserve, Ordering::Relaxed);
    }

    /// What has become of the blobs that left the log and did not reach Kafka.
    pub(crate) fn fates(&self) -> io::Result<Fates> {
        Fates::read(&self.folder)
    }

    /// The lane, the envelope and the size of a parked blob.
    pub(crate) fn metadata(&self, id: &str) -> io::Result<(ParkedMetadata, u64)> {
        ParkedMetadata::read(&self.present_path(id)?)
    }

    /// A few of those parked last, newest first.
    pub(crate) fn latest(&self) -> Vec<ParkedReport> {
        lock(&self.latest).clone()
    }

    /// After the file at `path` has come or gone.
    fn note_latest(&self, path: &Path) {
        let id = id_of(path).to_owned();
        let found = ParkedMetadata::read(path);
        let time = file_at(path).map_or(0, |file| file.time);
        let mut latest = lock(&self.latest);
        latest.retain(|other| other.id != id);
        if let Ok((ParkedMetadata { lane: topic, reason, .. }, bytes)) = found {
            latest.insert(0, ParkedReport { id, topic, bytes, reason, time });
            latest.truncate(LATEST);
        }
    }

    /// How many there are, and the disk that they take.
    pub(crate) fn totals(&self) -> Tally {
        *lock(&self.totals)
    }

    fn files(&self, extensions: &[&str]) -> io::Result<Vec<PathBuf>> {
        let mut paths = fs::read_dir(&self.folder)?
            .map(|entry| Ok(entry?.path()))
            .collect::<io::Result<Vec<_>>>()?;
        paths.retain(|path| {
            path.extension().is_some_and(|it| extensions.iter().any(|wanted| it == *wanted))
        });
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

    /// Runs `change` on the file of `id`, and keeps the totals true whatever it does to that
    /// file and to the file `replaying`.
    fn change(
        &self,
        id: &str,
        replaying: Option<&Path>,
        change: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let _changing = lock(&self.changing);
        let path = self.path(id)?;
        let files = Vec::from_iter([path.as_path()].into_iter().chain(replaying));
        let before = total_of(&files);
        let result = change(&path);
        self.note_latest(&path);
        self.copies.note_file(id, files.iter().copied().find_map(file_at));
        let after = total_of(&files);
        let mut totals = lock(&self.totals);
        *totals = (*totals + after).since(before);
        result
    }

    /// Durable when this returns.
    pub(crate) fn park(&self, id: &str, metadata: &ParkedMetadata, blob: &[u8]) -> io::Result<()> {
        self.add(id, blob.len(), |path| metadata.write(path, blob))
    }

    /// Parks what [`file_of`](Self::file_of) gave, here or at another gateway.
    pub(crate) fn adopt(&self, id: &str, file: &[u8]) -> io::Result<()> {
        self.add(id, file.len(), |path| write_whole(path, &[file]))
    }

    /// The whole file of a parked blob.
    pub(crate) fn file_of(&self, id: &str) -> io::Result<Vec<u8>> {
        let _changing = lock(&self.changing);
        let path = self.present_path(id)?;
        // Someone may have deleted it by hand.
        self.copies.note_file(id, file_at(&path));
        fs::read(path)
    }

    fn add(
        &self,
        id: &str,
        len: usize,
        write: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<()> {
        self.change(id, None, |path| {
            if !path.exists() && self.totals().bytes + footprint(len as u64) > self.limit {
                let full = format!(
                    "parked blobs fill --parked-size, {} bytes; replay or drop some",
                    self.limit
                );
                return Err(io::Error::new(ErrorKind::StorageFull, full));
            }
            write(path)
        })
    }

    pub(crate) fn list(&self) -> io::Result<Vec<Value>> {
        let entry = |path: &PathBuf| match ParkedMetadata::read(path) {
            Ok((metadata, bytes)) => {
                let mut entry = describe(id_of(path), &metadata.lane, &metadata.envelope);
                entry["reason"] = metadata.reason.into();
                entry["bytes"] = bytes.into();
                Some(entry)
            }
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => Some(json!({ "id": id_of(path), "error": error.to_string() })),
        };
        Ok(self.files(&[PARKED, REPLAYING])?.iter().filter_map(entry).collect())
    }

    fn present_path(&self, id: &str) -> io::Result<PathBuf> {
        let mut path = self.path(id)?;
        if !path.exists() {
            let replaying = self.files(&[REPLAYING])?.into_iter().find(|it| id_of(it) == id);
            path = replaying.unwrap_or(path);
        }
        Ok(path)
    }

    pub(crate) fn blob(&self, id: &str) -> io::Result<Vec<u8>> {
        Ok(ParkedMetadata::read_with_blob(&self.present_path(id)?)?.1)
    }

    pub(crate) fn remove(&self, id: &str, log: &Log) -> io::Result<()> {
        let ordered = Instant::now();
        self.change(id, None, |path| {
            check_in_time(ordered)?;
            fs::metadata(path)?;
            self.undelivered.note(id, Fate::Dropped, log);
            fs::remove_file(path)?;
            sync_name(path)
        })
    }

    /// Appends the blob to its lane again, with its first id and time.
    pub(crate) fn replay(&self, id: &str, log: &Log) -> io::Result<()> {
        let ordered = Instant::now();
        let nonce = fastrand::u64(..);
        let replaying = self.path(id)?.with_extension(format!("{nonce:016x}.{REPLAYING}"));
        self.change(id, Some(&replaying), |path| {
            check_in_time(ordered)?;
            if self.replays_ended.load(Ordering::SeqCst) {
                let draining = "the gateway is draining, and takes nothing more into its log";
                return Err(io::Error::new(ErrorKind::ResourceBusy, draining));
            }
            log.status().failure.map(io::Error::other).map_or(Ok(()), Err)?;
            fs::metadata(path)?;
            self.undelivered.note(id, Fate::Replayed, log);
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

    /// Finishes the replays that a crash or a failed write cut off.
    pub(crate) fn finish_replays(&self, log: &Log) -> io::Result<()> {
        for path in self.files(&[REPLAYING])? {
            let id = id_of(&path);
            if let Err(error) = self.change(id, Some(&path), |_| self.finish_replay(&path, log)) {
                tracing::warn!("cannot finish the replay of {id}: {error}");
            }
        }
        Ok(())
    }

    fn finish_replay(&self, path: &Path, log: &Log) -> io::Result<()> {
        let appended = sync_name(path).and_then(|()| pollster::block_on(self.append(path, log)));
        fail::fail_point!("replay-appended");
        match appended {
            Ok(()) => fs::remove_file(path)?,
            // Whether it is in the log, only its recovery can tell.
            Err(error) if log.status().failure.is_some() => {
                let outlook = "the replay ends by itself once the disk takes writes";
                return Err(io::Error::other(format!("{error}; {outlook}")));
            }
            Err(error) => return fs::rename(path, self.path(id_of(path))?).and(Err(error)),
        }
        sync_name(path)
    }

    /// The staged file of a blob that is too large for the ring, if there is a store for it.
    fn stage(
        &self,
        blob: &[u8],
        envelope: &Envelope<'_>,
        lane: usize,
    ) -> io::Result<Option<Sealed>> {
        let most = self.max_inline.load(Ordering::Relaxed);
        let is_large = envelope.payload == Payload::Blob && blob.len() as u64 > most;
        let sealed = self.staging.as_ref().filter(|_| is_large).map(|staging| {
            let mut draft = Reserved::new(staging, Some(blob.len() as u64))?.create()?;
            draft.write(&[blob])?;
            draft.seal(lane, envelope.clone())
        });
        sealed.transpose().map_err(io::Error::other)
    }

    async fn append(&self, path: &Path, log: &Log) -> io::Result<()> {
        let (metadata, mut blob) = ParkedMetadata::read_with_blob(path)?;
        let envelope = Envelope::decode(&metadata.envelope).map_err(io::Error::other)?;
        let mut envelope =
            Envelope { first_id: Some(id_of(path)), confirmation_id: None, ..envelope };
        let lane = log.lane(&metadata.lane).map_err(io::Error::other)?;
        let staged = self.stage(&blob, &envelope, staging::number_of(lane, log))?;
        if let Some(file) = &staged {
            envelope.payload = file.payload();
            blob = file.summary.sha256.to_vec();
        }
        let envelope = envelope.encode();
        // A vehicle's key starts with its id, which has no control character.
        let key = [b"\0", path.file_name().unwrap_or_default().as_encoded_bytes()].concat();
        let leave_free = self.reserve.load(Ordering::Relaxed);
        let payload = &[&blob[..]];
        let record = NewRecord { lane, key: Some(&key), meta: &envelope, payload, leave_free };
        let appended: Result<(), AppendError> = async {
            loop {
                match log.append_record(record).await? {
                    Keyed::New(pending) => {
                        staged.into_iter().for_each(|file| file.keep(pending.position().get()));
                        return pending.durable().await.map(drop);
                    }
                    // The attempt that a failure cut off is about to become durable.
                    Keyed::UnderWay => std::thread::sleep(Duration::from_millis(10)),
                    Keyed::Duplicate(_) | Keyed::Conflict => return Ok(()),
                }
            }
        }
        .await;
        appended.map_err(|error| match error {
            AppendError::TooLarge { .. } => {
                io::Error::other(format!("{error}; raise --max-body, or give --blob-store"))
            }
            _ => io::Error::other(error),
        })
    }
}
