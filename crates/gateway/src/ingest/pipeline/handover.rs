//! A bounded queue between two futures of one task, which polls the sender and then the receiver.
//!
//! So the taker needs no waking. A channel would have the task wake itself for each blob, and
//! disturb the runtime's other threads.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Mutex;
use std::task::{Poll, Waker};

use crate::util::lock;

pub(super) struct Handover<T> {
    capacity: usize,
    state: Mutex<State<T>>,
}

struct State<T> {
    items: VecDeque<T>,
    is_closed: bool,
    waiting_sender: Option<Waker>,
}

impl<T> Handover<T> {
    pub(super) fn new(capacity: usize) -> Self {
        let state = State { items: VecDeque::new(), is_closed: false, waiting_sender: None };
        Self { capacity, state: Mutex::new(state) }
    }

    /// Waits for room, and returns for how many items there is.
    pub(super) async fn room(&self) -> usize {
        poll_fn(|context| {
            let mut state = lock(&self.state);
            if state.items.len() < self.capacity {
                return Poll::Ready(self.capacity - state.items.len());
            }
            state.waiting_sender = Some(context.waker().clone());
            Poll::Pending
        })
        .await
    }

    /// The caller has seen that there is room.
    pub(super) fn give(&self, item: T) {
        lock(&self.state).items.push_back(item);
    }

    pub(super) fn close(&self) {
        lock(&self.state).is_closed = true;
    }

    /// `None` once it is closed and empty.
    pub(super) async fn take(&self) -> Option<T> {
        poll_fn(|_| {
            let mut state = lock(&self.state);
            let Some(item) = state.items.pop_front() else {
                return if state.is_closed { Poll::Ready(None) } else { Poll::Pending };
            };
            if let Some(sender) = state.waiting_sender.take() {
                sender.wake();
            }
            Poll::Ready(Some(item))
        })
        .await
    }
}
