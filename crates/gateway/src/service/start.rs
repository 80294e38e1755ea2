//! Checks the settings' files, opens the log, and puts the parts together.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::error::StartError;
use super::ports::{AllBound, Sockets};
use super::{Gateway, recovery};
use crate::admin::{self, Admin, Report};
use crate::confirmations::Confirmations;
use crate::forward::{Dependencies, Forwarder};
use crate::identity::Gate;
use crate::ingest::{Ingest, Mqtt, Rules};
use crate::listener::{Listener, Slots};
use crate::parked::Parked;
use crate::parts::Parts;
use crate::reload;
use crate::replica::Replica;
use crate::replica::store::Bucket;
use crate::server::{self, Server};
use crate::settings::{ConnectionLimits, Settings, SettingsError};
use crate::storage::{self, PARKED_DIR};
use crate::trace::Trace;
use crate::util::text::counted;
use crate::{host, staging};

const OPERATORS: ConnectionLimits = ConnectionLimits {
    most: 128,
    read_timeout: admin::READ_TIMEOUT,
    idle_timeout: Duration::from_secs(120),
};

/// Reads the files that the settings name, which is all that can be checked without the log.
pub(crate) fn read_files(settings: &Settings) -> Result<Gate, SettingsError> {
    let storage = &settings.storage;
    if storage.state_dir.exists() && !storage.state_dir.is_dir() {
        let state_dir = storage.state_dir.display();
        return Err(SettingsError(format!("--state-dir {state_dir} is not a folder")));
    }
    if storage.log.is_dir() {
        let log = storage.log.display();
        return Err(SettingsError(format!("--log {log} is a folder; name a file or a DAX device")));
    }
    Forwarder::check(&settings.forwarding)?;
    if let Some(path) = settings.access_log.as_ref().filter(|path| path.is_dir()) {
        return Err(SettingsError(format!("--access-log {} is a folder", path.display())));
    }
    Gate::new(&settings.credentials)
}

impl Gateway {
    /// Whether the files that the settings name are valid. It opens no log and no socket.
    pub fn check(settings: &Settings) -> Result<(), SettingsError> {
        read_files(settings).and(settings.open_stores()).map(drop)
    }

    /// Recovers the log and starts to accept and to forward. Kafka need not be up.
    ///
    /// It blocks while it opens the log, and must be called within a tokio runtime of several threads.
    pub fn start(settings: Settings, sockets: Sockets) -> Result<Self, StartError> {
        let gate = read_files(&settings)?;
        let stores = settings.open_stores()?;
        let ports = AllBound::new(&settings, sockets);
        // A bad start changes nothing, unless it is the start that makes the access log's folder.
        let state_dir = &settings.storage.state_dir;
        let needs_state_dir =
            settings.access_log.as_ref().is_some_and(|it| it.starts_with(state_dir));
        let access_log =
            (!needs_state_dir).then(|| reload::open_access_log(&settings)).transpose()?;
        let Settings { storage, forwarding, credentials, .. } = &settings;
        let mut limits = settings.limits;
        let mut addresses = ports.iter().flat_map(AllBound::of_vehicles);
        addresses.try_for_each(|address| credentials.check_address(address))?;
        drop(addresses);
        // A busy port makes no new log. But if the port's owner has this log, its lock says more.
        let ports = if storage.log.exists() { ports } else { Ok(ports?) };
        let no_port = ports.as_ref().err().cloned();
        let has_replica = stores.replica.is_some();
        let log = Arc::new(storage::open_log(storage, &mut limits, has_replica, |log| {
            no_port.map_or(Ok(()), Err)?;
            storage::check_lanes(log, settings.routes.values()).map_err(StartError::Storage)
        })?);
        fail::fail_point!("log-opened");
        let ports = ports?;
        // A socket from systemd can be more exposed than the settings knew.
        let warning = ports.of_vehicles().find_map(|address| credentials.warning_at(address));
        if let Some(warning) = warning.filter(|it| !settings.warnings.contains(&it.to_string())) {
            tracing::warn!("{warning}");
        }

        let rules = Rules::new(&settings, limits, &log, None);
        let rules = Arc::new(rules.map_err(StartError::failed("add a lane"))?);
        let access_log = access_log.map_or_else(|| reload::open_access_log(&settings), Ok)?;
        let trace = Arc::<Trace>::default();
        trace
            .access_log
            .set_sink(access_log)
            .map_err(StartError::failed("start the access log"))?;
        let (staging, uploads) = staging::open(storage, limits.body_timeout, &log)
            .map_err(StartError::failed("open staging"))?;
        let for_replays = limits.has_store.then(|| Arc::clone(&staging));
        let parked = Parked::open(
            storage.state_dir.join(PARKED_DIR),
            storage.parked_size,
            for_replays,
            limits.max_inline,
        );
        let parked = Arc::new(parked.map_err(StartError::failed("open the parked blobs"))?);
        let confirmations = Arc::<Confirmations>::default();
        let delivery = forwarding.delivery();
        let bucket = stores.replica.map(Bucket::new);
        let replica = Arc::new(match bucket.clone() {
            Some(bucket) => Replica::start(bucket, &settings, &log, &parked, &confirmations),
            None => Replica::without_store(&log, &parked),
        });
        // No earlier: an append can wait for the spiller, which waits for the replica.
        parked.finish_replays(&log).map_err(StartError::failed("open the parked blobs"))?;
        let dependencies = Dependencies {
            parked: Arc::clone(&parked),
            staging: Arc::clone(&staging),
            store: stores.blob.clone(),
            has_replica,
            confirmations: Arc::clone(&confirmations),
            trace: Arc::clone(&trace),
        };
        let forwarder = Forwarder::start(&log, forwarding.clone(), storage, &limits, dependencies)
            .map_err(StartError::failed("start a lane"))?;
        if let Some(bucket) = bucket {
            forwarder
                .start_rescues(&settings, bucket, stores.blob, &replica)
                .map_err(StartError::failed("start the rescuer"))?;
        }
        let gate = Arc::new(gate);
        let ingest = Ingest::new(
            Arc::clone(&log),
            Arc::clone(&rules),
            Arc::clone(&gate),
            Arc::clone(&trace),
            (staging, uploads),
            confirmations,
            Arc::clone(&replica),
        );
        let ingest = Arc::new(ingest);
        let volatile = storage::volatile_folders(storage, limits.has_store);
        volatile.iter().for_each(|warning| tracing::warn!("{warning}"));
        let slots = Slots::new(settings.connections);
        let sessions = settings.connections.most.min(host::room_for_connections(limits.has_store));
        let for_vehicles =
            || Listener::new(Arc::clone(&slots), Some((Arc::clone(&gate), Arc::clone(&trace))));
        let parts = Parts {
            is_durable: log.media().durable && volatile.is_empty(),
            log,
            log_path: storage.log.clone(),
            spill_size: storage.spill_size,
            http_listener: for_vehicles(),
            mqtt_listener: ports.mqtt.is_some().then(for_vehicles),
            mqtt: Mqtt::new(Arc::clone(&ingest), settings.mqtt.clone(), sessions),
            slots,
            gate,
            ingest,
            forwarder,
            delivery,
            parked,
            replica,
            trace,
            drain: Default::default(),
            shutdown_grace: Default::default(),
            reloaded: Default::default(),
        };
        reload::apply(&parts, &settings, rules);
        Ok(Self::serve(Arc::new(parts), ports))
    }

    fn serve(parts: Arc<Parts>, ports: AllBound) -> Self {
        let admin = Admin::start(Arc::clone(&parts));
        tokio::spawn(recovery::run(Arc::downgrade(&parts)));
        tokio::spawn(Arc::clone(&parts.ingest).finish_uploads());
        let gate = Arc::clone(&parts.gate);
        let stopped = CancellationToken::new();
        let following = async move { gate.follow_the_issuer().await };
        tokio::spawn(stopped.clone().run_until_cancelled_owned(following));
        let Report { media, media_method, backlog_records, backlog_bytes, .. } = admin.report();
        tracing::info!(
            "the log {} is on {media} ({media_method}), with a backlog of {}, {backlog_bytes} bytes",
            parts.log_path.display(),
            counted(backlog_records, "blob"),
        );
        let mqtt = ports.mqtt.zip(parts.mqtt_listener.as_ref());
        let admin_server = Server::new(server::routed(admin::router(Arc::clone(&admin))));
        Self {
            http_port: ports.http.serve(&parts.http_listener, Server::new(parts.ingest.routes())),
            mqtt_port: mqtt.map(|(port, listener)| port.serve(listener, Arc::clone(&parts.mqtt))),
            admin_port: ports
                .admin
                .serve(&Listener::new(Slots::new(OPERATORS), None), admin_server),
            admin,
            parts,
            _stopped: stopped.drop_guard(),
        }
    }
}
