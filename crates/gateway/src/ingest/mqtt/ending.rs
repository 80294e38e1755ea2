//! Refusals and the ends of connections, as MQTT says them.
//!
//! A client drops a message on a negative acknowledgement. So only [`final_code`] gives one, and
//! only for what no retry can cure. All else is a disconnect.

use std::pin::pin;
use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::packet::fields::Fault;
use crate::ingest::Refusal;
use crate::listener::GRACE;
use crate::util::lock;

/// How long a connection that is cut off waits for each further packet. A client that is back at
/// once may have the end of its last visit still on the way, and a DISCONNECT with it.
const LAST_WAIT: Duration = Duration::from_millis(100);

/// The reason codes of version 5.
pub(super) mod code {
    pub(crate) const SUCCESS: u8 = 0x00;
    pub(crate) const NO_SUBSCRIPTION_EXISTED: u8 = 0x11;
    pub(crate) const UNSPECIFIED: u8 = 0x80;
    pub(crate) const MALFORMED: u8 = 0x81;
    pub(crate) const PROTOCOL_ERROR: u8 = 0x82;
    pub(crate) const NOT_ACCEPTED: u8 = 0x83;
    pub(crate) const OTHER_VERSION: u8 = 0x84;
    pub(crate) const BAD_CLIENT_ID: u8 = 0x85;
    pub(crate) const BAD_PASSWORD: u8 = 0x86;
    pub(crate) const NOT_AUTHORIZED: u8 = 0x87;
    pub(crate) const UNAVAILABLE: u8 = 0x88;
    pub(crate) const BUSY: u8 = 0x89;
    pub(crate) const BAD_AUTHENTICATION_METHOD: u8 = 0x8C;
    pub(crate) const TAKEN_OVER: u8 = 0x8E;
    pub(crate) const BAD_TOPIC: u8 = 0x90;
    pub(crate) const ID_NOT_FOUND: u8 = 0x92;
    pub(crate) const BAD_ALIAS: u8 = 0x94;
    pub(crate) const PACKET_TOO_LARGE: u8 = 0x95;
    pub(crate) const QUOTA_EXCEEDED: u8 = 0x97;
}

/// The code of a negative acknowledgement, if the same publish never can succeed.
pub(super) fn final_code(refusal: &Refusal) -> Option<u8> {
    match refusal {
        Refusal::UnknownTopic(_) | Refusal::UnknownStream(_) => Some(code::BAD_TOPIC),
        Refusal::Forbidden(_) => Some(code::NOT_AUTHORIZED),
        Refusal::TooLarge(..) => Some(code::QUOTA_EXCEEDED),
        Refusal::Invalid(_) | Refusal::UnknownEncoding(_) | Refusal::KeyReused => {
            Some(code::NOT_ACCEPTED)
        }
        _ => None,
    }
}

/// Whether the cause is the connection's and not one publish's.
pub(super) fn ends_any_connection(refusal: &Refusal) -> bool {
    use Refusal::{BrokenLink, Cut, Stopping, TooSlow, Unauthenticated};
    matches!(refusal, Unauthenticated(_) | Stopping | Cut | TooSlow(_) | BrokenLink(_))
}

/// Why a connection ends.
#[derive(Debug)]
pub(super) enum Ending {
    /// The client sent a DISCONNECT.
    Disconnected,
    /// The link closed between two packets.
    Hangup,
    KeepAlive,
    TakenOver,
    Stopping,
    Fault(Fault),
    Refused(Refusal),
}

impl Ending {
    /// Their names in the metrics.
    pub(super) const REASONS: [&str; 10] = [
        "client",
        "broken_link",
        "keep_alive",
        "taken_over",
        "stopping",
        "oversized",
        "malformed",
        "stalled",
        "credential",
        "refused",
    ];

    /// Its place in [`REASONS`](Self::REASONS).
    pub(super) fn reason(&self) -> usize {
        match self {
            Self::Disconnected => 0,
            Self::Hangup | Self::Refused(Refusal::BrokenLink(_)) => 1,
            Self::KeepAlive => 2,
            Self::TakenOver => 3,
            Self::Stopping | Self::Refused(Refusal::Stopping | Refusal::Cut) => 4,
            Self::Fault(Fault::Oversized(..)) => 5,
            Self::Fault(_) => 6,
            Self::Refused(Refusal::TooSlow(_)) => 7,
            Self::Refused(Refusal::Unauthenticated(_)) => 8,
            Self::Refused(_) => 9,
        }
    }

    /// The code and the reason string of its DISCONNECT. libmosquitto takes one as final, and never
    /// connects again. So whatever another connection can cure looks like a broken link instead.
    pub(super) fn explanation(&self) -> Option<(u8, String)> {
        match self {
            Self::TakenOver => {
                Some((code::TAKEN_OVER, "another connection has this client id".into()))
            }
            Self::Fault(fault) => Some((code_of_fault(fault), fault.to_string())),
            _ => None,
        }
    }
}

fn code_of_fault(fault: &Fault) -> u8 {
    match fault {
        Fault::CutOff | Fault::Malformed(_) => code::MALFORMED,
        Fault::Forbidden(_) => code::PROTOCOL_ERROR,
        Fault::BadAlias => code::BAD_ALIAS,
        Fault::Oversized(..) => code::PACKET_TOO_LARGE,
        Fault::OtherVersion => code::OTHER_VERSION,
    }
}

impl From<Refusal> for Ending {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Fault> for Ending {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// Ends a connection's waits for its client, even within a packet. What it has read is still stored
/// or refused.
pub(super) struct Cutoff {
    token: CancellationToken,
    cause: Mutex<Option<Refusal>>,
    /// When even those short waits end.
    deadline: OnceLock<Instant>,
}

impl Cutoff {
    /// A takeover cancels `token`.
    pub(super) fn new(token: CancellationToken) -> Self {
        Self { token, cause: Mutex::default(), deadline: OnceLock::new() }
    }

    pub(super) fn cut(&self, cause: Refusal) {
        lock(&self.cause).get_or_insert(cause);
        self.token.cancel();
    }

    /// `None` if the connection is cut off, and `wait` does not end soon.
    pub(super) async fn bound<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        let mut wait = pin!(wait);
        tokio::select! {
            biased;
            done = &mut wait => return Some(done),
            () = self.token.cancelled() => {}
        }
        let now = Instant::now();
        let deadline = *self.deadline.get_or_init(|| now + GRACE);
        if now >= deadline {
            return None;
        }
        Box::pin(timeout_at(deadline.min(now + LAST_WAIT), wait)).await.ok()
    }

    pub(super) fn ending(&self) -> Ending {
        lock(&self.cause).take().map_or(Ending::TakenOver, Ending::Refused)
    }
}
