//! The memory that all bodies share while they arrive.
//!
//! Nothing waits for it, since bodies that wait for each other's memory would never finish. When it
//! is spent, uploads are shed in this order: the silent, longest first; those under the lowest
//! rate; and for an upload that is itself under way, newer ones. A new upload never sheds one that
//! moves, and may not fill the last eighth, so a vehicle in poor coverage still finishes. One that
//! turns out slow may not stay in the eighth before that, so a wave of stalls leaves the quick room.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;

use super::Refusal;
use crate::lock;

/// An upload is not called silent, or slow, before this long.
const SILENT: Duration = Duration::from_secs(3);
/// After a search in vain, new uploads are refused without one for this long.
const SEARCH_PAUSE: Duration = Duration::from_millis(100);
/// In place of the bytes held by an upload that was shed.
const SHED: u64 = u64::MAX;

pub(super) struct Budget {
    limit: u64,
    min_rate: u64,
    used: AtomicU64,
    slow: Mutex<SlowOnes>,
}

#[derive(Default)]
struct SlowOnes {
    by_serial: HashMap<u64, Arc<Slow>>,
    next_serial: u64,
    no_search_until: Option<Instant>,
}

/// What others know of an upload that has had to wait. Most never do, and take no lock.
struct Slow {
    serial: u64,
    began: Instant,
    held: AtomicU64,
    received: AtomicU64,
    /// Milliseconds from `began` to its latest bytes.
    heard: AtomicU64,
    shed: Notify,
}

/// One upload's part of the budget, given back when this is dropped.
pub(super) struct Charge<'a> {
    budget: &'a Budget,
    held: u64,
    /// What the same request holds under another charge.
    kin: u64,
    slow: Option<Arc<Slow>>,
}

impl Budget {
    pub(super) fn new(limit: u64, min_rate: u64) -> Self {
        Self { limit, min_rate, used: AtomicU64::new(0), slow: Mutex::default() }
    }

    pub(super) fn used(&self) -> u64 {
        self.used.load(SeqCst)
    }

    pub(super) fn open(&self) -> Charge<'_> {
        Charge { budget: self, held: 0, kin: 0, slow: None }
    }

    fn spent(&self) -> Refusal {
        Refusal::MemoryFull(self.limit)
    }

    /// Sheds uploads until the use is well under `limit`. Returns whether it is within it.
    fn shed(&self, limit: u64, asking: Option<&Slow>) -> bool {
        let (mut slow, now) = (lock(&self.slow), Instant::now());
        if asking.is_none() && slow.no_search_until > Some(now) {
            return false;
        }
        let rank = |upload: &Slow| {
            let age = now - upload.began;
            let silence = age.saturating_sub(Duration::from_millis(upload.heard.load(Relaxed)));
            let is_lagging = upload.received.load(Relaxed) < age.as_secs() * self.min_rate;
            match asking {
                Some(own) if own.serial == upload.serial => None,
                _ if silence >= SILENT => Some((0, Reverse(silence.as_millis() as u64))),
                _ if age >= SILENT && is_lagging => Some((1, Reverse(age.as_millis() as u64))),
                Some(own) if own.serial < upload.serial => Some((2, Reverse(upload.serial))),
                _ => None,
            }
        };
        let mut victims = Vec::from_iter(
            slow.by_serial.values().filter_map(|it| Some((rank(it)?, Arc::clone(it)))),
        );
        victims.sort_unstable_by_key(|(rank, _)| *rank);
        // More than is needed, so that one search serves many.
        let enough = limit - limit / 32;
        for (_, victim) in victims.iter().take_while(|_| self.used() > enough) {
            slow.by_serial.remove(&victim.serial);
            // Its memory is counted as free now, and is so as soon as its task has run.
            self.used.fetch_sub(victim.held.swap(SHED, SeqCst), SeqCst);
            victim.shed.notify_one();
        }
        let fits = self.used() <= limit;
        slow.no_search_until = (!fits).then(|| now + SEARCH_PAUSE);
        fits
    }
}

impl Charge<'_> {
    pub(super) fn add(&mut self, bytes: u64) -> Result<(), Refusal> {
        self.add_within(bytes, if self.is_slow() { 8 } else { 7 })
    }

    fn add_within(&mut self, bytes: u64, eighths: u64) -> Result<(), Refusal> {
        let (budget, slow) = (self.budget, self.slow.as_deref());
        let used = budget.used.fetch_add(bytes, SeqCst) + bytes;
        let grow = |held| (held != SHED).then(|| held + bytes);
        if slow.is_some_and(|slow| slow.held.fetch_update(SeqCst, SeqCst, grow).is_err()) {
            budget.used.fetch_sub(bytes, SeqCst);
            return Err(budget.spent());
        }
        self.held += bytes;
        let limit = budget.limit - budget.limit / 8 * (8 - eighths);
        // One that is alone always fits, or the smallest budget could refuse a blob for ever.
        let own = self.held + self.kin;
        let fits = used <= limit || used == own || budget.shed(limit, slow) || budget.used() == own;
        fits.then_some(()).ok_or_else(|| budget.spent())
    }

    /// A second charge for the same request, while this one lasts.
    pub(super) fn another(&self) -> Self {
        Self { budget: self.budget, held: 0, kin: self.held, slow: None }
    }

    pub(super) fn is_slow(&self) -> bool {
        self.slow.is_some()
    }

    /// From now on this upload can be shed, and has the first claim on memory.
    /// It takes `bytes` more, still as a new upload.
    pub(super) fn become_slow(&mut self, began: Instant, bytes: u64) -> Result<(), Refusal> {
        self.add_within(bytes, 6)?;
        let mut all = lock(&self.budget.slow);
        let (serial, held) = (all.next_serial, self.held.into());
        let (received, heard, shed) = Default::default();
        let slow = Arc::new(Slow { serial, began, held, received, heard, shed });
        all.next_serial += 1;
        all.by_serial.insert(serial, Arc::clone(&slow));
        self.slow = Some(slow);
        Ok(())
    }

    pub(super) fn note_progress(&self, received: u64, now: Instant) {
        if let Some(slow) = &self.slow {
            slow.received.store(received, Relaxed);
            slow.heard.store((now - slow.began).as_millis() as u64, Relaxed);
        }
    }

    /// Ends when the upload is shed.
    pub(super) async fn shed(&self) -> Refusal {
        match &self.slow {
            Some(slow) => slow.shed.notified().await,
            None => std::future::pending().await,
        }
        self.budget.spent()
    }

    /// The whole body has come, so it can be shed no more. Fails if it has been.
    pub(super) fn settle(&mut self) -> Result<(), Refusal> {
        let Some(slow) = self.slow.take() else { return Ok(()) };
        if lock(&self.budget.slow).by_serial.remove(&slow.serial).is_some() {
            return Ok(());
        }
        self.held = 0;
        Err(self.budget.spent())
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        let _ = self.settle();
        self.budget.used.fetch_sub(self.held, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An upload of 200 bytes that began and was last heard so many seconds ago.
    fn slow(budget: &Budget, age: u64, silence: u64) -> Charge<'_> {
        let ago = |seconds| Instant::now() - Duration::from_secs(seconds);
        let mut charge = budget.open();
        charge.become_slow(ago(age), 0).unwrap();
        charge.add(200).unwrap();
        charge.note_progress(200, ago(silence));
        charge
    }

    #[test]
    fn sheds_the_silent_longest_first_and_then_the_lagging() {
        for (wanted, expected) in [(50, ""), (200, "c"), (400, "ac"), (600, "abc")] {
            let budget = Budget::new(1000, 20);
            let mut uploads =
                [(5, 4), (20, 0), (9, 8), (5, 0)].map(|(age, silence)| slow(&budget, age, silence));
            budget.open().add(wanted).unwrap();
            let shed = uploads
                .iter_mut()
                .zip("abcd".chars())
                .filter_map(|(it, name)| it.settle().err().map(|_| name));
            assert_eq!(String::from_iter(shed), expected, "for {wanted} bytes");
            drop(uploads);
            assert_eq!(budget.used(), 0);
        }
    }

    #[test]
    fn a_wave_of_stalls_leaves_room_for_the_quick() {
        let budget = Budget::new(1000, 20);
        let mut wave = [(); 20].map(|()| Some(budget.open()));
        for upload in &mut wave {
            upload
                .take_if(|it| it.add(50).and_then(|()| it.become_slow(Instant::now(), 0)).is_err());
        }
        assert_eq!(budget.used(), 750);
        budget.open().add(125).unwrap();
    }

    #[test]
    fn when_all_move_the_oldest_finishes_and_new_ones_are_refused() {
        let budget = Budget::new(1000, 20);
        let [mut oldest, mut middle, _other, mut newest] =
            [4, 3, 2, 1].map(|age| slow(&budget, age, 0));
        assert!(matches!(budget.open().add(100), Err(Refusal::MemoryFull(1000))));
        oldest.add(300).unwrap();
        assert!(newest.add(1).is_err());
        assert!(middle.settle().is_ok() && oldest.settle().is_ok());
        assert_eq!(budget.used(), 900);
    }
}
