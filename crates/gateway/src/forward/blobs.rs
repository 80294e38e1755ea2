//! From a record to the blob that a dispatcher sends, wherever the record lies.

use std::sync::Arc;
use std::time::Instant;

use pmlog::Record;

use super::dispatch::ports::{Blob, Reference, Value};
use crate::envelope::{Envelope, EnvelopeError, Payload};
use crate::kafka::hash_of;
use crate::parked::ParkedMetadata;
use crate::trace::BlobName;

/// The most that Kafka's framing and the gateway's own headers add to a record and its envelope.
const FRAMING: usize = 165;

pub(super) fn len_of(record: &Record) -> usize {
    record.meta().len() + record.payload().len()
}

pub(super) fn name_of(record: &Record) -> BlobName {
    let envelope = Envelope::decode(record.meta()).unwrap_or_default();
    let vehicle = envelope.vehicle.into();
    let stream = envelope.stream.into();
    BlobName { id: envelope.blob_id(record.id()), vehicle, stream }
}

/// What Kafka is to get for a record with this envelope, as far as the record says.
pub(super) fn value_of(record: &Record, envelope: &Envelope<'_>) -> Result<Value, EnvelopeError> {
    Ok(match envelope.payload {
        Payload::Blob => Value::Inline,
        Payload::Staged(..) => Value::Unstored(0),
        Payload::Stored(summary) => {
            let uri = str::from_utf8(record.payload()).map_err(|_| EnvelopeError::Malformed)?;
            Value::Stored(Arc::new(Reference { uri: uri.to_owned(), summary }))
        }
    })
}

/// An error gives the record back.
pub(super) fn of_record(
    record: Record,
    now: Instant,
    value_of: impl FnOnce(&Record, &Envelope<'_>) -> Result<Value, EnvelopeError>,
) -> Result<Blob<Record>, (Record, EnvelopeError)> {
    let decoded = Envelope::decode(record.meta()).and_then(|it| {
        let value = value_of(&record, &it)?;
        Ok((
            hash_of(it.vehicle.as_bytes()),
            it.time,
            it.confirmation_id,
            it.first_id.is_some(),
            value,
        ))
    });
    let (vehicle, accepted, confirmation_id, is_replayed, value) = match decoded {
        Ok(decoded) => decoded,
        Err(error) => return Err((record, error)),
    };
    let mut blob = Blob {
        position: record.id().position().get(),
        value: Value::Inline,
        payload_len: record.payload().len(),
        size: len_of(&record) + FRAMING,
        checked_at: now,
        record,
        vehicle,
        accepted,
        confirmation_id,
        is_replayed,
    };
    blob.set_value(value);
    Ok(blob)
}

/// What a parked blob's file has.
pub(super) fn metadata_of<'a>(
    blob: &'a Blob<Record>,
    lane: &str,
    refusal: &str,
) -> (ParkedMetadata, &'a [u8]) {
    let record = &blob.record;
    let (envelope, payload) = match (&blob.value, Envelope::decode(record.meta())) {
        // Its staged file is about to go, and the store has the blob.
        (Value::Stored(reference), Ok(it @ Envelope { payload: Payload::Staged(..), .. })) => {
            let payload = Payload::Stored(reference.summary);
            (Envelope { payload, ..it }.encode(), reference.uri.as_bytes())
        }
        _ => (record.meta().to_vec(), record.payload()),
    };
    (ParkedMetadata { lane: lane.to_owned(), reason: refusal.to_owned(), envelope }, payload)
}
