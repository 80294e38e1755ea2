//! The service behind `pmgate serve`.
//!
//! Data flows one way: `ingest` appends blobs to the log, and `forward` reads them out to Kafka.
//! The two share the log and the [`envelope`], tell the `trace` their events, and do not know each
//! other. `replica` copies what Kafka is behind on. `admin` watches both, and `reload` gives both their new settings.

mod admin;
pub mod api;
pub mod blob_store;
mod confirmations;
mod describe;
pub mod doctor;
pub mod envelope;
mod forward;
pub mod hashing;
mod history;
mod host;
mod identity;
mod ingest;
mod issuer;
mod kafka;
mod listener;
mod parked;
mod parts;
mod reload;
mod replica;
mod server;
mod service;
pub mod settings;
mod staging;
mod storage;
mod trace;
mod util;

pub use admin::{LaneReport, ProtocolReport, Report, VehiclesReport};
pub use describe::describe;
pub use forward::{
    LaneState, Limit, PROGRESS_DIR, ReplicaReport, Rescue, RescueReport, rewound_until,
};
pub use history::{BlobReport, FoundReport, RewindReport};
pub use host::{NumaError, pin_to_node};
pub use identity::{InvalidFile, certificates_in, tokens_in, vehicles_of};
pub use ingest::mqtt_fields;
pub use kafka::{Connector, Supplied, TokenError, Tokens};
pub use parked::{Fate, Fates, ParkedReport};
pub use reload::{Reloader, Running};
pub use service::{BindError, Gateway, Sockets, StartError};
pub use staging::{STAGING_DIR, StagedFile, backlog_bytes};
pub use storage::{PARKED_DIR, SPILL_DIR, StorageError};
pub use trace::{RefusalReport, SenderReport};
pub use util::files::make_folder;
pub use util::measure::DROPPED_LOG_LINES;
pub use util::text::{counted, printable_json};
