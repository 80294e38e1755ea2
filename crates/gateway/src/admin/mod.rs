//! The admin port: health, status and metrics for anyone, and the operator's routes behind a guard.

mod guard;
mod lanes;
mod metrics;
mod parked;
mod report;

use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use pmlog::Log;

use crate::forward::Forwarder;
use crate::ingest::Ingest;
use crate::parked::Parked;
use crate::problem::problem;
pub(crate) use guard::Guard;
pub use guard::tokens_in;
pub use report::{LaneReport, Report};

/// The parts of a running gateway, for those who watch or steer it.
pub(crate) struct Admin {
    pub log: Arc<Log>,
    pub ingest: Arc<Ingest>,
    pub forwarder: Forwarder,
    pub parked: Arc<Parked>,
    pub guard: Guard,
}

type Shared = State<Arc<Admin>>;

pub(crate) fn router(admin: Arc<Admin>) -> Router {
    let guard = axum::middleware::from_fn_with_state(Arc::clone(&admin), guard::check);
    Router::new()
        .merge(lanes::routes().merge(parked::routes()).route_layer(guard))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/v1/status", get(async |State(admin): Shared| Json(admin.report())))
        .route("/metrics", get(scrape))
        .fallback(async || {
            problem(StatusCode::NOT_FOUND, "try /healthz, /readyz, /v1/status or /metrics")
        })
        .with_state(admin)
}

async fn readiness(State(admin): Shared) -> Response {
    match admin.ingest.readiness() {
        Ok(()) => "ready\n".into_response(),
        Err(refusal) => problem(StatusCode::SERVICE_UNAVAILABLE, refusal),
    }
}

async fn scrape(State(admin): Shared) -> Response {
    match metrics::render(admin.report()) {
        Ok(text) => ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text).into_response(),
        Err(error) => problem(StatusCode::INTERNAL_SERVER_ERROR, error),
    }
}
