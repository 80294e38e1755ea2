//! What a fleet is to send.
//!
//! Blobs are numbered from 0. With `c` connections, connection `i` sends the blobs `i`, `i + c`
//! and so on, in order, and each vehicle keeps to one connection if there are enough of them.

use bytes::{Buf, Bytes};

use super::access::Access;
use super::exchange::{Blob, Payload};
use super::target::Target;

#[derive(Clone)]
pub(crate) struct Plan {
    pub target: Target,
    pub access: Access,
    pub vehicles: u64,
    pub connections: u64,
    /// How many blobs each connection has under way. Only MQTT has more than one.
    pub in_flight: usize,
    /// Blobs a second. With none, each connection sends as fast as it is answered.
    pub rate: Option<f64>,
    pub count: Option<u64>,
    pub content: Bytes,
    /// Whether each blob's number replaces its first bytes.
    pub stamped: bool,
    /// With one, each blob has this and its number as its idempotency key.
    pub key_prefix: Option<u64>,
}

impl Plan {
    pub(crate) fn random_content(len: usize) -> Bytes {
        let mut content = vec![0; len];
        fastrand::fill(&mut content);
        content.into()
    }

    fn vehicle_number(&self, blob: u64) -> usize {
        let connection = blob % self.connections;
        let round = blob / self.connections;
        let own = self.vehicles.saturating_sub(connection).div_ceil(self.connections);
        let number = if own == 0 {
            connection % self.vehicles
        } else {
            connection + round % own * self.connections
        };
        number as usize
    }

    pub(crate) fn vehicle(&self, blob: u64) -> String {
        let number = self.vehicle_number(blob);
        in_turn(&self.access.vehicles, number)
            .map_or_else(|| format!("car-{number:06}"), str::to_owned)
    }

    pub(super) fn blob(&self, blob: u64) -> Blob<'_> {
        Blob {
            vehicle: self.vehicle(blob),
            token: in_turn(&self.access.tokens, self.vehicle_number(blob)),
            key: self.key_prefix.map(|prefix| format!("{prefix:x}-{blob}")),
            payload: self.payload(blob),
        }
    }

    pub(crate) fn payload(&self, blob: u64) -> Payload {
        let len = if self.stamped { self.content.len().min(size_of::<u64>()) } else { 0 };
        Bytes::copy_from_slice(&blob.to_le_bytes()[..len]).chain(self.content.slice(len..))
    }
}

fn in_turn(all: &[String], number: usize) -> Option<&str> {
    Some(&all[number.checked_rem(all.len())?])
}
