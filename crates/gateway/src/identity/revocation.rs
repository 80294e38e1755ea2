//! Whether a certificate is revoked.
//!
//! A certificate is looked up by its issuer and serial in every list in force, whatever
//! distribution point either names: a serial that an issuer has revoked anywhere is revoked.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use x509_parser::certificate::X509Certificate;

use super::certificates::{Authorities, parse_all};
use super::crl::{Serial, Status};
use super::lists::{LoadedCrl, Relation};
use super::signature::Signature;
use super::x509::{self, Name};
use crate::util::lock;

/// Only issuers on verified paths are remembered, so no real fleet comes near this.
const MOST_ISSUERS: usize = 4096;
/// Seconds between two warnings of one issuer that has no list.
const REMINDER: u64 = 600;

pub(super) struct Revocations {
    pub lists: Vec<Arc<LoadedCrl>>,
    /// For each authority of the bundle, the name of a revoked authority, if it or one above it is
    /// revoked.
    revoked_authorities: Vec<Option<Name>>,
    /// By their certificates.
    issuers: Mutex<HashMap<Vec<u8>, Arc<Issuer>>>,
}

/// An authority, with the lists that its key has signed.
pub(super) struct Issuer {
    pub name: Name,
    pub has_forged_list: bool,
    pub covers_vehicles: bool,
    lists: Vec<Arc<LoadedCrl>>,
    /// Those in its name that name no key, and that its key has not signed. Each is damaged or
    /// from a namesake, so its entries count until a vehicle brings the key that did sign it.
    doubtful: Vec<Arc<LoadedCrl>>,
    next_reminder: AtomicU64,
}

impl Revocations {
    pub(super) fn new(lists: Vec<Arc<LoadedCrl>>, authorities: &Authorities) -> Self {
        let revoked_authorities = revoked_among(&parse_all(&authorities.certificates), &lists);
        Self { lists, revoked_authorities, issuers: Mutex::default() }
    }

    /// When a list is due to be replaced. It stays in force after that.
    pub(super) fn next_update(&self) -> Option<u64> {
        self.lists.iter().filter_map(|it| it.list.next_update).min()
    }

    pub(super) fn revoked_at_or_above(&self, authority: usize) -> Option<&Name> {
        self.revoked_authorities[authority].as_ref()
    }

    /// `None` if the certificate is malformed.
    pub(super) fn issuer(&self, certificate: &[u8]) -> Option<Arc<Issuer>> {
        if let Some(known) = lock(&self.issuers).get(certificate) {
            return Some(Arc::clone(known));
        }
        let issuer = Arc::new(Issuer::new(&x509::parse(certificate)?, &self.lists));
        let mut issuers = lock(&self.issuers);
        if issuers.len() == MOST_ISSUERS {
            issuers.clear();
        }
        Some(Arc::clone(issuers.entry(certificate.to_vec()).or_insert(issuer)))
    }
}

impl Issuer {
    fn new(certificate: &X509Certificate<'_>, all: &[Arc<LoadedCrl>]) -> Self {
        let mut own = Vec::new();
        let mut doubtful = Vec::new();
        let mut has_forged_list = false;
        for crl in all {
            match crl.relation_to(certificate) {
                Relation::Own => own.push(Arc::clone(crl)),
                Relation::Forged if crl.list.signer_id.is_some() => has_forged_list = true,
                Relation::Forged => doubtful.push(Arc::clone(crl)),
                Relation::Namesake | Relation::Unrelated => {}
            }
        }
        let is_in_force = |crl: &&Arc<LoadedCrl>| !own.iter().any(|it| it.supersedes(crl));
        let lists = Vec::from_iter(own.iter().filter(is_in_force).cloned());
        Self {
            name: Name::of(certificate.subject()),
            has_forged_list: has_forged_list || (lists.is_empty() && !doubtful.is_empty()),
            covers_vehicles: lists.iter().any(|it| it.list.covers_vehicles()),
            lists,
            doubtful,
            next_reminder: 0.into(),
        }
    }

    pub(super) fn has_revoked(&self, serial: &[u8]) -> bool {
        let mut unclaimed = self.doubtful.iter().filter(|it| it.signer().is_none());
        is_revoked(&self.lists, serial)
            || unclaimed.any(|it| is_revoked(std::slice::from_ref(it), serial))
    }

    /// True for one caller in each period.
    pub(super) fn is_due_a_reminder(&self, now: u64) -> bool {
        let advance = |due| (due <= now).then_some(now + REMINDER);
        self.next_reminder.fetch_update(Ordering::Relaxed, Ordering::Relaxed, advance).is_ok()
    }
}

/// `lists` are from the certificate's issuer. A later delta list can lift a hold, and nothing else.
fn is_revoked(lists: &[Arc<LoadedCrl>], serial: &[u8]) -> bool {
    let serial = Serial::of(serial);
    let lists = || lists.iter().map(|it| &it.list);
    lists().any(|list| match list.status_of(serial) {
        Some(Status::Revoked) => true,
        Some(Status::OnHold) => !lists().any(|later| {
            later.scope == list.scope
                && later.number > list.number
                && later.status_of(serial) == Some(Status::Released)
        }),
        Some(Status::Released) | None => false,
    })
}

/// A path ends at the first authority that is in the bundle, so no path shows that this authority,
/// or one above it, is revoked.
fn revoked_among(
    authorities: &[X509Certificate<'_>],
    lists: &[Arc<LoadedCrl>],
) -> Vec<Option<Name>> {
    let own_status = |it| is_listed(it, lists).then(|| Name::of(it.subject()));
    let mut revoked = Vec::from_iter(authorities.iter().map(own_status));
    let mut parents = Vec::from_iter((0..revoked.len()).filter(|&it| revoked[it].is_some()));
    while let Some(parent) = parents.pop() {
        for (index, child) in authorities.iter().enumerate() {
            if revoked[index].is_none()
                && child.issuer().as_raw() == authorities[parent].subject().as_raw()
                && may_be_signed_by(child, authorities[parent].public_key().raw)
            {
                revoked[index] = revoked[parent].clone();
                parents.push(index);
            }
        }
    }
    revoked
}

/// The root above an authority may be unknown. Its list then counts unverified, which can only refuse.
fn is_listed(authority: &X509Certificate<'_>, lists: &[Arc<LoadedCrl>]) -> bool {
    let issuer = Name::of(authority.issuer());
    let is_from_issuer = |crl: &&Arc<LoadedCrl>| {
        crl.list.issuer == issuer
            && match crl.signer() {
                Some(key) => may_be_signed_by(authority, key),
                None => !crl.names_another_key(x509::signer_id(authority.extensions())),
            }
    };
    is_revoked(
        &Vec::from_iter(lists.iter().filter(is_from_issuer).cloned()),
        authority.raw_serial(),
    )
}

fn may_be_signed_by(certificate: &X509Certificate<'_>, key: &[u8]) -> bool {
    Signature::of(certificate).is_none_or(|signature| signature.is_by(key))
}
