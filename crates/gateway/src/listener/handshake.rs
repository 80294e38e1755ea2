//! The TLS handshake of one connection, and why it failed if it did.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::{CertificateError, Error, PeerIncompatible, ServerConfig};
use tokio_rustls::server::TlsStream;

/// The first byte of a TLS record of the handshake.
const HANDSHAKE: u8 = 0x16;

/// `None` if the handshake failed, which has been logged.
pub(super) async fn accept(
    config: Arc<ServerConfig>,
    socket: TcpStream,
    address: SocketAddr,
) -> Option<TlsStream<TcpStream>> {
    // A balancer's probe connects and leaves without a byte, which is no news.
    let mut first = [0];
    socket.peek(&mut first).await.ok().filter(|len| *len > 0)?;
    match TlsAcceptor::from(config).accept(socket).await {
        Ok(stream) => return Some(stream),
        Err(_) if first != [HANDSHAKE] => report(address, "the client does not speak TLS"),
        Err(error) => report(address, &explain(&error)),
    }
    None
}

/// The client did not finish its handshake within `--read-timeout`.
pub(super) fn report_timeout(address: SocketAddr) {
    report(address, "the client did not finish it within --read-timeout");
}

/// Without the port, so that one client's repeats are summed up and hide no other's.
fn report(address: SocketAddr, reason: &str) {
    tracing::warn!("a TLS handshake with {} failed: {reason}", address.ip());
}

fn explain(error: &io::Error) -> String {
    let Some(error) = error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) else {
        return format!("the client broke it off ({error})");
    };
    let reason = match error {
        Error::PeerIncompatible(lack) => match lack {
            PeerIncompatible::NoCipherSuitesInCommon => {
                "the client offers no cipher suite that is supported: ECDHE with AES-GCM or \
                 ChaCha20-Poly1305, for the kind of key in --tls-key"
            }
            PeerIncompatible::Tls12NotOffered | PeerIncompatible::Tls12NotOfferedOrEnabled => {
                "the client offers neither TLS 1.2 nor 1.3"
            }
            PeerIncompatible::SignatureAlgorithmsExtensionRequired => {
                "the client offers neither TLS 1.2 nor 1.3, or names no signature algorithms"
            }
            PeerIncompatible::NoKxGroupsInCommon => {
                "the client offers no key exchange that is supported: X25519, P-256 or P-384"
            }
            PeerIncompatible::NoSignatureSchemesInCommon => {
                "the client takes no signature that the key in --tls-key can make"
            }
            _ => return error.to_string(),
        },
        Error::NoApplicationProtocol => "the client offers neither h2 nor http/1.1 by ALPN",
        Error::InvalidCertificate(CertificateError::BadEncoding) => {
            "the client certificate is malformed"
        }
        Error::InvalidCertificate(CertificateError::BadSignature) => {
            "the client did not sign with its certificate's key"
        }
        Error::AlertReceived(alert) => return format!("the client sent the alert {alert:?}"),
        Error::General(reason) => reason,
        _ => return error.to_string(),
    };
    reason.to_owned()
}
