//! The routes that name vehicles.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::Router;
use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use serde::{Deserialize, Serialize};
use thiserror::Error;

use super::{Admin, Shared, printable};
use crate::history;
use crate::server::problem::problem;
use crate::trace::{RefusalReport, SenderReport};

const SHOWN_SENDERS: usize = 20;
const USUAL_LIMIT: usize = 10_000;
const HIGHEST_LIMIT: usize = 100_000;

/// What `GET /v1/vehicles` answers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VehiclesReport {
    /// When the counts of the senders begin, in Unix milliseconds.
    pub since: u64,
    /// Those with the most accepted bytes.
    pub heaviest: Vec<SenderReport>,
    /// Those with the most requests.
    pub busiest: Vec<SenderReport>,
    /// Newest first.
    pub refusals: Vec<RefusalReport>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Search {
    vehicle: Option<String>,
    id: Option<String>,
    since: Option<u64>,
    limit: Option<usize>,
}

#[derive(Debug, Error)]
enum InvalidSearch {
    #[error("{}", .0.body_text())]
    Query(QueryRejection),
    #[error("an id has 32 hexadecimal digits")]
    Id,
    #[error("the vehicle is empty")]
    Vehicle,
    #[error("the limit is not from 1 to {HIGHEST_LIMIT}")]
    Limit,
}

pub(super) fn routes() -> Router<Arc<Admin>> {
    Router::new().route("/v1/vehicles", get(vehicles)).route("/v1/blobs", get(blobs))
}

async fn vehicles(State(admin): Shared) -> Response {
    let trace = &admin.parts.trace;
    let (since, mut senders) = trace.senders.all();
    let mut top = |rank: fn(&SenderReport) -> (u64, u64)| {
        senders.sort_by_key(|sender| Reverse(rank(sender)));
        senders.iter().take(SHOWN_SENDERS).cloned().collect()
    };
    printable(&VehiclesReport {
        since,
        heaviest: top(|it| (it.bytes, it.requests)),
        busiest: top(|it| (it.requests, it.bytes)),
        refusals: trace.refusals.latest(),
    })
}

impl Search {
    fn check(self) -> Result<history::Query, InvalidSearch> {
        let Self { vehicle, id, since, limit } = self;
        let is_id = |id: &String| id.len() == 32 && id.bytes().all(|it| it.is_ascii_hexdigit());
        match limit.unwrap_or(USUAL_LIMIT) {
            _ if !id.iter().all(is_id) => Err(InvalidSearch::Id),
            _ if vehicle.as_deref() == Some("") => Err(InvalidSearch::Vehicle),
            limit @ 1..=HIGHEST_LIMIT => {
                let id = id.map(|id| id.to_lowercase());
                Ok(history::Query { vehicle, id, since: since.unwrap_or(0), limit })
            }
            _ => Err(InvalidSearch::Limit),
        }
    }
}

async fn blobs(State(admin): Shared, search: Result<Query<Search>, QueryRejection>) -> Response {
    let query = match search.map_err(InvalidSearch::Query).and_then(|Query(it)| it.check()) {
        Ok(query) => query,
        Err(invalid) => return problem(StatusCode::BAD_REQUEST, invalid.to_string()),
    };
    let answer =
        admin.search(move |parts, unwanted| match history::find(parts, &query, unwanted) {
            Ok(found) => printable(&found),
            Err(error) => {
                problem(StatusCode::SERVICE_UNAVAILABLE, format!("cannot read the log: {error}"))
            }
        });
    answer.await
}
