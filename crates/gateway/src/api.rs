//! What `api/` publishes: the messages of gRPC, and the OpenAPI document.

use axum::http::header;
use axum::routing::{MethodRouter, get};

pub use generated::{AppendRequest, AppendResponse, KafkaPosition};

#[allow(missing_docs, reason = "the proto file has them")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/pmgate.v1.rs"));
}

/// The path of the streaming call.
pub const APPEND_STREAM: &str = "/pmgate.v1.Ingest/AppendStream";
pub(crate) const APPEND: &str = "/pmgate.v1.Ingest/Append";
pub(crate) const SERVICE: &str = "pmgate.v1.Ingest";
pub(crate) const DESCRIPTORS: &[u8] =
    include_bytes!(concat!(env!("OUT_DIR"), "/ingest.descriptors"));

pub(crate) fn openapi<S: Clone + Send + Sync + 'static>() -> MethodRouter<S> {
    let document = include_str!("../../../api/openapi.json");
    get(([(header::CONTENT_TYPE, "application/json")], document))
}
