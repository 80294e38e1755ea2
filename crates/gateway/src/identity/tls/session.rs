//! What the gateway notes of a TLS session, ahead of the state of rustls.

use crate::identity::verified::Fingerprint;

/// Each resumption brings a new ticket. So without this limit in seconds, a client would never
/// again have to prove that it has its certificate's key.
pub(super) const LIFETIME: u32 = 24 * 3600;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Session {
    /// The Unix second of the full handshake.
    pub began: u64,
    /// The Unix second at which the client's chain expires. A full handshake then gets its successor.
    pub expiry: u64,
    pub asked_for_certificate: bool,
    /// The signature on the client's certificate, if that was found valid.
    pub signature: Option<Fingerprint>,
}

impl Session {
    pub(super) fn new(began: u64, asked_for_certificate: bool) -> Self {
        Self { began, expiry: u64::MAX, asked_for_certificate, signature: None }
    }

    /// The distance counts both ways, since another gateway's clock may be ahead.
    pub(super) fn seconds_left(&self, now: u64) -> u32 {
        let of_lifetime = u64::from(LIFETIME).saturating_sub(now.abs_diff(self.began));
        of_lifetime.min(self.expiry.saturating_sub(now)) as u32
    }

    pub(super) fn prepend_to(&self, state: &[u8]) -> Vec<u8> {
        let flags = [self.asked_for_certificate.into(), self.signature.is_some().into()];
        let signature = self.signature.as_ref().map_or(&[][..], |it| &it.0);
        [&self.began.to_be_bytes()[..], &self.expiry.to_be_bytes(), &flags, signature, state]
            .concat()
    }

    pub(super) fn split_from(content: &[u8]) -> Option<(Self, &[u8])> {
        let (began, rest) = content.split_first_chunk()?;
        let (expiry, rest) = rest.split_first_chunk()?;
        let (&[asked, has_signature], mut rest) = rest.split_first_chunk()?;
        let mut signature = None;
        if has_signature == 1 {
            let (fingerprint, state) = rest.split_first_chunk()?;
            signature = Some(Fingerprint(*fingerprint));
            rest = state;
        }
        let began = u64::from_be_bytes(*began);
        let expiry = u64::from_be_bytes(*expiry);
        Some((Self { began, expiry, asked_for_certificate: asked == 1, signature }, rest))
    }
}
