//! Why a blob was not accepted: one type, which each protocol maps once.

use std::time::Duration;

use pmlog::AppendError;
use thiserror::Error;

/// The message is for the vehicle's developer, and names the cause and the limit.
#[derive(Debug, Error)]
pub(crate) enum Refusal {
    #[error("{0}")]
    Invalid(String),
    #[error("there is no stream {0:?}")]
    UnknownStream(String),
    #[error("the body was silent for longer than the limit of {}", humantime::format_duration(*.0))]
    TooSlow(Duration),
    #[error("a request with this idempotency key is still under way")]
    KeyUnderWay,
    #[error("this idempotency key was used for another body")]
    KeyReused,
    #[error("the blob is larger than the limit of {0} bytes (--max-body)")]
    TooLarge(u64),
    #[error("the log is full until Kafka has taken some of its backlog (--log-size, --spill-size)")]
    LogFull,
    #[error("uploads under way fill the limit of {0} bytes (--max-inflight)")]
    MemoryFull(u64),
    #[error("the gateway's storage has failed")]
    MediaFailed,
    #[error("the gateway is stopping")]
    Stopping,
}

impl Refusal {
    /// Seconds after which the same request may succeed. They vary, so that a fleet refused at
    /// one moment does not come back at one moment.
    pub(crate) fn retry_after(&self) -> Option<u32> {
        match self {
            Self::MemoryFull(_) | Self::Stopping | Self::LogFull => Some(fastrand::u32(1..=5)),
            Self::KeyUnderWay => Some(1),
            Self::MediaFailed => Some(fastrand::u32(10..=30)),
            Self::Invalid(_)
            | Self::KeyReused
            | Self::UnknownStream(_)
            | Self::TooSlow(_)
            | Self::TooLarge(_) => None,
        }
    }
}

impl From<AppendError> for Refusal {
    fn from(error: AppendError) -> Self {
        match error {
            AppendError::Full => Self::LogFull,
            AppendError::TooLarge { limit, .. } => Self::TooLarge(limit),
            _ => Self::MediaFailed,
        }
    }
}
