//! Hands reads of the index to threads that may wait for a disk, as an append's own may not.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::task::{Poll, Waker};

use crate::format::KeyEntry;
use crate::mutex::lock;

type Found = io::Result<Option<KeyEntry>>;

#[derive(Default)]
pub(super) struct Lookups {
    queue: Mutex<Queue>,
    arrived: Condvar,
}

#[derive(Default)]
struct Queue {
    /// One for each append that waits. Those of cancelled appends are dropped, not read.
    waiting: VecDeque<(u128, Weak<Mutex<Answer>>)>,
    closing: bool,
}

#[derive(Default)]
struct Answer {
    found: Option<Found>,
    waker: Option<Waker>,
}

impl Lookups {
    pub(super) async fn find(&self, hash: u128) -> Found {
        let answer = Arc::<Mutex<Answer>>::default();
        self.enqueue(hash, Arc::downgrade(&answer));
        poll_fn(|context| {
            let mut answer = lock(&answer);
            answer.waker = Some(context.waker().clone());
            answer.found.take().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    fn enqueue(&self, hash: u128, answer: Weak<Mutex<Answer>>) {
        let waiting = &mut lock(&self.queue).waiting;
        // So that the queue stays bounded while the disk hangs.
        if waiting.len() == waiting.capacity() {
            waiting.retain(|(_, answer)| answer.strong_count() > 0);
        }
        waiting.push_back((hash, answer));
        self.arrived.notify_one();
    }

    /// Answers lookups with `find` until the log closes. Several threads may do so.
    pub(super) fn serve(&self, find: impl Fn(u128) -> Found) {
        while let Some((hash, answer)) = self.next() {
            let Some(answer) = answer.upgrade() else { continue };
            let found = find(hash);
            let asker = std::mem::replace(&mut *lock(&answer), Answer::of(found)).waker;
            if let Some(asker) = asker {
                asker.wake();
            }
        }
    }

    fn next(&self) -> Option<(u128, Weak<Mutex<Answer>>)> {
        let is_idle = |queue: &mut Queue| queue.waiting.is_empty() && !queue.closing;
        let queue = self.arrived.wait_while(lock(&self.queue), is_idle);
        queue.unwrap_or_else(PoisonError::into_inner).waiting.pop_front()
    }

    pub(super) fn close(&self) {
        lock(&self.queue).closing = true;
        self.arrived.notify_all();
    }
}

impl Answer {
    fn of(found: Found) -> Self {
        Self { found: Some(found), waker: None }
    }
}
