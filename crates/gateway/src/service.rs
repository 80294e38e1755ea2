//! Puts the parts together, and takes them apart in an order that loses nothing.

use std::collections::HashMap;
use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use thiserror::Error;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::CancellationToken;

use crate::admin::{self, Admin, Guard, Report};
use crate::confirmations::Confirmations;
use crate::forward::Forwarder;
use crate::ingest::{self, Ingest};
use crate::parked::Parked;
use crate::settings::{Settings, SettingsError};
use crate::{server, storage};

/// The steps of stopping. Together they leave room for a checkpoint within ten seconds.
const FINISH_REQUESTS: Duration = Duration::from_secs(4);
const KEEP_FORWARDING: Duration = Duration::from_secs(3);
const COLLECT_REPORTS: Duration = Duration::from_secs(1);

/// Why a gateway did not start.
#[derive(Debug, Error)]
pub enum StartError {
    /// The settings cannot work.
    #[error(transparent)]
    Settings(#[from] SettingsError),
    /// A step failed.
    #[error("{0}")]
    Failed(String),
}

impl StartError {
    /// For `map_err`: names the step.
    pub(crate) fn failed<E: Display>(action: impl Display) -> impl FnOnce(E) -> Self {
        move |cause| Self::Failed(format!("cannot {action}: {cause}"))
    }
}

/// A running gateway.
pub struct Gateway {
    parts: Arc<Admin>,
    vehicles: Port,
    admin: Port,
}

struct Port {
    address: SocketAddr,
    stop: CancellationToken,
    server: JoinHandle<()>,
}

impl Port {
    fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr), StartError> {
        let bound =
            server::bind(address).and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (address, listener) =
            bound.map_err(StartError::failed(format!("listen on {address}")))?;
        Ok((listener, address))
    }

    fn serve(
        (listener, address): (TcpListener, SocketAddr),
        router_for: impl Fn(SocketAddr) -> axum::Router + Send + 'static,
        stop: CancellationToken,
    ) -> Self {
        Self {
            address,
            server: tokio::spawn(server::serve(listener, router_for, stop.clone())),
            stop,
        }
    }
}

impl Gateway {
    /// Recovers the log and starts to accept and to forward. Kafka need not be up.
    ///
    /// It blocks while it opens the log, and must be called within a tokio runtime.
    pub fn start(settings: Settings) -> Result<Self, StartError> {
        let Settings {
            storage,
            listen,
            admin_listen,
            routes,
            mut limits,
            forwarding,
            admin_tokens,
        } = settings;
        Forwarder::check(&forwarding).map_err(|problem| SettingsError(format!("-X: {problem}")))?;
        let guard = Guard::new(admin_tokens)?;
        let ports =
            Port::bind(listen).and_then(|vehicles| Ok((vehicles, Port::bind(admin_listen)?)));
        // A busy port makes no new log. But if the port's owner has this log, its lock says more.
        let ports = if storage.log.exists() { ports } else { Ok(ports?) };
        let log = Arc::new(storage::open_log(&storage, &mut limits)?);
        let (vehicles, admin) = ports?;

        let mut streams = HashMap::new();
        for (stream, topic) in routes {
            let lane =
                log.lane(&topic).map_err(StartError::failed(format!("add a lane for {topic}")))?;
            streams.insert(stream, lane);
        }
        let routed: Vec<_> = streams.values().copied().collect();
        let parked = Parked::open(storage.state_dir.join("parked"), storage.parked_size, &log);
        let parked = Arc::new(parked.map_err(StartError::failed("open the parked blobs"))?);
        let confirmations = Arc::<Confirmations>::default();
        let forwarder = Forwarder::start(&log, &routed, forwarding, &parked, &confirmations)
            .map_err(StartError::failed("start a lane"))?;
        let stopping = CancellationToken::new();
        let ingest = Arc::new(Ingest::new(
            Arc::clone(&log),
            streams,
            limits,
            confirmations,
            stopping.clone(),
        ));
        let parts = Arc::new(Admin { log, ingest: Arc::clone(&ingest), forwarder, parked, guard });

        let report = parts.report();
        tracing::info!(
            "the log {} is on {} ({}), with a backlog of {} blobs, {} bytes",
            storage.log.display(),
            report.media,
            report.media_method,
            report.backlog_records,
            report.backlog_bytes,
        );
        let (for_vehicles, for_operators) =
            (ingest::router(ingest), admin::router(Arc::clone(&parts)));
        let for_operator = move |peer| for_operators.clone().layer(axum::Extension(peer));
        Ok(Self {
            vehicles: Port::serve(vehicles, move |_| for_vehicles.clone(), stopping),
            admin: Port::serve(admin, for_operator, CancellationToken::new()),
            parts,
        })
    }

    /// Where vehicles connect.
    pub fn address(&self) -> SocketAddr {
        self.vehicles.address
    }

    /// Where the admin routes are.
    pub fn admin_address(&self) -> SocketAddr {
        self.admin.address
    }

    /// What `GET /v1/status` would answer.
    pub fn report(&self) -> Report {
        self.parts.report()
    }

    /// Pauses or resumes every lane.
    pub fn set_paused(&self, paused: bool) {
        self.parts.forwarder.controls().into_iter().for_each(|lane| lane.set_paused(paused));
    }

    /// Finishes the requests under way, forwards for a few seconds and saves the cursors. A lane
    /// that hangs on its broker is left behind, so the caller should exit.
    pub async fn stop(self) -> Result<(), pmlog::MediaFailure> {
        let Admin { log, forwarder, .. } = &*self.parts;
        self.vehicles.stop.cancel();
        let _ = timeout_at(Instant::now() + FINISH_REQUESTS, self.vehicles.server).await;
        wait_for(KEEP_FORWARDING, || log.status().backlog().records == 0).await;
        forwarder.stop();
        wait_for(COLLECT_REPORTS, || forwarder.has_stopped()).await;
        self.admin.stop.cancel();

        log.checkpoint()?;
        tracing::info!("stopped, with a backlog of {} blobs", log.status().backlog().records);
        Ok(())
    }
}

async fn wait_for(patience: Duration, done: impl Fn() -> bool) {
    let deadline = Instant::now() + patience;
    while !done() && Instant::now() < deadline {
        sleep(Duration::from_millis(10)).await;
    }
}
