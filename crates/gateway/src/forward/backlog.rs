//! A lane's unconfirmed blobs, in the order in which they are to be sent.

use std::collections::VecDeque;
use std::io;
use std::task::{Context, Poll, Waker};

use pmlog::Cursor;

use super::blob::Blob;

pub(super) struct Backlog {
    cursor: Cursor,
    /// Read from the log, and not with a producer. All of them precede what the cursor has next.
    unsent: VecDeque<Blob>,
    /// Woken when the log has a new record.
    waker: Waker,
}

impl Backlog {
    pub(super) fn new(cursor: Cursor, waker: Waker) -> Self {
        Self { cursor, unsent: VecDeque::new(), waker }
    }

    pub(super) fn peek(&mut self) -> io::Result<Option<&Blob>> {
        if self.unsent.is_empty()
            && let Poll::Ready(record) =
                self.cursor.poll_read(&mut Context::from_waker(&self.waker))
        {
            self.unsent.push_back(Blob { record: record?, suspect: false });
        }
        Ok(self.unsent.front())
    }

    /// The blob that [`peek`](Self::peek) showed.
    pub(super) fn take(&mut self) -> Option<Blob> {
        self.unsent.pop_front()
    }

    pub(super) fn put_back(&mut self, blobs: impl IntoIterator<Item = Blob>) {
        self.unsent.extend(blobs);
        self.unsent.make_contiguous().sort_by_key(|blob| blob.record.id().position());
    }

    /// Lets the log forget a blob that is safe elsewhere.
    pub(super) fn release(&mut self, blob: Blob) {
        self.cursor.release(blob.record);
    }
}
