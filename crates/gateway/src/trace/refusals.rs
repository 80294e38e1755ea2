//! The latest refusals. One client's repeats make one entry, so that they push no other out.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::net::SocketAddr;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};

use super::{Cause, Sender};
use crate::util::lock;

const KEPT: usize = 256;

/// The refusals of one vehicle, stream, address and identity, for one reason.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RefusalReport {
    /// Of the latest, in Unix milliseconds.
    pub time: u64,
    /// How many there were.
    pub count: u64,
    /// What the client claimed.
    pub vehicle: Option<String>,
    /// Likewise.
    pub stream: Option<String>,
    /// `http`, `grpc` or `mqtt`.
    pub protocol: String,
    /// Where the latest came from.
    pub peer: Option<SocketAddr>,
    /// As in the access log.
    pub reason: String,
    /// What the client was told.
    pub detail: String,
    /// The credential that it showed, if the fault lies there.
    pub identity: Option<String>,
}

#[derive(Default)]
pub(crate) struct Refusals {
    hasher: RandomState,
    /// Newest first, each with the hash of what its repeats share.
    latest: Mutex<VecDeque<(u64, Box<RefusalReport>)>>,
}

impl Refusals {
    pub(super) fn add(&self, sender: &Sender, cause: &Cause<'_>) {
        let Sender { protocol, peer, vehicle, stream, .. } = sender;
        let address = peer.map(|it| it.ip());
        let key = self.hasher.hash_one((vehicle, stream, address, cause.identity, cause.reason));
        let named = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let mut report = Box::new(RefusalReport {
            time: crate::util::unix_millis(),
            count: 1,
            vehicle: named(vehicle),
            stream: named(stream),
            protocol: (*protocol).to_owned(),
            peer: *peer,
            reason: cause.reason.to_owned(),
            detail: cause.detail.to_owned(),
            identity: cause.identity.map(str::to_owned),
        });
        let mut latest = lock(&self.latest);
        let earlier = latest.iter().position(|(other, _)| *other == key);
        report.count += earlier.and_then(|it| latest.remove(it)).map_or(0, |(_, it)| it.count);
        latest.truncate(KEPT - 1);
        latest.push_front((key, report));
    }

    /// Newest first.
    pub(crate) fn latest(&self) -> Vec<RefusalReport> {
        lock(&self.latest).iter().map(|(_, report)| RefusalReport::clone(report)).collect()
    }
}
