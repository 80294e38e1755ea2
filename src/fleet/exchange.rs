//! What a vehicle sends and what it hears back, whatever the protocol.

use std::time::Duration;

use bytes::Bytes;
use hyper::http::response;
use hyper::{StatusCode, header};

/// A stamp of the blob's own before bytes that all blobs share, so that none is ever copied.
pub(crate) type Payload = bytes::buf::Chain<Bytes, Bytes>;

pub(super) struct Blob<'a> {
    pub vehicle: String,
    pub token: Option<&'a str>,
    pub key: Option<String>,
    pub payload: Payload,
}

pub(super) struct Answer {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    /// Why, if it is a refusal.
    pub detail: String,
}

impl Answer {
    pub(super) fn of(head: &response::Parts, body: &[u8]) -> Self {
        let seconds =
            head.headers.get(header::RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        let problem = (!head.status.is_success())
            .then(|| serde_json::from_slice::<serde_json::Value>(body).ok());
        Self {
            status: head.status,
            retry_after: seconds.map(|seconds: u32| Duration::from_secs(seconds.into())),
            detail: problem
                .flatten()
                .map(|problem| problem["detail"].to_string())
                .unwrap_or_default(),
        }
    }
}
