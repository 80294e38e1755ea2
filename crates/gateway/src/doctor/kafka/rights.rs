//! Whether the brokers let this client do what delivery needs.

use std::time::Duration;

use rdkafka::admin::{AdminOptions, NewTopic, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, Producer};

use super::{Admin, TIMEOUT};
use crate::doctor::Findings;
use crate::doctor::Level::{Fail, Warn};
use crate::kafka::Connector;
use crate::kafka::admin::{Operation, allowed_on};

/// This id has the prefix of a lane's transactional id and never equals one, since using a lane's
/// id would fence that lane.
const TRANSACTIONAL_ID: &str = "pmgate-doctor";
/// A cluster's first transaction waits for the brokers to make their own topic for them.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(30);

const WRITE: (Operation, &str) = (Operation::RD_KAFKA_ACL_OPERATION_WRITE, "Write");
const READ: (Operation, &str) = (Operation::RD_KAFKA_ACL_OPERATION_READ, "Read");

pub(super) fn on_topic(admin: &Admin, topic: &str, is_progress: bool, findings: &mut Findings) {
    let allowed = match allowed_on(admin.inner(), topic, TIMEOUT) {
        Ok(allowed) => allowed,
        Err(cause) => {
            let found = format!("cannot tell whether this client may write {topic}: {cause}");
            return findings.flag(
                Warn,
                "rights",
                found,
                "Check its rights with the brokers' tools.",
            );
        }
    };
    let needed: &[_] = if is_progress { &[WRITE, READ] } else { &[WRITE] };
    for (operation, right) in needed {
        if allowed.contains(operation) {
            findings.ok("rights", format!("this client has the right {right} on {topic}"));
        } else {
            let found = format!("this client lacks the right {right} on {topic}");
            findings.flag(Fail, "rights", found, "Grant it. Until then, blobs wait in the log.");
        }
    }
}

/// The brokers only say whether they would make the progress topic.
pub(super) fn to_create(admin: &Admin, topic: &str, findings: &mut Findings) {
    use RDKafkaErrorCode::{ClusterAuthorizationFailed, TopicAuthorizationFailed};
    let new = NewTopic::new(topic, 1, TopicReplication::Fixed(-1)).set("cleanup.policy", "compact");
    let options = AdminOptions::new().request_timeout(Some(TIMEOUT)).validate_only(true);
    let refusal = match pollster::block_on(admin.create_topics([&new], &options)) {
        Ok(mut answers) => answers.pop().and_then(Result::err).map(|(_, code)| code),
        Err(error) => Some(error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail)),
    };
    match refusal {
        None | Some(RDKafkaErrorCode::TopicAlreadyExists) => {
            findings.ok("topic", format!("{topic} does not exist yet, and will be made"));
        }
        Some(TopicAuthorizationFailed | ClusterAuthorizationFailed) => {
            let found = format!("this client lacks the right Create on {topic}, which is absent");
            findings.flag(
                Fail,
                "rights",
                found,
                "Grant it, or make the topic yourself, compacted.",
            );
        }
        Some(error) => {
            let found = format!("{topic} does not exist, and cannot be made: {error}");
            findings.flag(Fail, "topic", found, "Make it yourself, compacted.");
        }
    }
}

/// Takes a transactional id as a lane would, and begins no transaction.
pub(super) fn to_transact(connector: &Connector, findings: &mut Findings) {
    use RDKafkaErrorCode::{Fenced, ProducerFenced, TransactionalIdAuthorizationFailed};
    let mut connector = connector.clone();
    connector.config.set("transactional.id", TRANSACTIONAL_ID);
    let producer = connector.create::<BaseProducer>();
    let Err(error) = producer.and_then(|it| it.init_transactions(TRANSACTION_TIMEOUT)) else {
        return findings.ok("transactions", "the brokers let this client use them");
    };
    let code = match &error {
        KafkaError::Transaction(error) => Some(error.code()),
        other => other.rdkafka_error_code(),
    };
    match code {
        Some(Fenced | ProducerFenced) => {
            findings.ok("transactions", "another doctor is trying them just now");
        }
        Some(TransactionalIdAuthorizationFailed) => {
            let found = format!(
                "this client lacks the right Write on the transactional id {TRANSACTIONAL_ID}"
            );
            findings.flag(Fail, "rights", found, "Grant it on all ids that start with `pmgate-`.");
        }
        _ => {
            let remedy = "Check that there are brokers enough for their transaction.state.log.* \
                          settings, and that -X transaction.timeout.ms is within their limit.";
            findings.flag(Fail, "transactions", error, remedy);
        }
    }
}
