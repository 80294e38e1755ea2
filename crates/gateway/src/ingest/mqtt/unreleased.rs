//! A session's publishes of QoS 2 between their PUBLISH and their PUBREL, so that a repeat is stored once.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::ingest::Refusal;

/// Every session may have this many, whatever the others have.
const OF_EACH_SESSION: usize = 32;
/// And all together this many more.
pub(super) const SHARED: usize = 1_000_000;

#[derive(Default)]
pub(super) struct Unreleased(HashMap<u16, Arc<Exchange>>);

/// One publish. Its repeats are answered after it, and as it was.
pub(super) struct Exchange {
    fingerprint: Fingerprint,
    is_stored: OnceLock<bool>,
    /// The id of its blob, if that was stored and got no second copy in time.
    pub unreplicated: OnceLock<String>,
    _share: Option<OwnedSemaphorePermit>,
}

/// A client that has lost its own state uses its packet ids again, even in a session that it
/// resumes. To take such a message for a repeat would be to acknowledge it and store nothing.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Fingerprint(u64);

impl Fingerprint {
    pub(super) fn of(topic: &str, payload: &[Bytes]) -> Self {
        let mut digest = Digest::new(CrcAlgorithm::Crc64Nvme);
        digest.update(topic.as_bytes());
        digest.update(&[0]);
        payload.iter().for_each(|part| digest.update(part));
        Self(digest.finalize())
    }
}

impl Exchange {
    pub(super) fn set_outcome(&self, is_stored: bool) {
        self.is_stored.get_or_init(|| is_stored);
    }

    /// Whether its blob is known to be durable.
    pub(super) fn is_stored(&self) -> bool {
        self.is_stored.get() == Some(&true)
    }
}

impl Unreleased {
    pub(super) fn has(&self, id: u16) -> bool {
        self.0.contains_key(&id)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The publish that this one repeats, unless that was refused.
    pub(super) fn original(&self, id: u16, fingerprint: Fingerprint) -> Option<Arc<Exchange>> {
        let exchange = self.0.get(&id)?;
        let is_refused = exchange.is_stored.get() == Some(&false);
        (exchange.fingerprint == fingerprint && !is_refused).then(|| Arc::clone(exchange))
    }

    pub(super) fn begin(
        &mut self,
        id: u16,
        fingerprint: Fingerprint,
        shares: &Arc<Semaphore>,
    ) -> Result<Arc<Exchange>, Refusal> {
        let share =
            (self.0.len() >= OF_EACH_SESSION).then(|| Arc::clone(shares).try_acquire_owned());
        let _share = share.transpose().map_err(|_| Refusal::TooManyUnreleased)?;
        let exchange = Arc::new(Exchange {
            fingerprint,
            is_stored: OnceLock::new(),
            unreplicated: OnceLock::new(),
            _share,
        });
        self.0.insert(id, Arc::clone(&exchange));
        Ok(exchange)
    }

    pub(super) fn release(&mut self, id: u16) -> Option<Arc<Exchange>> {
        self.0.remove(&id)
    }

    /// Once no publish is under way: forgets those that were not stored, so that their repeats are.
    pub(super) fn keep_only_stored(&mut self) {
        self.0.retain(|_, exchange| exchange.is_stored());
        self.0.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_keeps_its_own_ids_when_the_shared_ones_are_spent() {
        let shares = Arc::new(Semaphore::new(2));
        let fingerprint = Fingerprint::of("topic", &[]);
        let fill = |session: &mut Unreleased| {
            (1..100).take_while(|&id| session.begin(id, fingerprint, &shares).is_ok()).count()
        };
        let [mut greedy, mut other] = <[Unreleased; 2]>::default();
        assert_eq!([fill(&mut greedy), fill(&mut other)], [OF_EACH_SESSION + 2, OF_EACH_SESSION]);
        drop(greedy);
        assert_eq!(shares.available_permits(), 2);
    }
}
