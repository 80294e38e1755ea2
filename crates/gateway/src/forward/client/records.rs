//! Hands records to librdkafka, which borrows each payload where it lies in the log.
#![allow(unsafe_code)]

use std::ffi::{CString, c_int, c_void};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

use pmlog::Record;
use rdkafka::bindings as sys;
use rdkafka::bindings::rd_kafka_vtype_t as Field;
use rdkafka::error::RDKafkaErrorCode as Code;

use super::native::{Listener, Native};
use crate::blob_store::{IS_STORED, SHA256, SIZE};
use crate::envelope::Envelope;
use crate::forward::dispatch::ports::{Blob, Value};

/// A record for Kafka, with all the slow work done.
pub(super) struct Prepared<'a> {
    key: &'a [u8],
    value: &'a [u8],
    /// Whether the value is a record's payload.
    is_payload: bool,
    timestamp: i64,
    headers: Headers,
}

struct Headers(*mut sys::rd_kafka_headers_t);

impl Headers {
    fn new<'a>(headers: impl Iterator<Item = (&'a str, &'a [u8])>) -> Self {
        // SAFETY: each call gets a pointer with its length, and copies the bytes.
        unsafe {
            let list = sys::rd_kafka_headers_new(headers.size_hint().0);
            for (name, value) in headers {
                let name_len = name.len() as isize;
                let value_len = value.len() as isize;
                sys::rd_kafka_header_add(
                    list,
                    name.as_ptr().cast(),
                    name_len,
                    value.as_ptr().cast(),
                    value_len,
                );
            }
            Self(list)
        }
    }
}

impl Drop for Headers {
    fn drop(&mut self) {
        // SAFETY: the list is ours. Once a client has taken a list, its wrapper is forgotten and
        // never dropped.
        unsafe { sys::rd_kafka_headers_destroy(self.0) }
    }
}

impl<'a> Prepared<'a> {
    pub(super) fn blob(
        blob: &'a Blob<Record>,
        timestamp: i64,
        has_store: bool,
    ) -> Result<Self, Code> {
        let record = &blob.record;
        let envelope = Envelope::decode(record.meta()).map_err(|_| Code::BadMessage)?;
        let id = envelope.blob_id(record.id());
        let time = envelope.time.to_string();
        let own =
            [("pmgate-id", &id[..]), ("pmgate-stream", envelope.stream), ("pmgate-time", &time)];
        let own = own.into_iter().map(|(name, value)| (name, value.as_bytes()));
        let common = own.chain(envelope.headers.iter().copied());
        let (value, headers) = match &blob.value {
            Value::Inline => {
                let flag = has_store.then_some((IS_STORED, &[0][..]));
                (record.payload(), Headers::new(common.chain(flag)))
            }
            Value::Stored(reference) => {
                let size = reference.summary.size.to_string();
                let sha256 = hex::encode(reference.summary.sha256);
                let more =
                    [(IS_STORED, &[1][..]), (SIZE, size.as_bytes()), (SHA256, sha256.as_bytes())];
                (reference.uri.as_bytes(), Headers::new(common.chain(more)))
            }
            Value::Unstored(_) | Value::Lost(_) => {
                unreachable!("a blob without a value is in a batch")
            }
        };
        let is_payload = matches!(blob.value, Value::Inline);
        Ok(Self { key: envelope.vehicle.as_bytes(), value, is_payload, timestamp, headers })
    }

    pub(super) fn plain(key: &'a str, value: &'a str, timestamp: i64) -> Self {
        let headers = Headers::new(std::iter::empty());
        Self { key: key.as_bytes(), value: value.as_bytes(), is_payload: false, timestamp, headers }
    }
}

/// One partition of a client's topic.
pub(super) struct Target<'a> {
    client: *mut sys::rd_kafka_t,
    topic: NonNull<sys::rd_kafka_topic_t>,
    partition: i32,
    _client: PhantomData<&'a ()>,
}

impl<'a> Target<'a> {
    pub(super) fn new(
        native: &'a Native<impl Listener>,
        topic: &str,
        partition: usize,
    ) -> Result<Self, Code> {
        let client = native.client.native_ptr();
        let name = CString::new(topic).map_err(|_| Code::InvalidTopic)?;
        // SAFETY: the client is live, and copies the name.
        let topic = NonNull::new(unsafe {
            sys::rd_kafka_topic_new(client, name.as_ptr(), ptr::null_mut())
        });
        let topic = topic.ok_or(Code::InvalidTopic)?;
        Ok(Self { client, topic, partition: partition as i32, _client: PhantomData })
    }

    /// If this succeeds, the client's listener hears of `tag` once.
    pub(super) fn send_copy(&self, record: Prepared<'_>, tag: usize) -> Result<(), Code> {
        // SAFETY: the client copies the value.
        unsafe { self.produce(record, sys::RD_KAFKA_MSG_F_COPY, tag) }
    }

    /// Like [`send_copy`](Self::send_copy), but a record's payload is not copied.
    ///
    /// # Safety
    /// The payload's memory stays mapped until the listener hears of `tag`, or the client is destroyed.
    pub(super) unsafe fn lend(&self, record: Prepared<'_>, tag: usize) -> Result<(), Code> {
        if !record.is_payload {
            return self.send_copy(record, tag);
        }
        // SAFETY: as the caller promises.
        unsafe { self.produce(record, 0, tag) }
    }

    /// # Safety
    /// As for `lend`, unless `flags` has the value copied.
    unsafe fn produce(&self, record: Prepared<'_>, flags: c_int, tag: usize) -> Result<(), Code> {
        let Prepared { key, value, timestamp, headers, .. } = record;
        // SAFETY: each field is followed by arguments of the types that `rdkafka.h` gives for it.
        // The client copies the key, and never writes to the value.
        #[rustfmt::skip]
        let code = unsafe {
            sys::rd_kafka_producev(
                self.client,
                Field::RD_KAFKA_VTYPE_RKT, self.topic.as_ptr(),
                Field::RD_KAFKA_VTYPE_PARTITION, self.partition,
                Field::RD_KAFKA_VTYPE_MSGFLAGS, flags,
                Field::RD_KAFKA_VTYPE_KEY, key.as_ptr(), key.len(),
                Field::RD_KAFKA_VTYPE_VALUE, value.as_ptr(), value.len(),
                Field::RD_KAFKA_VTYPE_TIMESTAMP, timestamp,
                Field::RD_KAFKA_VTYPE_HEADERS, headers.0,
                Field::RD_KAFKA_VTYPE_OPAQUE, tag as *mut c_void,
                Field::RD_KAFKA_VTYPE_END,
            )
        };
        match code.into() {
            Code::NoError => {
                // The client owns them now.
                let _ = ManuallyDrop::new(headers);
                Ok(())
            }
            code => Err(code),
        }
    }
}

impl Drop for Target<'_> {
    fn drop(&mut self) {
        // SAFETY: this is the reference that `new` took, and the client is still live.
        unsafe { sys::rd_kafka_topic_destroy(self.topic.as_ptr()) }
    }
}
