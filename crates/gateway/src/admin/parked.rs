//! The routes for parked blobs.

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, get, post};

use super::{Admin, Shared, printable};
use crate::server::problem::problem;

pub(super) fn routes() -> Router<Arc<Admin>> {
    Router::new()
        .route(
            "/v1/parked",
            get(async |State(admin): Shared| {
                on_disk(|| admin.parts.parked.list().map(|list| printable(&list)))
            }),
        )
        .route("/v1/parked/{id}", delete(remove))
        .route("/v1/parked/{id}/blob", get(blob))
        .route("/v1/parked/{id}/replay", post(replay))
}

fn on_disk<T: IntoResponse>(work: impl FnOnce() -> io::Result<T>) -> Response {
    match tokio::task::block_in_place(work) {
        Ok(answer) => answer.into_response(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            problem(StatusCode::NOT_FOUND, "no blob is parked under that id")
        }
        Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
            problem(StatusCode::CONFLICT, error)
        }
        Err(error) => problem(StatusCode::SERVICE_UNAVAILABLE, error),
    }
}

async fn blob(State(admin): Shared, Path(id): Path<String>) -> Response {
    // A vehicle chose these bytes, so no browser may take them for a page.
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    on_disk(|| Ok((headers, admin.parts.parked.blob(&id)?)))
}

async fn remove(State(admin): Shared, Path(id): Path<String>) -> Response {
    on_disk(|| {
        admin.parts.parked.remove(&id, &admin.parts.log)?;
        tracing::info!("an operator dropped the parked blob {id}");
        Ok(StatusCode::NO_CONTENT)
    })
}

async fn replay(State(admin): Shared, Path(id): Path<String>) -> Response {
    on_disk(|| {
        let replayed = admin.parts.parked.replay(&id, &admin.parts.log);
        // A blob that was parked under an earlier log may have needed a new lane.
        admin.parts.forwarder.start_new_lanes()?;
        replayed.map(|()| StatusCode::NO_CONTENT)
    })
}
