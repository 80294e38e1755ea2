//! The certificate and the key that the gateway shows.

use std::sync::Arc;

use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::CertifiedKey;

use crate::identity::certificates::{parse_all, read_certificates};
use crate::identity::error::InvalidFile;
use crate::identity::pem;
use crate::identity::source::Source;
use crate::identity::x509::{self, Name};

/// The gateway's own chain and key.
pub(in crate::identity) struct Identity {
    pub certified: Arc<CertifiedKey>,
    /// When the first certificate of the chain expires.
    pub expiry: Option<u64>,
}

pub(in crate::identity) fn read_chain(
    source: &mut Source<'_>,
    now: u64,
) -> Result<Vec<CertificateDer<'static>>, InvalidFile> {
    let chain = read_certificates(source)?;
    let parsed = parse_all(&chain);
    for (index, certificate) in parsed.iter().enumerate() {
        let name = format!("certificate {}, \"{}\",", index + 1, Name::of(certificate.subject()));
        if x509::expiry_of(certificate) < now {
            source.warn(format!("{name} has expired"));
        } else if x509::unix_seconds(certificate.validity().not_before) > now {
            source.warn(format!("{name} is not valid yet"));
        }
        if index > 0 && Name::of(parsed[index - 1].issuer()) != Name::of(certificate.subject()) {
            source
                .warn(format!("{name} did not issue the one before it, which some clients refuse"));
        }
    }
    Ok(chain)
}

fn read_key(source: &mut Source<'_>) -> Result<PrivateKeyDer<'static>, InvalidFile> {
    let mut first = None;
    pem::for_each_block(pem::open(source.path)?, |block, body| {
        let key = match &block.label[..] {
            "PRIVATE KEY" => PrivateKeyDer::Pkcs8(pem::content(body)?.into()),
            "RSA PRIVATE KEY" => PrivateKeyDer::Pkcs1(pem::content(body)?.into()),
            "EC PRIVATE KEY" => PrivateKeyDer::Sec1(pem::content(body)?.into()),
            "ENCRYPTED PRIVATE KEY" => {
                return Err(InvalidFile::new("decrypt it with `openssl pkey`"));
            }
            _ => return source.pass_over(block),
        };
        match first {
            Some(_) => source.warn(format!("{block} is not used, since only the first key is")),
            None => first = Some(key),
        }
        Ok(())
    })?;
    first.ok_or_else(|| InvalidFile::new("it has no unencrypted private key in PEM"))
}

impl Identity {
    /// Reads the key for `chain`.
    pub(in crate::identity) fn read(
        source: &mut Source<'_>,
        chain: Vec<CertificateDer<'static>>,
    ) -> Result<Self, InvalidFile> {
        let key = aws_lc_rs::sign::any_supported_type(&read_key(source)?).map_err(|_| InvalidFile::new("the key is malformed, or none of RSA with 2048 to 8192 bits, P-256, P-384, P-521 and Ed25519"))?;
        let certified = chain.first().and_then(|own| x509::key_of(own));
        if key.public_key().is_some_and(|key| Some(key.as_ref()) != certified) {
            return Err(InvalidFile::new(
                "it does not go with --tls-cert, whose first certificate has another key",
            ));
        }
        let expiry = parse_all(&chain).iter().map(x509::expiry_of).min();
        Ok(Self { certified: Arc::new(CertifiedKey::new(chain, key)), expiry })
    }
}
