//! Receiving and nothing else: by axum over HTTP, and over gRPC by tonic, which copies each payload.

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::routing::post;
use futures_util::TryStreamExt;
use gateway::api::{APPEND_STREAM, AppendRequest, AppendResponse};
use http_body_util::BodyExt;
use tonic::Streaming;
use tonic::codec::{BufferSettings, EncodeBody};
use tonic_prost::{ProstDecoder, ProstEncoder};

pub(crate) fn router() -> Router {
    Router::new().route(crate::ROUTE, post(swallow)).route(APPEND_STREAM, post(swallow_stream))
}

async fn swallow(request: Request) -> (StatusCode, &'static str) {
    let mut body = request.into_body();
    while let Some(Ok(_)) = body.frame().await {}
    (StatusCode::ACCEPTED, "{}")
}

async fn swallow_stream(request: Request) -> impl IntoResponse {
    let decoder = ProstDecoder::<AppendRequest>::new(BufferSettings::default());
    let requests = Streaming::new_request(decoder, request.into_body(), None, None);
    let answers = requests.map_ok(|_| AppendResponse { id: "0".into(), ..Default::default() });
    let encoder = ProstEncoder::new(BufferSettings::default());
    let body = EncodeBody::new_server(encoder, answers, None, Default::default(), None);
    ([("content-type", "application/grpc")], axum::body::Body::new(body))
}
