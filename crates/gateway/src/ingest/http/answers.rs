//! Receipts and refusals, as HTTP says them.

use axum::body::Body;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::confirmations::KafkaLocation;
use crate::ingest::Refusal;
use crate::ingest::receipt::Receipt;
use crate::server::problem::problem;

impl IntoResponse for Receipt {
    fn into_response(self) -> Response {
        let Self { id, duplicate, replicated, kafka } = self;
        let (status, body) = match kafka {
            Some(KafkaLocation { topic, partition, offset }) => {
                let mut body = json!({ "id": id.to_string(), "topic": topic, "partition": partition, "offset": offset });
                if replicated {
                    body["replicated"] = true.into();
                }
                (StatusCode::OK, body.to_string())
            }
            None => {
                let duplicate = if duplicate { r#","duplicate":true"# } else { "" };
                let replicated = if replicated { r#","replicated":true"# } else { "" };
                (StatusCode::ACCEPTED, format!(r#"{{"id":"{id}"{duplicate}{replicated}}}"#))
            }
        };
        let mut response = Response::new(Body::from(body));
        *response.status_mut() = status;
        response
            .headers_mut()
            .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        response
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = match self {
            Self::Invalid(_) | Self::BrokenLink(_) => StatusCode::BAD_REQUEST,
            Self::Unauthenticated(_) => StatusCode::UNAUTHORIZED,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::UnknownStream(_) | Self::UnknownTopic(_) | Self::UnknownUpload => {
                StatusCode::NOT_FOUND
            }
            Self::TooSlow(_) => StatusCode::REQUEST_TIMEOUT,
            Self::KeyUnderWay | Self::WrongOffset(_) => StatusCode::CONFLICT,
            Self::TooLarge(..) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::UnknownEncoding(_) => StatusCode::UNSUPPORTED_MEDIA_TYPE,
            Self::KeyReused => StatusCode::UNPROCESSABLE_ENTITY,
            Self::OverRate(..) | Self::TooManyUploads(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::LogFull
            | Self::StagingFull(_)
            | Self::MemoryFull(_)
            | Self::TooManyUnreleased
            | Self::TooManyConnections(_)
            | Self::NoKeys
            | Self::MediaFailed
            | Self::SlowDisk
            | Self::Unreplicated(_)
            | Self::Stopping
            | Self::Cut => StatusCode::SERVICE_UNAVAILABLE,
        };
        let mut response = problem(status, &self);
        let hint = match self {
            Self::Unauthenticated(_) => {
                Some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")))
            }
            Self::UnknownEncoding(_) => {
                Some((header::ACCEPT_ENCODING, HeaderValue::from_static("gzip, deflate, zstd")))
            }
            _ => self.retry_after().map(|seconds| (header::RETRY_AFTER, seconds.into())),
        };
        response.headers_mut().extend(hint);
        response
    }
}
