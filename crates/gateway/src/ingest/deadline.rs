//! The time limits of a request.

use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::poll;
use tokio::time::{Instant, timeout};

use super::Refusal;
use crate::settings::Limits;

/// The lowest rate counts only from then on, so that it never ends a small blob in poor coverage.
const RATE_GRACE: Duration = Duration::from_secs(120);

/// When a body ends unless more of it comes.
pub(super) struct Deadline {
    pub at: Instant,
    cause: Cause,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Cause {
    Silent,
    Late,
    Lagging,
}

impl Deadline {
    pub(super) fn next(limits: &Limits, began: Instant, heard: Instant, received: u64) -> Self {
        let earned = Duration::from_secs(received / limits.min_body_rate);
        let (at, cause) = (heard + limits.read_timeout, Cause::Silent)
            .min((began + limits.body_timeout, Cause::Late))
            .min((began + RATE_GRACE + earned, Cause::Lagging));
        Self { at, cause }
    }

    pub(super) fn refusal(&self, limits: &Limits) -> Refusal {
        let Limits { read_timeout, body_timeout, min_body_rate, .. } = *limits;
        match self.cause {
            Cause::Silent => {
                Refusal::too_slow("the body was silent for", read_timeout, "--read-timeout")
            }
            Cause::Late => Refusal::too_slow("the body took", body_timeout, "--body-timeout"),
            Cause::Lagging => Refusal::TooSlow(format!(
                "the body came slower than the limit of {min_body_rate} bytes a second (--min-body-rate)"
            )),
        }
    }
}

/// `None` if `work` is not done within `limit` of its first wait. It makes a timer only then,
/// since every small blob would pay for one.
pub(super) async fn within<F: Future>(limit: Duration, mut work: Pin<&mut F>) -> Option<F::Output> {
    match poll!(&mut work) {
        Poll::Ready(done) => Some(done),
        Poll::Pending => Box::pin(timeout(limit, work)).await.ok(),
    }
}
