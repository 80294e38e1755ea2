//! Asks the brokers what this client may do to a topic, which the `rdkafka` crate has no call for.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int};
use std::ptr::NonNull;
use std::slice;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings as sys;
pub(super) use rdkafka::bindings::rd_kafka_AclOperation_t as Operation;
use rdkafka::client::Client;

/// An object of librdkafka, with the function that frees it.
struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    /// # Safety
    ///
    /// `object` is null, or is the caller's to free with `destroy`.
    unsafe fn new(object: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(object).map(|object| Self(object, destroy))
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

pub(super) fn allowed_on<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
    timeout: Duration,
) -> Result<Vec<Operation>, String> {
    let topic = CString::new(topic).map_err(|error| error.to_string())?;
    let answer = describe(client, &topic, timeout).ok_or("the brokers did not answer")?;
    let allowed = operations_in(&answer)?;
    // The topic was just described, so brokers that leave that right out report none truly.
    if allowed.contains(&Operation::RD_KAFKA_ACL_OPERATION_DESCRIBE) {
        Ok(allowed)
    } else {
        Err("the brokers do not report rights".to_owned())
    }
}

/// The answer must be dropped before the client.
fn describe<C: ClientContext>(
    client: &Client<C>,
    topic: &CStr,
    timeout: Duration,
) -> Option<Owned<sys::rd_kafka_event_t>> {
    let client = client.native_ptr();
    let mut names: [*const c_char; 1] = [topic.as_ptr()];
    // SAFETY: the client is live, each object is paired with its own destructor, and the request
    // copies its arguments and keeps its own reference to the queue.
    unsafe {
        let queue = Owned::new(sys::rd_kafka_queue_new(client), sys::rd_kafka_queue_destroy)?;
        let topics = sys::rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), names.len());
        let topics = Owned::new(topics, sys::rd_kafka_TopicCollection_destroy)?;
        let request = sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS;
        let options = sys::rd_kafka_AdminOptions_new(client, request);
        let options = Owned::new(options, sys::rd_kafka_AdminOptions_destroy)?;
        let error = sys::rd_kafka_AdminOptions_set_include_authorized_operations(options.get(), 1);
        if Owned::new(error, sys::rd_kafka_error_destroy).is_some() {
            return None;
        }
        sys::rd_kafka_DescribeTopics(client, topics.get(), options.get(), queue.get());
        let answer = sys::rd_kafka_queue_poll(queue.get(), timeout.as_millis() as c_int);
        Owned::new(answer, sys::rd_kafka_event_destroy)
    }
}

fn operations_in(answer: &Owned<sys::rd_kafka_event_t>) -> Result<Vec<Operation>, String> {
    let mut count = 0;
    // SAFETY: every pointer leads into `answer`, which is live, and none is read if it is null or
    // its count is 0. librdkafka lists only operations that its own enum has.
    unsafe {
        let result = sys::rd_kafka_event_DescribeTopics_result(answer.get());
        let error = sys::rd_kafka_event_error(answer.get());
        if result.is_null() || error != sys::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR {
            let cause = CStr::from_ptr(sys::rd_kafka_event_error_string(answer.get()));
            return Err(cause.to_string_lossy().into_owned());
        }
        let topics = sys::rd_kafka_DescribeTopics_result_topics(result, &mut count);
        if count == 0 {
            return Ok(Vec::new());
        }
        let allowed = sys::rd_kafka_TopicDescription_authorized_operations(*topics, &mut count);
        Ok(if count == 0 { Vec::new() } else { slice::from_raw_parts(allowed, count).to_vec() })
    }
}
