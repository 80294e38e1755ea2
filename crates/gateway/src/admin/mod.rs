//! The admin port: health, status and metrics for anyone, and the operator's routes behind a guard.

mod drain;
mod guard;
mod lanes;
mod metrics;
mod page;
mod parked;
mod report;
mod trend;

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::middleware::{from_fn_with_state, map_request_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use tokio::time::sleep;

use crate::lock;
use crate::parts::Parts;
use crate::problem::problem;
use crate::server::bound_body;
pub use report::{LaneReport, ProtocolReport, Report};
use trend::Trend;

/// For a head and for a body, which here are small.
pub(crate) const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// Shows and steers a running gateway.
pub(crate) struct Admin {
    parts: Arc<Parts>,
    trend: Mutex<Trend>,
}

impl Admin {
    pub(crate) fn start(parts: Arc<Parts>) -> Arc<Self> {
        let admin = Arc::new(Self { parts, trend: Mutex::default() });
        tokio::spawn(follow_the_trend(Arc::downgrade(&admin)));
        admin
    }
}

async fn follow_the_trend(admin: Weak<Admin>) {
    while let Some(admin) = admin.upgrade() {
        let report = admin.report();
        lock(&admin.trend).record(&report);
        drop(admin);
        sleep(Duration::from_secs(1)).await;
    }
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
    match admin.parts.ingest.readiness() {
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
