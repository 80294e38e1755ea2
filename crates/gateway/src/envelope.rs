//! What the gateway stores beside a blob, as the metadata of its record.
//!
//! ```text
//! | version, 1 | time, 8 | field | field | ...       field: | tag, 1 | length, 2 | bytes |
//! ```
//!
//! A reader passes over tags that it does not know, so fields can be added without a new version.
//! Only a record whose payload is not the blob has version 2. An earlier release then holds its
//! lane, instead of delivering that payload.

use bytes::{Buf, BufMut};
use pmlog::RecordId;
use thiserror::Error;

const OF_A_BLOB: u8 = 1;
const OF_A_LARGE_BLOB: u8 = 2;
const VEHICLE: u8 = 1;
const STREAM: u8 = 2;
const HEADER_NAME: u8 = 3;
const HEADER_VALUE: u8 = 4;
const FIRST_ID: u8 = 5;
const CONFIRMATION_ID: u8 = 6;
const SUMMARY: u8 = 7;
const STAGED_FILE: u8 = 8;

/// The most bytes of names and values in the headers of one blob.
pub(crate) const MAX_HEADERS: usize = 8 << 10;
/// No envelope is longer, even if every header has a name of one byte and no value.
pub(crate) const MAX_LEN: u64 = 7 * MAX_HEADERS as u64 + 1024;

/// Who sent a blob, when, and with which headers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Envelope<'a> {
    /// When the gateway accepted the blob, in milliseconds since 1970.
    pub time: u64,
    /// The vehicle's id.
    pub vehicle: &'a str,
    /// The stream that it posted to.
    pub stream: &'a str,
    /// The headers to pass on, under their names in Kafka.
    pub headers: Vec<(&'a str, &'a [u8])>,
    /// For a blob that was appended again: the id under which it was acknowledged.
    pub first_id: Option<&'a str>,
    /// For a blob whose request waits for Kafka or a second copy: how it can be told.
    pub confirmation_id: Option<u64>,
    /// What the record's payload is.
    pub payload: Payload<'a>,
}

/// What a record has as its payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Payload<'a> {
    /// The blob.
    #[default]
    Blob,
    /// The SHA-256 of a blob that is in the staged file of this name. That is how the log tells a
    /// repeat from another blob under the same key.
    Staged(Summary, &'a str),
    /// The URI of a blob that the store has.
    Stored(Summary),
}

/// What a blob that is kept elsewhere must be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// Its bytes.
    pub size: u64,
    /// Their hash.
    pub sha256: [u8; 32],
}

impl Summary {
    fn encode(&self) -> Vec<u8> {
        [&self.size.to_le_bytes()[..], &self.sha256].concat()
    }

    fn decode(mut bytes: &[u8]) -> Option<Self> {
        Some(Self { size: bytes.try_get_u64_le().ok()?, sha256: bytes.try_into().ok()? })
    }
}

impl Payload<'_> {
    /// `None` if the payload is the blob.
    pub fn summary(&self) -> Option<Summary> {
        match *self {
            Self::Blob => None,
            Self::Staged(summary, _) | Self::Stored(summary) => Some(summary),
        }
    }
}

/// Why metadata is not an envelope.
#[derive(Debug, Error, PartialEq, Eq)]
pub enum EnvelopeError {
    /// A later version of the gateway wrote it.
    #[error("its envelope has version {0}, which needs a later pmgate")]
    TooNew(u8),
    /// Something other than a gateway wrote it.
    #[error("its envelope is malformed")]
    Malformed,
}

/// Where the blob with this id lay in its log when it was acknowledged.
pub(crate) fn position_in(id: &str) -> Option<u64> {
    u64::from_str_radix(id.get(16..)?, 16).ok()
}

impl<'a> Envelope<'a> {
    /// The id under which the blob was acknowledged, if this is the envelope of `record`.
    pub(crate) fn blob_id(&self, record: RecordId) -> String {
        self.first_id.map_or_else(|| record.to_string(), str::to_owned)
    }

    /// # Panics
    /// If a field has 64 KiB or more, which the limits on requests rule out.
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(128);
        out.put_u8(if self.payload == Payload::Blob { OF_A_BLOB } else { OF_A_LARGE_BLOB });
        out.put_u64_le(self.time);
        let mut put = |tag, bytes: &[u8]| {
            out.put_u8(tag);
            out.put_u16_le(bytes.len().try_into().expect("a field is shorter than 64 KiB"));
            out.put_slice(bytes);
        };
        put(VEHICLE, self.vehicle.as_bytes());
        put(STREAM, self.stream.as_bytes());
        for (name, value) in &self.headers {
            put(HEADER_NAME, name.as_bytes());
            put(HEADER_VALUE, value);
        }
        if let Some(id) = self.first_id {
            put(FIRST_ID, id.as_bytes());
        }
        if let Some(confirmation_id) = self.confirmation_id {
            put(CONFIRMATION_ID, &confirmation_id.to_le_bytes());
        }
        if let Some(summary) = self.payload.summary() {
            put(SUMMARY, &summary.encode());
        }
        if let Payload::Staged(_, file) = self.payload {
            put(STAGED_FILE, file.as_bytes());
        }
        out
    }

    /// Reads a record's metadata.
    pub fn decode(mut bytes: &'a [u8]) -> Result<Self, EnvelopeError> {
        match bytes.try_get_u8() {
            Ok(version @ (OF_A_BLOB | OF_A_LARGE_BLOB)) => {
                Self::decode_fields(version, bytes).ok_or(EnvelopeError::Malformed)
            }
            Ok(version) if version > OF_A_LARGE_BLOB => Err(EnvelopeError::TooNew(version)),
            _ => Err(EnvelopeError::Malformed),
        }
    }

    fn decode_fields(version: u8, mut bytes: &'a [u8]) -> Option<Self> {
        let mut envelope = Self { time: bytes.try_get_u64_le().ok()?, ..Self::default() };
        let mut summary = None;
        let mut file = None;
        while let Ok(tag) = bytes.try_get_u8() {
            let len = bytes.try_get_u16_le().ok()?;
            let field = bytes.split_off(..usize::from(len))?;
            let text = || str::from_utf8(field).ok();
            match tag {
                VEHICLE => envelope.vehicle = text()?,
                STREAM => envelope.stream = text()?,
                HEADER_NAME => envelope.headers.push((text()?, &[])),
                HEADER_VALUE => envelope.headers.last_mut()?.1 = field,
                FIRST_ID => envelope.first_id = Some(text()?),
                CONFIRMATION_ID => {
                    envelope.confirmation_id = Some(u64::from_le_bytes(field.try_into().ok()?))
                }
                SUMMARY => summary = Some(Summary::decode(field)?),
                STAGED_FILE => file = Some(text()?),
                _ => {}
            }
        }
        if version == OF_A_LARGE_BLOB {
            let summary = summary?;
            envelope.payload =
                file.map_or(Payload::Stored(summary), |file| Payload::Staged(summary, file));
        }
        (!envelope.vehicle.is_empty()).then_some(envelope)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_envelope_decodes_to_what_was_encoded(
            time: u64,
            confirmation_id: Option<u64>,
            vehicle in ".{1,32}",
            headers in vec((".{0,9}", vec(any::<u8>(), 0..40)), 0..5),
            first_id in proptest::option::of("[0-9a-f]{32}"),
            (kind, size, sha256) in (0..3usize, any::<u64>(), any::<[u8; 32]>()),
        ) {
            let headers = headers.iter().map(|(name, value)| (&name[..], &value[..])).collect();
            let first_id = first_id.as_deref();
            let summary = Summary { size, sha256 };
            let payload = [Payload::Blob, Payload::Staged(summary, "file"), Payload::Stored(summary)][kind];
            let envelope = Envelope { time, vehicle: &vehicle, stream: "can", headers, first_id, confirmation_id, payload };
            let bytes = envelope.encode();
            prop_assert_eq!(bytes[0], [1, 2, 2][kind]);
            prop_assert_eq!(Envelope::decode(&bytes), Ok(envelope));
        }
    }

    #[test]
    fn an_envelope_may_have_a_field_from_a_later_version_but_not_a_later_layout() {
        let envelope = Envelope { vehicle: "car", ..Envelope::default() };
        let mut bytes = envelope.encode();
        bytes.extend([200, 2, 0, 7, 7]);
        assert_eq!(Envelope::decode(&bytes), Ok(envelope));
        assert_eq!(Envelope::decode(&bytes[..bytes.len() - 1]), Err(EnvelopeError::Malformed));
        bytes[0] = 3;
        assert_eq!(Envelope::decode(&bytes), Err(EnvelopeError::TooNew(3)));
    }
}
