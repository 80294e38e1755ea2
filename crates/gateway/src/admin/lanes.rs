//! The routes that steer forwarding. All but a rewind answer with the status.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{post, put};
use axum::{Json, Router};
use serde::Deserialize;

use super::{Admin, Shared};
use crate::forward::{Control, RewindError};
use crate::history;
use crate::server::problem::problem;
use crate::settings::parse;
use crate::util::text::counted;

type Problem = (StatusCode, String);

pub(super) fn routes() -> Router<Arc<Admin>> {
    Router::new()
        .route("/v1/lanes/{topic}/rewind", post(rewind))
        .route("/v1/lanes/{topic}/{order}", post(give_order))
        .route("/v1/forward-rate", put(set_rate))
}

#[derive(Deserialize)]
struct Redirect {
    topic: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rate {
    bytes_per_second: Option<std::num::NonZeroU64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rewind {
    since: u64,
}

fn read<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Problem> {
    serde_json::from_slice(body)
        .map_err(|error| (StatusCode::BAD_REQUEST, format!("the body: {error}")))
}

fn answer(admin: &Admin, outcome: Result<(), Problem>) -> Response {
    outcome.map_or_else(
        |(status, detail)| problem(status, detail),
        |()| Json(admin.report()).into_response(),
    )
}

async fn give_order(
    State(admin): Shared,
    Path((topic, order)): Path<(String, String)>,
    body: Bytes,
) -> Response {
    // A redirect waits for two checkpoints, and giving up the spill for the lane.
    answer(&admin, tokio::task::block_in_place(|| execute(&admin, &topic, &order, &body)))
}

async fn rewind(State(admin): Shared, Path(topic): Path<String>, body: Bytes) -> Response {
    let outcome = async {
        let (lane, control) = lane_of(&admin, &topic)?;
        let Rewind { since } = read(&body)?;
        let rewound = admin.search(move |parts, unwanted| {
            let report = history::rewind(parts, (lane, &control), since, unwanted)?;
            let records = report.records;
            let blobs = counted(records, "blob");
            tracing::info!("an operator's order for the lane {topic}: rewind, by {blobs}");
            Ok(report)
        });
        rewound.await.map_err(|why: RewindError| (StatusCode::CONFLICT, why.to_string()))
    };
    outcome
        .await
        .map_or_else(|(status, detail)| problem(status, detail), |it| Json(it).into_response())
}

fn lane_of(admin: &Admin, topic: &str) -> Result<(pmlog::Lane, Arc<Control>), Problem> {
    let lane = admin.parts.log.status().lanes.into_iter().find(|lane| lane.name == topic);
    let found = lane.and_then(|lane| Some((lane.lane, admin.parts.forwarder.control(lane.lane)?)));
    found.ok_or_else(|| (StatusCode::NOT_FOUND, format!("there is no lane {topic:?}")))
}

fn execute(admin: &Admin, topic: &str, order: &str, body: &[u8]) -> Result<(), Problem> {
    let (lane, control) = lane_of(admin, topic)?;
    match order {
        "pause" | "resume" => control.set_paused(order == "pause"),
        "give-up-spill" => control
            .give_up_spill()
            .map_err(|why| (StatusCode::CONFLICT, format!("{why}, so nothing was given up")))?,
        "redirect" => {
            let Redirect { topic: to } = read(body)?;
            parse::topic(&to)
                .map_err(|problem| (StatusCode::BAD_REQUEST, format!("{to:?} {problem}")))?;
            let redirected =
                admin.parts.forwarder.redirect(lane, Some(to).filter(|to| to != topic));
            redirected.map_err(|error| (StatusCode::CONFLICT, error.to_string()))?;
        }
        _ => {
            return Err((
                StatusCode::NOT_FOUND,
                "try pause, resume, redirect, rewind or give-up-spill".into(),
            ));
        }
    }
    tracing::info!("an operator's order for the lane {topic}: {order}");
    Ok(())
}

async fn set_rate(State(admin): Shared, body: Bytes) -> Response {
    let outcome = read(&body).map(|Rate { bytes_per_second }| {
        tracing::info!("an operator's forward rate, in bytes a second: {bytes_per_second:?}");
        admin.parts.forwarder.pacer().set_rate(bytes_per_second.map(u64::from));
    });
    answer(&admin, outcome)
}
