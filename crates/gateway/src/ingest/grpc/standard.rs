//! The services that gRPC's tools expect: health and reflection. They need no credential.

use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::middleware::{map_request, map_request_with_state};
use tokio::sync::Mutex;
use tonic_health::ServingStatus;
use tonic_health::server::{HealthReporter, health_reporter};
use tonic_reflection::server::Builder;

use crate::api::{DESCRIPTORS, SERVICE};
use crate::ingest::Ingest;
use crate::server::bound_body;

const LARGEST_MESSAGE: usize = 4 << 10;
const WATCH_INTERVAL: Duration = Duration::from_secs(1);

/// Says what `/readyz` says.
struct Health {
    ingest: Weak<Ingest>,
    reporter: HealthReporter,
    reported: Mutex<Option<ServingStatus>>,
}

impl Health {
    async fn refresh(&self) {
        let mut reported = self.reported.lock().await;
        let is_ready = self.ingest.upgrade().is_some_and(|ingest| ingest.readiness(None).is_ok());
        let status = if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing };
        if reported.replace(status) != Some(status) {
            self.reporter.set_service_status("", status).await;
            self.reporter.set_service_status(SERVICE, status).await;
        }
    }
}

pub(super) fn routes(ingest: &Arc<Ingest>) -> Router<Arc<Ingest>> {
    let (reporter, service) = health_reporter();
    let health =
        Arc::new(Health { ingest: Arc::downgrade(ingest), reporter, reported: Mutex::default() });
    let for_watchers = Arc::clone(&health);
    tokio::spawn(async move {
        while for_watchers.ingest.strong_count() > 0 {
            tokio::time::sleep(WATCH_INTERVAL).await;
            for_watchers.refresh().await;
        }
    });
    let refresh = move |request: Request| {
        let health = Arc::clone(&health);
        async move {
            health.refresh().await;
            request
        }
    };
    let reflection = || {
        let builder = Builder::configure().register_encoded_file_descriptor_set(DESCRIPTORS);
        builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let why_valid = "the descriptors are the compiler's";
    Router::new()
        .route_service(
            "/grpc.health.v1.Health/{method}",
            service.max_decoding_message_size(LARGEST_MESSAGE),
        )
        .route_layer(map_request(refresh))
        .route_service(
            "/grpc.reflection.v1.ServerReflection/{method}",
            reflection().build_v1().expect(why_valid).max_decoding_message_size(LARGEST_MESSAGE),
        )
        .route_service(
            "/grpc.reflection.v1alpha.ServerReflection/{method}",
            reflection()
                .build_v1alpha()
                .expect(why_valid)
                .max_decoding_message_size(LARGEST_MESSAGE),
        )
        .route_layer(map_request_with_state(ingest.limits().read_timeout, bound_body))
}
