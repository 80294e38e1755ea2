//! The parts of the gateway that all lanes use.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use pmlog::Log;

use super::budget::Budget;
use super::lending::Policy;
use super::uploader::Uploader;
use crate::confirmations::Confirmations;
use crate::parked::Parked;

pub(super) struct Surroundings {
    pub log: Arc<Log>,
    pub parked: Arc<Parked>,
    pub confirmations: Arc<Confirmations>,
    pub uploader: Arc<Uploader>,
    pub budget: Arc<Budget>,
    pub lending: Policy,
    pub hints_folder: PathBuf,
    /// With one, delivery is exactly once.
    pub progress_topic: Option<String>,
    /// What the operator has said about making topics on demand, if anything.
    pub may_make_topics: Option<bool>,
    /// The topics that this log has delivered to. If one is missing, someone has deleted it.
    pub known_topics: Mutex<BTreeSet<String>>,
}
