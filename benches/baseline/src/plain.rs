//! librdkafka as an application would use it: one producer, its defaults, and a full queue.

use std::num::NonZeroUsize;
use std::sync::OnceLock;
use std::thread::sleep;
use std::time::Duration;

use anyhow::bail;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext};

use crate::turns::{self, Cost};

const TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

#[derive(clap::Args)]
pub(crate) struct Args {
    #[arg(long)]
    brokers: String,
    #[arg(long)]
    topic: String,
    /// The bytes of each blob
    #[arg(long)]
    size: NonZeroUsize,
    /// How many keys take turns
    #[arg(long)]
    vehicles: NonZeroUsize,
    /// Produces in transactions. Without it, the producer is only idempotent
    #[arg(long)]
    transactional_id: Option<String>,
    /// Commits after this many bytes of blobs, and at the end of a turn
    #[arg(long, default_value_t = 64 << 20, requires = "transactional_id")]
    commit_bytes: usize,
}

#[derive(Default)]
struct FirstFailure(OnceLock<KafkaError>);

impl ClientContext for FirstFailure {}

impl ProducerContext for FirstFailure {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.0.get_or_init(|| error.clone());
        }
    }
}

struct Plain<'a> {
    args: &'a Args,
    producer: ThreadedProducer<FirstFailure>,
    keys: Vec<String>,
    blob: Vec<u8>,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<()> {
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", &args.brokers)
        .set("enable.idempotence", "true")
        .set("partitioner", "murmur2_random");
    if let Some(id) = &args.transactional_id {
        config.set("transactional.id", id);
    }
    let producer = config.create_with_context(FirstFailure::default())?;
    let keys = (0..args.vehicles.get()).map(turns::key).collect();
    let mut blob = vec![0; args.size.get()];
    fastrand::fill(&mut blob);
    let plain = Plain { args, producer, keys, blob };

    if args.transactional_id.is_none() {
        return turns::take(|blobs| Cost::of(|| plain.deliver(0..blobs)));
    }
    plain.producer.init_transactions(TIMEOUT)?;
    turns::take(|blobs| Cost::of(|| plain.deliver_in_transactions(blobs)))
}

impl Plain<'_> {
    fn deliver_in_transactions(&self, blobs: usize) -> anyhow::Result<()> {
        let per_transaction = self.args.commit_bytes.div_ceil(self.blob.len()).clamp(1, blobs);
        for first in (0..blobs).step_by(per_transaction) {
            self.producer.begin_transaction()?;
            self.deliver(first..blobs.min(first + per_transaction))?;
            self.producer.commit_transaction(TIMEOUT)?;
        }
        Ok(())
    }

    fn deliver(&self, numbers: std::ops::Range<usize>) -> anyhow::Result<()> {
        for number in numbers {
            self.enqueue(&self.keys[number % self.keys.len()])?;
        }
        // rdkafka's `flush` waits in steps of 100 ms, which would be charged to the baseline.
        while self.producer.in_flight_count() > 0 {
            sleep(POLL_INTERVAL);
        }
        if let Some(error) = self.producer.context().0.get() {
            bail!("a blob did not reach {}: {error}", self.args.topic);
        }
        Ok(())
    }

    fn enqueue(&self, key: &str) -> Result<(), KafkaError> {
        loop {
            match self.producer.send(BaseRecord::to(&self.args.topic).key(key).payload(&self.blob))
            {
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), _)) => {
                    sleep(POLL_INTERVAL);
                }
                outcome => return outcome.map_err(|(error, _)| error),
            }
        }
    }
}
