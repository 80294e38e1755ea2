//! The sessions of all clients, in memory.
//!
//! One connection at a time holds a session. A newcomer ousts the holder, and waits until that has
//! stored or refused all that it read. So a vehicle's order, and QoS 2, hold across a takeover.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::OwnedMutexGuard;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::unreleased::Unreleased;
use crate::util::lock;

/// How long a session is kept whose newcomer has given up waiting for it.
const ABANDONED: Duration = Duration::from_secs(24 * 3600);

/// The terms on which a session without a connection is kept.
#[derive(Clone, Copy)]
struct Terms {
    has_ids: bool,
    until: Instant,
}

pub(super) struct Sessions {
    most_detached: usize,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    entries: HashMap<Arc<str>, Entry>,
    /// The detached ones, in the order in which they make room, and in that in which they expire.
    by_rank: BTreeMap<(bool, u64), Arc<str>>,
    by_expiry: BTreeMap<(Instant, u64), Arc<str>>,
    detachments: u64,
}

#[derive(Default)]
struct Entry {
    state: Arc<tokio::sync::Mutex<State>>,
    /// The latest connection, which holds the state or waits for it.
    holder: Arc<Holder>,
    /// With the number of that detachment.
    detached: Option<(Terms, u64)>,
}

#[derive(Default)]
struct State {
    /// `None` unless an earlier connection left it to be resumed.
    kept_until: Option<Instant>,
    unreleased: Unreleased,
}

#[derive(Default)]
struct Holder {
    evicted: CancellationToken,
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

impl Table {
    /// The entry is no longer among the detached ones.
    fn remove(&mut self, key: &str) -> Option<Entry> {
        let mut entry = self.entries.remove(key)?;
        if let Some((terms, number)) = entry.detached.take() {
            self.by_rank.remove(&(terms.has_ids, number));
            self.by_expiry.remove(&(terms.until, number));
        }
        Some(entry)
    }

    /// Ends the sessions that have expired, and the detached ones beyond `most`.
    fn trim(&mut self, most: usize) {
        let now = Instant::now();
        loop {
            let expired = self.by_expiry.first_key_value().filter(|((until, _), _)| *until <= now);
            let surplus = self.by_rank.values().next().filter(|_| self.by_rank.len() > most);
            let key = expired.map(|(_, key)| key).or(surplus).cloned();
            let Some(entry) = key.and_then(|key| self.remove(&key)) else { return };
            entry.holder.evicted.cancel();
        }
    }
}

impl Sessions {
    pub(super) fn new(most_detached: usize) -> Self {
        Self { most_detached, table: Mutex::default() }
    }

    pub(super) fn count(&self) -> usize {
        let mut table = lock(&self.table);
        table.trim(self.most_detached);
        table.entries.len()
    }

    /// `None` if the last connection has not let go within `longest_wait`, as when the disk hangs.
    pub(super) async fn attach(
        &self,
        key: Arc<str>,
        clean_start: bool,
        longest_wait: Duration,
    ) -> Option<Session<'_>> {
        let holder = Arc::<Holder>::default();
        let state = {
            let mut table = lock(&self.table);
            let mut entry = table.remove(&key).unwrap_or_default();
            let last = std::mem::replace(&mut entry.holder, Arc::clone(&holder));
            last.is_resumed.store(!clean_start, Ordering::SeqCst);
            last.evicted.cancel();
            let state = Arc::clone(&entry.state);
            table.entries.insert(Arc::clone(&key), entry);
            table.trim(self.most_detached);
            state
        };
        let Ok(mut state) = timeout(longest_wait, state.lock_owned()).await else {
            self.leave(
                &key,
                &holder,
                Some(Terms { has_ids: true, until: Instant::now() + ABANDONED }),
            );
            return None;
        };
        let is_kept = state.kept_until.take().is_some_and(|until| until > Instant::now());
        let is_present = is_kept && !clean_start;
        if !is_present {
            state.unreleased = Unreleased::default();
        }
        Some(Session { sessions: self, key, holder, state, is_present })
    }

    /// Keeps the session on `terms`, or with none ends it.
    fn leave(&self, key: &Arc<str>, holder: &Arc<Holder>, terms: Option<Terms>) {
        let table = &mut *lock(&self.table);
        let entry = table.entries.get_mut(key).filter(|entry| Arc::ptr_eq(&entry.holder, holder));
        // Or it is a newcomer's by now.
        let Some(entry) = entry else { return };
        let Some(terms) = terms else { return drop(table.remove(key)) };
        table.detachments += 1;
        let number = table.detachments;
        entry.detached = Some((terms, number));
        table.by_rank.insert((terms.has_ids, number), Arc::clone(key));
        table.by_expiry.insert((terms.until, number), Arc::clone(key));
        table.trim(self.most_detached);
    }
}

impl Session<'_> {
    pub(super) fn unreleased(&mut self) -> &mut Unreleased {
        &mut self.state.unreleased
    }

    /// Cancelled when a newcomer wants the session, or once it is detached, when it ends.
    pub(super) fn evicted(&self) -> &CancellationToken {
        &self.holder.evicted
    }

    /// Whether a newcomer is to go on with it.
    pub(super) fn is_resumed(&self) -> bool {
        self.holder.is_resumed.load(Ordering::SeqCst)
    }

    /// The connection has ended, and the session lasts for `expiry`.
    pub(super) fn detach(&mut self, expiry: Duration) {
        self.state.kept_until = (!expiry.is_zero()).then(|| Instant::now() + expiry);
        let has_ids = !self.state.unreleased.is_empty();
        let terms = self.state.kept_until.map(|until| Terms { has_ids, until });
        self.sessions.leave(&self.key, &self.holder, terms);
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
                let fingerprint = Fingerprint::of("", &[]);
                let shares = Arc::new(Semaphore::new(0));
                session.unreleased().begin(1, fingerprint, &shares).unwrap();
            }
            session.detach(HOUR);
        }
        assert_eq!(sessions.count(), 4);
        assert!(!connected.evicted().is_cancelled());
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
        assert!(poll!(&mut next).is_pending() && holder.evicted().is_cancelled());
        holder.detach(HOUR);
        drop(holder);
        assert!(next.await.is_present);
    }
}
