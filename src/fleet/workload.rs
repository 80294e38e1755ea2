//! What the connections that follow one plan share: its clock, its end and its tally.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hyper::StatusCode;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::exchange::Answer;
use super::plan::Plan;
use super::tally::Tally;

/// The wait before a blob is sent again, where no `Retry-After` says.
const RETRY: Duration = Duration::from_millis(250);
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) fn no_answer() -> anyhow::Error {
    anyhow::anyhow!("no answer in {REQUEST_TIMEOUT:?}")
}

pub(super) struct Workload {
    pub plan: Plan,
    pub start: Instant,
    pub stop: CancellationToken,
    pub tally: Arc<Mutex<Tally>>,
}

impl Workload {
    pub(super) fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A late blob counts from when it was due, or a slow server would flatter itself.
    pub(super) fn due(&self, blob: u64) -> Option<Instant> {
        self.plan.rate.map(|rate| self.start + Duration::from_secs_f64(blob as f64 / rate))
    }

    /// Counts a refusal or the lack of an answer. Returns how long to wait before another attempt,
    /// if one can succeed.
    pub(super) fn count_failure(&self, failure: anyhow::Result<Answer>) -> Option<Duration> {
        let mut tally = self.tally();
        match failure {
            Ok(answer) => {
                tally.refuse(&answer);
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
