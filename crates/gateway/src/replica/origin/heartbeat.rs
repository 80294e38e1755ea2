//! Tells rescuers that the gateway lives, where its lanes lead, and what they need not deliver.

use std::time::Duration;

use tokio::time::timeout;

use super::Origin;
use super::inventory::Task;
use crate::blob_store::StoreError;
use crate::replica::store::{HEARTBEAT_INTERVAL, Heartbeat, LaneNote};
use crate::util::lock;

const RETRY: Duration = Duration::from_secs(1);

impl Origin {
    pub(super) async fn run_heartbeat(&self) {
        loop {
            let url = self.folder.bucket.url();
            let trouble =
                self.beat().await.err().map(|error| format!("cannot write to {url}: {error}"));
            let pause = if trouble.is_some() { RETRY } else { HEARTBEAT_INTERVAL };
            self.inventory.set_trouble(Task::Heartbeat, trouble);
            let _ = timeout(pause, self.early_beat.notified()).await;
        }
    }

    pub(super) async fn beat(&self) -> Result<(), StoreError> {
        let _turn = self.beating.lock().await;
        let Some(heartbeat) = self.next_heartbeat() else { return Ok(()) };
        self.folder.put_heartbeat(&heartbeat).await?;
        lock(&self.inventory.state).announced =
            heartbeat.lanes.iter().map(|lane| lane.released).collect();
        Ok(())
    }

    /// `None` until a survey has shown that the folder is this log's.
    fn next_heartbeat(&self) -> Option<Heartbeat> {
        let lanes = self.log.status().lanes;
        // A cursor may have passed a parked blob whose only second copy is still in a segment.
        let are_cursors_safe = !self.parked.copies.has_uncopied();
        let end = self.log.bookmark_end().to_string();
        let mut state = lock(&self.inventory.state);
        if !state.is_own {
            return None;
        }
        let lanes = lanes.into_iter().enumerate().map(|(number, lane)| {
            let before = state.announced.get(number).copied().unwrap_or(0);
            LaneNote {
                // A rewind moves a cursor back, and Kafka has had those records all the same.
                released: if are_cursors_safe { lane.passed.records.max(before) } else { before },
                copied: state.lane(number).stored.segments.end(),
                redirected_to: Some(lane.note).filter(|topic| !topic.is_empty()),
                topic: lane.name,
            }
        });
        let lanes = lanes.collect();
        Some(Heartbeat {
            beat: fastrand::u64(..1 << 53),
            host: self.host.clone(),
            end,
            progress_topic: self.progress_topic.clone(),
            lanes,
        })
    }
}
