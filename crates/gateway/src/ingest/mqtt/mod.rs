//! MQTT 3.1.1 and 5, as a way in and not as a broker.
//!
//! ```text
//! input ──▶ packet ──▶ reader ──▶ pipeline ──▶ answers ──▶ output
//! ```
//!
//! Invariants:
//! - A successful PUBACK or PUBREC is queued only for a durable blob, or for an empty payload.
//! - A negative one is sent only for a publish that never can succeed. Any other refusal ends the
//!   connection, so that the client sends the message again.
//! - A connection stores or refuses all that it has read, and stores its will, before the next one of its
//!   session reads anything.

mod answers;
mod connection;
mod ending;
mod input;
mod opening;
mod output;
mod packet;
mod publisher;
mod reader;
mod sessions;
mod unreleased;

use std::sync::Arc;

use arc_swap::ArcSwap;
use tokio::sync::{Mutex, Semaphore};

use super::{Ingest, Refusal, Via};
use crate::identity::Alpn;
use crate::listener::{Client, Protocol};
use crate::settings::MqttSettings;
use crate::trace::Sender;
use crate::util::measure::Counters;
use ending::Ending;
pub use packet::fields;
use packet::fields::Fault;
use sessions::Sessions;

const FEWEST_DETACHED_SESSIONS: u64 = 1024;

/// All that the connections of the MQTT port share.
pub(crate) struct Mqtt {
    ingest: Arc<Ingest>,
    pub settings: ArcSwap<MqttSettings>,
    sessions: Sessions,
    shared_packet_ids: Arc<Semaphore>,
    /// After a reload every connection's credential is judged again. They take turns, so that
    /// blobs do not wait behind all of them.
    reviews: Mutex<()>,
    counts: Counters<3>,
    endings: Counters<{ Ending::REASONS.len() }>,
}

#[derive(Clone, Copy)]
pub(crate) enum MqttCount {
    Empty,
    /// Wills count here too.
    RefusedQos0,
    Wills,
}

impl Mqtt {
    pub(crate) fn new(ingest: Arc<Ingest>, settings: MqttSettings, connections: u64) -> Arc<Self> {
        Arc::new(Self {
            ingest,
            settings: ArcSwap::from_pointee(settings),
            sessions: Sessions::new(connections.max(FEWEST_DETACHED_SESSIONS) as usize),
            shared_packet_ids: Arc::new(Semaphore::new(unreleased::SHARED)),
            reviews: Mutex::default(),
            counts: Counters::default(),
            endings: Counters::default(),
        })
    }

    pub(crate) fn sessions(&self) -> u64 {
        self.sessions.count() as u64
    }

    pub(crate) fn counted(&self, what: MqttCount) -> u64 {
        self.counts.read()[what as usize]
    }

    /// How many connections have ended for each reason.
    pub(crate) fn disconnects(&self) -> impl Iterator<Item = (&'static str, u64)> + use<> {
        Ending::REASONS.into_iter().zip(self.endings.read())
    }

    fn count(&self, what: MqttCount) {
        self.counts.add(what as usize, 1);
    }

    /// An ending that is a packet's fault counts as a refusal too.
    fn count_ending(&self, ending: Ending, sender: &Sender) {
        self.endings.add(ending.reason(), 1);
        let refusal = match ending {
            Ending::Refused(refusal) => refusal,
            Ending::Fault(Fault::Oversized(_, limit)) => {
                Refusal::TooLarge(limit as u64, "for a packet")
            }
            Ending::Fault(fault) => Refusal::Invalid(fault.to_string()),
            _ => return,
        };
        self.ingest.refused(Via::Mqtt, sender, &refusal);
    }

    /// For an ending by a publish's refusal, which the pipeline has counted.
    fn count_end_of_pipeline(&self, ending: &Ending) {
        self.endings.add(ending.reason(), 1);
    }

    fn largest_publish(&self) -> usize {
        self.ingest.limits().max_message() as usize + packet::LARGEST_HEAD
    }
}

impl Protocol for Mqtt {
    const NAME: &'static str = "mqtt";
    const ALPN: Alpn = Alpn::Ignored;

    async fn serve(&self, client: Client) {
        let Some(mut connection) = Box::pin(opening::open(self, client)).await else { return };
        let ending = connection.serve_packets().await;
        Box::pin(connection.end(ending)).await;
    }
}
