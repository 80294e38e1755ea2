//! Puts the parts together, and takes them apart in an order that loses nothing.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use pmlog::{LaneStatus, Options, Status};
use tokio::net::TcpListener;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::admin::{self, Admin, Report};
use crate::confirmations::Confirmations;
use crate::error::StartError;
use crate::forward::Forwarder;
use crate::identity::Gate;
use crate::ingest::Ingest;
use crate::parked::Parked;
use crate::server::{self, Routes, Server};
use crate::settings::{ConnectionLimits, Settings, SettingsError};
use crate::storage::{self, PARKED_DIR};
use crate::{host, lock, recovery};

/// The steps of stopping. Together they leave room for a checkpoint within ten seconds.
const FINISH_REQUESTS: Duration = Duration::from_secs(4);
const KEEP_FORWARDING: Duration = Duration::from_secs(3);
const COLLECT_REPORTS: Duration = Duration::from_secs(1);
/// After a drain, for those who wait to hear of its end.
const LAST_ANSWERS: Duration = Duration::from_millis(300);

const OPERATORS: ConnectionLimits = ConnectionLimits {
    most: 128,
    read_timeout: admin::READ_TIMEOUT,
    idle_timeout: Duration::from_secs(120),
};

/// Sockets that were bound for the gateway, in place of its settings' addresses.
#[derive(Default)]
pub struct Sockets {
    /// For `--listen`.
    pub vehicles: Option<std::net::TcpListener>,
    /// For `--admin-listen`.
    pub admin: Option<std::net::TcpListener>,
}

/// A running gateway.
pub struct Gateway {
    parts: Arc<Admin>,
    vehicles: Port,
    admin: Port,
}

struct Port {
    address: SocketAddr,
    server: Arc<Server>,
    closed: CancellationToken,
}

impl Port {
    fn bind(
        given: Option<std::net::TcpListener>,
        address: SocketAddr,
    ) -> Result<(TcpListener, SocketAddr), StartError> {
        let listener = match given {
            Some(given) => given.set_nonblocking(true).and_then(|()| TcpListener::from_std(given)),
            None => server::bind(address),
        };
        let bound =
            listener.and_then(|listener| listener.local_addr().map(|address| (listener, address)));
        bound.map_err(StartError::failed(format!("listen on {address}")))
    }

    fn serve(
        (listener, address): (TcpListener, SocketAddr),
        server: Arc<Server>,
        routes: Routes,
    ) -> Self {
        let closed = CancellationToken::new();
        let (serving, on_end) =
            (Arc::clone(&server).serve(listener, routes), closed.clone().drop_guard());
        tokio::spawn(serving.map(|()| drop(on_end)));
        Self { address, server, closed }
    }

    /// Returns once the requests under way are answered.
    async fn close(&self) {
        self.server.stop();
        self.closed.cancelled().await;
    }
}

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
    Forwarder::check(&settings.forwarding)
        .map_err(|problem| SettingsError(format!("-X: {problem}")))?;
    Gate::new(settings.credentials.clone())
}

/// A log keeps the lane of every topic that it has ever had.
fn check_lanes<'a>(
    log: &'a Status,
    topics: impl Iterator<Item = &'a String>,
) -> Result<(), StartError> {
    let lanes = HashSet::<_>::from_iter(log.lanes.iter().map(|lane| &lane.name).chain(topics));
    if lanes.len() <= Options::MAX_LANES {
        return Ok(());
    }
    Err(StartError::Failed(format!(
        "the routes and the log's earlier topics need {} lanes, and a log has {}. Drain the \
         gateway, and start a new log with `pmgate log format`",
        lanes.len(),
        Options::MAX_LANES,
    )))
}

impl Gateway {
    /// Whether the files that the settings name are sound. It opens no log and no socket.
    pub fn check(settings: &Settings) -> Result<(), SettingsError> {
        read_files(settings).map(drop)
    }

    /// Recovers the log and starts to accept and to forward. Kafka need not be up.
    ///
    /// It blocks while it opens the log, and must be called within a tokio runtime of several threads.
    pub fn start(settings: Settings, sockets: Sockets) -> Result<Self, StartError> {
        let gate = read_files(&settings)?;
        let Settings { storage, mut limits, mut connections, forwarding, credentials, .. } =
            settings;
        let ports = Port::bind(sockets.vehicles, settings.listen)
            .and_then(|vehicles| Ok((vehicles, Port::bind(sockets.admin, settings.admin_listen)?)));
        ports.as_ref().map_or(Ok(()), |((_, address), _)| credentials.check_address(*address))?;
        // A busy port makes no new log. But if the port's owner has this log, its lock says more.
        let ports = if storage.log.exists() { ports } else { Ok(ports?) };
        let no_port = ports.as_ref().err().map(ToString::to_string);
        let log = Arc::new(storage::open_log(&storage, &mut limits, |log| {
            no_port.map_or(Ok(()), |problem| Err(StartError::Failed(problem)))?;
            check_lanes(log, settings.routes.values())
        })?);
        let (vehicles, admin) = ports?;
        if credentials.warning_at(settings.listen).is_none() {
            credentials.warning_at(vehicles.1).inspect(|warning| tracing::warn!("{warning}"));
        }

        let mut streams = HashMap::new();
        for (stream, topic) in settings.routes {
            let lane =
                log.lane(&topic).map_err(StartError::failed(format!("add a lane for {topic}")))?;
            streams.insert(stream, lane);
        }
        let routed: Vec<_> = streams.values().copied().collect();
        let parked = Parked::open(storage.state_dir.join(PARKED_DIR), storage.parked_size, &log);
        let parked = Arc::new(parked.map_err(StartError::failed("open the parked blobs"))?);
        let (confirmations, delivery) = (Arc::<Confirmations>::default(), forwarding.delivery());
        let forwarder =
            Forwarder::start(&log, &routed, forwarding, &storage, &parked, &confirmations)
                .map_err(StartError::failed("start a lane"))?;
        if connections.most > host::room_for_connections() {
            connections.most = host::room_for_connections();
            tracing::info!(
                "the limit on descriptors leaves room for {} connections",
                connections.most
            );
        }
        let gate = Arc::new(gate);
        let ingest =
            Ingest::new(Arc::clone(&log), streams, limits, Arc::clone(&gate), confirmations);
        let volatile = storage::volatile_folders(&storage);
        volatile.iter().for_each(|warning| tracing::warn!("{warning}"));
        let parts = Arc::new(Admin {
            is_durable: log.media().durable && volatile.is_empty(),
            log,
            log_path: storage.log.clone(),
            spill_size: storage.spill_size,
            vehicles: Server::new(connections, Some(Arc::clone(&gate))),
            gate,
            ingest: Arc::new(ingest),
            forwarder,
            delivery,
            parked,
            drain: Default::default(),
            trend: Default::default(),
        });
        tokio::spawn(follow_the_trend(Arc::downgrade(&parts)));
        tokio::spawn(recovery::run(Arc::downgrade(&parts)));

        let Report { media, media_method, backlog_records, backlog_bytes, .. } = parts.report();
        tracing::info!(
            "the log {} is on {media} ({media_method}), with a backlog of {backlog_records} blobs, {backlog_bytes} bytes",
            storage.log.display(),
        );
        Ok(Self {
            vehicles: Port::serve(vehicles, Arc::clone(&parts.vehicles), parts.ingest.routes()),
            admin: Port::serve(
                admin,
                Server::new(OPERATORS, None),
                server::routed(admin::router(Arc::clone(&parts))),
            ),
            parts,
        })
    }

    /// Where vehicles connect.
    pub fn url(&self) -> String {
        let scheme = if self.parts.gate.tls().is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.vehicles.address)
    }

    /// Where the admin routes are.
    pub fn admin_url(&self) -> String {
        format!("http://{}", self.admin.address)
    }

    /// What `GET /v1/status` would answer.
    pub fn report(&self) -> Report {
        self.parts.report()
    }

    /// Pauses or resumes every lane.
    pub fn set_paused(&self, paused: bool) {
        self.parts.forwarder.controls().into_iter().for_each(|lane| lane.set_paused(paused));
    }

    /// Reads certificates, keys and tokens again, and logs how that went.
    pub async fn reload(&self) {
        let gate = Arc::clone(&self.parts.gate);
        // The caller goes on feeding the watchdog and hearing signals while the files are read.
        let _ = spawn_blocking(move || match gate.reload() {
            Ok(()) => tracing::info!("reloaded certificates, keys and tokens"),
            Err(problem) => {
                tracing::error!("cannot reload, and keeping what was in force: {problem}")
            }
        })
        .await;
    }

    /// What hangs, if the log or a lane does. Waiting for Kafka is not that.
    pub fn hung_part(&self) -> Option<String> {
        let status = self.parts.log.status();
        let hangs = |lane: &&LaneStatus| {
            self.parts.forwarder.control(lane.lane).is_some_and(|it| it.hangs())
        };
        let lane = status.lanes.iter().find(hangs).map(|lane| format!("the lane {}", lane.name));
        storage::hangs(&status).then(|| "a write to the log or the spill".to_owned()).or(lane)
    }

    /// Ends when an operator has ordered a drain, and nothing is left to deliver.
    pub async fn drained(&self) {
        let Admin { log, ingest, drain, .. } = &*self.parts;
        // In the order in which a blob passes through, so that none slips between two looks.
        let is_empty = || ingest.inflight_bytes() == 0 && holds_nothing(&log.status());
        drain.ordered.cancelled().await;
        tracing::info!("draining, as ordered");
        // The port stays open meanwhile, to send vehicles elsewhere with a 503.
        wait_until(is_empty).await;
        ingest.stop();
        self.vehicles.close().await;
        for attempt in 0.. {
            wait_until(is_empty).await;
            if recovery::end_drain(&self.parts, is_empty, attempt).await {
                break;
            }
        }
        sleep(LAST_ANSWERS).await;
    }

    /// Finishes the requests under way, forwards for a few seconds and saves the cursors. A lane
    /// that hangs on its broker is left behind, so the caller should exit.
    pub async fn stop(self) -> Result<(), pmlog::MediaFailure> {
        let Admin { log, ingest, forwarder, .. } = &*self.parts;
        ingest.stop();
        let _ = timeout(FINISH_REQUESTS, self.vehicles.close()).await;
        let _ = timeout(KEEP_FORWARDING, wait_until(|| log.status().backlog().records == 0)).await;
        forwarder.stop();
        let _ = timeout(COLLECT_REPORTS, wait_until(|| forwarder.has_stopped())).await;
        log.wait_for_index();
        let (saved, backlog) = (log.checkpoint(), log.status().backlog().records);
        self.admin.server.stop();
        match saved {
            // A failure would have the gateway started again, and it is to stay retired.
            Err(error) if self.parts.drain.done.is_cancelled() => {
                tracing::error!(
                    "{error}. All is delivered, but a start on this log may repeat some"
                );
            }
            saved => saved?,
        }
        tracing::info!("stopped, with a backlog of {backlog} blobs");
        Ok(())
    }
}

async fn follow_the_trend(parts: Weak<Admin>) {
    while let Some(report) = parts.upgrade().map(|parts| parts.report()) {
        parts.upgrade().inspect(|parts| lock(&parts.trend).record(&report));
        sleep(Duration::from_secs(1)).await;
    }
}

/// Nor is a blob on its way to being durable, as one can be whose vehicle has hung up.
fn holds_nothing(log: &Status) -> bool {
    log.backlog().records == 0 && (log.unsynced == 0 || log.failure.is_some())
}

async fn wait_until(done: impl Fn() -> bool) {
    while !done() {
        sleep(Duration::from_millis(10)).await;
    }
}
