//! Polls a future again at once when it has woken itself.
//!
//! hyper hands each frame of a body to the request by waking its own task. tokio takes that for a
//! yield: it wakes another worker, which often steals the task, or else serves other connections
//! first. Either way the half-read blob leaves the CPU's cache.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::task::{Context, Poll, Wake, Waker};

use futures_util::FutureExt;
use futures_util::task::AtomicWaker;

/// Enough for a usual blob in the smallest frames. Then other connections get their turn.
const MOST_POLLS: usize = 12;

const IDLE: u8 = 0;
const POLLING: u8 = 1;
const WOKEN_WHILE_POLLING: u8 = 2;

#[derive(Default)]
struct Relay {
    state: AtomicU8,
    task: AtomicWaker,
}

impl Wake for Relay {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // A write even if it was woken before, so that the next poll sees what this waker has done.
        let note = |state| (state != IDLE).then_some(WOKEN_WHILE_POLLING);
        if self.state.fetch_update(AcqRel, Acquire, note).is_err() {
            self.task.wake();
        }
    }
}

pub(super) fn in_place<F: Future + Unpin>(mut future: F) -> impl Future<Output = F::Output> {
    let relay = Arc::new(Relay::default());
    let waker = Waker::from(Arc::clone(&relay));
    poll_fn(move |context| {
        relay.task.register(context.waker());
        for _ in 0..MOST_POLLS {
            relay.state.store(POLLING, Release);
            let outcome = future.poll_unpin(&mut Context::from_waker(&waker));
            if relay.state.swap(IDLE, AcqRel) == POLLING || outcome.is_ready() {
                return outcome;
            }
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use super::*;

    async fn wake_itself(mut times: usize) {
        poll_fn(|context| {
            let Some(left) = times.checked_sub(1) else { return Poll::Ready(()) };
            times = left;
            context.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
    }

    #[tokio::test]
    async fn a_future_that_wakes_itself_goes_on_at_once_but_not_for_ever() {
        assert!(in_place(pin!(wake_itself(MOST_POLLS - 1))).now_or_never().is_some());
        assert!(in_place(pin!(wake_itself(MOST_POLLS))).now_or_never().is_none());
        in_place(pin!(wake_itself(10 * MOST_POLLS))).await;
    }

    #[tokio::test]
    async fn no_wake_up_from_another_thread_is_lost() {
        const COUNT: usize = 20_000;
        let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
        std::thread::spawn(move || (0..COUNT).try_for_each(|it| sender.blocking_send(it)));
        let receiving = async {
            for number in 0..COUNT {
                assert_eq!(receiver.recv().await, Some(number));
            }
        };
        let late = tokio::time::sleep(std::time::Duration::from_secs(60));
        tokio::select! {
            biased;
            () = late => panic!("a wake-up was lost"),
            () = in_place(Box::pin(receiving)) => {}
        }
    }
}
