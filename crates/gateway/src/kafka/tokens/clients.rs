//! The clients that are given each new token.
//!
//! The invariant: a client is in the list only while its [`Supplied`] lives. Dropping the
//! `Supplied` removes the client under the list's lock, and only then destroys the client. Shared
//! ownership would not do, since the end of a client can block without limit, and must not fall to
//! the thread that renews the token.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ops::Deref;
use std::time::UNIX_EPOCH;

use rdkafka::ClientContext;
use rdkafka::admin::AdminClient;
use rdkafka::bindings as sys;
use rdkafka::client::Client;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::producer::{BaseProducer, Producer};

use super::token::Token;
use super::{State, Tokens};
use crate::util::lock;

/// librdkafka wants one, and only the brokers' view of the token counts.
const PRINCIPAL: &CStr = c"pmgate";

/// # Safety
///
/// The handle is that of a client which lives until `self` is dropped, wherever `self` is moved.
pub unsafe trait KafkaClient {
    fn handle(&self) -> *mut sys::rd_kafka_t;
}

// SAFETY: this type owns its client, as do the three below.
unsafe impl<C: ClientContext> KafkaClient for Client<C> {
    fn handle(&self) -> *mut sys::rd_kafka_t {
        self.native_ptr()
    }
}

// SAFETY: as above.
unsafe impl<C: ConsumerContext> KafkaClient for BaseConsumer<C> {
    fn handle(&self) -> *mut sys::rd_kafka_t {
        self.client().native_ptr()
    }
}

// SAFETY: as above.
unsafe impl KafkaClient for BaseProducer {
    fn handle(&self) -> *mut sys::rd_kafka_t {
        self.client().native_ptr()
    }
}

// SAFETY: as above.
unsafe impl<C: ClientContext> KafkaClient for AdminClient<C> {
    fn handle(&self) -> *mut sys::rd_kafka_t {
        self.inner().native_ptr()
    }
}

struct Handle(*mut sys::rd_kafka_t);

// SAFETY: librdkafka takes a token from any thread.
unsafe impl Send for Handle {}

#[derive(Default)]
pub(super) struct Clients(Vec<Handle>);

impl Clients {
    pub(super) fn give(&self, token: &Token) {
        self.0.iter().for_each(|client| client.give(token));
    }
}

impl Handle {
    /// It never waits. The form of a token is valid, so only one that has expired is refused, and
    /// its successor is on the way.
    fn give(&self, token: &Token) {
        let expiry = token.expiry.duration_since(UNIX_EPOCH).unwrap_or_default();
        let mut extensions = Vec::from_iter(token.extensions.iter().map(|it| it.as_ptr()));
        let mut unused = [0; 1];
        // SAFETY: the client is live by the module's invariant, and copies all the strings.
        unsafe {
            sys::rd_kafka_oauthbearer_set_token(
                self.0,
                token.value.as_ptr(),
                expiry.as_millis() as i64,
                PRINCIPAL.as_ptr(),
                extensions.as_mut_ptr(),
                extensions.len(),
                unused.as_mut_ptr(),
                unused.len(),
            );
        }
    }
}

/// A client that is kept in tokens.
pub struct Supplied<T: KafkaClient> {
    client: T,
    tokens: Tokens,
}

impl<T: KafkaClient> Supplied<T> {
    pub(super) fn new(client: T, tokens: Tokens) -> Self {
        if let Some(supply) = tokens.supply() {
            let State { token, clients, .. } = &mut *lock(&supply.state);
            let handle = Handle(client.handle());
            if let Some(token) = token {
                handle.give(token);
            }
            clients.0.push(handle);
        }
        Self { client, tokens }
    }

    /// Where its tokens come from.
    pub fn tokens(&self) -> &Tokens {
        &self.tokens
    }
}

impl<T: KafkaClient> Deref for Supplied<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.client
    }
}

impl<T: KafkaClient> Drop for Supplied<T> {
    fn drop(&mut self) {
        if let Some(supply) = self.tokens.supply() {
            lock(&supply.state).clients.0.retain(|handle| handle.0 != self.client.handle());
        }
    }
}
