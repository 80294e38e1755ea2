//! The files that records may name, and how long each is needed.

use std::collections::{BTreeMap, HashMap};

use pmlog::Tally;

use super::file::Name;
use super::room::Share;

/// Those of one lane.
#[derive(Default)]
pub(super) struct Kept {
    /// By the position at which the lane's cursor no longer needs them.
    files: BTreeMap<(u64, Name), Share>,
    needed_until: HashMap<Name, u64>,
    bytes: u64,
}

impl Kept {
    /// `share` is asked for only if the file is new here.
    pub(super) fn keep(&mut self, name: Name, until: u64, share: impl FnOnce() -> Share) {
        let share = self.remove(name).unwrap_or_else(share);
        self.files.insert((until, name), share);
        self.needed_until.insert(name, until);
        self.bytes += name.size;
    }

    pub(super) fn remove(&mut self, name: Name) -> Option<Share> {
        let until = self.needed_until.remove(&name)?;
        self.bytes -= name.size;
        self.files.remove(&(until, name))
    }

    pub(super) fn passed_by(&self, cursor: u64) -> impl Iterator<Item = Name> {
        self.files.keys().take_while(move |(until, _)| *until <= cursor).map(|&(_, name)| name)
    }

    pub(super) fn waiting(&self, cursor: u64) -> Tally {
        let passed = self.passed_by(cursor).map(|name| Tally { records: 1, bytes: name.size });
        passed.fold(Tally { records: self.files.len() as u64, bytes: self.bytes }, Tally::since)
    }
}
