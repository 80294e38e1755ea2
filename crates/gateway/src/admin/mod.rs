//! The admin port: health, status and metrics for anyone, and the operator's routes behind a guard.

mod drain;
mod guard;
mod lanes;
mod metrics;
mod page;
mod parked;
mod report;
mod trend;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::middleware::{from_fn_with_state, map_request_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use pmlog::Log;

use crate::forward::Forwarder;
use crate::identity::Gate;
use crate::ingest::Ingest;
use crate::parked::Parked;
use crate::problem::problem;
use crate::server::{Server, bound_body};
use drain::Drain;
pub use report::{LaneReport, Report};
use trend::Trend;

/// For a head and for a body, which here are small.
pub(crate) const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// The parts of a running gateway, for those who watch or steer it.
pub(crate) struct Admin {
    pub log: Arc<Log>,
    pub log_path: PathBuf,
    /// Whether the log, and every folder that its blobs can move to, survives a power cut.
    pub is_durable: bool,
    pub spill_size: u64,
    pub vehicles: Arc<Server>,
    pub gate: Arc<Gate>,
    pub ingest: Arc<Ingest>,
    pub forwarder: Forwarder,
    pub delivery: &'static str,
    pub parked: Arc<Parked>,
    pub drain: Drain,
    pub trend: Mutex<Trend>,
}

type Shared = State<Arc<Admin>>;

pub(crate) fn router(admin: Arc<Admin>) -> Router {
    let guarded = lanes::routes().merge(parked::routes()).route("/v1/drain", post(drain::order));
    guarded
        .route_layer(map_request_with_state(READ_TIMEOUT, bound_body))
        .route_layer(from_fn_with_state(Arc::clone(&admin), guard::check))
        .merge(page::routes())
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/v1/status", get(async |State(admin): Shared| Json(admin.report())))
        .route("/metrics", get(scrape))
        .route("/openapi.json", crate::api::openapi())
        .method_not_allowed_fallback(async || {
            problem(StatusCode::METHOD_NOT_ALLOWED, "see /openapi.json")
        })
        .fallback(async || {
            problem(StatusCode::NOT_FOUND, "try /, /healthz, /readyz, /v1/status or /metrics")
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
    match metrics::render(admin) {
        Ok(text) => ([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text).into_response(),
        Err(error) => problem(StatusCode::INTERNAL_SERVER_ERROR, error),
    }
}
