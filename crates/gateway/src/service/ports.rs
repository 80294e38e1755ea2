//! The gateway's listening sockets: bound early, served once the parts exist, and closed.

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use super::error::BindError;
use crate::listener::{self, Listener, Protocol};
use crate::settings::Settings;

/// Sockets that were bound for the gateway, in place of its settings' addresses.
#[derive(Default)]
pub struct Sockets {
    /// For `--listen`.
    pub vehicles: Option<std::net::TcpListener>,
    /// For `--mqtt-listen`. It turns MQTT on.
    pub mqtt: Option<std::net::TcpListener>,
    /// For `--admin-listen`.
    pub admin: Option<std::net::TcpListener>,
}

/// A socket that listens, and whose connections wait until it is served.
pub(super) struct Bound {
    socket: TcpListener,
    address: SocketAddr,
}

pub(super) struct AllBound {
    pub http: Bound,
    pub mqtt: Option<Bound>,
    pub admin: Bound,
}

/// A socket that is being served.
pub(super) struct Port {
    pub address: SocketAddr,
    pub listener: Arc<Listener>,
    closed: CancellationToken,
}

impl Bound {
    fn new(given: Option<std::net::TcpListener>, address: SocketAddr) -> Result<Self, BindError> {
        let socket = match given {
            Some(given) => given.set_nonblocking(true).and_then(|()| TcpListener::from_std(given)),
            None => listener::bind(address),
        };
        let bound = socket.and_then(|socket| Ok(Self { address: socket.local_addr()?, socket }));
        bound.map_err(|cause| BindError { address, cause: cause.into() })
    }

    pub(super) fn serve(self, listener: &Arc<Listener>, protocol: Arc<impl Protocol>) -> Port {
        let closed = CancellationToken::new();
        let on_end = closed.clone().drop_guard();
        tokio::spawn(Arc::clone(listener).serve(self.socket, protocol).map(|()| drop(on_end)));
        Port { address: self.address, listener: Arc::clone(listener), closed }
    }
}

impl AllBound {
    pub(super) fn new(settings: &Settings, given: Sockets) -> Result<Self, BindError> {
        let given_for_mqtt = given.mqtt.as_ref().and_then(|socket| socket.local_addr().ok());
        let mqtt_address = given_for_mqtt.or(settings.mqtt.listen);
        Ok(Self {
            http: Bound::new(given.vehicles, settings.listen)?,
            mqtt: mqtt_address.map(|address| Bound::new(given.mqtt, address)).transpose()?,
            admin: Bound::new(given.admin, settings.admin_listen)?,
        })
    }

    pub(super) fn of_vehicles(&self) -> impl Iterator<Item = SocketAddr> {
        [&self.http].into_iter().chain(&self.mqtt).map(|bound| bound.address)
    }
}

impl Port {
    /// Returns once the requests under way are answered.
    pub(super) async fn close(&self) {
        self.listener.stop();
        self.closed.cancelled().await;
    }
}
