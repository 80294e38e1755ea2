//! Fetches one lane's segments for a thread that must not wait, and a few ahead of it.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::time::{Duration, Instant};

use pmlog::{Excerpt, ExcerptName};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{Folder, Object, Segments, spawn};
use crate::util::lock;

/// Small segments are fetched this far ahead. A large one is followed by one.
const MOST_AHEAD: usize = 16;
const BYTES_AHEAD: u64 = 1 << 20;
const RETRY: Duration = Duration::from_secs(1);
/// A reader that has not asked again for this long has gone elsewhere.
const ABANDONED: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) enum Fetch {
    /// With what is wrong, if anything.
    UnderWay(Option<String>),
    Done(Excerpt),
    NotFound,
}

#[derive(Default)]
pub(crate) struct Fetcher(BTreeMap<ExcerptName, Slot>);

struct Slot {
    fetch: Arc<Mutex<Fetch>>,
    /// `None` while it is only fetched ahead.
    asked_at: Option<Instant>,
    _task: AbortOnDropHandle<()>,
}

impl Slot {
    fn start(folder: &Folder, name: ExcerptName, waker: &Waker) -> Self {
        let fetch = Arc::new(Mutex::new(Fetch::UnderWay(None)));
        let folder = folder.clone();
        let state = Arc::clone(&fetch);
        let waker = waker.clone();
        let task = spawn(async move {
            loop {
                let answer = folder.get(&Object::Segment(name)).await;
                let has_failed = answer.is_err();
                *lock(&state) = match answer {
                    Ok(Some(bytes)) => Fetch::Done(Excerpt::new(name, bytes)),
                    Ok(None) => Fetch::NotFound,
                    Err(error) => Fetch::UnderWay(Some(format!(
                        "cannot read from {}: {error}",
                        folder.bucket.url()
                    ))),
                };
                waker.wake_by_ref();
                if !has_failed {
                    return;
                }
                sleep(RETRY).await;
            }
        });
        Self { fetch, asked_at: None, _task: task }
    }
}

impl Fetcher {
    /// `name` is one of `segments`. Once it is handed out, those after it are fetched.
    pub(crate) fn poll(
        &mut self,
        folder: &Folder,
        segments: &Segments,
        name: ExcerptName,
        waker: &Waker,
    ) -> Fetch {
        let slot = self.0.entry(name).or_insert_with(|| Slot::start(folder, name, waker));
        slot.asked_at = Some(Instant::now());
        let fetch = lock(&slot.fetch).clone();
        if matches!(fetch, Fetch::UnderWay(_)) {
            return fetch;
        }
        self.0.remove(&name);
        let mut bytes = 0;
        let ahead = segments.from(name.ordinals().end).take(MOST_AHEAD).take_while(|next| {
            let has_room = bytes < BYTES_AHEAD;
            bytes += next.size();
            has_room
        });
        let ahead = Vec::from_iter(ahead);
        self.0.retain(|name, slot| {
            ahead.contains(name) || slot.asked_at.is_some_and(|at| at.elapsed() < ABANDONED)
        });
        for name in ahead {
            self.0.entry(name).or_insert_with(|| Slot::start(folder, name, waker));
        }
        fetch
    }

    /// Frees what it holds of the records before `ordinal`.
    pub(crate) fn forget_before(&mut self, ordinal: u64) {
        self.0.retain(|name, _| name.ordinals().end > ordinal);
    }
}
