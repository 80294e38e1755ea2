//! Signatures on certificates that were found valid, so that none is verified twice.
//!
//! What is remembered is only that one key has signed some bytes, which stays true for ever. webpki
//! still builds the path each time, so dates, constraints, authorities and revocations are never stale.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError, RwLock};

use aws_lc_rs::digest::{Context, SHA256};
use tokio_rustls::rustls::pki_types::{
    AlgorithmIdentifier, InvalidSignature, SignatureVerificationAlgorithm,
};

use super::der::fields_of;
use super::x509::ALGORITHMS;
use crate::util::lock;

/// webpki verifies a path from its authority down, so strangers add none and no fleet comes near this.
const MOST_INTERMEDIATES: usize = 4096;

/// Stands for an algorithm, a key, a message and its signature.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fingerprint(pub(super) [u8; 32]);

/// The signatures on intermediates, which a whole fleet shares. A vehicle's own is kept with its
/// connection and in its ticket, so that memory does not grow with the fleet.
#[derive(Debug, Default)]
pub(super) struct VerifiedIntermediates(RwLock<HashSet<Fingerprint>>);

impl Fingerprint {
    fn of(parts: [&[u8]; 5]) -> Self {
        let mut hash = Context::new(&SHA256);
        for part in parts {
            hash.update(&(part.len() as u64).to_be_bytes());
            hash.update(part);
        }
        Self(hash.finish().as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }
}

impl VerifiedIntermediates {
    /// Gives `verify` the algorithms for the chain of `certificate`. `own` is the signature on that
    /// certificate if it is known to be valid, and is set once it is.
    pub(super) fn with_algorithms<T>(
        &self,
        certificate: &[u8],
        own: &mut Option<Fingerprint>,
        verify: impl FnOnce(&[&dyn SignatureVerificationAlgorithm]) -> T,
    ) -> T {
        let own_message = fields_of(certificate).next();
        let memory = Memory { intermediates: self, own_message, own: Mutex::new(*own) };
        let remembering = |&algorithm| Remembering { algorithm, memory: &memory };
        let algorithms = Vec::from_iter(ALGORITHMS.all.iter().map(remembering));
        let outcome = verify(&Vec::from_iter(algorithms.iter().map(|it| it as _)));
        *own = *lock(&memory.own);
        outcome
    }

    fn contains(&self, signature: &Fingerprint) -> bool {
        self.0.read().unwrap_or_else(PoisonError::into_inner).contains(signature)
    }

    fn insert(&self, signature: Fingerprint) {
        let mut all = self.0.write().unwrap_or_else(PoisonError::into_inner);
        if all.len() == MOST_INTERMEDIATES {
            all.clear();
        }
        all.insert(signature);
    }
}

#[derive(Debug)]
struct Memory<'a> {
    intermediates: &'a VerifiedIntermediates,
    /// The signed part of the client's own certificate.
    own_message: Option<&'a [u8]>,
    own: Mutex<Option<Fingerprint>>,
}

#[derive(Debug)]
struct Remembering<'a> {
    algorithm: &'static dyn SignatureVerificationAlgorithm,
    memory: &'a Memory<'a>,
}

impl SignatureVerificationAlgorithm for Remembering<'_> {
    fn verify_signature(
        &self,
        key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        let Memory { intermediates, own_message, own } = self.memory;
        let key_kind = self.public_key_alg_id();
        let signature_kind = self.signature_alg_id();
        let fingerprint = Fingerprint::of([&key_kind, &signature_kind, key, message, signature]);
        if *lock(own) == Some(fingerprint) || intermediates.contains(&fingerprint) {
            return Ok(());
        }
        fail::fail_point!("certificate-signature", |_| Err(InvalidSignature));
        self.algorithm.verify_signature(key, message, signature)?;
        if Some(message) == *own_message {
            *lock(own) = Some(fingerprint);
        } else {
            intermediates.insert(fingerprint);
        }
        Ok(())
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.public_key_alg_id()
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.algorithm.signature_alg_id()
    }
}
