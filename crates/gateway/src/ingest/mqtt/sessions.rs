//! The sessions of all clients, in memory.
//!
//! One connection at a time holds a session. A newcomer ousts the holder, and waits until that has
//! settled all that it read. So a vehicle's order, and QoS 2, hold across a takeover.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::unreleased::Unreleased;
use crate::lock;

/// The order in which sessions without a connection go: whether it has packet ids, and its age.
type Rank = (bool, u64);

pub(super) struct Sessions {
    most_detached: usize,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    entries: HashMap<Arc<str>, Entry>,
    detached: BTreeMap<Rank, Arc<str>>,
    detachments: u64,
}

#[derive(Default)]
struct Entry {
    state: Arc<tokio::sync::Mutex<State>>,
    /// The latest connection, which holds the state or waits for it.
    holder: Arc<Holder>,
    rank: Option<Rank>,
}

#[derive(Default)]
struct State {
    /// `None` unless an earlier connection left it to be resumed.
    kept_until: Option<Instant>,
    unreleased: Unreleased,
}

#[derive(Default)]
struct Holder {
    ousted: CancellationToken,
    is_resumed: AtomicBool,
}

/// A connection's hold on its session. It must be [detached](Self::detach) before it is dropped.
pub(super) struct Session<'a> {
    sessions: &'a Sessions,
    key: Arc<str>,
    holder: Arc<Holder>,
    state: OwnedMutexGuard<State>,
    /// Whether it goes on from an earlier connection.
    pub is_present: bool,
}

impl Sessions {
    pub(super) fn new(most_detached: usize) -> Self {
        Self { most_detached, table: Mutex::default() }
    }

    pub(super) fn count(&self) -> usize {
        lock(&self.table).entries.len()
    }

    /// `None` if the last connection has not let go within `patience`, as when the disk hangs.
    pub(super) async fn attach(
        &self,
        key: Arc<str>,
        clean_start: bool,
        patience: Duration,
    ) -> Option<Session<'_>> {
        let holder = Arc::<Holder>::default();
        let state = {
            let Table { entries, detached, .. } = &mut *lock(&self.table);
            let entry = entries.entry(Arc::clone(&key)).or_default();
            if let Some(rank) = entry.rank.take() {
                detached.remove(&rank);
            }
            let last = std::mem::replace(&mut entry.holder, Arc::clone(&holder));
            last.is_resumed.store(!clean_start, Ordering::SeqCst);
            last.ousted.cancel();
            Arc::clone(&entry.state)
        };
        let Ok(mut state) = timeout(patience, state.lock_owned()).await else {
            self.leave(&key, &holder, Some(true));
            return None;
        };
        let is_kept = state.kept_until.take().is_some_and(|until| until > Instant::now());
        let is_present = is_kept && !clean_start;
        if !is_present {
            state.unreleased = Unreleased::default();
        }
        Some(Session { sessions: self, key, holder, state, is_present })
    }

    /// Keeps the session if `has_ids` says whether it has any, and otherwise ends it.
    fn leave(&self, key: &Arc<str>, holder: &Arc<Holder>, has_ids: Option<bool>) {
        let Table { entries, detached, detachments } = &mut *lock(&self.table);
        let entry = entries.get_mut(key).filter(|entry| Arc::ptr_eq(&entry.holder, holder));
        // Or it is a newcomer's by now.
        let Some(entry) = entry else { return };
        let Some(has_ids) = has_ids else { return drop(entries.remove(key)) };
        *detachments += 1;
        detached.insert(*entry.rank.insert((has_ids, *detachments)), Arc::clone(key));
        if detached.len() > self.most_detached
            && let Some(evicted) = detached.pop_first().and_then(|(_, key)| entries.remove(&key))
        {
            evicted.holder.ousted.cancel();
        }
    }
}

impl Session<'_> {
    pub(super) fn unreleased(&mut self) -> &mut Unreleased {
        &mut self.state.unreleased
    }

    /// Cancelled when a newcomer wants the session, or once it is detached, when it is evicted.
    pub(super) fn ousted(&self) -> &CancellationToken {
        &self.holder.ousted
    }

    /// Whether a newcomer is to go on with it.
    pub(super) fn is_resumed(&self) -> bool {
        self.holder.is_resumed.load(Ordering::SeqCst)
    }

    /// The connection has ended, and the session lasts for `expiry`.
    pub(super) fn detach(&mut self, expiry: Duration) {
        self.state.kept_until = (!expiry.is_zero()).then(|| Instant::now() + expiry);
        let has_ids = self.state.kept_until.map(|_| !self.state.unreleased.is_empty());
        self.sessions.leave(&self.key, &self.holder, has_ids);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::poll;
    use tokio::sync::Semaphore;

    use super::*;
    use crate::ingest::mqtt::unreleased::Fingerprint;

    const HOUR: Duration = Duration::from_secs(3600);

    async fn resume<'a>(sessions: &'a Sessions, key: &str) -> Session<'a> {
        sessions.attach(key.into(), false, HOUR).await.unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn the_oldest_detached_sessions_go_first_and_those_with_packet_ids_last() {
        let sessions = Sessions::new(3);
        let connected = resume(&sessions, "connected").await;
        for key in ["with an id", "oldest", "older", "newest"] {
            let mut session = resume(&sessions, key).await;
            if key == "with an id" {
                let (fingerprint, shares) = (Fingerprint::of("", &[]), Arc::new(Semaphore::new(0)));
                session.unreleased().begin(1, fingerprint, &shares).unwrap();
            }
            session.detach(HOUR);
        }
        assert_eq!(sessions.count(), 4);
        assert!(!connected.ousted().is_cancelled());
        for (key, is_kept) in [("with an id", true), ("older", true), ("oldest", false)] {
            assert_eq!(resume(&sessions, key).await.is_present, is_kept, "{key}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_newcomer_that_gives_up_leaves_the_next_one_waiting_for_the_holder() {
        let sessions = Sessions::new(1);
        let mut holder = resume(&sessions, "car").await;
        assert!(sessions.attach("car".into(), false, HOUR).await.is_none());
        let mut next = Box::pin(resume(&sessions, "car"));
        assert!(poll!(&mut next).is_pending() && holder.ousted().is_cancelled());
        holder.detach(HOUR);
        drop(holder);
        assert!(next.await.is_present);
    }
}
