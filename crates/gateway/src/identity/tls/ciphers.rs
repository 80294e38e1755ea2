//! Which cipher a client gets.
//!
//! The key exchange is left to rustls, which takes the strongest that the client offers. If that is
//! X25519 or P-256, AES-256 adds no strength. The gateway then prefers AES-128, which has fewer rounds
//! and goes with SHA-256, for which CPUs have instructions.

use std::sync::{Arc, LazyLock};

use rustls::CipherSuite::*;
use rustls::NamedGroup::{X25519, secp256r1};
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::{CipherSuite, NamedGroup};
use tokio_rustls::rustls;

const CURVES_OF_128_BITS: [NamedGroup; 2] = [X25519, secp256r1];
const AES_128: [CipherSuite; 3] = [
    TLS13_AES_128_GCM_SHA256,
    TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
    TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
];
/// A client puts these first when its CPU has no AES.
const CHACHA20: [CipherSuite; 3] = [
    TLS13_CHACHA20_POLY1305_SHA256,
    TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256,
    TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256,
];

/// All that rustls offers by default, with AES-128 first.
pub(super) static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    let mut provider = default_provider();
    provider.cipher_suites.sort_by_key(|suite| !AES_128.contains(&suite.suite()));
    provider.into()
});

/// Whether the order of [`PROVIDER`] counts instead of the client's, which offers these.
pub(super) fn prefers_aes_128(groups: &[NamedGroup], suites: &[CipherSuite]) -> bool {
    let mut usable = PROVIDER.kx_groups.iter().map(|it| it.name()).filter(|it| groups.contains(it));
    let is_known =
        |suite: &&CipherSuite| PROVIDER.cipher_suites.iter().any(|it| it.suite() == **suite);
    let lacks_aes = suites.iter().find(is_known).is_some_and(|first| CHACHA20.contains(first));
    usable.all(|group| CURVES_OF_128_BITS.contains(&group)) && !lacks_aes
}
