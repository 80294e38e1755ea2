//! The Kafka of the demo: librdkafka's embedded broker, or a topic of its own on the user's.

use std::time::Duration;

use anyhow::{Context, anyhow};
use gateway::Gateway;
use gateway::{Connector, Supplied};
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::DefaultProducerContext;

const TIMEOUT: Duration = Duration::from_secs(8);
const EMBEDDED_BROKER: i32 = 1;

pub(super) struct Cluster {
    embedded: Option<MockCluster<'static, DefaultProducerContext>>,
    pub brokers: String,
    pub topic: String,
}

impl Cluster {
    pub(super) fn new(brokers: Option<String>) -> anyhow::Result<Self> {
        let topic = format!("pmgate-demo-{:08x}", fastrand::u32(..));
        Ok(match brokers {
            Some(brokers) => Self { embedded: None, brokers, topic },
            None => {
                let embedded = MockCluster::new(1).context("cannot start the embedded broker")?;
                Self { brokers: embedded.bootstrap_servers(), embedded: Some(embedded), topic }
            }
        })
    }

    pub(super) fn describe(&self) -> String {
        match self.embedded {
            Some(_) => "librdkafka's embedded broker".to_owned(),
            None => format!("{}, in a topic of the demo's own, {}", self.brokers, self.topic),
        }
    }

    pub(super) fn describe_outage(&self) -> &'static str {
        match self.embedded {
            Some(_) => "Kafka goes away.",
            None => "Kafka goes away (staged: the gateway holds its own forwarding).",
        }
    }

    /// The embedded broker keeps about 20 blobs a partition, so it needs many to hold them all.
    pub(super) fn partitions(&self) -> i32 {
        if self.embedded.is_some() { 256 } else { 6 }
    }

    pub(super) async fn create_topic(&self, connector: &Connector) -> anyhow::Result<()> {
        if let Some(embedded) = &self.embedded {
            return Ok(embedded.create_topic(&self.topic, self.partitions(), 1)?);
        }
        let failed = || format!("cannot make the topic {} on {}", self.topic, self.brokers);
        let (admin, options) = admin(connector)?;
        // The replication factor is the cluster's default.
        let topic = NewTopic::new(&self.topic, self.partitions(), TopicReplication::Fixed(-1));
        for result in admin.create_topics([&topic], &options).await.with_context(failed)? {
            result.map_err(|(_, error)| anyhow!(error)).with_context(failed)?;
        }
        Ok(())
    }

    pub(super) async fn delete_topic(&self, connector: &Connector) -> anyhow::Result<()> {
        if self.embedded.is_none() {
            let failed = || format!("cannot delete the topic {}; please do", self.topic);
            let (admin, options) = admin(connector)?;
            for result in
                admin.delete_topics(&[&self.topic], &options).await.with_context(failed)?
            {
                result.map_err(|(_, error)| anyhow!(error)).with_context(failed)?;
            }
        }
        Ok(())
    }

    pub(super) fn set_away(&self, gateway: &Gateway, away: bool) -> anyhow::Result<()> {
        match &self.embedded {
            Some(embedded) if away => embedded.broker_down(EMBEDDED_BROKER)?,
            Some(embedded) => embedded.broker_up(EMBEDDED_BROKER)?,
            None => gateway.set_paused(away),
        }
        Ok(())
    }
}

fn admin(
    connector: &Connector,
) -> anyhow::Result<(Supplied<AdminClient<DefaultClientContext>>, AdminOptions)> {
    let options =
        AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT));
    Ok((connector.create()?, options))
}
