//! A port, apart from what is spoken on it: the limit on connections, TLS and stopping.

mod handshake;
mod read_ahead;
mod slots;
mod stream;
mod whole_records;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::identity::{Alpn, Gate, Peer};
use crate::trace::Trace;
pub(crate) use slots::{Dropped, GRACE, GaveUp, Slot, Slots};
pub(crate) use stream::{Duplex, Shared, receive};

/// A fleet reconnects all at once. The kernel lowers this to its own limit.
const BACKLOG: u32 = 65_535;

/// What is spoken on a port.
pub(crate) trait Protocol: Send + Sync + 'static {
    /// As the access log has it.
    const NAME: &'static str;
    const ALPN: Alpn;

    /// Serves one connection to its end. Every idle connection holds this future, so it is small.
    fn serve(&self, client: Client) -> impl Future<Output = ()> + Send;
}

/// A connection whose TLS handshake, if any, is done.
pub(crate) struct Client {
    pub stream: Box<dyn Duplex>,
    pub peer: Peer,
    pub slot: Slot,
}

pub(crate) struct Listener {
    slots: Arc<Slots>,
    /// With a gate, connections speak TLS if it has a certificate. The trace hears of failed handshakes.
    gate: Option<(Arc<Gate>, Arc<Trace>)>,
    open: Arc<AtomicU64>,
    stop: CancellationToken,
}

pub(crate) fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

impl Listener {
    /// Listeners that are given the same `slots` share one limit.
    pub(crate) fn new(slots: Arc<Slots>, gate: Option<(Arc<Gate>, Arc<Trace>)>) -> Arc<Self> {
        Arc::new(Self { slots, gate, open: Arc::default(), stop: CancellationToken::new() })
    }

    /// Those that are open on this port, and within the limit.
    pub(crate) fn connections(&self) -> u64 {
        self.open.load(Ordering::Relaxed)
    }

    pub(crate) fn stop(&self) {
        self.stop.cancel();
    }

    /// Serves until it is [stopped](Self::stop), and returns once its connections have ended.
    pub(crate) async fn serve(self: Arc<Self>, socket: TcpListener, protocol: Arc<impl Protocol>) {
        let connections = TaskTracker::new();
        while let Some(accepted) = self.stop.run_until_cancelled(socket.accept()).await {
            match accepted {
                Ok((socket, address)) => {
                    let Some(permit) = self.slots.find() else { continue };
                    let protocol = Arc::clone(&protocol);
                    connections.spawn(
                        Arc::clone(&self).serve_connection(socket, address, permit, protocol),
                    );
                }
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    sleep(Duration::from_millis(500)).await;
                }
            }
        }
        drop(socket);
        connections.close();
        connections.wait().await;
    }

    async fn serve_connection<P: Protocol>(
        self: Arc<Self>,
        socket: TcpStream,
        address: SocketAddr,
        permit: OwnedSemaphorePermit,
        protocol: Arc<P>,
    ) {
        let client = Box::pin(async {
            let slot = self.slots.take(permit, &self.open, &self.stop).await;
            self.complete_handshake::<P>(socket, address, slot).await
        });
        let Some(client) = client.await else { return self.slots.count(Dropped::Handshake) };
        protocol.serve(client).await;
    }

    async fn complete_handshake<P: Protocol>(
        &self,
        socket: TcpStream,
        address: SocketAddr,
        slot: Slot,
    ) -> Option<Client> {
        let _ = socket.set_nodelay(true);
        let Some((gate, trace)) = self.gate.as_ref().filter(|(gate, _)| gate.has_tls()) else {
            let peer = Peer::in_clear_text(address);
            return Some(Client { stream: Box::new(socket), peer, slot });
        };
        let accepting = handshake::accept(gate, P::ALPN, socket, address);
        let outcome = match slot.wait_for_opening(accepting).await {
            Ok(outcome) => outcome,
            Err(GaveUp::Late) => {
                Err(Some("the client did not finish it within --read-timeout".to_owned()))
            }
            Err(GaveUp::Unwanted) => Err(None),
        };
        if let Err(Some(reason)) = &outcome {
            handshake::report(trace, P::NAME, address, reason);
        }
        let (stream, peer) = outcome.ok()?;
        Some(Client { stream: Box::new(stream), peer, slot })
    }
}
