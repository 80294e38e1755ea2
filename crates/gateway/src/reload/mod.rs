//! Reads the settings again, and gives each part of a running gateway its new ones.
//!
//! All that can fail comes first, and changes nothing that a vehicle could notice. So the old settings
//! stay in force whole, or the new ones replace them whole.

mod watch;

use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use pmlog::{AppendError, LaneError};
use thiserror::Error;

use crate::forward::Forwarder;
use crate::identity::{CredentialsError, Successor};
use crate::ingest::Rules;
use crate::parts::{Parts, Reloaded};
use crate::settings::{Inputs, Revision, Settings, SettingsError};
use crate::storage::StorageError;
use crate::trace::Sink;
use crate::util::{lock, unix_millis};
use crate::{envelope, host, storage};
use watch::{Stamp, Watch, stamp_of};

/// Reloads a gateway's settings. Its calls block on the files.
pub struct Reloader {
    inputs: Inputs,
    in_force: Settings,
    watch: Watch,
    /// The files that the settings in force name.
    files: Vec<PathBuf>,
    /// Those of Kafka's properties, as the clients have read them.
    kafka_files: Vec<Stamp>,
}

/// What a reloader works on.
#[derive(Clone)]
pub struct Running {
    pub(crate) parts: Arc<Parts>,
    /// Where vehicles connect.
    pub(crate) addresses: Vec<SocketAddr>,
}

/// Settings that have passed every check.
struct Prepared {
    revision: Revision,
    rules: Rules,
    /// If the settings of the credentials have changed.
    credentials: Option<Successor>,
    /// If the access log's path has.
    access_log: Option<Option<Sink>>,
}

/// Why new settings, or one of the files that they name, are not in force.
#[derive(Debug, Error)]
enum ReloadError {
    #[error(transparent)]
    Settings(#[from] SettingsError),
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error(transparent)]
    Credentials(#[from] CredentialsError),
    #[error("{flag}: {cause}")]
    RecordSize { flag: &'static str, cause: AppendError },
    #[error("cannot add a lane: {0}")]
    AddLane(LaneError),
    #[error("cannot start a lane: {0}")]
    StartLane(io::Error),
    #[error(transparent)]
    StartAccessLog(io::Error),
}

pub(crate) fn open_access_log(settings: &Settings) -> Result<Option<Sink>, SettingsError> {
    let open = |path: &PathBuf| {
        let path_and = |error| format!("--access-log {}: cannot open it: {error}", path.display());
        Sink::open(path).map_err(|error| SettingsError(path_and(error)))
    };
    settings.access_log.as_ref().map(open).transpose()
}

/// Gives the parts what a start and a reload both give them.
pub(crate) fn apply(parts: &Parts, settings: &Settings, rules: Arc<Rules>) {
    parts.forwarder.set_routes(&rules.lanes(), rules.reserve);
    parts.parked.set_limits(rules.limits.max_inline, rules.reserve);
    parts.ingest.set_rules(rules);
    parts.mqtt.settings.store(settings.mqtt.clone().into());
    let mut connections = settings.connections;
    connections.most = connections.most.min(host::room_for_connections(settings.limits.has_store));
    if connections.most < settings.connections.most && connections != parts.slots.limits() {
        tracing::info!("the limit on descriptors leaves room for {} connections", connections.most);
    }
    parts.slots.set_limits(connections);
    *lock(&parts.shutdown_grace) = settings.shutdown_grace;
}

impl Reloader {
    /// Before the gateway starts with `settings`, so that no change to their files is missed.
    pub fn new(inputs: Inputs, settings: &Settings) -> Self {
        let files = inputs.files();
        let mut watch = Watch::default();
        watch.set_files(files.clone());
        let kafka_files = settings.kafka().files().map(stamp_of).collect();
        Self { inputs, in_force: settings.clone(), watch, files, kafka_files }
    }

    /// Whether a file has changed and then stayed the same. It is to be asked once a second.
    pub fn is_due(&mut self) -> bool {
        self.watch.is_due()
    }

    /// Logs how it went, and shows that in the status. `is_in_force` sees the settings before either.
    pub fn reload(&mut self, running: &Running, is_in_force: impl FnOnce(&Settings)) {
        let parts = &*running.parts;
        self.watch.note_reading();
        let mut named = Vec::new();
        let revision = self.inputs.read_again(&self.in_force, &mut named);
        // Those of settings that are refused too, since the fix may be to make such a file.
        self.watch.set_files(self.files.iter().chain(&named).cloned());
        let prepared = revision.map_err(ReloadError::from).and_then(|it| self.prepare(running, it));

        let before = self.in_force.clone();
        let mut restart_needed = lock(&parts.reloaded).restart_needed.clone();
        let mut problems = Vec::new();
        let (credentials, access_log) = match prepared {
            Ok(Prepared { revision, rules, credentials, access_log }) => {
                self.in_force = revision.settings;
                self.files = named;
                restart_needed = revision.restart_needed;
                self.put_in_force(parts, &before, rules);
                (credentials, access_log)
            }
            Err(problem) => {
                problems.push(problem);
                (None, None)
            }
        };
        is_in_force(&self.in_force);
        match credentials {
            Some(successor) => parts.gate.install(successor),
            None => problems.extend(
                parts.gate.reload(&self.in_force.credentials).err().map(ReloadError::Credentials),
            ),
        }
        let sink = access_log
            .map_or_else(|| open_access_log(&self.in_force).map_err(ReloadError::from), Ok);
        let set = |sink| parts.trace.access_log.set_sink(sink).map_err(ReloadError::StartAccessLog);
        problems.extend(sink.and_then(set).err());

        let problems = Vec::from_iter(problems.iter().map(ToString::to_string));
        let error = (!problems.is_empty()).then(|| problems.join("; "));
        *lock(&parts.reloaded) = Reloaded {
            time: Some(unix_millis()),
            error: error.clone(),
            restart_needed: restart_needed.clone(),
        };
        self.tell(&before, &restart_needed, error);
    }

    fn prepare(&self, running: &Running, mut revision: Revision) -> Result<Prepared, ReloadError> {
        let Parts { log, gate, ingest, forwarder, .. } = &*running.parts;
        let settings = &mut revision.settings;
        let status = log.status();
        let check = |&address| settings.credentials.check_address(address);
        running.addresses.iter().try_for_each(check)?;
        Forwarder::check(&settings.forwarding)?;
        storage::check_lanes(&status, settings.routes.values())?;
        let mut limits = settings.limits;
        storage::fit_limits(&settings.storage, &status, &mut limits)?;
        let has_other_credentials = settings.credentials != self.in_force.credentials;
        let credentials = has_other_credentials.then(|| gate.read_successor(&settings.credentials));
        let credentials = credentials.transpose()?;
        let has_other_access_log = settings.access_log != self.in_force.access_log;
        let access_log = has_other_access_log.then(|| open_access_log(settings));
        let access_log = access_log.transpose()?;

        // Last, since a log keeps a lane for life.
        let raised = log.raise_max_record(limits.max_inline + envelope::MAX_LEN);
        raised.map_err(|cause| ReloadError::RecordSize { flag: limits.inline_flag(), cause })?;
        let rules = Rules::new(settings, limits, log, Some(&ingest.rules.load_full()));
        let rules = rules.map_err(ReloadError::AddLane)?;
        forwarder.start_new_lanes().map_err(ReloadError::StartLane)?;
        Ok(Prepared { revision, rules, credentials, access_log })
    }

    fn put_in_force(&mut self, parts: &Parts, before: &Settings, rules: Rules) {
        let settings = &self.in_force;
        let kafka_files = Vec::from_iter(settings.kafka().files().map(stamp_of));
        if settings.kafka() != before.kafka()
            || kafka_files != self.kafka_files
            || rules.limits.max_inline != parts.ingest.limits().max_inline
        {
            parts.forwarder.reconfigure(settings.kafka(), &rules.limits);
            self.kafka_files = kafka_files;
        }
        // Otherwise that of `pmgate lane rate` stands.
        if settings.forwarding.rate != before.forwarding.rate {
            parts.forwarder.pacer().set_rate(settings.forwarding.rate);
        }
        apply(parts, settings, rules.into());
    }

    fn tell(&self, before: &Settings, restart_needed: &[&str], error: Option<String>) {
        let warnings = self.in_force.warnings.iter().filter(|it| !before.warnings.contains(it));
        warnings.for_each(|warning| tracing::warn!("{warning}"));
        let changes = before.changes_to(&self.in_force);
        if !changes.is_empty() {
            tracing::info!("reloaded the settings; changed: {}", changes.join(", "));
        }
        if !restart_needed.is_empty() {
            tracing::warn!("the change of {} needs a restart", restart_needed.join(", "));
        }
        match error {
            None => tracing::info!("reloaded certificates, keys and tokens"),
            Some(error) if changes.is_empty() => {
                tracing::error!("cannot reload, and keeping what was in force: {error}")
            }
            Some(error) => {
                tracing::error!("cannot reload a file, and keeping its old content: {error}")
            }
        }
    }
}
