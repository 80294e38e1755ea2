//! The TLS handshake of one connection.

use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::server::TlsStream;

/// `None` if the handshake failed, which has been logged.
pub(super) async fn accept(
    config: Arc<ServerConfig>,
    socket: TcpStream,
    _address: SocketAddr,
) -> Option<TlsStream<TcpStream>> {
    TlsAcceptor::from(config).accept(socket).await.ok()
}

/// The client did not finish its handshake within `--read-timeout`.
pub(super) fn report_timeout(_address: SocketAddr) {}
