//! A time limit for work that mostly needs no wait at all.

use std::pin::Pin;
use std::task::Poll;
use std::time::Duration;

use futures_util::poll;
use tokio::time::timeout;

/// `None` if `work` is not done within `limit` of its first wait. It makes a timer only then,
/// since every small blob would pay for one.
pub(super) async fn within<F: Future>(limit: Duration, mut work: Pin<&mut F>) -> Option<F::Output> {
    match poll!(&mut work) {
        Poll::Ready(done) => Some(done),
        Poll::Pending => Box::pin(timeout(limit, work)).await.ok(),
    }
}
