//! A librdkafka client with the callbacks that the `rdkafka` crate does not offer: on its sockets,
//! on a broker's quota, and when it has something to say.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_int, c_void};
use std::io;
use std::sync::Arc;
use std::thread::{self, Thread};
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::bindings as sys;
use rdkafka::bindings::rd_kafka_resp_err_t as RawCode;
use rdkafka::client::Client;
use rdkafka::error::{KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::types::RDKafkaType;

use super::sockets::Sockets;
use crate::kafka::admin::text_of;
use crate::kafka::{Connector, Supplied, Tokens, is_about_ours};

/// Syslog's level for what the operator has asked for with `-X debug`.
const DEBUG: c_int = 7;

/// Hears what a client has to say. The calls come within [`Native::poll`] and the calls that wait.
pub(super) trait Listener: Send + Sync + 'static {
    fn sockets(&self) -> &Sockets;
    fn on_error(&self, reason: String);
    /// The client can send nothing more.
    fn on_fatal_error(&self, _code: Code, _reason: String) {}
    fn on_transaction_error(&self, _reason: String) {}
    /// A broker has given the record with this tag an offset, which is negative if it is inferred.
    fn on_delivery(&self, _tag: usize, _offset: Result<i64, Code>) {}
    fn on_throttle(&self, _time: Duration) {}
}

pub(super) struct Context<L> {
    listener: Arc<L>,
    /// Unparked whenever there is something to poll.
    poller: Thread,
    tokens: Tokens,
}

impl<L: Listener> ClientContext for Context<L> {}

/// Dropping it may block without limit, since the end of a client waits for name lookups.
pub(super) struct Native<L: Listener> {
    pub client: Supplied<Client<Context<L>>>,
    queue: Queue,
}

struct Queue(*mut sys::rd_kafka_queue_t);

// SAFETY: librdkafka's queues may be used from any thread.
unsafe impl Send for Queue {}
// SAFETY: as above.
unsafe impl Sync for Queue {}

impl<L: Listener> Native<L> {
    /// The calling thread is unparked whenever there is something to [`poll`](Self::poll).
    pub(super) fn new(connector: &Connector, listener: Arc<L>) -> KafkaResult<Self> {
        let Connector { config, tokens } = connector;
        let native = config.create_native_config()?;
        // SAFETY: the configuration is live. `Client` passes its context to each callback, and keeps
        // it until the client is destroyed.
        unsafe {
            sys::rd_kafka_conf_set_dr_msg_cb(native.ptr(), Some(on_delivery::<L>));
            sys::rd_kafka_conf_set_error_cb(native.ptr(), Some(on_error::<L>));
            sys::rd_kafka_conf_set_log_cb(native.ptr(), Some(on_log::<L>));
            sys::rd_kafka_conf_set_throttle_cb(native.ptr(), Some(on_throttle::<L>));
            sys::rd_kafka_conf_set_connect_cb(native.ptr(), Some(on_connect::<L>));
            sys::rd_kafka_conf_set_closesocket_cb(native.ptr(), Some(on_close::<L>));
        }
        let context = Context { listener, poller: thread::current(), tokens: tokens.clone() };
        let client = Client::new(config, native, RDKafkaType::RD_KAFKA_PRODUCER, context)?;
        let context: *const Context<L> = &**client.context();
        // SAFETY: the client is live, and `drop` undoes the last two calls while the client is
        // still live.
        let queue = unsafe {
            sys::rd_kafka_set_log_level(client.native_ptr(), DEBUG);
            let queue = sys::rd_kafka_queue_get_main(client.native_ptr());
            sys::rd_kafka_queue_cb_event_enable(queue, Some(on_event::<L>), context as _);
            queue
        };
        Ok(Self { client: tokens.attach(client), queue: Queue(queue) })
    }

    /// Tells the listener all that has happened. It never waits.
    pub(super) fn poll(&self) {
        // SAFETY: the client and its queue are live. The queue wakes the poller only on ceasing to
        // be empty.
        unsafe {
            while sys::rd_kafka_poll(self.client.native_ptr(), 0) > 0
                || sys::rd_kafka_queue_length(self.queue.0) > 0
            {}
        }
    }

    /// Has the client start no more requests. It still hears the answers to those in flight.
    pub(super) fn halt(&self) {
        let client = self.client.native_ptr();
        let code = RawCode::RD_KAFKA_RESP_ERR__INTR;
        // SAFETY: the client is live, and copies the text.
        unsafe { sys::rd_kafka_test_fatal_error(client, code, c"stopped".as_ptr()) };
    }

    /// Has the client fail the records that it has not sent.
    pub(super) fn purge_unsent(&self) {
        const QUEUE_WITHOUT_WAITING: c_int = 0x1 | 0x4;
        // SAFETY: the client is live.
        unsafe { sys::rd_kafka_purge(self.client.native_ptr(), QUEUE_WITHOUT_WAITING) };
    }

    /// A call that may be repeated after [`Failure::Unfinished`].
    pub(super) fn transact(&self, call: Transact, timeout: Duration) -> Result<(), Failure> {
        let client = self.client.native_ptr();
        let millis = timeout.as_millis() as c_int;
        // SAFETY: the client is live, and an error is ours to destroy.
        unsafe {
            let error = match call {
                Transact::Init => sys::rd_kafka_init_transactions(client, millis),
                Transact::Begin => sys::rd_kafka_begin_transaction(client),
                Transact::Commit => sys::rd_kafka_commit_transaction(client, millis),
                Transact::Abort => sys::rd_kafka_abort_transaction(client, millis),
            };
            if error.is_null() {
                return Ok(());
            }
            let failure = match sys::rd_kafka_error_is_retriable(error) {
                0 => Failure::Final(text_of(sys::rd_kafka_error_string(error))),
                _ => Failure::Unfinished,
            };
            sys::rd_kafka_error_destroy(error);
            Err(failure)
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Transact {
    Init,
    Begin,
    Commit,
    Abort,
}

pub(super) enum Failure {
    Unfinished,
    Final(String),
}

impl<L: Listener> Drop for Native<L> {
    fn drop(&mut self) {
        // SAFETY: the queue and the client are live. The first call takes the lock under which
        // `on_event` is called, so none follows it.
        unsafe {
            sys::rd_kafka_queue_cb_event_enable(self.queue.0, None, std::ptr::null_mut());
            sys::rd_kafka_queue_destroy(self.queue.0);
        }
    }
}

/// # Safety
/// `context` is what librdkafka passes to a callback of a `Native<L>`, which is still running.
unsafe fn listener<'a, L>(context: *mut c_void) -> &'a L {
    // SAFETY: as the caller promises.
    &unsafe { &*context.cast::<Context<L>>() }.listener
}

unsafe extern "C" fn on_event<L>(_: *mut sys::rd_kafka_t, context: *mut c_void) {
    // SAFETY: this is the context that `new` gave, and `drop` ends these calls.
    unsafe { &*context.cast::<Context<L>>() }.poller.unpark();
}

unsafe extern "C" fn on_delivery<L: Listener>(
    _: *mut sys::rd_kafka_t,
    record: *const sys::rd_kafka_message_t,
    context: *mut c_void,
) {
    // SAFETY: librdkafka passes a live record, and the client's context.
    let (record, listener) = unsafe { (&*record, listener::<L>(context)) };
    let offset = match record.err.into() {
        Code::NoError => Ok(record.offset),
        code => Err(code),
    };
    listener.on_delivery(record._private as usize, offset);
}

unsafe extern "C" fn on_error<L: Listener>(
    client: *mut sys::rd_kafka_t,
    code: c_int,
    reason: *const c_char,
    context: *mut c_void,
) {
    // SAFETY: librdkafka passes the live client, a C string and the client's context. librdkafka
    // ends what it writes to `text` with a zero.
    unsafe {
        if code == RawCode::RD_KAFKA_RESP_ERR__AUTHENTICATION as c_int {
            (*context.cast::<Context<L>>()).tokens.note_refusal();
        }
        if code == RawCode::RD_KAFKA_RESP_ERR__FATAL as c_int {
            let mut text = [0; 512];
            let code = sys::rd_kafka_fatal_error(client, text.as_mut_ptr(), text.len());
            listener::<L>(context).on_fatal_error(code.into(), text_of(text.as_ptr()));
        // That all brokers are down follows from other errors, which say why.
        } else if code != RawCode::RD_KAFKA_RESP_ERR__ALL_BROKERS_DOWN as c_int {
            listener::<L>(context).on_error(text_of(reason));
        }
    }
}

unsafe extern "C" fn on_log<L: Listener>(
    client: *const sys::rd_kafka_t,
    level: c_int,
    facility: *const c_char,
    message: *const c_char,
) {
    // SAFETY: librdkafka passes C strings.
    let (facility, message) = unsafe { (text_of(facility), text_of(message)) };
    // What matters of the rest comes as an error or a report too.
    if level == DEBUG || (facility == "CONFWARN" && !is_about_ours(&message)) {
        tracing::info!("librdkafka: {facility}: {message}");
    } else {
        tracing::debug!("librdkafka: {facility}: {message}");
    }
    if facility == "TXNERR" && level != DEBUG && !client.is_null() {
        // SAFETY: the client is live, and its opaque is its context.
        unsafe { listener::<L>(sys::rd_kafka_opaque(client)) }.on_transaction_error(message);
    }
}

unsafe extern "C" fn on_throttle<L: Listener>(
    _: *mut sys::rd_kafka_t,
    _broker_name: *const c_char,
    _broker_id: i32,
    millis: c_int,
    context: *mut c_void,
) {
    if millis > 0 {
        // SAFETY: librdkafka passes the client's context.
        unsafe { listener::<L>(context) }.on_throttle(Duration::from_millis(millis as u64));
    }
}

/// Returns 0 or the number of an error.
unsafe extern "C" fn on_connect<L: Listener>(
    socket: c_int,
    address: *const libc::sockaddr,
    len: c_int,
    _broker: *const c_char,
    context: *mut c_void,
) -> c_int {
    // SAFETY: librdkafka passes a socket that does not block, and an address of that length.
    let connect = || match unsafe { libc::connect(socket, address, len as libc::socklen_t) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    };
    // SAFETY: librdkafka passes the client's context, and closes the socket only by `on_close`.
    let result = unsafe { listener::<L>(context).sockets().add(socket, connect) };
    result
        .err()
        .and_then(|error| error.raw_os_error())
        .filter(|&it| it != libc::EINPROGRESS)
        .unwrap_or(0)
}

unsafe extern "C" fn on_close<L: Listener>(socket: c_int, context: *mut c_void) -> c_int {
    // SAFETY: librdkafka passes the client's context, and a socket that it uses no more.
    unsafe {
        listener::<L>(context).sockets().remove(socket);
        libc::close(socket)
    }
}
