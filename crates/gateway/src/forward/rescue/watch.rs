//! `--rescue-after`: finds the logs that have blobs in the store and have fallen silent.
//!
//! A log is silent for as long as this gateway has itself seen its heartbeat stay the same. So neither a
//! wrong clock nor an outage of the store makes the others look dead.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::Rescuer;
use super::log_rescue::LogRescue;
use super::round::Ending;
use crate::blob_store::StoreError;
use crate::replica::store::{Folder, HEARTBEAT_INTERVAL, Stamp, block_on};
use crate::util::lock;

pub(in crate::forward) struct Watch<'a> {
    pub rescuer: &'a Rescuer,
    /// This gateway's, which adopts the parked blobs of those that it rescues.
    pub own_log: &'a str,
    pub after: Duration,
    pub stop: &'a CancellationToken,
}

/// For each log with blobs, its heartbeat and since when that is so.
type Silences = HashMap<String, (Option<Stamp>, Instant)>;

impl Watch<'_> {
    /// Runs one rescue at a time, while `reaches_kafka`, until it is stopped. It blocks.
    pub(in crate::forward) fn run(
        &self,
        reaches_kafka: impl Fn() -> bool,
        after_rescue: impl Fn(),
    ) {
        let mut silences = Silences::new();
        let mut has_failed = false;
        while let Some(observed) =
            block_on(self.stop.run_until_cancelled(self.observe(&mut silences)))
        {
            if let Err(error) = &observed {
                silences.clear();
                self.set_trouble(Some(format!(
                    "cannot list {}: {error}",
                    self.rescuer.bucket.url()
                )));
            } else if has_failed || silences.is_empty() {
                self.set_trouble(None);
            }
            has_failed = observed.is_err();
            let silent = silences.iter().filter(|(_, (_, since))| since.elapsed() >= self.after);
            // At random, so that the gateways share the logs of a lost zone.
            let chosen = fastrand::choice(Vec::from_iter(silent.map(|(log, _)| log.clone())));
            match chosen.filter(|_| reaches_kafka()) {
                Some(log) => {
                    silences.remove(&log);
                    self.rescue(log, &after_rescue);
                }
                None => {
                    _ = block_on(
                        self.stop.run_until_cancelled(async { sleep(HEARTBEAT_INTERVAL).await }),
                    )
                }
            }
        }
    }

    async fn observe(&self, silences: &mut Silences) -> Result<(), StoreError> {
        let mut logs = self.rescuer.bucket.logs_with_blobs().await?;
        logs.retain(|log| log != self.own_log);
        let mut heartbeats = match logs.is_empty() {
            true => Default::default(),
            false => self.rescuer.bucket.heartbeats().await?,
        };
        let mut before = std::mem::take(silences);
        for log in logs {
            let stamp = heartbeats.remove(&log);
            let unchanged = before.remove(&log).filter(|(seen, _)| *seen == stamp);
            silences.insert(log, unchanged.unwrap_or((stamp, Instant::now())));
        }
        Ok(())
    }

    fn rescue(&self, log: String, after_rescue: impl Fn()) {
        let folder = Folder { bucket: self.rescuer.bucket.clone(), log: log.clone() };
        let mut log_rescue = LogRescue::new(self.rescuer, folder, self.stop);
        log_rescue.is_unattended = true;
        log_rescue.adopter = Some(self.own_log);
        let ending = log_rescue.run();
        if !log_rescue.has_claimed() && ending.is_ok() {
            return;
        }
        after_rescue();
        match ending {
            Ok(Ending::Done(_)) => tracing::info!("rescued the log {log}"),
            Ok(Ending::Taken) => {
                tracing::info!("another gateway has taken over the rescue of {log}")
            }
            Ok(Ending::OriginLives) => {
                tracing::info!("the log {log} is alive again, so its rescue ends")
            }
            Ok(Ending::Stalled) => {
                tracing::warn!("the rescue of {log} has stalled, and will be tried again")
            }
            Ok(Ending::Stopped) => {}
            Err(error) => {
                let trouble = format!("cannot rescue the log {log}: {error}");
                tracing::warn!("{trouble}");
                self.set_trouble(Some(trouble));
            }
        }
    }

    fn set_trouble(&self, trouble: Option<String>) {
        lock(&self.rescuer.status).trouble = trouble;
    }
}
