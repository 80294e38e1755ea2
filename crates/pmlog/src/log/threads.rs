//! Starts and ends the threads that serve an open log.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;

use super::Log;
use crate::error::while_trying_to;
use crate::ring::Ring;
use crate::{OpenError, Options};

/// How many reads of the index appends can wait for at once.
const LOOKUP_THREADS: usize = 4;
const PREFAULT_STEP: u64 = 2 << 20;

impl Log {
    pub(super) fn start_threads(
        &mut self,
        options: &Options,
        is_new: bool,
    ) -> Result<(), OpenError> {
        self.spawn("pmlog-keeper", Ring::keeper_loop)?;
        if self.ring.area.commits_in_groups() {
            self.spawn("pmlog-commit", Ring::committer_loop)?;
        }
        if self.ring.area.media.is_disk() {
            self.spawn("pmlog-index", Ring::indexer_loop)?;
            for _ in 0..LOOKUP_THREADS {
                self.spawn("pmlog-lookup", Ring::lookup_loop)?;
            }
        }
        if options.spill.is_some() {
            let (expects_overflow, closing) = (options.expects_overflow, Arc::clone(&self.closing));
            self.spawn("pmlog-spill", move |ring| {
                while expects_overflow && !ring.has_overflow() {
                    if closing.load(Ordering::Relaxed) {
                        return;
                    }
                    thread::park();
                }
                ring.spiller_loop();
            })?;
        }
        let closing = Arc::clone(&self.closing);
        let warm_up = move |ring: &Ring| {
            let keep_going = || !closing.load(Ordering::Relaxed);
            ring.warm_keys(keep_going);
            prefault(ring, keep_going);
        };
        // In the background if the log is not new, because then its users are waiting.
        if is_new {
            warm_up(&self.ring);
        } else {
            self.spawn("pmlog-warm", warm_up)?;
        }
        Ok(())
    }

    /// Wakes a spiller that waits for its overflow.
    pub(super) fn unpark_threads(&self) {
        self.threads.iter().for_each(|it| it.thread().unpark());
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
}

impl Drop for Log {
    fn drop(&mut self) {
        self.closing.store(true, Ordering::Relaxed);
        self.unpark_threads();
        self.ring.wait_for_indexer();
        self.ring.close();
        for thread in self.threads.drain(..) {
            let _ = thread.join();
        }
        // A failure has been logged, and costs only a longer scan and repeats at the next open.
        let _ = self.checkpoint();
    }
}

/// Takes the first lap's page faults, which would otherwise halve its speed, from the head on.
fn prefault(ring: &Ring, keep_going: impl Fn() -> bool) {
    let head = ring.sequencer.snapshot().durable.block_start();
    let lap = ring.area.extents(head..head + ring.area.capacity());
    for extent in lap.chain([ring.area.superblock.keys.clone()]) {
        for start in extent.clone().step_by(PREFAULT_STEP as usize) {
            if !keep_going() {
                return;
            }
            ring.area.media.prefault(start..extent.end.min(start + PREFAULT_STEP));
        }
    }
}
