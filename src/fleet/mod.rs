//! A simulated fleet, for `load` and `demo`.
//!
//! Blobs are numbered from 0. With `c` connections, connection `i` sends the blobs `i`, `i + c`
//! and so on, one at a time, and each vehicle keeps to one connection if there are enough of them.

mod access;
mod exchange;
mod grpc;
mod link;
mod tally;
mod target;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::{Buf, Bytes};
use hyper::StatusCode;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use access::{Access, Flags as AccessFlags};
use exchange::Blob;
pub(crate) use exchange::Payload;
use link::Link;
pub(crate) use tally::Tally;
pub(crate) use target::Target;

/// The wait before a blob is sent again, where no `Retry-After` says.
const RETRY: Duration = Duration::from_millis(250);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(crate) struct Plan {
    pub target: Target,
    pub access: Access,
    pub vehicles: u64,
    pub connections: u64,
    /// Blobs a second. With none, each connection sends as fast as it is answered.
    pub rate: Option<f64>,
    pub count: Option<u64>,
    pub content: Bytes,
    /// Whether each blob's number replaces its first bytes.
    pub stamped: bool,
    /// With one, each blob has this and its number as its idempotency key.
    pub key_prefix: Option<u64>,
}

impl Plan {
    pub(crate) fn random_content(len: usize) -> Bytes {
        let mut content = vec![0; len];
        fastrand::fill(&mut content);
        content.into()
    }

    fn vehicle_number(&self, blob: u64) -> usize {
        let (connection, round) = (blob % self.connections, blob / self.connections);
        let own = self.vehicles.saturating_sub(connection).div_ceil(self.connections);
        let number = if own == 0 {
            connection % self.vehicles
        } else {
            connection + round % own * self.connections
        };
        number as usize
    }

    pub(crate) fn vehicle(&self, blob: u64) -> String {
        let number = self.vehicle_number(blob);
        in_turn(&self.access.vehicles, number)
            .map_or_else(|| format!("car-{number:06}"), str::to_owned)
    }

    fn blob(&self, blob: u64) -> Blob<'_> {
        Blob {
            vehicle: self.vehicle(blob),
            authorization: in_turn(&self.access.authorizations, self.vehicle_number(blob)),
            key: self.key_prefix.map(|prefix| format!("{prefix:x}-{blob}")),
            payload: self.payload(blob),
        }
    }

    pub(crate) fn payload(&self, blob: u64) -> Payload {
        let len = if self.stamped { self.content.len().min(size_of::<u64>()) } else { 0 };
        Bytes::copy_from_slice(&blob.to_le_bytes()[..len]).chain(self.content.slice(len..))
    }
}

fn in_turn(all: &[String], number: usize) -> Option<&str> {
    Some(&all[number.checked_rem(all.len())?])
}

/// A fleet under way.
pub(crate) struct Fleet {
    shared: Arc<Shared>,
    connections: TaskTracker,
}

struct Shared {
    plan: Plan,
    start: Instant,
    stop: CancellationToken,
    tally: Mutex<Tally>,
}

impl Fleet {
    pub(crate) fn start(plan: Plan) -> Self {
        let (stop, tally) = Default::default();
        let shared = Arc::new(Shared { plan, start: Instant::now(), stop, tally });
        let connections = TaskTracker::new();
        for first in 0..shared.plan.connections {
            connections.spawn(Arc::clone(&shared).drive(first));
        }
        connections.close();
        Self { shared, connections }
    }

    /// What has happened since the last call.
    pub(crate) fn take_tally(&self) -> Tally {
        std::mem::take(&mut self.shared.tally())
    }

    /// Lets the requests under way finish, and starts no more.
    pub(crate) fn stop(&self) {
        self.shared.stop.cancel();
    }

    pub(crate) async fn finished(&self) {
        self.connections.wait().await;
    }
}

impl Shared {
    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn drive(self: Arc<Self>, first: u64) {
        let ahead =
            self.stop.run_until_cancelled(timeout(REQUEST_TIMEOUT, Link::ahead(&self.plan)));
        let mut link = ahead.await.and_then(Result::ok).unwrap_or_default();
        for blob in
            (first..self.plan.count.unwrap_or(u64::MAX)).step_by(self.plan.connections as usize)
        {
            // A late request counts from when it was due, or a slow server would flatter itself.
            let mut due =
                self.plan.rate.map(|rate| self.start + Duration::from_secs_f64(blob as f64 / rate));
            // One that is on time counts from the wake-up, since the timer is a millisecond coarse.
            if let Some(due) = due.take_if(|due| *due > Instant::now()) {
                self.stop.run_until_cancelled(sleep_until(due)).await;
            }
            let due = due.unwrap_or_else(Instant::now);
            loop {
                if self.stop.is_cancelled() {
                    return;
                }
                let Some(wait) = self.attempt(&mut link, blob, due).await else { break };
                self.stop.run_until_cancelled(sleep(wait)).await;
            }
        }
    }

    /// Returns how long to wait before sending the blob again, if it is to be sent again.
    async fn attempt(&self, link: &mut Link, blob: u64, due: Instant) -> Option<Duration> {
        let answer = timeout(REQUEST_TIMEOUT, link.post(&self.plan, self.plan.blob(blob))).await;
        let mut tally = self.tally();
        match answer.unwrap_or_else(|_| Err(anyhow::anyhow!("no answer in {REQUEST_TIMEOUT:?}"))) {
            Ok(answer) if answer.status.is_success() => {
                tally.accept(self.plan.content.len(), due.elapsed());
                None
            }
            Ok(answer) => {
                *tally.refused.entry(answer.status.as_u16()).or_default() += 1;
                tally.last_problem = Some(format!("{}: {}", answer.status, answer.detail));
                let passing = answer.status.is_server_error()
                    || answer.status == StatusCode::TOO_MANY_REQUESTS;
                answer.retry_after.or(passing.then_some(RETRY))
            }
            Err(error) => {
                tally.unanswered += 1;
                tally.last_problem = Some(format!("{error:#}"));
                Some(RETRY)
            }
        }
    }
}
