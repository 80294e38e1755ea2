//! The limit on connections. Each connection holds a slot, and one that keeps the gateway waiting
//! loses its slot to a new connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::settings::ConnectionLimits;

/// A connection has this long for each step even when the port is crowded or stopping.
pub(crate) const GRACE: Duration = Duration::from_secs(1);
/// Connections over the limit that are kept for long enough to be told so.
const TURNED_AWAY: usize = 128;
/// How long a connection over the limit waits for an idle connection to give up its slot.
const HANDOVER: Duration = Duration::from_millis(250);

/// Why a connection ended before a request of it was answered.
#[derive(Clone, Copy)]
pub(crate) enum Dropped {
    Limit,
    Handshake,
    SlowHead,
}

/// Why a wait for the client was given up.
pub(crate) enum GaveUp {
    Late,
    Unwanted,
}

pub(crate) struct Slots {
    limits: ArcSwap<ConnectionLimits>,
    regular: Arc<Semaphore>,
    /// Slots that are taken beyond a lowered limit. They vanish as they are given back.
    excess: AtomicU64,
    spare: Arc<Semaphore>,
    /// Ends the connection that has waited longest for its client.
    crowded: Notify,
    dropped: [AtomicU64; 3],
}

/// One connection's slot, given back when this is dropped.
pub(crate) struct Slot {
    pub slots: Arc<Slots>,
    /// The limit, if this connection is over it and is kept only to be told so.
    pub over_limit: Option<u64>,
    /// A child of the listener's, so that connections share no lock.
    pub stop: CancellationToken,
    open_on_port: Arc<AtomicU64>,
    permit: Option<OwnedSemaphorePermit>,
}

impl Slots {
    pub(crate) fn new(limits: ConnectionLimits) -> Arc<Self> {
        Arc::new(Self {
            limits: ArcSwap::from_pointee(limits),
            excess: 0.into(),
            regular: Arc::new(Semaphore::new(limits.most as usize)),
            spare: Arc::new(Semaphore::new(TURNED_AWAY)),
            crowded: Notify::new(),
            dropped: Default::default(),
        })
    }

    pub(crate) fn limits(&self) -> ConnectionLimits {
        **self.limits.load()
    }

    /// It closes no connection.
    pub(crate) fn set_limits(&self, limits: ConnectionLimits) {
        let before = self.limits.swap(Arc::new(limits)).most;
        let existing = before + self.excess.swap(0, Relaxed);
        self.regular.add_permits(limits.most.saturating_sub(existing) as usize);
        let surplus = existing.saturating_sub(limits.most);
        self.excess.store(surplus - self.regular.forget_permits(surplus as usize) as u64, Relaxed);
    }

    pub(crate) fn taken(&self) -> u64 {
        let existing = self.limits().most + self.excess.load(Relaxed);
        existing.saturating_sub(self.regular.available_permits() as u64)
    }

    pub(crate) fn dropped(&self, why: Dropped) -> u64 {
        self.dropped[why as usize].load(Relaxed)
    }

    pub(crate) fn count(&self, why: Dropped) {
        self.dropped[why as usize].fetch_add(1, Relaxed);
    }

    /// A regular slot, or else a spare one.
    pub(super) fn find(&self) -> Option<OwnedSemaphorePermit> {
        if let Ok(regular) = Arc::clone(&self.regular).try_acquire_owned() {
            return Some(regular);
        }
        self.crowded.notify_one();
        let spare = Arc::clone(&self.spare).try_acquire_owned().ok();
        if spare.is_none() {
            self.count(Dropped::Limit);
        }
        spare
    }

    /// Exchanges a spare slot for a regular one, if one comes free soon.
    pub(super) async fn take(
        self: &Arc<Self>,
        mut permit: OwnedSemaphorePermit,
        open_on_port: &Arc<AtomicU64>,
        stop: &CancellationToken,
    ) -> Slot {
        let stop = stop.child_token();
        let mut over_limit = None;
        if Arc::ptr_eq(permit.semaphore(), &self.spare) {
            match timeout(HANDOVER, Arc::clone(&self.regular).acquire_owned()).await {
                Ok(Ok(regular)) => permit = regular,
                _ => {
                    self.count(Dropped::Limit);
                    over_limit = Some(self.limits().most);
                    // It gets one answer, as if the listener were stopping.
                    stop.cancel();
                }
            }
        }
        open_on_port.fetch_add(over_limit.is_none().into(), Relaxed);
        let open_on_port = Arc::clone(open_on_port);
        Slot { slots: Arc::clone(self), over_limit, stop, open_on_port, permit: Some(permit) }
    }
}

impl Slot {
    /// How many connections its port has.
    pub(crate) fn open_on_port(&self) -> u64 {
        self.open_on_port.load(Relaxed)
    }

    /// Waits for one of the steps before a client's first request.
    pub(crate) async fn wait_for_opening<T>(
        &self,
        step: impl Future<Output = T>,
    ) -> Result<T, GaveUp> {
        self.wait(self.slots.limits().read_timeout, true, step).await
    }

    /// Waits for the client to do its part, unless the slot is needed or the listener stops.
    /// A connection that `is_new` still has the time to make its first request.
    pub(crate) async fn wait<T>(
        &self,
        limit: Duration,
        is_new: bool,
        step: impl Future<Output = T>,
    ) -> Result<T, GaveUp> {
        let stopping = async {
            self.stop.cancelled().await;
            if is_new {
                sleep(GRACE).await;
            }
        };
        let crowded = async {
            sleep(GRACE).await;
            self.slots.crowded.notified().await;
        };
        tokio::select! {
            biased;
            done = timeout(limit, step) => done.map_err(|_| GaveUp::Late),
            () = stopping => Err(GaveUp::Unwanted),
            () = crowded => Err(GaveUp::Unwanted),
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.open_on_port.fetch_sub(self.over_limit.is_none().into(), Relaxed);
        let retire_excess =
            || self.slots.excess.fetch_update(Relaxed, Relaxed, |it| it.checked_sub(1));
        if let Some(permit) = self.permit.take()
            && self.over_limit.is_none()
            && retire_excess().is_ok()
        {
            permit.forget();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_lower_connection_limit_holds_as_connections_end_and_a_higher_one_at_once() {
        let limits = |most| ConnectionLimits { most, read_timeout: GRACE, idle_timeout: GRACE };
        let slots = Slots::new(limits(4));
        let mut taken = Vec::new();
        for _ in 0..3 {
            let permit = slots.find().unwrap();
            taken.push(slots.take(permit, &Arc::default(), &CancellationToken::new()).await);
        }
        let taken_and_free = || (slots.taken(), slots.regular.available_permits());
        slots.set_limits(limits(1));
        assert_eq!(taken_and_free(), (3, 0));
        taken.pop();
        assert_eq!(taken_and_free(), (2, 0));
        slots.set_limits(limits(5));
        assert_eq!(taken_and_free(), (2, 3));
        slots.set_limits(limits(1));
        taken.clear();
        assert_eq!(taken_and_free(), (0, 1));
    }
}
