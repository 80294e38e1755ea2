//! HTTP/1.1 and HTTP/2, on the connections of a listener.

mod activity;
mod connection;
mod connection_info;
mod handler;
mod http2;
mod in_place;
pub(crate) mod problem;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::response::Response;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;
use tonic::codegen::Service as _;

use crate::identity::Alpn;
use crate::listener::{Client, Protocol};
use connection::{Connection, WIDE_CONNECTIONS};
pub(crate) use connection::{HTTP2_WINDOW, NARROW_BUFFER};
pub(crate) use connection_info::{ConnectionInfo, bearer};

/// What answers the requests of a port.
pub(crate) type Routes = Arc<dyn Fn(Request) -> BoxFuture<'static, Response> + Send + Sync>;

pub(crate) fn routed(router: Router) -> Routes {
    Arc::new(move |request| Box::pin(router.clone().call(request).map(|Ok(response)| response)))
}

/// All that the connections of one port share.
pub(crate) struct Server {
    routes: Routes,
    wide_buffers: Semaphore,
}

impl Server {
    pub(crate) fn new(routes: Routes) -> Arc<Self> {
        Arc::new(Self { routes, wide_buffers: Semaphore::new(WIDE_CONNECTIONS) })
    }
}

impl Protocol for Server {
    const NAME: &'static str = "http";
    const ALPN: Alpn = Alpn::Http;

    async fn serve(&self, Client { stream, peer, slot }: Client) {
        let connection = Connection::new(slot, &self.wide_buffers);
        connection.serve(stream, peer, Arc::clone(&self.routes)).await;
    }
}

/// Middleware for routes that have no clock of their own: cuts a body off after the given time.
/// A task owns the body, since one that its route has stopped reading would keep the connection busy.
pub(crate) async fn bound_body(State(limit): State<Duration>, request: Request) -> Request {
    request.map(|body| {
        let mut frames = body.into_data_stream();
        let (outlet, mut inlet) = mpsc::channel(1);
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
