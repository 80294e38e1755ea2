//! The bytes of one connection of the fleet, with or without TLS.

use std::sync::Arc;

use anyhow::Context;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::Resumption;
use tokio_rustls::rustls::{ClientConfig, HandshakeKind};

use super::access::Visits;
use super::workload::Workload;

/// rustls keeps eight sessions for a server, and none at all if it is given room for only those.
const SESSIONS: usize = 16;

pub(super) trait Duplex: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Duplex for T {}

pub(super) type Stream = Box<dyn Duplex>;

/// Opens one sender's connections, one after another, and counts them.
pub(super) struct Dialer<'a> {
    pub workload: &'a Workload,
    tls: Option<Arc<ClientConfig>>,
}

impl<'a> Dialer<'a> {
    pub(super) fn new(workload: &'a Workload) -> Self {
        let access = &workload.plan.access;
        let mut tls = access.tls.clone();
        if let (Some(config), Some(visits)) = (&mut tls, access.visits) {
            // A session serves once, so senders that shared them would take each other's.
            Arc::make_mut(config).resumption = match visits {
                Visits::Full => Resumption::disabled(),
                Visits::Resumed => Resumption::in_memory_sessions(SESSIONS),
            };
        }
        Self { workload, tls }
    }

    pub(super) async fn connect(&self) -> anyhow::Result<Stream> {
        let authority = &self.workload.plan.target.authority;
        let (stream, is_resumed) =
            self.open().await.with_context(|| format!("cannot reach {authority}"))?;
        let mut tally = self.workload.tally();
        tally.connections += 1;
        tally.resumed_sessions += u64::from(is_resumed);
        Ok(stream)
    }

    async fn open(&self) -> anyhow::Result<(Stream, bool)> {
        let target = &self.workload.plan.target;
        let socket = TcpStream::connect((&target.host[..], target.port)).await?;
        socket.set_nodelay(true)?;
        let Some(config) = self.tls.clone() else { return Ok((Box::new(socket), false)) };
        let name = target.host.clone().try_into()?;
        let stream = TlsConnector::from(config).connect(name, socket).await?;
        let is_resumed = stream.get_ref().1.handshake_kind() == Some(HandshakeKind::Resumed);
        Ok((Box::new(stream), is_resumed))
    }
}
