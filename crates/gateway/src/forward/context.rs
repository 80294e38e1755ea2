//! The parts of the gateway that all lanes use.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use arc_swap::ArcSwap;
use pmlog::Log;

use super::budget::Budget;
use super::lending::Policy;
use super::uploader::Uploader;
use crate::confirmations::Confirmations;
use crate::parked::Parked;
use crate::staging::Staging;
use crate::trace::Trace;

pub(super) struct LaneContext {
    pub log: Arc<Log>,
    pub parked: Arc<Parked>,
    pub staging: Arc<Staging>,
    pub has_replica: bool,
    pub confirmations: Arc<Confirmations>,
    pub uploader: Arc<Uploader>,
    pub budget: Arc<Budget>,
    pub trace: Arc<Trace>,
    pub settings: ArcSwap<LaneSettings>,
    pub hints_folder: PathBuf,
    /// With one, delivery is exactly once.
    pub progress_topic: Option<String>,
    /// The topics that this log has delivered to. If one is missing, someone has deleted it.
    pub known_topics: Mutex<BTreeSet<String>>,
}

/// What a reload can change for all lanes.
#[derive(Clone, Copy)]
pub(super) struct LaneSettings {
    pub lending: Policy,
    /// What the operator has said about making topics on demand, if anything.
    pub may_make_topics: Option<bool>,
    /// The part of the ring that is for priority streams.
    pub reserve: u64,
}
