//! Accepts connections and serves HTTP/1.1 and HTTP/2 on them.

mod linger;

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpSocket};
use tokio_util::sync::CancellationToken;

use linger::Lingering;

/// The longest wait for a request's head, from the end of the request before.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
/// A fleet reconnects all at once. The kernel lowers this to its own limit.
const BACKLOG: u32 = 65_535;

pub(crate) fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

/// Serves until `stop` is cancelled, and returns once the requests under way are answered.
pub(crate) async fn serve(
    listener: TcpListener,
    router_for: impl Fn(SocketAddr) -> Router,
    stop: CancellationToken,
) {
    let mut http = Builder::new(TokioExecutor::new());
    http.http1().timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).half_close(true);
    let connections = GracefulShutdown::new();

    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((socket, peer)) => {
                let _ = socket.set_nodelay(true);
                let socket = TokioIo::new(Lingering::new(socket));
                let connection =
                    http.serve_connection(socket, TowerToHyperService::new(router_for(peer)));
                // A connection that fails is its client's affair: nothing half sent is stored.
                tokio::spawn(connections.watch(connection.into_owned()));
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                tokio::time::sleep(Duration::from_millis(500)).await;
            }
        }
    }
    drop(listener);
    connections.shutdown().await;
}
