//! A Kafka producer that borrows each payload where it lies in the log.
//!
//! Invariant: a blob stays in `lent`, which keeps its bytes in place, from before librdkafka hears
//! of it until its delivery report has been served or the client is destroyed.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{CString, c_int, c_void};
use std::sync::Mutex;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use rdkafka::bindings as sys;
use rdkafka::bindings::rd_kafka_vtype_t as Field;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::{
    BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext, PurgeConfig,
};
use rdkafka::{ClientConfig, ClientContext, Message as _};

use super::blob::{Blob, Message, NO_TIMESTAMP};
use crate::lock;

/// The broker's word on one blob: its offset, or why there is none.
pub(super) type Outcome = Result<i64, RDKafkaErrorCode>;

pub(super) struct Report {
    pub blob: Blob,
    pub partition: i32,
    pub outcome: Outcome,
    pub latency: Duration,
}

struct Loan {
    blob: Blob,
    partition: i32,
    since: Instant,
}

/// The ticket of a progress record, which is no loan.
const PROGRESS: usize = usize::MAX;

pub(super) struct Producer {
    /// First, so that it is destroyed before the loans end.
    client: BaseProducer<Events>,
    queue: *mut sys::rd_kafka_queue_t,
    /// The thread to wake when the queue has events. librdkafka holds its address.
    _owner: Box<Thread>,
    topic: CString,
    lent: BTreeMap<usize, Loan>,
    lent_bytes: usize,
    next_ticket: usize,
    progress: Option<Outcome>,
}

/// Where the client's callbacks leave what they learn. They run only within `poll`.
#[derive(Default)]
pub(super) struct Events {
    outcomes: Mutex<Vec<(usize, Outcome)>>,
    complaint: Mutex<Option<String>>,
}

impl ClientContext for Events {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        // What matters of the rest comes as an error or a report too.
        let is_advice = facility == "CONFWARN" && !super::properties::is_about_ours(message);
        if matches!(level, RDKafkaLogLevel::Debug) || is_advice {
            tracing::info!("librdkafka: {facility}: {message}");
        } else {
            tracing::debug!("librdkafka: {facility}: {message}");
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // That all brokers are down follows from other errors, which say why.
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *lock(&self.complaint) = Some(reason.to_owned());
        }
    }
}

impl ProducerContext for Events {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, ticket: usize) {
        let outcome = match result {
            Ok(message) if message.offset() >= 0 => Ok(message.offset()),
            // librdkafka inferred this success from a later batch's, and may be wrong.
            Ok(_) => Err(RDKafkaErrorCode::NoOffset),
            Err((error, _)) => Err(error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail)),
        };
        lock(&self.outcomes).push((ticket, outcome));
    }
}

unsafe extern "C" fn unpark(_: *mut sys::rd_kafka_t, thread: *mut c_void) {
    // SAFETY: this is the producer's `_owner`, and the producer ends the calls before it drops.
    unsafe { &*thread.cast::<Thread>() }.unpark();
}

impl Producer {
    /// The calling thread is unparked whenever there is something to [`poll`](Self::poll).
    pub(super) fn new(config: &ClientConfig, topic: &str) -> KafkaResult<Self> {
        let topic = CString::new(topic)?;
        let client: BaseProducer<Events> = config.create_with_context(Events::default())?;
        let owner = Box::new(thread::current());
        // SAFETY: the client is live, and `drop` undoes both calls while it and `owner` still are.
        let queue = unsafe {
            let queue = sys::rd_kafka_queue_get_main(client.client().native_ptr());
            sys::rd_kafka_queue_cb_event_enable(queue, Some(unpark), (&raw const *owner) as _);
            queue
        };
        Ok(Self {
            client,
            queue,
            _owner: owner,
            topic,
            lent: BTreeMap::new(),
            lent_bytes: 0,
            next_ticket: 0,
            progress: None,
        })
    }

    /// The records and the bytes on loan.
    pub(super) fn in_flight(&self) -> (usize, usize) {
        (self.lent.len(), self.lent_bytes)
    }

    /// With when it was lent.
    pub(super) fn oldest_loan(&self) -> Option<(&Blob, Instant)> {
        self.lent.values().next().map(|loan| (&loan.blob, loan.since))
    }

    /// For beginning and ending transactions.
    pub(super) fn transactions(&self) -> &impl rdkafka::producer::Producer<Events> {
        &self.client
    }

    /// Sends a lane's progress, which the client copies.
    pub(super) fn send_progress(
        &self,
        topic: &str,
        partition: i32,
        key: &str,
        value: &str,
    ) -> KafkaResult<()> {
        let record = BaseRecord::with_opaque_to(topic, PROGRESS)
            .partition(partition)
            .key(key)
            .payload(value);
        self.client.send(record.timestamp(NO_TIMESTAMP)).map_err(|(error, _)| error)
    }

    /// The broker's word on that, once, after [`poll`](Self::poll) has met it.
    pub(super) fn take_progress_outcome(&mut self) -> Option<Outcome> {
        self.progress.take()
    }

    /// Asks the brokers how many partitions the topic has.
    pub(super) fn partitions(&self, patience: Duration) -> Result<usize, RDKafkaErrorCode> {
        let metadata = self.client.client().fetch_metadata(self.topic.to_str().ok(), patience);
        let metadata = metadata
            .map_err(|error| error.rdkafka_error_code().unwrap_or(RDKafkaErrorCode::Fail))?;
        match metadata.topics().first().map(|topic| (topic.error(), topic.partitions().len())) {
            Some((None, count @ 1..)) => Ok(count),
            Some((Some(error), _)) => Err(error.into()),
            _ => Err(RDKafkaErrorCode::UnknownTopicOrPartition),
        }
    }

    /// Whether a broker answers. It names no topic, which a broker might make on being asked.
    pub(super) fn reaches_a_broker(&self, patience: Duration) -> bool {
        let (client, mut answer) = (self.client.client().native_ptr(), std::ptr::null());
        // SAFETY: the client is live, and the answer is ours to destroy if the call succeeds.
        unsafe {
            let error = sys::rd_kafka_metadata(
                client,
                0,
                std::ptr::null_mut(),
                &mut answer,
                patience.as_millis() as c_int,
            );
            let has_answered = RDKafkaErrorCode::from(error) == RDKafkaErrorCode::NoError;
            if has_answered {
                sys::rd_kafka_metadata_destroy(answer);
            }
            has_answered
        }
    }

    /// Lends `blob` to the client. Whatever becomes of it, it comes back in a report or from
    /// [`close`](Self::close). Returns false if it has failed already.
    pub(super) fn send(&mut self, blob: Blob, partition: i32, timestamp: i64) -> bool {
        let ticket = self.next_ticket;
        self.next_ticket = (ticket + 1) % PROGRESS;
        self.lent_bytes += blob.len();
        self.lent.insert(ticket, Loan { blob, partition, since: Instant::now() });
        let blob = &self.lent[&ticket].blob;
        let queued = blob.message().map_err(|_| RDKafkaErrorCode::BadMessage).and_then(|message| {
            // SAFETY: the blob is in `lent`, and moving it does not move its payload.
            unsafe { self.produce(&message, blob.record.payload(), partition, timestamp, ticket) }
        });
        if let Err(error) = queued {
            lock(&self.client.context().outcomes).push((ticket, Err(error)));
        }
        queued.is_ok()
    }

    /// # Safety
    /// `payload` stays in place until the report for `ticket` or the end of the client.
    unsafe fn produce(
        &self,
        Message { envelope, id }: &Message<'_>,
        payload: &[u8],
        partition: i32,
        timestamp: i64,
        ticket: usize,
    ) -> Result<(), RDKafkaErrorCode> {
        let time = envelope.time.to_string();
        let own =
            [("pmgate-id", &id[..]), ("pmgate-stream", envelope.stream), ("pmgate-time", &time)];
        let own = own.into_iter().map(|(name, value)| (name, value.as_bytes()));
        let key = envelope.vehicle.as_bytes();
        // SAFETY: each field is followed by arguments of the types that `rdkafka.h` gives for it.
        // The client copies the key and the headers, and with no flags only reads the payload. It
        // owns the headers if the call succeeds, and we do if it fails.
        unsafe {
            let headers = sys::rd_kafka_headers_new(3 + envelope.headers.len());
            for (name, value) in own.chain(envelope.headers.iter().copied()) {
                let (name_len, value_len) = (name.len() as isize, value.len() as isize);
                sys::rd_kafka_header_add(
                    headers,
                    name.as_ptr().cast(),
                    name_len,
                    value.as_ptr().cast(),
                    value_len,
                );
            }
            #[rustfmt::skip]
            let error = sys::rd_kafka_producev(
                self.client.client().native_ptr(),
                Field::RD_KAFKA_VTYPE_TOPIC, self.topic.as_ptr(),
                Field::RD_KAFKA_VTYPE_PARTITION, partition,
                Field::RD_KAFKA_VTYPE_MSGFLAGS, 0 as c_int,
                Field::RD_KAFKA_VTYPE_KEY, key.as_ptr(), key.len(),
                Field::RD_KAFKA_VTYPE_VALUE, payload.as_ptr(), payload.len(),
                Field::RD_KAFKA_VTYPE_TIMESTAMP, timestamp,
                Field::RD_KAFKA_VTYPE_HEADERS, headers,
                Field::RD_KAFKA_VTYPE_OPAQUE, ticket as *mut c_void,
                Field::RD_KAFKA_VTYPE_END,
            );
            match error.into() {
                RDKafkaErrorCode::NoError => Ok(()),
                error => {
                    sys::rd_kafka_headers_destroy(headers);
                    Err(error)
                }
            }
        }
    }

    /// The loans that have ended since the last call.
    pub(super) fn poll(&mut self) -> Vec<Report> {
        // SAFETY: the queue is live. It wakes us only when it stops being empty, so empty it.
        while unsafe { sys::rd_kafka_queue_length(self.queue) } > 0 {
            self.client.poll(Duration::ZERO);
        }
        let outcomes = std::mem::take(&mut *lock(&self.client.context().outcomes));
        let reports = outcomes.into_iter().filter_map(|(ticket, outcome)| {
            if ticket == PROGRESS {
                self.progress = Some(outcome);
            }
            let Loan { blob, partition, since } = self.lent.remove(&ticket)?;
            self.lent_bytes -= blob.len();
            Some(Report { blob, partition, outcome, latency: since.elapsed() })
        });
        reports.collect()
    }

    /// The client's latest complaint about a broker, once.
    pub(super) fn take_complaint(&self) -> Option<String> {
        lock(&self.client.context().complaint).take()
    }

    /// Why this producer can send nothing more, if so.
    pub(super) fn fatal_error(&self) -> Option<String> {
        self.client.client().fatal_error().map(|(_, reason)| reason)
    }

    /// Takes back what has not been sent. Those blobs are reported as failed.
    pub(super) fn recall_unsent(&self) {
        self.client.purge(PurgeConfig::default().queue());
    }

    /// Destroys the client, and returns the blobs that it had not reported on.
    pub(super) fn close(mut self) -> Vec<Blob> {
        let lent = std::mem::take(&mut self.lent);
        drop(self);
        lent.into_values().map(|loan| loan.blob).collect()
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        // SAFETY: the queue and the client are live. The first call takes the lock under which
        // `unpark` is called, so none follows it.
        unsafe {
            sys::rd_kafka_queue_cb_event_enable(self.queue, None, std::ptr::null_mut());
            sys::rd_kafka_queue_destroy(self.queue);
        }
    }
}

/// The partition that the Java client would choose.
pub(super) fn partition_of(key: &[u8], partitions: usize) -> i32 {
    let (topic, opaque, count) = (std::ptr::null(), std::ptr::null_mut(), partitions.max(1) as i32);
    // SAFETY: this partitioner reads only the key and the count.
    unsafe {
        sys::rd_kafka_msg_partitioner_murmur2(
            topic,
            key.as_ptr().cast(),
            key.len(),
            count,
            opaque,
            opaque,
        )
    }
}
