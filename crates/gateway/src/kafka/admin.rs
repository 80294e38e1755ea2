//! Requests to the brokers that the `rdkafka` crate has no call for, or whose reasons it drops.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, CString, NulError, c_char, c_int};
use std::ptr::NonNull;
use std::slice;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings as sys;
pub(crate) use rdkafka::bindings::rd_kafka_AclOperation_t as Operation;
use rdkafka::bindings::rd_kafka_admin_op_t as Kind;
use rdkafka::bindings::rd_kafka_resp_err_t as Code;
use rdkafka::client::Client;
use thiserror::Error;

/// Why a request to the brokers has failed.
#[derive(Debug, Error)]
pub(crate) enum AdminError {
    #[error("the brokers did not answer")]
    NoAnswer,
    /// With the reason in the words of the broker or of librdkafka.
    #[error("{0}")]
    Refused(String),
    #[error("the brokers do not report rights")]
    RightsNotReported,
    #[error(transparent)]
    NulInName(#[from] NulError),
}

/// An object of librdkafka, with the function that frees it.
struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    /// # Safety
    ///
    /// `object` is null, or is the caller's to free with `destroy`.
    unsafe fn new(
        object: *mut T,
        destroy: unsafe extern "C" fn(*mut T),
    ) -> Result<Self, AdminError> {
        NonNull::new(object).map(|object| Self(object, destroy)).ok_or(AdminError::NoAnswer)
    }

    fn get(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new` requires this of its caller.
        unsafe { (self.1)(self.get()) }
    }
}

/// # Safety
/// `text` is null or a C string.
pub(crate) unsafe fn text_of(text: *const c_char) -> String {
    if text.is_null() {
        return String::new();
    }
    // SAFETY: as the caller promises.
    unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned()
}

/// # Safety
/// `list` returns an array that outlives `'a`, and stores its length.
unsafe fn items<'a, T>(list: impl FnOnce(&mut usize) -> *const T) -> &'a [T] {
    let mut count = 0;
    let first = list(&mut count);
    // SAFETY: as the caller promises. An empty array may be null.
    if count == 0 { &[] } else { unsafe { slice::from_raw_parts(first, count) } }
}

/// Has `request` start a request of this kind, and waits for an answer that is no error. The answer
/// must be dropped before the client.
fn ask<C: ClientContext>(
    client: &Client<C>,
    kind: Kind,
    timeout: Duration,
    request: impl FnOnce(*mut sys::rd_kafka_AdminOptions_t, *mut sys::rd_kafka_queue_t),
) -> Result<Owned<sys::rd_kafka_event_t>, AdminError> {
    let client = client.native_ptr();
    let millis = timeout.as_millis() as c_int;
    // SAFETY: the client is live, and each object is paired with its own destructor. A request
    // copies its options and keeps its own reference to the queue.
    unsafe {
        let queue = Owned::new(sys::rd_kafka_queue_new(client), sys::rd_kafka_queue_destroy)?;
        let options = sys::rd_kafka_AdminOptions_new(client, kind);
        let options = Owned::new(options, sys::rd_kafka_AdminOptions_destroy)?;
        let mut unused = [0; 1];
        sys::rd_kafka_AdminOptions_set_request_timeout(
            options.get(),
            millis,
            unused.as_mut_ptr(),
            1,
        );
        request(options.get(), queue.get());
        let answer = sys::rd_kafka_queue_poll(queue.get(), millis);
        let answer = Owned::new(answer, sys::rd_kafka_event_destroy)?;
        match sys::rd_kafka_event_error(answer.get()) {
            Code::RD_KAFKA_RESP_ERR_NO_ERROR => Ok(answer),
            _ => Err(AdminError::Refused(text_of(sys::rd_kafka_event_error_string(answer.get())))),
        }
    }
}

/// What this client may do to a topic.
pub(crate) fn allowed_on<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
    timeout: Duration,
) -> Result<Vec<Operation>, AdminError> {
    let topic = CString::new(topic)?;
    // SAFETY: the request copies its arguments, and its answer is of its own kind. Every pointer
    // that is read leads into that answer, which lists only operations that the enum has.
    let allowed = unsafe {
        let topics = sys::rd_kafka_TopicCollection_of_topic_names(&mut topic.as_ptr(), 1);
        let topics = Owned::new(topics, sys::rd_kafka_TopicCollection_destroy)?;
        let kind = Kind::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
        let answer = ask(client, kind, timeout, |options, queue| {
            let error = sys::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
            drop(Owned::new(error, sys::rd_kafka_error_destroy));
            sys::rd_kafka_DescribeTopics(client.native_ptr(), topics.get(), options, queue);
        })?;
        let result = sys::rd_kafka_event_DescribeTopics_result(answer.get());
        let found = items(|count| sys::rd_kafka_DescribeTopics_result_topics(result, count));
        let found = *found.first().ok_or(AdminError::NoAnswer)?;
        items(|count| sys::rd_kafka_TopicDescription_authorized_operations(found, count)).to_vec()
    };
    // The topic was just described, so brokers that leave that right out report none truly.
    if allowed.contains(&Operation::RD_KAFKA_ACL_OPERATION_DESCRIBE) {
        Ok(allowed)
    } else {
        Err(AdminError::RightsNotReported)
    }
}

/// A topic's configuration, which is empty for a client that may not see it.
///
/// Any broker can tell it. With no `broker`, librdkafka waits until the cluster names a controller.
pub(crate) fn config_of<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
    broker: Option<i32>,
    timeout: Duration,
) -> Result<HashMap<String, String>, AdminError> {
    let topic = CString::new(topic)?;
    // SAFETY: as in `allowed_on`.
    unsafe {
        let topic_type = sys::rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC;
        let resource = sys::rd_kafka_ConfigResource_new(topic_type, topic.as_ptr());
        let resource = Owned::new(resource, sys::rd_kafka_ConfigResource_destroy)?;
        let kind = Kind::RD_KAFKA_ADMIN_OP_DESCRIBECONFIGS;
        let answer = ask(client, kind, timeout, |options, queue| {
            if let Some(broker) = broker {
                sys::rd_kafka_AdminOptions_set_broker(options, broker, [0].as_mut_ptr(), 1);
            }
            sys::rd_kafka_DescribeConfigs(
                client.native_ptr(),
                &mut resource.get(),
                1,
                options,
                queue,
            );
        })?;
        let result = sys::rd_kafka_event_DescribeConfigs_result(answer.get());
        let found = items(|count| sys::rd_kafka_DescribeConfigs_result_resources(result, count));
        let found = *found.first().ok_or(AdminError::NoAnswer)?;
        let entries = items(|count| sys::rd_kafka_ConfigResource_configs(found, count));
        Ok(HashMap::from_iter(entries.iter().map(|&entry| {
            let name = text_of(sys::rd_kafka_ConfigEntry_name(entry));
            (name, text_of(sys::rd_kafka_ConfigEntry_value(entry)))
        })))
    }
}

/// Makes a topic with the brokers' default replication, unless it exists.
pub(crate) fn make_topic<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
    partitions: i32,
    config: &[(&CStr, &CStr)],
    timeout: Duration,
) -> Result<(), AdminError> {
    let topic = CString::new(topic)?;
    // SAFETY: as in `allowed_on`.
    unsafe {
        let mut unused = [0; 1];
        let new =
            sys::rd_kafka_NewTopic_new(topic.as_ptr(), partitions, -1, unused.as_mut_ptr(), 1);
        let new = Owned::new(new, sys::rd_kafka_NewTopic_destroy)?;
        for (name, value) in config {
            sys::rd_kafka_NewTopic_set_config(new.get(), name.as_ptr(), value.as_ptr());
        }
        let kind = Kind::RD_KAFKA_ADMIN_OP_CREATETOPICS;
        let answer = ask(client, kind, timeout, |options, queue| {
            sys::rd_kafka_CreateTopics(client.native_ptr(), &mut new.get(), 1, options, queue);
        })?;
        let result = sys::rd_kafka_event_CreateTopics_result(answer.get());
        let made = items(|count| sys::rd_kafka_CreateTopics_result_topics(result, count));
        let made = *made.first().ok_or(AdminError::NoAnswer)?;
        match sys::rd_kafka_topic_result_error(made) {
            Code::RD_KAFKA_RESP_ERR_NO_ERROR | Code::RD_KAFKA_RESP_ERR_TOPIC_ALREADY_EXISTS => {
                Ok(())
            }
            _ => Err(AdminError::Refused(text_of(sys::rd_kafka_topic_result_error_string(made)))),
        }
    }
}

#[cfg(test)]
mod tests {
    use rdkafka::ClientConfig;
    use rdkafka::mocking::MockCluster;
    use rdkafka::producer::{BaseProducer, Producer};

    use super::*;

    #[test]
    fn a_cluster_that_names_no_controller_is_asked_and_not_waited_for() {
        let cluster = MockCluster::new(1).unwrap();
        let producer: BaseProducer = ClientConfig::new()
            .set("bootstrap.servers", cluster.bootstrap_servers())
            .create()
            .unwrap();
        let error = config_of(producer.client(), "topic", Some(1), Duration::from_secs(30));
        let error = error.unwrap_err().to_string();
        assert!(error.contains("not supported by broker"), "{error}");
    }
}
