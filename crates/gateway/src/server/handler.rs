//! Hands the requests of one connection to the routes.

use std::convert::Infallible;
use std::sync::Arc;

use axum::BoxError;
use axum::body::{Body, HttpBody};
use axum::http::{HeaderValue, Request, Version, header};
use axum::response::Response;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, NeverError};
use hyper::body::Incoming;
use hyper::service::Service;

use super::Routes;
use super::activity::Activity;
use super::connection_info::ConnectionInfo;

pub(super) struct Handler {
    pub routes: Routes,
    pub connection_info: Arc<ConnectionInfo>,
    pub activity: Arc<Activity>,
}

impl Handler {
    pub(super) fn answer<B>(&self, request: Request<B>) -> BoxFuture<'static, Response>
    where
        B: HttpBody<Data = Bytes, Error: Into<BoxError>> + Send + Unpin + 'static,
    {
        let (mut head, body) = request.into_parts();
        let (hold, body) = self.activity.begin(body);
        head.extensions.insert(Arc::clone(&self.connection_info));
        let is_http1 = head.version < Version::HTTP_2;
        let is_last = self.connection_info.over_limit.is_some();
        let answer = (self.routes)(Request::from_parts(head, Body::new(body)));
        Box::pin(async move {
            let mut response = answer.await;
            if is_http1 && (is_last || hold.activity().is_cut_short()) {
                response
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            response
        })
    }
}

impl Service<Request<Incoming>> for Handler {
    type Response = Response;
    type Error = Infallible;
    type Future = NeverError<BoxFuture<'static, Response>>;

    fn call(&self, request: Request<Incoming>) -> Self::Future {
        self.answer(request).never_error()
    }
}
