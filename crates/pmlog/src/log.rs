//! The handle to an open log, and the threads that serve it.

use std::future::poll_fn;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use crate::create::{self, create_file, format_device, is_blank, random};
use crate::error::while_trying_to;
use crate::format::RunId;
use crate::media::Place;
use crate::ring::{Plan, Ring};
use crate::{
    AppendError, Cursor, FormatError, Lane, LaneError, MediaFailure, MediaInfo, OpenError, Options,
    Pending, Status,
};

/// Bytes in flight beyond which appends wait. Two groups of a file fit in it, each large enough
/// for a fast disk, and recovery searches only this far.
const WINDOW: u64 = 8 << 20;
/// Bounds both the scan at recovery and what a reader is given twice after a crash.
const CHECKPOINT_INTERVAL: u64 = 32 << 20;
const PREFAULT_STEP: u64 = 2 << 20;

/// An open log. It holds the log's lock until it and all its cursors and records are dropped.
pub struct Log {
    ring: Arc<Ring>,
    media: MediaInfo,
    closing: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Log {
    /// Opens and recovers the log at `path`, or makes one if nothing is there or it is a device
    /// that holds only zeroes.
    ///
    /// The time that this takes does not depend on the backlog.
    pub fn open(path: impl AsRef<Path>, options: &Options) -> Result<Self, OpenError> {
        let path = path.as_ref();
        if let Some(size) = options.size.filter(|&size| size < Options::MIN_SIZE) {
            return Err(OpenError::TooSmall(size));
        }
        let mut is_new = false;
        let place = match Place::open(path, true)? {
            Some(place) => place,
            None => {
                create_file(path, options, false)?;
                is_new = true;
                Place::open(path, true)?.ok_or(OpenError::Locked)?
            }
        };
        let device_len = place.device_len();
        let mut media = place.into_media(options.media)?;
        if let Some(len) = device_len.filter(|_| is_blank(&*media)) {
            format_device(&mut *media, len)?;
            is_new = true;
        }
        let plan = Plan {
            run: RunId(random()?),
            size: device_len.or(options.size),
            max_record: options.max_record,
            window: WINDOW,
            checkpoint_interval: CHECKPOINT_INTERVAL,
            damage_dir: options.damage_dir.clone(),
        };
        let ring = Arc::new(Ring::open(media, plan)?);
        let mut log = Self {
            media: ring.area.media.info(),
            ring,
            closing: Arc::default(),
            threads: Vec::new(),
        };

        log.spawn("pmlog-keeper", Ring::run_keeper)?;
        if log.ring.commits_in_groups() {
            log.spawn("pmlog-commit", Ring::run_committer)?;
        } else if is_new {
            prefault(&log.ring, &log.closing);
        } else {
            // In the background, because vehicles are waiting for a log that is not new.
            let closing = Arc::clone(&log.closing);
            log.spawn("pmlog-prefault", move |ring| prefault(ring, &closing))?;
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

    /// The most bytes of metadata and payload in one append.
    pub fn max_record(&self) -> u64 {
        self.ring.max_record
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
    /// It waits only if many earlier appends are not yet durable, or for a checkpoint that is about
    /// to free space, and never blocks its thread on a sync. Cancelled, it has stored nothing.
    ///
    /// # Panics
    /// May panic if the lane is another log's.
    pub async fn append(
        &self,
        lane: Lane,
        meta: &[u8],
        payload: &[&[u8]],
    ) -> Result<Pending<'_>, AppendError> {
        let payload_len = payload.iter().map(|part| part.len()).sum();
        poll_fn(|context| {
            let claim = self.ring.poll_claim(lane, meta.len(), payload_len, context.waker());
            claim.map_ok(|claim| claim.commit(meta, payload))
        })
        .await
    }

    /// The error that an append of `size` bytes would get now, if any.
    pub fn check_room(&self, size: u64) -> Result<(), AppendError> {
        self.ring.sequencer.has_room(self.ring.span_for(size)?)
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
}

impl Drop for Log {
    fn drop(&mut self) {
        self.closing.store(true, Ordering::Relaxed);
        self.ring.sequencer.close();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
        // A failure has been logged, and costs only a longer scan and repeats at the next open.
        let _ = self.checkpoint();
    }
}

/// Takes the first lap's page faults, which would otherwise halve its speed, from the head on.
fn prefault(ring: &Ring, closing: &AtomicBool) {
    let head = ring.sequencer.snapshot().durable.block_start();
    for extent in ring.area.extents(head..head + ring.area.capacity()) {
        for start in extent.clone().step_by(PREFAULT_STEP as usize) {
            if closing.load(Ordering::Relaxed) {
                return;
            }
            ring.area.media.prefault(start..extent.end.min(start + PREFAULT_STEP));
        }
    }
}
