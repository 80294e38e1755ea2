//! What the routes are told of a request's connection.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use axum::http::request::Parts;
use axum::http::{HeaderMap, header};

use crate::identity::{Credential, Peer};

/// Each request has its connection's among its extensions, in an `Arc`.
pub(crate) struct ConnectionInfo {
    pub peer: Peer,
    /// The limit on connections, if this one is over it.
    pub over_limit: Option<u64>,
    /// The size of the buffer of the latest read, which earlier requests may have grown.
    pub read_buffer: AtomicU64,
}

impl ConnectionInfo {
    pub(crate) fn of(head: &Parts) -> &Arc<Self> {
        head.extensions.get().expect("the server gives each request its origin")
    }

    pub(crate) fn credential<'a>(&'a self, headers: &'a HeaderMap) -> Credential<'a> {
        Credential { peer: &self.peer, token: bearer(headers) }
    }
}

/// The token of an `Authorization: Bearer` header.
pub(crate) fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}
