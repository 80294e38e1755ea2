//! A record of the log as a message for Kafka.

use std::time::Instant;

use pmlog::{Position, Record};

use crate::envelope::{Envelope, EnvelopeError};

/// The start of 2025. A clock that says less was never set.
pub(crate) const EARLIEST_PLAUSIBLE: u64 = 1_735_689_600_000;
/// Kafka's "no timestamp", which a broker takes whatever its own clock says.
pub(super) const NO_TIMESTAMP: i64 = -1;
/// A broker refuses a time that is an hour ahead of its own; this stays well within that.
const TOLERATED_LEAD: u64 = 30 * 60 * 1000;

/// A record that Kafka has not confirmed.
pub(super) struct Blob {
    pub record: Record,
    /// When its checksum was last found right.
    pub checked_at: Instant,
    /// From its envelope, once that has been read: the request that waits for it.
    pub ticket: Option<u64>,
    /// Likewise: when it was accepted, in Unix milliseconds.
    pub accepted: u64,
}

pub(super) struct Message<'a> {
    pub envelope: Envelope<'a>,
    pub id: String,
}

impl Blob {
    pub(super) fn position(&self) -> Position {
        self.record.id().position()
    }

    pub(super) fn len(&self) -> usize {
        self.record.meta().len() + self.record.payload().len()
    }

    pub(super) fn envelope(&self) -> Result<Envelope<'_>, EnvelopeError> {
        Envelope::decode(self.record.meta())
    }

    pub(super) fn message(&self) -> Result<Message<'_>, EnvelopeError> {
        let envelope = self.envelope()?;
        let id = envelope.first_id.map_or_else(|| self.record.id().to_string(), str::to_owned);
        Ok(Message { envelope, id })
    }
}

/// The time of acceptance, unless the clock was plainly wrong then or is now. Retention counts
/// from the timestamp, so a blob dated 1970 would be deleted on arrival.
pub(super) fn timestamp(accepted: u64, now: u64, broker_disagrees: bool) -> i64 {
    if broker_disagrees {
        NO_TIMESTAMP
    } else if accepted >= EARLIEST_PLAUSIBLE
        && (accepted <= now + TOLERATED_LEAD || now < EARLIEST_PLAUSIBLE)
    {
        i64::try_from(accepted).unwrap_or(NO_TIMESTAMP)
    } else if now >= EARLIEST_PLAUSIBLE {
        now as i64
    } else {
        NO_TIMESTAMP
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_clock_gives_way_to_a_time_that_the_broker_takes() {
        const NOW: u64 = 1_800_000_000_000;
        const DAY: u64 = 86_400_000;
        for (accepted, now, expected) in [
            (NOW - DAY, NOW, (NOW - DAY) as i64),
            (NOW, 5_000, NOW as i64),
            (5_000, NOW, NOW as i64),
            (NOW + DAY, NOW, NOW as i64),
            (5_000, 9_000, NO_TIMESTAMP),
        ] {
            assert_eq!(timestamp(accepted, now, false), expected, "{accepted} at {now}");
        }
        assert_eq!(timestamp(NOW, NOW, true), NO_TIMESTAMP);
    }
}
