//! Looks at the lanes several times in `--replicate-after`, and wakes the task that has work.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::Origin;
use super::copier::Copier;
use super::inventory::{LaneInventory, Task};
use crate::replica::store;
use crate::util::lock;

const SHORTEST_TICK: Duration = Duration::from_millis(5);
const LONGEST_TICK: Duration = Duration::from_millis(100);

impl Origin {
    pub(super) async fn run_clock(self: &Arc<Self>) {
        let mut copiers = HashMap::new();
        let mut destinations = Vec::new();
        let mut since = Instant::now();
        loop {
            let now = Instant::now();
            let after = *lock(&self.after);
            let lanes = self.log.status().lanes;
            for (number, lane) in lanes.iter().enumerate() {
                let cursor = lane.passed.records;
                let mut state = lock(&self.inventory.state);
                let LaneInventory { stored, lag, fetcher, .. } = state.lane(number);
                let safe = stored.last_copied(cursor).map_or(cursor, |last| last.ordinals().end);
                lag.sample(cursor + lane.backlog.records, safe, since, now, after);
                fetcher.forget_before(cursor);
                let is_behind = cursor < lag.overdue;
                drop(state);

                let signal = self.signal(lane.lane);
                signal.is_behind.store(is_behind, Ordering::SeqCst);
                if is_behind {
                    signal.changed.notify_one();
                    copiers.entry(number).or_insert_with(|| {
                        store::spawn(Copier::new(self, number, lane.lane).run())
                    });
                } else if copiers.contains_key(&number) {
                    self.inventory.set_trouble(Task::Copier(number), None);
                }
            }
            if !lanes.iter().map(|lane| &lane.note).eq(&destinations) {
                destinations = lanes.into_iter().map(|lane| lane.note).collect();
                self.early_beat.notify_one();
            }
            if self.parked.copies.has_uncopied() {
                self.inventory.wake_reconciler.notify_one();
            }
            since = now;
            sleep((after / 10).clamp(SHORTEST_TICK, LONGEST_TICK)).await;
        }
    }
}
