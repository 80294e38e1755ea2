//! The admin port: health, status and metrics for anyone, and the operator's routes behind a guard.

mod drain;
mod guard;
mod lanes;
mod metrics;
mod page;
mod parked;
mod process;
mod report;
mod status;
mod timeline;
mod trend;
mod vehicles;

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::middleware::{from_fn_with_state, map_request_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::ingest::Refusal;
use crate::parts::Parts;
use crate::printable_json;
use crate::server::bound_body;
use crate::server::problem::problem;
use crate::util::{background, lock};
pub use report::{LaneReport, ProtocolReport, Report};
use timeline::Timeline;
use trend::Trend;
pub use vehicles::VehiclesReport;

/// For a head and for a body, which here are small.
pub(crate) const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// Shows and steers a running gateway.
pub(crate) struct Admin {
    parts: Arc<Parts>,
    trend: Mutex<Trend>,
    timeline: Mutex<Timeline>,
    searching: Arc<tokio::sync::Mutex<()>>,
}

impl Admin {
    pub(crate) fn start(parts: Arc<Parts>) -> Arc<Self> {
        let admin = Arc::new(Self {
            parts,
            trend: Mutex::default(),
            timeline: Mutex::default(),
            searching: Arc::default(),
        });
        tokio::spawn(follow_the_trend(Arc::downgrade(&admin)));
        admin
    }

    /// Runs one search of the log at a time, at a low priority. `work` is told if its client leaves.
    async fn search<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Parts, &CancellationToken) -> T + Send + 'static,
    ) -> T {
        let turn = Arc::clone(&self.searching).lock_owned().await;
        let parts = Arc::clone(&self.parts);
        let unwanted = CancellationToken::new();
        let _on_leaving = unwanted.clone().drop_guard();
        background::run(move || {
            let _turn = turn;
            work(&parts, &unwanted)
        })
        .await
    }
}

/// An answer that has clients' texts in it.
fn printable(answer: &impl Serialize) -> Response {
    let json = serde_json::to_string(answer).expect("a report has only texts as keys");
    ([(header::CONTENT_TYPE, "application/json")], printable_json(&json)).into_response()
}

async fn follow_the_trend(admin: Weak<Admin>) {
    while let Some(admin) = admin.upgrade() {
        let report = admin.report();
        lock(&admin.trend).record(&report);
        lock(&admin.timeline).record(&report);
        admin.parts.trace.senders.age(Instant::now());
        drop(admin);
        sleep(Duration::from_secs(1)).await;
    }
}

type Shared = State<Arc<Admin>>;

pub(crate) fn router(admin: Arc<Admin>) -> Router {
    let guarded = lanes::routes()
        .merge(parked::routes())
        .merge(vehicles::routes())
        .route("/v1/drain", post(drain::order));
    guarded
        .route_layer(map_request_with_state(READ_TIMEOUT, bound_body))
        .route_layer(from_fn_with_state(Arc::clone(&admin), guard::check))
        .merge(page::routes())
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/v1/status", get(async |State(admin): Shared| Json(admin.report())))
        .route("/v1/trend", get(async |State(admin): Shared| Json(lock(&admin.timeline).clone())))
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

#[derive(Deserialize)]
struct Probe {
    stream: Option<String>,
}

async fn readiness(State(admin): Shared, probe: Result<Query<Probe>, QueryRejection>) -> Response {
    let stream = match probe {
        Ok(Query(Probe { stream })) => stream,
        Err(rejection) => return problem(StatusCode::BAD_REQUEST, rejection.body_text()),
    };
    match admin.parts.ingest.readiness(stream.as_deref()) {
        Err(refusal @ Refusal::UnknownStream(_)) => problem(StatusCode::NOT_FOUND, refusal),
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
