//! A blob, as a record in Kafka describes it.

use anyhow::Context;
use gateway::blob_store::{IS_STORED, SHA256, SIZE};
use gateway::envelope::Summary;
use gateway::hashing::Hasher;
use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Headers};

pub(crate) struct Blob<'a> {
    pub id: String,
    pub vehicle: String,
    pub stream: Option<String>,
    /// Of its acceptance, in Unix milliseconds.
    pub time: u64,
    pub filename: Option<String>,
    pub key: Option<&'a [u8]>,
    pub content: Content<'a>,
    pub partition: i32,
    pub offset: i64,
}

pub(crate) enum Content<'a> {
    Inline(&'a [u8]),
    /// With its URI.
    Stored(String, Summary),
}

impl<'a> Blob<'a> {
    /// A record that no gateway wrote is a blob too, with its place as its id.
    pub(crate) fn of(record: &'a BorrowedMessage<'_>) -> anyhow::Result<Self> {
        let header = |name| record.headers()?.iter().filter(|it| it.key == name).last()?.value;
        let text = |name| header(name).map(|value| String::from_utf8_lossy(value).into_owned());
        let partition = record.partition();
        let offset = record.offset();
        let id = text("pmgate-id").unwrap_or_else(|| format!("{partition}-{offset}"));
        let value = record.payload().unwrap_or_default();
        let summary = || {
            let sha256 = hex::FromHex::from_hex(header(SHA256)?).ok()?;
            Some(Summary { size: text(SIZE)?.parse().ok()?, sha256 })
        };
        let content = if header(IS_STORED) == Some(&[1]) {
            let summary = summary()
                .with_context(|| format!("the blob {id:?} has no valid {SIZE} and {SHA256}"))?;
            Content::Stored(String::from_utf8_lossy(value).into_owned(), summary)
        } else {
            Content::Inline(value)
        };
        let stamped = record.timestamp().to_millis().and_then(|time| time.try_into().ok());
        Ok(Self {
            id,
            vehicle: String::from_utf8_lossy(record.key().unwrap_or_default()).into_owned(),
            stream: text("pmgate-stream"),
            time: text("pmgate-time").and_then(|time| time.parse().ok()).or(stamped).unwrap_or(0),
            filename: text("pmgate-filename"),
            key: header("idempotency-key"),
            content,
            partition,
            offset,
        })
    }

    pub(crate) fn size(&self) -> u64 {
        match &self.content {
            Content::Inline(bytes) => bytes.len() as u64,
            Content::Stored(_, summary) => summary.size,
        }
    }

    pub(crate) fn uri(&self) -> Option<&str> {
        match &self.content {
            Content::Inline(_) => None,
            Content::Stored(uri, _) => Some(uri),
        }
    }

    pub(super) fn sha256(&self) -> [u8; 32] {
        match &self.content {
            Content::Inline(bytes) => Hasher::of(bytes).sha256,
            Content::Stored(_, summary) => summary.sha256,
        }
    }
}
