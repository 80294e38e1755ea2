//! Learns what the store really has, and deletes what Kafka has too.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pmlog::Bookmark;
use tokio::time::{sleep, timeout};

use super::Origin;
use super::inventory::{InventoryState, Task};
use super::parked::ParkedCopies;
use super::stored::StoredObjects;
use crate::blob_store::StoreError;
use crate::replica::store::{self, Notes, Object};
use crate::util::{kill_point, lock};

const INTERVAL: Duration = Duration::from_secs(1);
const SURVEY_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Reconciler {
    surveyed_at: Option<Instant>,
    parked: ParkedCopies,
}

impl Origin {
    pub(super) async fn run_reconciler(&self) {
        loop {
            let trouble = self.reconciler.lock().await.round(self).await.err();
            let has_failed = trouble.is_some();
            let url = self.folder.bucket.url();
            self.inventory.set_trouble(
                Task::Reconciler,
                trouble
                    .map(|error| format!("cannot keep the replica in {url} up to date: {error}")),
            );
            if has_failed {
                sleep(INTERVAL).await;
            } else {
                let _ = timeout(INTERVAL, self.inventory.wake_reconciler.notified()).await;
            }
        }
    }

    /// Whether this log, and no copy of it that has gone another way, has written all that.
    fn has_written(&self, objects: &[(Object, u64)], notes: &Notes) -> bool {
        let listed = objects.iter().filter_map(|(object, _)| match object {
            Object::Segment(name) => Some(*name),
            _ => None,
        });
        let mut segments = listed.chain(notes.rescued.values().filter_map(|lane| lane.segment()));
        let end = notes.heartbeat.as_ref().and_then(|heartbeat| Bookmark::parse(&heartbeat.end));
        segments.all(|name| self.log.wrote(name)) && end.is_none_or(|end| self.log.has_passed(&end))
    }
}

impl Reconciler {
    pub(super) async fn round(&mut self, origin: &Origin) -> Result<(), StoreError> {
        let is_asked = {
            let state = lock(&origin.inventory.state);
            state.surveys_asked > state.surveys_answered
        };
        if is_asked || self.surveyed_at.is_none_or(|at| at.elapsed() > SURVEY_INTERVAL) {
            self.surveyed_at = None;
            let surveyed = self.survey(origin).await;
            lock(&origin.inventory.state).added = None;
            surveyed?;
        }
        let copied = self.parked.copy(origin).await;
        let deleted = self.delete_released(origin).await;
        copied.and(deleted).and(self.parked.reconcile(origin).await)
    }

    async fn survey(&mut self, origin: &Origin) -> Result<(), StoreError> {
        let number = {
            let mut state = lock(&origin.inventory.state);
            state.added = Some(Vec::new());
            state.surveys_asked
        };
        // In this order, so that the notes explain each object that the listing lacks.
        let objects = origin.folder.list().await?;
        let notes = origin.folder.notes().await?;
        if !origin.has_written(&objects, &notes) {
            lock(&origin.inventory.state).is_own = false;
            return Err(StoreError(
                "this log's folder there is from a run that the log never had, so the log is a copy or \
                 was restored. Stop the gateway and run `pmgate log reidentify`"
                    .into(),
            ));
        }

        let mut shelves = BTreeMap::<usize, StoredObjects>::new();
        let mut parked = BTreeMap::new();
        for (object, size) in objects {
            match (object.needed_until(), object) {
                (Some((lane, _)), object) => shelves.entry(lane).or_default().insert(object, size),
                (None, Object::Parked(id)) => _ = parked.insert(id, size),
                (None, _) => {}
            }
        }
        self.parked.note_listing(origin, parked.keys().cloned().collect());
        let lanes = origin.log.status().lanes.len();
        let mut state = lock(&origin.inventory.state);
        let added = state.added.take().unwrap_or_default();
        for lane in 0..lanes {
            let mut listed = shelves.remove(&lane).unwrap_or_default();
            listed.rescued = notes.rescued.get(&lane).and_then(|rescued| rescued.segment());
            let is_of_lane =
                |object: &Object| object.needed_until().is_some_and(|(of, _)| of == lane);
            let added = added.iter().filter(|(object, _)| is_of_lane(object)).cloned();
            state.lane(lane).stored.replace_with(listed, added);
        }
        if !state.is_own {
            let lanes = notes.heartbeat.iter().flat_map(|heartbeat| &heartbeat.lanes);
            state.announced = lanes.map(|lane| lane.released).collect();
            origin.early_beat.notify_one();
        }
        state.parked_bytes = parked;
        state.is_own = true;
        state.surveys_answered = number;
        self.surveyed_at = Some(Instant::now());
        Ok(())
    }

    /// The spill may have deleted its own copy of an object's records, so a crash must not bring a
    /// cursor back to the records of a deleted object.
    async fn delete_released(&mut self, origin: &Origin) -> Result<(), StoreError> {
        let cursors =
            || Vec::from_iter(origin.log.status().lanes.iter().map(|lane| lane.passed.records));
        let released = |state: &mut InventoryState, cursors: &[u64]| {
            let limits =
                Vec::from_iter(state.announced.iter().zip(cursors).map(|(a, b)| *a.min(b)));
            let lanes = state.lanes().zip(limits);
            Vec::from_iter(lanes.flat_map(|((_, lane), limit)| lane.stored.before(limit).cloned()))
        };
        let saved = cursors();
        if released(&mut lock(&origin.inventory.state), &saved).is_empty() {
            return Ok(());
        }
        let log = Arc::clone(&origin.log);
        if store::on_disk(move || log.checkpoint()).await.is_err() {
            // The log has reported that.
            return Ok(());
        }
        let objects = {
            let mut state = lock(&origin.inventory.state);
            // Under the lock, so that the spill cannot count on an object after a rewind to it.
            let least = Vec::from_iter(saved.into_iter().zip(cursors()).map(|(a, b)| a.min(b)));
            let objects = released(&mut state, &least);
            for object in &objects {
                let lane = object.needed_until().map_or(0, |(lane, _)| lane);
                state.lane(lane).stored.remove(object.clone());
            }
            objects
        };
        kill_point("replica-deleting");
        let deleted = origin.folder.delete(&objects).await;
        if deleted.is_err() {
            self.surveyed_at = None;
        }
        deleted
    }
}
