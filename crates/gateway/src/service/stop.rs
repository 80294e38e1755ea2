//! Drains and stops a gateway, in an order that loses nothing.

use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use pmlog::Status;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::ports::Port;
use super::{Gateway, recovery};
use crate::parts::Parts;
use crate::staging;
use crate::util::text::counted;

/// The steps of stopping after the grace. Together they leave room for a checkpoint within six seconds.
const ANSWER_THE_CUT: Duration = Duration::from_millis(700);
const KEEP_FORWARDING: Duration = Duration::from_secs(3);
const COLLECT_REPORTS: Duration = Duration::from_secs(1);
/// After a drain, for those who wait to hear of its end.
const LAST_ANSWERS: Duration = Duration::from_millis(300);

impl Gateway {
    /// Ends when an operator has ordered a drain, and nothing is left to deliver, unless the order is to stay.
    pub async fn drained(&self) {
        let Parts { log, ingest, drain, .. } = &*self.parts;
        // In the order in which a blob passes through, so that none is missed between two checks.
        let is_empty = || ingest.inflight_bytes() == 0 && holds_nothing(&log.status());
        drain.ordered.cancelled().await;
        tracing::info!("draining, as ordered");
        self.parts.forwarder.stop_rescues();
        // The ports stay open meanwhile, to send vehicles elsewhere with a 503.
        wait_until(is_empty).await;
        self.close_to_vehicles().await;
        for attempt in 0.. {
            wait_until(is_empty).await;
            if recovery::end_drain(&self.parts, is_empty, attempt).await {
                break;
            }
        }
        if drain.stays.load(Ordering::Relaxed) {
            tracing::info!("drained, and staying up as ordered");
        }
        wait_until(|| !drain.stays.load(Ordering::Relaxed)).await;
        sleep(LAST_ANSWERS).await;
    }

    /// Finishes the requests under way, forwards for a few seconds and saves the cursors. A lane
    /// that hangs on its broker is left behind, so the caller should exit.
    pub async fn stop(self) -> Result<(), pmlog::MediaFailure> {
        let Parts { log, forwarder, replica, .. } = &*self.parts;
        forwarder.stop_rescues();
        replica.begin_shutdown();
        if timeout(self.shutdown_grace(), self.close_to_vehicles()).await.is_err() {
            self.parts.ingest.cut();
            let _ = timeout(ANSWER_THE_CUT, self.close_to_vehicles()).await;
        }
        let last_moment = Instant::now() + KEEP_FORWARDING + COLLECT_REPORTS;
        let _ = timeout(KEEP_FORWARDING, wait_until(|| log.status().backlog().records == 0)).await;
        forwarder.stop();
        let _ = timeout(COLLECT_REPORTS, wait_until(|| forwarder.has_stopped())).await;
        let _ = timeout_at(last_moment, replica.finish()).await;
        log.wait_for_index();
        let saved = log.checkpoint();
        let backlog = log.status().backlog().records;
        staging::sweep(&self.parts.ingest.staging, log);
        self.parts.trace.access_log.flush();
        self.admin_port.listener.stop();
        match saved {
            // A failure would have the gateway started again, and it is to stay retired.
            Err(error) if self.parts.drain.done.is_cancelled() => {
                tracing::error!(
                    "{error}. All is delivered, but a start on this log may repeat some"
                );
            }
            saved => saved?,
        }
        if replica.is_behind() {
            tracing::warn!("the replica store lacks some blobs, which are only on this machine");
        }
        tracing::info!("stopped, with a backlog of {}", counted(backlog, "blob"));
        Ok(())
    }

    /// Returns once the requests under way are answered.
    async fn close_to_vehicles(&self) {
        self.parts.ingest.stop();
        join_all([&self.http_port].into_iter().chain(&self.mqtt_port).map(Port::close)).await;
    }
}

/// Whether the log has no backlog and no blob on its way to being durable, as a blob can be after
/// its vehicle has hung up.
fn holds_nothing(log: &Status) -> bool {
    log.backlog().records == 0 && (log.unsynced == 0 || log.failure.is_some())
}

async fn wait_until(done: impl Fn() -> bool) {
    while !done() {
        sleep(Duration::from_millis(10)).await;
    }
}
