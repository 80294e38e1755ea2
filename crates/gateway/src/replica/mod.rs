//! A second copy of what Kafka has not confirmed in time, in an object store that gateways share.
//!
//! There is no replication protocol here. Kafka and the store are both replicated, and a blob is
//! safe from the loss of this machine once either has it. [`store`] has the objects and the requests,
//! and [`origin`] keeps this gateway's own. `forward::rescue` delivers those of another.

mod origin;
pub(crate) mod store;

use std::sync::Arc;
use std::time::Duration;

use pmlog::{Lane, LaneStatus, Log, Status, Tally};
use tokio::time::sleep;
use tokio_util::sync::DropGuard;

use crate::blob_store::StoreUrl;
use crate::confirmations::Confirmations;
use crate::envelope::position_in;
use crate::parked::Parked;
use crate::settings::Settings;
use crate::staging::{Staging, backlog_bytes};
use crate::util::{background, unix_millis};
use origin::Origin;
pub(crate) use origin::Usage;
use store::Bucket;

/// A repeated request looks for the second copy of its first blob less and less often, since a whole
/// fleet may be repeating.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub(crate) struct Replica {
    log: Arc<Log>,
    parked: Arc<Parked>,
    /// `None` without a store. Then only Kafka gives a second copy.
    origin: Option<(Arc<Origin>, DropGuard)>,
}

/// What would be lost with this machine now.
#[derive(Default)]
pub(crate) struct Exposure {
    pub bytes: u64,
    /// That of the oldest of them.
    pub age: Duration,
}

impl Replica {
    pub(crate) fn without_store(log: &Arc<Log>, parked: &Arc<Parked>) -> Self {
        Self { log: Arc::clone(log), parked: Arc::clone(parked), origin: None }
    }

    /// Before any lane reads, since a spilled blob may be only in the store. It makes no request.
    pub(crate) fn start(
        bucket: Bucket,
        settings: &Settings,
        log: &Arc<Log>,
        parked: &Arc<Parked>,
        confirmations: &Arc<Confirmations>,
    ) -> Self {
        let origin = Origin::new(bucket, settings, log, parked, confirmations);
        let running = origin.start();
        Self { origin: Some((origin, running)), ..Self::without_store(log, parked) }
    }

    fn origin(&self) -> Option<&Arc<Origin>> {
        self.origin.as_ref().map(|(origin, _)| origin)
    }

    pub(crate) fn url(&self) -> Option<&StoreUrl> {
        Some(self.origin()?.folder.bucket.url())
    }

    pub(crate) fn usage(&self) -> Usage {
        self.origin().map(|origin| origin.inventory.usage()).unwrap_or_default()
    }

    /// A request waits for the durable record at `position`. If Kafka is behind, the record is
    /// copied at once.
    pub(crate) fn want(&self, lane: Lane, position: u64) {
        if let Some(origin) = self.origin() {
            origin.signal(lane).want(position);
        }
    }

    /// Returns once the durable blob `id` is in Kafka or the store.
    pub(crate) async fn second_copy_of(&self, id: &str) {
        let position = position_in(id).unwrap_or(u64::MAX);
        // Its request may have named another lane, before a reload.
        let mut own_lane = None;
        let mut pause = FIRST_PAUSE;
        for round in 0.. {
            let status = self.log.status();
            let lanes = status.lanes.iter().enumerate();
            let exposed = lanes.filter(|(number, lane)| {
                own_lane.is_none_or(|own| own == lane.lane) && self.exposes(*number, lane, position)
            });
            let exposed = Vec::from_iter(exposed.map(|(_, lane)| lane.lane));
            // After the cursors, since a blob is parked before its cursor passes it.
            if exposed.is_empty() && !self.parked.copies.is_uncopied(id) {
                return;
            }
            exposed.iter().for_each(|&lane| self.want(lane, position));
            if round == 0 && status.lanes.len() > 1 {
                own_lane = self.lane_at(position, &status).await;
            } else {
                sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 3 / 2);
            }
        }
    }

    /// Whether the lane may have a record at `position` that has no second copy.
    fn exposes(&self, number: usize, lane: &LaneStatus, position: u64) -> bool {
        let copied = self.origin().and_then(|origin| origin.inventory.copied(number, lane));
        let has_all = |end| end >= lane.passed.records + lane.backlog.records;
        lane.cursor.get() <= position
            && !copied.is_some_and(|it| {
                it.last.until().get() > position || has_all(it.last.ordinals().end)
            })
    }

    /// The lane of the record at `position`, while the ring has that.
    async fn lane_at(&self, position: u64, status: &Status) -> Option<Lane> {
        let log = Arc::clone(&self.log);
        let start = pmlog::Position::default() + position.min(status.end.get());
        let past = background::run(move || log.history().in_ring().starting_at(start).read());
        past.await.ok()?.filter(|past| past.id().position() == start).map(|past| past.lane())
    }

    /// `age_of` gives the age of a lane's whole backlog.
    pub(crate) fn exposure(
        &self,
        status: &Status,
        staging: &Staging,
        age_of: impl Fn(&LaneStatus) -> Duration,
    ) -> Exposure {
        let mut exposure = self.parked.copies.exposure().map_or_else(Exposure::default, |files| {
            let age = Duration::from_millis(unix_millis().saturating_sub(files.time));
            Exposure { bytes: files.bytes, age }
        });
        for (number, lane) in status.lanes.iter().enumerate() {
            let copied = self.origin().and_then(|origin| origin.inventory.copied(number, lane));
            let appended = lane.passed + lane.backlog;
            let (safe, until, age) = match copied {
                Some(copied) => {
                    let records = copied.last.ordinals().end;
                    // No more can lie between there and the log's end.
                    let most = status.end.get().saturating_sub(copied.last.until().get());
                    let bytes = copied.bytes.max(appended.bytes.saturating_sub(most));
                    (Tally { records, bytes }, copied.last.until(), copied.age_of_next)
                }
                None => (lane.passed, lane.cursor, age_of(lane)),
            };
            if safe.records < appended.records {
                exposure.bytes +=
                    backlog_bytes(appended.since(safe), staging.waiting(number, until.get()));
                exposure.age = exposure.age.max(age);
            }
        }
        exposure
    }

    /// The gateway is stopping, so what Kafka does not take at once is copied.
    pub(crate) fn begin_shutdown(&self) {
        if let Some(origin) = self.origin() {
            origin.begin_shutdown();
        }
    }

    /// Returns once the store has the backlog, has heard what is delivered, and is rid of that.
    pub(crate) async fn finish(&self) {
        if let Some(origin) = self.origin() {
            let _ = store::spawn(Arc::clone(origin).finish()).await;
        }
    }

    /// Whether the store lacks some of the backlog, or a parked blob. False without a store.
    pub(crate) fn is_behind(&self) -> bool {
        self.origin()
            .is_some_and(|it| it.has_uncopied_backlog() || self.parked.copies.has_uncopied())
    }

    /// Parked blobs have been put into this log's folder, for it to adopt.
    pub(crate) fn look_again(&self) {
        if let Some(origin) = self.origin() {
            origin.inventory.ask_for_survey();
        }
    }
}
