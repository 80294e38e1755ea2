//! What every Kafka client in the gateway shares: how to reach the brokers, and the calls to
//! librdkafka that the `rdkafka` crate lacks. It knows no part of the gateway.

pub(crate) mod admin;
mod properties;
mod tokens;

use std::collections::BTreeMap;
use std::path::Path;

use rdkafka::ClientConfig;
use rdkafka::config::FromClientConfig;
use rdkafka::error::KafkaResult;

pub(crate) use properties::{
    InvalidProperty, check_property, client_config, is_about_ours, is_secret, names_a_file,
    producer_config, property_name,
};
use tokens::KafkaClient;
pub use tokens::{Supplied, TokenError, Tokens};
pub(crate) use tokens::{TokenSource, is_for_tokens};

/// How to reach Kafka.
#[derive(Clone, Debug, PartialEq)]
pub struct Kafka {
    pub(crate) brokers: String,
    pub(crate) properties: BTreeMap<String, String>,
    /// What the properties say about tokens, if the brokers take those.
    pub(crate) token_source: Option<TokenSource>,
}

/// All that it takes to make a client.
#[derive(Clone)]
pub struct Connector {
    /// The client's properties.
    pub config: ClientConfig,
    /// All clones share them.
    pub tokens: Tokens,
}

impl Connector {
    /// Begins to fetch tokens, if the brokers take those.
    pub fn start(kafka: &Kafka) -> Self {
        Self { config: client_config(kafka), tokens: Tokens::start(kafka.token_source.as_ref()) }
    }

    /// The same tokens, for a client with other properties.
    pub(crate) fn with(&self, config: ClientConfig) -> Self {
        Self { config, tokens: self.tokens.clone() }
    }

    /// # Errors
    ///
    /// If librdkafka refuses the properties.
    pub fn create<T: FromClientConfig + KafkaClient>(&self) -> KafkaResult<Supplied<T>> {
        Ok(self.tokens.attach(self.config.create()?))
    }
}

impl Kafka {
    /// Those that a client reads when it is made.
    pub(crate) fn files(&self) -> impl Iterator<Item = &Path> {
        self.properties.iter().filter(|(name, _)| names_a_file(name)).map(|(_, it)| Path::new(it))
    }
}

/// The hash from which the Java client chooses a key's partition.
pub(crate) fn hash_of(key: &[u8]) -> u32 {
    murmur2::murmur2(key, murmur2::KAFKA_SEED) & i32::MAX as u32
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_key_lands_where_the_java_client_puts_it() {
        assert_eq!(super::hash_of(b"TT0124") % 15, 10);
    }
}
