//! The usual gateway: each blob goes straight to a producer, and its answer waits for the broker.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use rdkafka::ClientConfig;
use rdkafka::client::DefaultClientContext;
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::util::AsyncRuntime;

/// In place of rdkafka's feature for it, which the gateway is built without.
struct Tokio;

impl AsyncRuntime for Tokio {
    type Delay = tokio::time::Sleep;

    fn spawn<T: Future<Output = ()> + Send + 'static>(task: T) {
        tokio::spawn(task);
    }

    fn delay_for(time: Duration) -> Self::Delay {
        tokio::time::sleep(time)
    }
}

struct Direct {
    producer: FutureProducer<DefaultClientContext, Tokio>,
    topic: String,
}

pub(crate) fn router(brokers: &str, topic: String) -> anyhow::Result<Router> {
    // The gateway's promises to Kafka, and otherwise librdkafka's defaults.
    let producer = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("acks", "all")
        .set("enable.idempotence", "true")
        .set("partitioner", "murmur2_random")
        .set("socket.nagle.disable", "true")
        .create()?;
    let router =
        Router::new().route(crate::ROUTE, post(produce)).layer(DefaultBodyLimit::max(1_000_000));
    Ok(router.with_state(Arc::new(Direct { producer, topic })))
}

async fn produce(
    State(direct): State<Arc<Direct>>,
    Path(vehicle): Path<String>,
    blob: Bytes,
) -> StatusCode {
    let record = FutureRecord::to(&direct.topic).key(&vehicle).payload(&blob[..]);
    let Ok(delivery) = direct.producer.send_result(record) else {
        return StatusCode::SERVICE_UNAVAILABLE;
    };
    drop(blob);
    match delivery.await {
        Ok(Ok(_)) => StatusCode::ACCEPTED,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    }
}
