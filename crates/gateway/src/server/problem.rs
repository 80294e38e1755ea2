//! Errors over HTTP, as RFC 9457 has them.

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

pub(crate) const CONTENT_TYPE: &str = "application/problem+json";
/// The status that tus has added.
pub(crate) const CHECKSUM_MISMATCH: u16 = 460;

pub(crate) fn body(status: StatusCode, detail: impl ToString) -> String {
    let title = if status == CHECKSUM_MISMATCH {
        Some("Checksum Mismatch")
    } else {
        status.canonical_reason()
    };
    let body = json!({
        "type": "about:blank",
        "title": title,
        "status": status.as_u16(),
        "detail": detail.to_string(),
    });
    body.to_string()
}

pub(crate) fn problem(status: StatusCode, detail: impl ToString) -> Response {
    (status, [(header::CONTENT_TYPE, CONTENT_TYPE)], body(status, detail)).into_response()
}
