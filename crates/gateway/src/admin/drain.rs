//! `POST /v1/drain`: the order to retire the gateway.

use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::Json;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use tokio::time::timeout;

use super::Shared;
use crate::server::problem::problem;

#[derive(Deserialize)]
pub(super) struct Order {
    #[serde(default)]
    stay: bool,
}

/// Waits a little, so that a caller who asks again and again is there to hear of the end.
pub(super) async fn order(
    State(admin): Shared,
    order: Result<Query<Order>, QueryRejection>,
) -> Response {
    match order {
        Ok(Query(Order { stay })) => admin.parts.drain.stays.store(stay, Ordering::Relaxed),
        Err(rejection) => return problem(StatusCode::BAD_REQUEST, rejection.body_text()),
    }
    admin.parts.ingest.drain();
    tokio::task::block_in_place(|| admin.parts.parked.end_replays());
    admin.parts.drain.ordered.cancel();
    let done = timeout(Duration::from_secs(1), admin.parts.drain.done.cancelled()).await;
    (if done.is_ok() { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(admin.report()))
        .into_response()
}
