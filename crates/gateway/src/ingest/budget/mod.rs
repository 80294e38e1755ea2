//! The memory that all bodies share, from their head until they are in the log.
//!
//! Nothing waits for memory, since bodies that wait for each other's memory would never finish. An
//! upload that declares its length reserves it, and cannot be refused or shed while it keeps the
//! reservation. Others pay as their bytes come. When the memory is spent, those are shed in this
//! order: the silent, longest first; those under the lowest rate; and for an upload that is itself
//! under way, newer ones.
//!
//! With priority streams, all others leave an eighth free, and shed a priority upload only if it is silent.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Refusal;
use crate::util::lock;

/// An upload is not called silent, or slow, before this long.
pub(super) const SILENT: Duration = Duration::from_secs(3);
/// After a search in vain, new uploads are refused without one for this long.
const SEARCH_PAUSE: Duration = Duration::from_millis(100);
/// In place of the bytes held by an upload that was shed.
const SHED: u64 = u64::MAX;

/// How many eighths of the budget may be in use once a demand is met.
#[derive(Clone, Copy)]
enum Ceiling {
    /// Memory that an upload can do without: it saves a copy, or is reserved for a small body.
    Slack = 4,
    /// A reservation, or an upload that turns out slow. Stalled uploads stop at this ceiling, which
    /// leaves an eighth of the budget for quick ones.
    Lasting = 6,
    /// An upload that may still turn out quick.
    Quick = 7,
    /// A slow upload without a reservation, so that a vehicle in poor coverage still finishes.
    /// And a reservation of over half the budget, which would otherwise need an idle gateway.
    UnderWay = 8,
}

pub(super) struct Budget {
    limit: AtomicU64,
    /// The part of the limit that is for priority streams.
    reserve: AtomicU64,
    min_rate: AtomicU64,
    /// Ends every upload that is still arriving.
    pub cutting: CancellationToken,
    used: AtomicU64,
    slow: Mutex<SlowOnes>,
}

#[derive(Default)]
struct SlowOnes {
    by_number: HashMap<u64, Arc<Slow>>,
    next_number: u64,
    no_search_until: Option<Instant>,
}

/// What others know of an upload that has had to wait. Most never do, and take no lock.
struct Slow {
    number: u64,
    began: Instant,
    held: AtomicU64,
    received: AtomicU64,
    /// Milliseconds from `began` to its latest bytes.
    heard: AtomicU64,
    is_reserved: AtomicBool,
    is_priority: bool,
    shed: Notify,
}

/// One upload's part of the budget, given back when this is dropped.
pub(super) struct Charge<'a> {
    budget: &'a Budget,
    held: u64,
    /// With a reservation, the part of `held` that is still to arrive.
    reserved: Option<u64>,
    /// What the same request holds under another charge.
    kin: u64,
    pub is_priority: bool,
    slow: Option<Arc<Slow>>,
}

impl Budget {
    pub(super) fn new(limit: u64, min_rate: u64) -> Self {
        Self {
            limit: limit.into(),
            reserve: 0.into(),
            min_rate: min_rate.into(),
            cutting: CancellationToken::new(),
            used: 0.into(),
            slow: Mutex::default(),
        }
    }

    /// Under a lower limit, uploads keep what they have.
    pub(super) fn set_limits(&self, limit: u64, min_rate: u64, has_priority: bool) {
        self.limit.store(limit, Relaxed);
        self.reserve.store(if has_priority { limit / 8 } else { 0 }, Relaxed);
        self.min_rate.store(min_rate, Relaxed);
    }

    fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    pub(super) fn used(&self) -> u64 {
        self.used.load(SeqCst)
    }

    pub(super) fn open(&self) -> Charge<'_> {
        self.open_with(false)
    }

    pub(super) fn open_with(&self, is_priority: bool) -> Charge<'_> {
        Charge { budget: self, held: 0, reserved: None, kin: 0, is_priority, slow: None }
    }

    fn spent(&self) -> Refusal {
        Refusal::MemoryFull(self.limit())
    }

    fn limit_at(&self, ceiling: Ceiling, is_priority: bool) -> u64 {
        if is_priority && !matches!(ceiling, Ceiling::Slack) {
            return self.limit();
        }
        let shared = self.limit().saturating_sub(self.reserve.load(Relaxed));
        shared - shared / 8 * (8 - ceiling as u64)
    }

    /// Sheds uploads until `bytes` more fit well under `limit`, or none is left to shed.
    fn shed(&self, bytes: u64, limit: u64, asking: Option<&Slow>) {
        let mut slow = lock(&self.slow);
        let now = Instant::now();
        if asking.is_none() && slow.no_search_until > Some(now) {
            return;
        }
        let rank = |upload: &Slow| {
            let age = now - upload.began;
            let silence = age.saturating_sub(Duration::from_millis(upload.heard.load(Relaxed)));
            let is_lagging =
                upload.received.load(Relaxed) < age.as_secs() * self.min_rate.load(Relaxed);
            match asking {
                Some(own) if own.number == upload.number => None,
                _ if upload.is_reserved.load(Relaxed) => None,
                _ if silence >= SILENT => Some((0, Reverse(silence.as_millis() as u64))),
                _ if upload.is_priority => None,
                _ if age >= SILENT && is_lagging => Some((1, Reverse(age.as_millis() as u64))),
                Some(own) if own.number < upload.number => Some((2, Reverse(upload.number))),
                _ => None,
            }
        };
        let mut victims = Vec::from_iter(
            slow.by_number.values().filter_map(|it| Some((rank(it)?, Arc::clone(it)))),
        );
        victims.sort_unstable_by_key(|(rank, _)| *rank);
        // More than is needed, so that one search serves many.
        let enough = limit - limit / 32;
        for (_, victim) in victims.iter().take_while(|_| self.used() + bytes > enough) {
            slow.by_number.remove(&victim.number);
            // Its memory is counted as free now, and is so as soon as its task has run.
            self.used.fetch_sub(victim.held.swap(SHED, SeqCst), SeqCst);
            victim.shed.notify_one();
        }
        slow.no_search_until = (self.used() + bytes > limit).then(|| now + SEARCH_PAUSE);
    }
}

impl<'a> Charge<'a> {
    /// Pays for bytes that have come. It cannot fail under a reservation.
    pub(super) fn add(&mut self, bytes: u64) -> Result<(), Refusal> {
        let Some(reserved) = self.reserved else {
            let ceiling = if self.is_slow() { Ceiling::UnderWay } else { Ceiling::Quick };
            return self.claim(bytes, ceiling);
        };
        self.reserved = Some(reserved.saturating_sub(bytes));
        if bytes > reserved {
            self.overdraw(bytes - reserved);
        }
        Ok(())
    }

    /// Pays for memory that the upload can do without, if there is plenty.
    pub(super) fn add_slack(&mut self, bytes: u64) -> bool {
        bytes == 0 || self.take(bytes, Ceiling::Slack)
    }

    /// Counts memory that is in use whether or not there is room for it.
    pub(super) fn overdraw(&mut self, bytes: u64) {
        self.budget.used.fetch_add(bytes, SeqCst);
        self.hold(bytes);
    }

    pub(super) fn release(&mut self, bytes: u64) {
        if bytes > 0 && self.publish(|held| held - bytes) {
            self.held -= bytes;
            self.budget.used.fetch_sub(bytes, SeqCst);
        }
    }

    /// Sets `bytes` aside for what is still to come.
    pub(super) fn reserve(&mut self, bytes: u64) -> Result<(), Refusal> {
        let is_huge = bytes > self.budget.limit() / 2;
        self.claim(bytes, if is_huge { Ceiling::UnderWay } else { Ceiling::Lasting })?;
        self.set_reserved(Some(bytes));
        Ok(())
    }

    /// The same, but only from memory that is free.
    pub(super) fn reserve_if_free(&mut self, bytes: u64) {
        if self.take(bytes, Ceiling::Lasting) {
            self.set_reserved(Some(bytes));
        }
    }

    /// The same, but only if there is plenty. Returns whether there was.
    pub(super) fn reserve_slack(&mut self, bytes: u64) -> bool {
        let is_taken = self.take(bytes, Ceiling::Slack);
        if is_taken {
            self.set_reserved(Some(bytes));
        }
        is_taken
    }

    /// Gives back what was reserved and has not come.
    pub(super) fn release_reservation(&mut self) {
        if let Some(reserved) = self.reserved {
            self.set_reserved(None);
            self.release(reserved);
        }
    }

    pub(super) fn is_reserved(&self) -> bool {
        self.reserved.is_some()
    }

    fn set_reserved(&mut self, reserved: Option<u64>) {
        self.reserved = reserved;
        if let Some(slow) = &self.slow {
            slow.is_reserved.store(reserved.is_some(), Relaxed);
        }
    }

    /// Takes `bytes`, from other uploads if need be.
    fn claim(&mut self, bytes: u64, ceiling: Ceiling) -> Result<(), Refusal> {
        if self.take(bytes, ceiling) {
            return Ok(());
        }
        // One that has been shed takes nobody with it.
        if self.publish(|held| held) {
            self.budget.shed(
                bytes,
                self.budget.limit_at(ceiling, self.is_priority),
                self.slow.as_deref(),
            );
        }
        self.take(bytes, ceiling).then_some(()).ok_or_else(|| self.budget.spent())
    }

    /// Takes `bytes` if they are free.
    fn take(&mut self, bytes: u64, ceiling: Ceiling) -> bool {
        let limit = self.budget.limit_at(ceiling, self.is_priority);
        // One that is alone always fits, or the smallest budget could refuse a blob for ever.
        let own = self.held + self.kin;
        let grow = |used| (used + bytes <= limit || used == own).then_some(used + bytes);
        self.budget.used.fetch_update(SeqCst, SeqCst, grow).is_ok() && self.hold(bytes)
    }

    /// Makes bytes that the budget counts this upload's own. If it was shed, they go back.
    fn hold(&mut self, bytes: u64) -> bool {
        let is_alive = self.publish(|held| held + bytes);
        if is_alive {
            self.held += bytes;
        } else {
            self.budget.used.fetch_sub(bytes, SeqCst);
        }
        is_alive
    }

    /// Changes what shedding this upload would free. False if it has been shed.
    fn publish(&self, change: impl Fn(u64) -> u64) -> bool {
        let unless_shed = |held| (held != SHED).then(|| change(held));
        let update = |slow: &Slow| slow.held.fetch_update(SeqCst, SeqCst, unless_shed).is_ok();
        self.slow.as_deref().is_none_or(update)
    }

    /// A second charge for the same request, while this one lasts.
    pub(super) fn another(&self) -> Self {
        let mut another = self.budget.open_with(self.is_priority);
        another.kin = self.held;
        another
    }

    pub(super) fn is_slow(&self) -> bool {
        self.slow.is_some()
    }

    /// From now on this upload has the first claim on memory, and without a reservation it can be
    /// shed. It takes `bytes` more, still as a new upload.
    pub(super) fn become_slow(&mut self, began: Instant, bytes: u64) -> Result<(), Refusal> {
        if bytes > 0 || !self.is_reserved() {
            self.claim(bytes, Ceiling::Lasting)?;
        }
        let mut all = lock(&self.budget.slow);
        let number = all.next_number;
        let slow = Arc::new(Slow {
            number,
            began,
            held: self.held.into(),
            received: 0.into(),
            heard: 0.into(),
            is_reserved: self.is_reserved().into(),
            is_priority: self.is_priority,
            shed: Notify::new(),
        });
        all.next_number += 1;
        all.by_number.insert(number, Arc::clone(&slow));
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

    /// Cancelled when a gateway that is stopping has no more time for uploads.
    pub(super) fn cutting(&self) -> &'a CancellationToken {
        &self.budget.cutting
    }

    /// The whole body has come, so it can be shed no more. Fails if it has been.
    pub(super) fn complete(&mut self) -> Result<(), Refusal> {
        let Some(slow) = self.slow.take() else { return Ok(()) };
        if lock(&self.budget.slow).by_number.remove(&slow.number).is_some() {
            return Ok(());
        }
        self.held = 0;
        Err(self.budget.spent())
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        let _ = self.complete();
        self.budget.used.fetch_sub(self.held, SeqCst);
    }
}

#[cfg(test)]
mod tests;
