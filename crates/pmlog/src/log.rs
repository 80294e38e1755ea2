//! The handle to an open log, and the threads that serve it.

use std::future::poll_fn;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use crate::create::{self, create_file, format_device, is_blank, random, random_id};
use crate::error::while_trying_to;
use crate::format::RunId;
use crate::media::Place;
use crate::ring::{CHECKPOINT_INTERVAL, Claim, Entering, Plan, Ring, Shape};
use crate::spill::DiskFolder;
use crate::{
    AppendError, Bookmark, Cursor, Excerpt, ExcerptName, FormatError, History, Keyed, Lane,
    LaneError, LogId, MediaFailure, MediaInfo, OpenError, OpenIfError, Options, Overflow, Pending,
    Position, RecordId, Status,
};

/// Bytes in flight beyond which appends wait. Two groups of a file fit in it, each large enough
/// for a fast disk, and recovery searches only this far.
const WINDOW: u64 = 8 << 20;
/// How many reads of the index appends can wait for at once.
const LOOKUP_THREADS: usize = 4;
const PREFAULT_STEP: u64 = 2 << 20;

/// An open log. It holds the log's lock until it and all its cursors and records are dropped.
pub struct Log {
    ring: Arc<Ring>,
    media: MediaInfo,
    closing: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

/// One record for [`Log::append_record`] or [`Log::append_batch`].
#[derive(Clone, Copy, Debug)]
pub struct NewRecord<'a> {
    /// The lane that it goes to.
    pub lane: Lane,
    /// With a key it is stored once, as by [`Log::append_once`].
    pub key: Option<&'a [u8]>,
    /// Its metadata.
    pub meta: &'a [u8],
    /// The parts of its payload, which are joined.
    pub payload: &'a [&'a [u8]],
    /// The ring is full for this record unless so many bytes stay free after it. That reserves
    /// them for records that ask for less.
    pub leave_free: u64,
}

impl NewRecord<'_> {
    fn shape(&self) -> Shape {
        Shape {
            lane: self.lane,
            keyed: self.key.is_some(),
            meta_len: self.meta.len(),
            payload_len: self.payload.iter().map(|part| part.len()).sum(),
            leave_free: self.leave_free,
        }
    }
}

impl Log {
    /// Opens and recovers the log at `path`, or makes one if nothing is there or it is a device
    /// that holds only zeroes.
    ///
    /// The time that this takes does not depend on the backlog.
    pub fn open(path: impl AsRef<Path>, options: &Options) -> Result<Self, OpenError> {
        Self::open_as(path.as_ref(), options, None, |_| Ok(()))
    }

    /// Like [`open`](Self::open), but first shows `check` the log as it is about to be, at its new
    /// size if it is to take one.
    ///
    /// # Errors
    /// [`OpenIfError::Refused`] with the error of `check`, and a log that existed is then
    /// unchanged. Otherwise as for [`open`](Self::open).
    pub fn open_if<E>(
        path: impl AsRef<Path>,
        options: &Options,
        check: impl FnOnce(&Status) -> Result<(), E>,
    ) -> Result<Self, OpenIfError<E>> {
        let check = |status: &Status| check(status).map_err(OpenIfError::Refused);
        Self::open_as(path.as_ref(), options, None, check)
    }

    /// Gives the log at `path` a new identity, as a copy needs. Its records keep their ids.
    pub fn reidentify(path: impl AsRef<Path>) -> Result<LogId, OpenError> {
        let options = Options::new().create(false);
        Self::open_as(path.as_ref(), &options, Some(random_id()?), |_| Ok(()))
            .map(|log| log.status().id)
    }

    /// Replaces the blocks of persistent memory that the hardware has lost under the log at `path`
    /// with zeroes, and returns how many ranges those were. An open does so too, but on a DAX
    /// device it takes root.
    ///
    /// # Errors
    /// If the log is absent or in use, or a block cannot be cleared.
    pub fn clear_bad_blocks(path: impl AsRef<Path>) -> Result<usize, OpenError> {
        let place = Place::open(path.as_ref(), true)?.ok_or(OpenError::Absent)?;
        place.into_media(None)?.clear_bad_blocks().map_err(while_trying_to("clear its bad blocks"))
    }

    fn open_as<E: From<OpenError>>(
        path: &Path,
        options: &Options,
        new_id: Option<LogId>,
        check: impl FnOnce(&Status) -> Result<(), E>,
    ) -> Result<Self, E> {
        if let Some(size) = options.size.filter(|&size| size < Options::MIN_SIZE) {
            return Err(OpenError::TooSmall(size).into());
        }
        let mut is_new = false;
        let place = match Place::open(path, true)? {
            Some(place) => place,
            None if !options.create => return Err(OpenError::Absent.into()),
            None => {
                create_file(path, options, false)?;
                is_new = true;
                Place::open(path, true)?.ok_or(OpenError::Locked)?
            }
        };
        let device_len = place.device_len();
        let mut media = place.into_media(options.media)?;
        if let Some(len) = device_len.filter(|_| is_blank(&*media)) {
            if !options.create {
                return Err(OpenError::Absent.into());
            }
            format_device(&mut *media, len, options)?;
            is_new = true;
        }
        let plan = Plan {
            run: RunId(random()?),
            size: device_len.or(options.size),
            keys_len: options.keys_len(),
            new_id,
            now: unix_millis(),
            spill: options
                .spill
                .clone()
                .map(|(folder, size)| (Box::new(DiskFolder(folder)) as _, size)),
            max_record: options.max_record,
            record_ceiling: options.record_ceiling,
            window: WINDOW,
            checkpoint_interval: CHECKPOINT_INTERVAL,
            entering: Entering::IfQuick,
            damage_dir: options.damage_dir.clone(),
        };
        let ring = Ring::open_if(media, plan, check)?;
        let ring = Arc::new(ring);
        let mut log = Self {
            media: ring.area.media.info(),
            ring,
            closing: Arc::default(),
            threads: Vec::new(),
        };

        log.spawn("pmlog-keeper", Ring::run_keeper)?;
        if log.ring.area.commits_in_groups() {
            log.spawn("pmlog-commit", Ring::run_committer)?;
        }
        if log.ring.area.media.is_disk() {
            log.spawn("pmlog-index", Ring::run_indexer)?;
            for _ in 0..LOOKUP_THREADS {
                log.spawn("pmlog-lookup", Ring::run_lookups)?;
            }
        }
        if options.spill.is_some() {
            log.spawn("pmlog-spill", Ring::run_spiller)?;
        }
        let closing = Arc::clone(&log.closing);
        let warm_up = move |ring: &Ring| {
            let keep_going = || !closing.load(Ordering::Relaxed);
            ring.warm_keys(keep_going);
            prefault(ring, keep_going);
        };
        // In the background if the log is not new, because then its users are waiting.
        if is_new {
            warm_up(&log.ring)
        } else {
            log.spawn("pmlog-warm", warm_up)?
        }
        Ok(log)
    }

    /// Starts a new log at `path`, with a new identity.
    ///
    /// Without `force` it destroys only zeroes and a log with no backlog. Even with it, a regular
    /// file is refused if it is not a log or is a later version's.
    pub fn format(
        path: impl AsRef<Path>,
        options: &Options,
        force: bool,
    ) -> Result<(), FormatError> {
        create::format(path.as_ref(), options, force)
    }

    fn spawn(
        &mut self,
        name: &str,
        job: impl FnOnce(&Ring) + Send + 'static,
    ) -> Result<(), OpenError> {
        let ring = Arc::clone(&self.ring);
        let thread = thread::Builder::new().name(name.to_owned()).spawn(move || job(&ring));
        self.threads.push(thread.map_err(while_trying_to("start a thread for it"))?);
        Ok(())
    }

    /// The media that the log is on.
    pub fn media(&self) -> &MediaInfo {
        &self.media
    }

    /// What the log holds now. It never waits for the media.
    pub fn status(&self) -> Status {
        self.ring.status()
    }

    /// The lane of this name. A new one is durable when this returns. A log has up to 128.
    pub fn lane(&self, name: &str) -> Result<Lane, LaneError> {
        self.ring.lane(name)
    }

    /// Copies a record into the log. The parts of `payload` are joined.
    ///
    /// It waits only if many earlier appends are not yet durable, or for space that a checkpoint or
    /// the spill is about to free, and never blocks its thread on a sync. Cancelled, it has stored nothing.
    ///
    /// # Panics
    /// May panic if the lane is another log's.
    pub async fn append(
        &self,
        lane: Lane,
        meta: &[u8],
        payload: &[&[u8]],
    ) -> Result<Pending<'_>, AppendError> {
        let record = NewRecord { lane, key: None, meta, payload, leave_free: 0 };
        let mut claim = self.claim(record).await?;
        claim.fill(None, meta, payload);
        Ok(claim.commit())
    }

    /// Like [`append`](Self::append), unless a record with this `key` is among the last so many
    /// ([`Options::keys`]). Keys survive a crash.
    ///
    /// It may also wait for one read of the disk, or for the index to catch up with earlier keys.
    /// Neither blocks its thread.
    pub async fn append_once(
        &self,
        lane: Lane,
        key: &[u8],
        meta: &[u8],
        payload: &[&[u8]],
    ) -> Result<Keyed<'_>, AppendError> {
        self.append_record(NewRecord { lane, key: Some(key), meta, payload, leave_free: 0 }).await
    }

    /// [`append_once`](Self::append_once) for a record with a key, and otherwise
    /// [`append`](Self::append).
    ///
    /// # Errors
    /// As for those.
    pub async fn append_record(&self, record: NewRecord<'_>) -> Result<Keyed<'_>, AppendError> {
        let mut reserved = None;
        if let Some(key) = record.key.map(|key| self.ring.key(key, unix_millis())) {
            match self.ring.reserve(key, record.payload).await? {
                Ok(reservation) => reserved = Some((key, reservation)),
                Err(known) => return Ok(known),
            }
        }
        let mut claim = self.claim(record).await?;
        claim.fill(reserved, record.meta, record.payload);
        Ok(Keyed::New(claim.commit()))
    }

    /// Appends the first of `records`, and as many of the others as can follow it at once. They
    /// share one claim and one fence or sync, which is most of what a small record costs.
    ///
    /// It returns an outcome for each record that it took, in order, and the caller offers the
    /// rest again. A record whose key is known is taken only as the first, and then alone, so no
    /// record is ever stored ahead of an earlier one. A batch is not atomic: a crash may keep only
    /// its first records. It waits as [`append_once`](Self::append_once) does, and cancelled, it
    /// has stored nothing.
    ///
    /// # Errors
    /// Those of the first record. Nothing is stored then.
    pub async fn append_batch(
        &self,
        records: &[NewRecord<'_>],
    ) -> Result<Vec<Keyed<'_>>, AppendError> {
        let mut keys = Vec::with_capacity(records.len());
        for record in records {
            let Some(key) = record.key.map(|key| self.ring.key(key, unix_millis())) else {
                keys.push(None);
                continue;
            };
            match self.ring.reserve(key, record.payload).await {
                Ok(Ok(reservation)) => keys.push(Some((key, reservation))),
                _ if !keys.is_empty() => break,
                Ok(Err(known)) => return Ok(vec![known]),
                Err(error) => return Err(error),
            }
        }
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let shapes = Vec::from_iter(records[..keys.len()].iter().map(NewRecord::shape));
        let mut claims =
            poll_fn(|context| self.ring.poll_claim_batch(&shapes, context.waker())).await?;
        for ((claim, key), record) in claims.iter_mut().zip(keys).zip(records) {
            claim.fill(key, record.meta, record.payload);
        }
        Ok(Claim::commit_batch(claims).map(Keyed::New).collect())
    }

    async fn claim(&self, record: NewRecord<'_>) -> Result<Claim<'_>, AppendError> {
        let shape = record.shape();
        poll_fn(|context| self.ring.poll_claim(shape, context.waker())).await
    }

    /// Keeps up to 255 bytes with a lane, durably.
    pub fn set_note(&self, lane: Lane, note: &str) -> Result<(), LaneError> {
        self.ring.set_note(lane, note)
    }

    /// Points at one of this log's records.
    pub fn bookmark(&self, record: RecordId) -> Bookmark {
        self.ring.bookmark(record)
    }

    /// The position that `bookmark` points at. `None` if it is from a run or a record that this
    /// log does not have, as when the log is a copy or was restored from a backup.
    pub fn locate(&self, bookmark: &Bookmark) -> Option<Position> {
        self.ring.locate(bookmark)
    }

    /// Points at this run and at the durable end.
    pub fn bookmark_end(&self) -> Bookmark {
        self.ring.bookmark_end()
    }

    /// Whether a [bookmark of the end](Self::bookmark_end) is from this log's past.
    pub fn has_passed(&self, end: &Bookmark) -> bool {
        self.ring.has_passed(end)
    }

    /// Copies the lane's next durable records, from its cursor or from the end of the excerpt
    /// `after`, whichever is later. `None` if there are none. It takes about `most` bytes, and at
    /// least one record. It holds up no append and no cursor, and may wait for a disk.
    ///
    /// # Errors
    /// If the ring or the spill cannot be read. `NotFound` says that the spill lacks the records.
    ///
    /// # Panics
    /// May panic if the lane is another log's.
    pub fn excerpt(
        &self,
        lane: Lane,
        after: Option<ExcerptName>,
        most: u64,
    ) -> io::Result<Option<Excerpt>> {
        self.ring.excerpt(lane, after, most)
    }

    /// Whether an excerpt is of this log's past, and not of a copy that has gone another way.
    pub fn wrote(&self, name: ExcerptName) -> bool {
        self.ring.wrote(name)
    }

    /// Lets a full spill delete segments that `overflow` has, and the cursors read them from there.
    /// Every later open needs the overflow too, until the cursors have passed those records.
    ///
    /// # Panics
    /// If the log has one already.
    pub fn set_overflow(&self, overflow: Arc<dyn Overflow>) {
        self.ring.set_overflow(overflow);
    }

    /// The error that an append of `size` bytes would get now, if any.
    pub fn check_room(&self, size: u64) -> Result<(), AppendError> {
        self.check_room_leaving(size, 0)
    }

    /// The same for a record that is to [leave some of the ring free](NewRecord::leave_free).
    ///
    /// # Errors
    /// Those of that append.
    pub fn check_room_leaving(&self, size: u64, leave_free: u64) -> Result<(), AppendError> {
        self.ring.sequencer.has_room(self.ring.span_for(size)?, leave_free)
    }

    /// Takes records of up to `size` bytes from now on, if it did not. It blocks on the media.
    ///
    /// # Errors
    /// If that is beyond [`Options::record_ceiling`], or the media has failed.
    pub fn raise_max_record(&self, size: u64) -> Result<(), AppendError> {
        self.ring.raise_max_record(size)
    }

    /// Reads every durable record that the ring and the spill still hold, released or not. It holds
    /// up no append, so the oldest records may be overwritten before it gets to them.
    pub fn history(&self) -> History<'_> {
        self.ring.history()
    }

    /// The lane's cursor. `None` while an earlier one, or one of its records, still lives.
    pub fn cursor(&self, lane: Lane) -> Option<Cursor> {
        Cursor::new(&self.ring, lane)
    }

    /// Makes the cursors durable now. The log also does so by itself, within half a second.
    pub fn checkpoint(&self) -> Result<(), MediaFailure> {
        self.ring.checkpoint()?;
        self.ring.checkpoint()
    }

    /// Gives the index up to a second to take in the latest keys, as dropping the log does. Before
    /// a last [`checkpoint`](Self::checkpoint), this spares the next open the search for them.
    pub fn wait_for_index(&self) {
        self.ring.wait_for_indexer();
    }

    /// After a [`MediaFailure`], writes again all that the failure may have lost, and takes appends
    /// again. Records whose appends were told of the failure may then be in the log after all.
    /// Without a failure it does nothing. It blocks on the media.
    ///
    /// # Errors
    /// If the media still fails. The call can be repeated.
    pub fn recover(&self) -> Result<(), MediaFailure> {
        self.ring.recover()
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.closing.store(true, Ordering::Relaxed);
        self.ring.wait_for_indexer();
        self.ring.close();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
        // A failure has been logged, and costs only a longer scan and repeats at the next open.
        let _ = self.checkpoint();
    }
}

fn unix_millis() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

/// Takes the first lap's page faults, which would otherwise halve its speed, from the head on.
fn prefault(ring: &Ring, keep_going: impl Fn() -> bool) {
    let head = ring.sequencer.snapshot().durable.block_start();
    for extent in ring.area.extents(head..head + ring.area.capacity()).chain([ring
        .area
        .superblock
        .keys
        .clone()])
    {
        for start in extent.clone().step_by(PREFAULT_STEP as usize) {
            if !keep_going() {
                return;
            }
            ring.area.media.prefault(start..extent.end.min(start + PREFAULT_STEP));
        }
    }
}
