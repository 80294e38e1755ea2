//! The TLS handshake of one connection, and why it failed if it did.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::rustls::server::Acceptor;
use tokio_rustls::rustls::{CertificateError, Error, HandshakeKind, PeerIncompatible};
use tokio_rustls::server::TlsStream;

use super::read_ahead::ReadAhead;
use crate::identity::{Alpn, Gate, Peer};
use crate::trace::{Cause, Sender, Trace};

/// The first byte of a TLS record of the handshake.
const HANDSHAKE: u8 = 0x16;

/// The error has the reason, unless the client has left without a byte, as a balancer's probe does.
pub(super) async fn accept(
    gate: &Gate,
    alpn: Alpn,
    socket: TcpStream,
    address: SocketAddr,
) -> Result<(TlsStream<ReadAhead>, Peer), Option<String>> {
    let mut first = [0];
    socket.peek(&mut first).await.ok().filter(|len| *len > 0).ok_or(None)?;
    let socket = ReadAhead::new(socket);
    let failed = |error| match first {
        [HANDSHAKE] => Some(explain(&error)),
        _ => Some("the client does not speak TLS".to_owned()),
    };
    let start = LazyConfigAcceptor::new(Acceptor::default(), socket).await.map_err(failed)?;
    let (config, handshake) = gate.answer(&start.client_hello(), alpn).ok_or(None)?;
    let stream = start.into_stream(Arc::new(config)).await.map_err(failed)?;
    let session = stream.get_ref().1;
    gate.count_handshake(session.handshake_kind() == Some(HandshakeKind::Resumed));
    let chain = session.peer_certificates().unwrap_or_default().to_vec();
    Ok((stream, Peer::after(&handshake, address, chain)))
}

pub(super) fn report(trace: &Trace, protocol: &'static str, address: SocketAddr, reason: &str) {
    // Without the port, so that one client's repeats are summed up and hide no other's.
    tracing::warn!("a TLS handshake with {} failed: {reason}", address.ip());
    let cause = Cause { reason: "handshake", detail: reason, identity: None };
    trace.refused(&Sender::new(protocol, address), &cause);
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
