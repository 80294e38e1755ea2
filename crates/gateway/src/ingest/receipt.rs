//! From a durable blob to its acknowledgement, which may wait for Kafka or for a second copy.

use std::time::Duration;

use pmlog::{Lane, RecordId};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Ingest, Refusal};
use crate::confirmations::{KafkaLocation, Waiting};

/// How long a request still waits once the gateway is stopping.
const LAST_WAIT: Duration = Duration::from_secs(2);

/// What a request waits for, beyond the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Ack {
    /// Without Kafka's confirmation in time, it is acknowledged all the same.
    pub kafka: bool,
    /// Without a second copy in time, it is refused.
    pub replicated: bool,
}

/// A blob that is durable.
pub(super) struct Durable<'a> {
    pub ingest: &'a Ingest,
    pub receipt: Receipt,
    pub lane: Lane,
    pub ack: Ack,
    /// `None` for a duplicate, whose first copy has the only confirmation id.
    pub waiting: Option<Waiting<'a>>,
    pub arrived: Instant,
}

/// The answer for a blob that is durable.
pub(super) struct Receipt {
    pub id: RecordId,
    pub duplicate: bool,
    /// Whether a second copy was asked for, and so exists.
    pub replicated: bool,
    pub kafka: Option<KafkaLocation>,
}

impl Durable<'_> {
    pub(super) async fn confirmed(self) -> Result<Receipt, Refusal> {
        if self.ack == Ack::default() {
            return Ok(self.receipt);
        }
        Box::pin(self.wait()).await
    }

    async fn wait(self) -> Result<Receipt, Refusal> {
        let Self { ingest, mut receipt, lane, ack, waiting, arrived } = self;
        receipt.replicated = ack.replicated;
        let Some(mut waiting) = waiting else {
            if ack.replicated {
                ingest.second_copy_of(&receipt.id.to_string(), arrived).await?;
            }
            return Ok(receipt);
        };
        if ack.replicated {
            ingest.replica.want(lane, receipt.id.position().get());
            let copied = ingest.in_time(arrived, &mut waiting.second_copy).await;
            copied
                .and_then(Result::ok)
                .ok_or_else(|| Refusal::Unreplicated(receipt.id.to_string()))?;
        }
        if ack.kafka {
            receipt.kafka = ingest.in_time(arrived, &mut waiting.kafka).await.and_then(Result::ok);
        }
        Ok(receipt)
    }
}

impl Ingest {
    /// For a blob that an earlier request has stored.
    pub(super) async fn second_copy_of(&self, id: &str, arrived: Instant) -> Result<(), Refusal> {
        let copied = self.in_time(arrived, self.replica.second_copy_of(id)).await;
        copied.ok_or_else(|| Refusal::Unreplicated(id.to_owned()))
    }

    async fn in_time<T>(&self, arrived: Instant, wait: impl Future<Output = T>) -> Option<T> {
        let stopped = async {
            self.stopping.cancelled().await;
            sleep(LAST_WAIT).await;
        };
        tokio::select! {
            biased;
            done = wait => Some(done),
            () = sleep_until(arrived + self.limits().ack_timeout) => None,
            () = stopped => None,
        }
    }
}
