//! `POST /v1/drain`: the order to retire the gateway.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{Report, Shared};

#[derive(Default)]
pub(crate) struct Drain {
    pub ordered: CancellationToken,
    pub done: CancellationToken,
    /// Held while the log recovers from a failure, which it must not do once the drain is done.
    pub recovering: Mutex<()>,
}

/// Waits a little, so that a caller who asks again and again is there to hear of the end.
pub(super) async fn order(State(admin): Shared) -> (StatusCode, Json<Report>) {
    admin.ingest.drain();
    tokio::task::block_in_place(|| admin.parked.end_replays());
    admin.drain.ordered.cancel();
    let done = timeout(Duration::from_secs(1), admin.drain.done.cancelled()).await;
    (if done.is_ok() { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(admin.report()))
}
