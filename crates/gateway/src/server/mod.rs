//! Accepts connections, up to a limit, and serves HTTP/1.1 and HTTP/2 on them.

mod activity;
mod connection;
mod handler;
mod handshake;
mod http2;
mod wire;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::codegen::Service as _;

use crate::identity::Gate;
use crate::settings::ConnectionLimits;
use connection::Connection;
pub(crate) use connection::{HTTP2_WINDOW, NARROW_BUFFER};

/// A fleet reconnects all at once. The kernel lowers this to its own limit.
const BACKLOG: u32 = 65_535;
/// Connections over the limit that are kept for long enough to be told so.
const TURNED_AWAY: usize = 128;
/// How long one of those waits for an idle connection to give up its place.
const HANDOVER: Duration = Duration::from_millis(250);
/// Large reads save system calls, but their buffers are outside the budget for bodies. So only this
/// many connections of each protocol have one: over HTTP/1.1 busy ones, over HTTP/2 the first.
const WIDE_CONNECTIONS: usize = 512;

/// Why a connection ended before a request of it was answered.
#[derive(Clone, Copy)]
pub(crate) enum Dropped {
    Limit,
    Handshake,
    SlowHead,
}

/// What answers the requests of a port.
pub(crate) type Routes = Arc<dyn Fn(Request) -> BoxFuture<'static, Response> + Send + Sync>;

pub(crate) fn routed(router: Router) -> Routes {
    Arc::new(move |request| Box::pin(router.clone().call(request).map(|Ok(response)| response)))
}

/// All that the connections of one port share.
pub(crate) struct Server {
    /// With one, connections speak TLS if it has a certificate.
    gate: Option<Arc<Gate>>,
    limits: ConnectionLimits,
    places: Arc<Semaphore>,
    spare_places: Arc<Semaphore>,
    wide_buffers: Semaphore,
    /// Ends the connection that has waited longest for its client.
    crowded: Notify,
    dropped: [AtomicU64; 3],
    stop: CancellationToken,
}

pub(crate) fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Middleware for routes that have no clock of their own: cuts a body off after the given time.
/// A task owns the body, since one that its route has stopped reading would keep the connection busy.
pub(crate) async fn bound_body(State(limit): State<Duration>, request: Request) -> Request {
    request.map(|body| {
        let (mut frames, (outlet, mut inlet)) = (body.into_data_stream(), mpsc::channel(1));
        tokio::spawn(timeout(limit, async move {
            let pass_on = async {
                while let Some(frame) = frames.next().await
                    && outlet.send(frame).await.is_ok()
                {}
            };
            tokio::select! {
                biased;
                () = pass_on => {}
                () = outlet.closed() => {}
            }
        }));
        Body::from_stream(futures_util::stream::poll_fn(move |context| inlet.poll_recv(context)))
    })
}

impl Server {
    pub(crate) fn new(limits: ConnectionLimits, gate: Option<Arc<Gate>>) -> Arc<Self> {
        Arc::new(Self {
            gate,
            limits,
            places: Arc::new(Semaphore::new(limits.most as usize)),
            spare_places: Arc::new(Semaphore::new(TURNED_AWAY)),
            wide_buffers: Semaphore::new(WIDE_CONNECTIONS),
            crowded: Notify::new(),
            dropped: Default::default(),
            stop: CancellationToken::new(),
        })
    }

    /// The connections that are open, and the most that may be.
    pub(crate) fn connections(&self) -> (u64, u64) {
        (self.limits.most - self.places.available_permits() as u64, self.limits.most)
    }

    pub(crate) fn dropped(&self, why: Dropped) -> u64 {
        self.dropped[why as usize].load(Ordering::Relaxed)
    }

    fn count(&self, why: Dropped) {
        self.dropped[why as usize].fetch_add(1, Ordering::Relaxed);
    }

    pub(crate) fn stop(&self) {
        self.stop.cancel();
    }

    /// Serves until it is [stopped](Self::stop), and returns once the requests under way are answered.
    pub(crate) async fn serve(self: Arc<Self>, listener: TcpListener, routes: Routes) {
        let connections = TaskTracker::new();
        while let Some(accepted) = self.stop.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((socket, address)) => match self.find_place() {
                    Some(place) => {
                        connections.spawn(Arc::clone(&self).attend(
                            socket,
                            address,
                            place,
                            Arc::clone(&routes),
                        ));
                    }
                    None => self.count(Dropped::Limit),
                },
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(500)).await;
                }
            }
        }
        drop(listener);
        connections.close();
        connections.wait().await;
    }

    fn find_place(&self) -> Option<OwnedSemaphorePermit> {
        Arc::clone(&self.places).try_acquire_owned().ok().or_else(|| {
            self.crowded.notify_one();
            Arc::clone(&self.spare_places).try_acquire_owned().ok()
        })
    }

    async fn attend(
        self: Arc<Self>,
        socket: TcpStream,
        address: SocketAddr,
        mut place: OwnedSemaphorePermit,
        routes: Routes,
    ) {
        let mut over_limit = None;
        if Arc::ptr_eq(place.semaphore(), &self.spare_places) {
            match timeout(HANDOVER, Arc::clone(&self.places).acquire_owned()).await {
                Ok(Ok(proper)) => place = proper,
                _ => {
                    self.count(Dropped::Limit);
                    over_limit = Some(self.limits.most);
                }
            }
        }
        Connection::new(&self, over_limit).serve(socket, address, routes).await;
        drop(place);
    }
}
