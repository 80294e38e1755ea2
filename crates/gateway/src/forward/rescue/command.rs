//! What `pmgate rescue` does, with no log and no state directory.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::Rescuer;
use super::log_rescue::LogRescue;
use super::round::Ending;
use super::survey::Survey;
use crate::blob_store::StoreError;
use crate::forward::budget::Budget;
use crate::forward::client::Brokers;
use crate::forward::dispatch::Pacer;
use crate::replica::store::{Bucket, Folder, block_on};
use crate::settings::{Settings, SettingsError};
use crate::util::lock;

const SURVEYS_AT_ONCE: usize = 16;

/// Lists and delivers the logs in a replica store. Its calls block, and need a thread outside any runtime.
pub struct Rescue {
    rescuer: Rescuer,
}

/// One log in the replica store.
#[derive(Debug, Serialize)]
pub struct ReplicaReport {
    /// The log's identity.
    pub log_id: String,
    /// The machine that it was on.
    pub host: Option<String>,
    /// Its last sign of life, in Unix milliseconds by the store's clock.
    pub last_seen: Option<u64>,
    /// The blobs that a rescue would deliver. Kafka may have some of them.
    pub backlog_records: u64,
    /// The size of their objects.
    pub backlog_bytes: u64,
    /// Blobs that Kafka refused for good.
    pub parked_records: u64,
    /// Who has claimed its rescue, and has not given that up.
    pub rescuer: Option<String>,
}

/// What a rescue has done.
#[derive(Debug, Serialize)]
pub struct RescueReport {
    /// Blobs that Kafka has taken from this rescue.
    pub delivered_records: u64,
    /// Their bytes.
    pub delivered_bytes: u64,
    /// Blobs whose objects were missing or damaged.
    pub lost_records: u64,
    /// Parked blobs that are still in the log's folder.
    pub parked_records: u64,
    /// False if it was stopped.
    pub is_finished: bool,
}

impl Rescue {
    /// It makes no request.
    ///
    /// # Errors
    /// If the settings name no replica store, or a store or Kafka's properties are wrong.
    pub fn new(settings: &Settings) -> Result<Self, SettingsError> {
        let stores = settings.open_stores()?;
        let bucket = stores.replica.map(Bucket::new);
        let bucket =
            bucket.ok_or_else(|| SettingsError("a rescue needs --replica-store".into()))?;
        // An empty listing would look like a store with nothing to rescue.
        if let Some(folder) = bucket.url().folder().filter(|folder| !folder.is_dir()) {
            let problem = format!(
                "--replica-store: there is no folder {}; check its mount",
                folder.display()
            );
            return Err(SettingsError(problem));
        }
        let forwarding = &settings.forwarding;
        Brokers::check(&forwarding.kafka, forwarding.progress_topic.is_some())
            .map_err(|problem| SettingsError(format!("-X: {problem}")))?;
        let pacer = Arc::new(Pacer::new(forwarding.rate));
        let budget = Arc::new(Budget::within(forwarding.memory_limit));
        Ok(Self {
            rescuer: Rescuer::new(bucket, settings, stores.blob, pacer, budget, Arc::default()),
        })
    }

    fn folder(&self, log: &str) -> Folder {
        Folder { bucket: self.rescuer.bucket.clone(), log: log.to_owned() }
    }

    fn failed(&self, error: StoreError) -> StoreError {
        StoreError(format!("cannot use {}: {error}", self.rescuer.bucket.url()))
    }

    fn survey_of(&self, log: &str) -> Result<Survey, StoreError> {
        let survey = block_on(Survey::of(&self.folder(log))).map_err(|error| self.failed(error))?;
        let Survey { objects, notes, .. } = &survey;
        if objects.is_empty() && notes.heartbeat.is_none() && notes.claim.is_none() {
            return Err(StoreError(format!("{} has no log {log}", self.rescuer.bucket.url())));
        }
        Ok(survey)
    }

    /// Every log in the store, the longest silent first.
    ///
    /// # Errors
    /// If the store cannot be read.
    pub fn list(&self) -> Result<Vec<ReplicaReport>, StoreError> {
        let bucket = &self.rescuer.bucket;
        let listing = async {
            let heartbeats = &bucket.heartbeats().await?;
            let mut logs = BTreeSet::from_iter(bucket.logs_with_blobs().await?);
            logs.extend(heartbeats.keys().cloned());
            let report = async |log_id: String| {
                let survey = Survey::of(&self.folder(&log_id)).await?;
                let seen =
                    heartbeats.get(&log_id).and_then(|it| it.time.duration_since(UNIX_EPOCH).ok());
                Ok(ReplicaReport {
                    last_seen: seen.map(|since| since.as_millis() as u64),
                    backlog_records: survey.backlog_records(),
                    backlog_bytes: survey.backlog_bytes(),
                    parked_records: survey.parked().count() as u64,
                    host: survey.notes.heartbeat.map(|heartbeat| heartbeat.host),
                    rescuer: survey.notes.claim.and_then(|(.., holder)| holder),
                    log_id,
                })
            };
            stream::iter(logs).map(report).buffered(SURVEYS_AT_ONCE).try_collect::<Vec<_>>().await
        };
        let mut logs = block_on(listing).map_err(|error| self.failed(error))?;
        logs.sort_by_key(|log| log.last_seen);
        Ok(logs)
    }

    /// Delivers a log's backlog, for as long as that takes or until `stop`. Its parked blobs go to the
    /// log `adopter`, whose gateway adopts them.
    ///
    /// # Errors
    /// If the store has no such log, or cannot be used.
    pub fn deliver(
        &self,
        log: &str,
        adopter: Option<&str>,
        stop: &CancellationToken,
    ) -> Result<RescueReport, StoreError> {
        adopter.map(|adopter| self.survey_of(adopter)).transpose()?;
        if self.survey_of(log)?.has_staged_backlog() && self.rescuer.blob_store.is_none() {
            return Err(StoreError(format!(
                "the log {log} has large blobs, which need --blob-store"
            )));
        }
        let mut log_rescue = LogRescue::new(&self.rescuer, self.folder(log), stop);
        log_rescue.adopter = adopter.filter(|&adopter| adopter != log);
        let ending = log_rescue.run().map_err(|error| self.failed(error))?;
        let status = std::mem::take(&mut *lock(&self.rescuer.status));
        Ok(RescueReport {
            delivered_records: status.delivered.records,
            delivered_bytes: status.delivered.bytes,
            lost_records: status.lost,
            parked_records: if let Ending::Done(parked) = ending { parked as u64 } else { 0 },
            is_finished: matches!(ending, Ending::Done(_)),
        })
    }

    /// For a log's id on a command line.
    ///
    /// # Errors
    /// If it has another form.
    pub fn parse_log_id(text: &str) -> Result<String, &'static str> {
        let id = text.trim().to_lowercase();
        Bucket::is_log_id(&id)
            .then_some(id)
            .ok_or("a log's id has 32 hexadecimal digits, as `pmgate rescue` lists them")
    }
}
