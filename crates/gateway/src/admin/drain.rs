//! `POST /v1/drain`: the order to retire the gateway.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use tokio::time::timeout;

use super::{Report, Shared};

/// Waits a little, so that a caller who asks again and again is there to hear of the end.
pub(super) async fn order(State(admin): Shared) -> (StatusCode, Json<Report>) {
    admin.parts.ingest.drain();
    tokio::task::block_in_place(|| admin.parts.parked.end_replays());
    admin.parts.drain.ordered.cancel();
    let done = timeout(Duration::from_secs(1), admin.parts.drain.done.cancelled()).await;
    (if done.is_ok() { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(admin.report()))
}
