//! The bytes of one connection of the fleet, with or without TLS.

use anyhow::Context;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::access::Access;
use super::target::Target;

pub(super) trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

pub(super) type Stream = Box<dyn Duplex>;

pub(super) async fn connect(target: &Target, access: &Access) -> anyhow::Result<Stream> {
    let stream = async {
        let socket = TcpStream::connect((&target.host[..], target.port)).await?;
        socket.set_nodelay(true)?;
        let Some(config) = access.tls.clone() else { return Ok(Box::new(socket) as Stream) };
        let name = target.host.clone().try_into()?;
        anyhow::Ok(Box::new(TlsConnector::from(config).connect(name, socket).await?))
    };
    stream.await.with_context(|| format!("cannot reach {}", target.authority))
}
