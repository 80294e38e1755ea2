//! What a fleet's owner issues: certificates, revocation lists and JWTs.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use aws_lc_rs::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, KeyPair as _};
use base64::prelude::*;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CertificateRevocationListParams,
    CertifiedIssuer, DnType, IsCa, KeyIdMethod, KeyPair, RevokedCertParams, date_time_ymd,
};
use serde_json::{Value, json};
use tokio_rustls::rustls::client::WantsClientCert;
use tokio_rustls::rustls::crypto::CryptoProvider;
use tokio_rustls::rustls::crypto::aws_lc_rs::default_provider;
use tokio_rustls::rustls::crypto::aws_lc_rs::sign::any_supported_type;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{
    ALL_VERSIONS, ClientConfig, ConfigBuilder, RootCertStore, SupportedProtocolVersion,
};

use super::Host;

/// The flags for the files that [`Authority::new`] writes.
pub const TLS: &str = "--tls-cert cert.pem --tls-key key.pem";
pub const CERTIFICATES: &str = "--tls-client-ca ca.pem --tls-crl crl.pem";
pub const JWTS: &str = "--jwks jwks.json --jwt-issuer maker --jwt-audience pmgate";

pub struct Authority {
    folder: PathBuf,
    issuer: CertifiedIssuer<'static, KeyPair>,
    pub signer: Signer,
}

/// A certificate and its key.
pub struct Card {
    certificate: Certificate,
    /// What its holder sends after the certificate.
    intermediates: Vec<CertificateDer<'static>>,
    key: KeyPair,
    pub serial: u64,
}

/// Signs JWTs.
pub struct Signer(EcdsaKeyPair);

pub fn unix_seconds() -> u64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs()
}

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Authority {
    /// Writes the gateway's files into the host's folder.
    pub fn new(host: &Host) -> Self {
        let mut params = named("fleet");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { folder: host.folder.path().into(), issuer, signer: Signer::new() };
        authority.write("ca.pem", &authority.issuer.pem());
        authority.write("jwks.json", &authority.signer.key_set());
        authority.certify_gateway(2100);
        authority.revoke(&[]);
        authority
    }

    /// An intermediate, whose files go to `host`, and its serial.
    pub fn subordinate(&self, host: &Host) -> (Self, u64) {
        let (mut params, serial) = (named("plant"), fastrand::u64(1..1 << 62));
        (params.is_ca, params.serial_number) =
            (IsCa::Ca(BasicConstraints::Unconstrained), Some(serial.into()));
        let issuer =
            CertifiedIssuer::signed_by(params, KeyPair::generate().unwrap(), &self.issuer).unwrap();
        let authority = Self { folder: host.folder.path().into(), issuer, signer: Signer::new() };
        authority.write("ca.pem", &authority.issuer.pem());
        (authority, serial)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.folder.join(name)).unwrap()
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.join(name), text).unwrap();
    }

    /// Gives the gateway a new certificate, which expires when that year begins.
    pub fn certify_gateway(&self, year: i32) {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        params.not_after = date_time_ymd(year, 1, 1);
        self.sign(params).save(&self.folder, "cert.pem", "key.pem");
    }

    fn sign(&self, mut params: CertificateParams) -> Card {
        let (key, serial) = (KeyPair::generate().unwrap(), fastrand::u64(1..1 << 62));
        params.serial_number = Some(serial.into());
        let certificate = params.signed_by(&key, &self.issuer).unwrap();
        Card { certificate, intermediates: Vec::new(), key, serial }
    }

    pub fn card(&self, vehicle: &str) -> Card {
        self.sign(named(vehicle))
    }

    /// One whose holder also sends this authority's certificate.
    pub fn card_with_chain(&self, vehicle: &str) -> Card {
        Card { intermediates: vec![self.issuer.der().clone()], ..self.card(vehicle) }
    }

    pub fn card_with_dns_name(&self, vehicle: &str) -> Card {
        self.sign(CertificateParams::new([vehicle.to_owned()]).unwrap())
    }

    /// One that expires at that Unix second.
    pub fn card_until(&self, vehicle: &str, expiry: u64) -> Card {
        let mut params = named(vehicle);
        params.not_after = date_time_ymd(1970, 1, 1) + Duration::from_secs(expiry);
        self.sign(params)
    }

    pub fn expired_card(&self, vehicle: &str) -> Card {
        let mut params = named(vehicle);
        params.not_after = date_time_ymd(2020, 1, 1);
        self.sign(params)
    }

    /// Replaces the revocation list.
    pub fn revoke(&self, serials: &[u64]) {
        let revoked = |serial: &u64| RevokedCertParams {
            serial_number: (*serial).into(),
            revocation_time: date_time_ymd(2024, 1, 1),
            reason_code: None,
            invalidity_date: None,
        };
        let list = CertificateRevocationListParams {
            this_update: date_time_ymd(2024, 1, 1),
            next_update: date_time_ymd(2100, 1, 1),
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: serials.iter().map(revoked).collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        self.write("crl.pem", &list.signed_by(&self.issuer).unwrap().pem().unwrap());
    }

    fn trusting(
        &self,
        provider: CryptoProvider,
        versions: &[&'static SupportedProtocolVersion],
    ) -> ConfigBuilder<ClientConfig, WantsClientCert> {
        let mut roots = RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        let builder = ClientConfig::builder_with_provider(provider.into());
        builder.with_protocol_versions(versions).unwrap().with_root_certificates(roots)
    }

    /// A client that shows a valid certificate of `vehicle`, and signs with another key.
    pub fn impostor(
        &self,
        vehicle: &str,
        version: &'static SupportedProtocolVersion,
    ) -> Arc<ClientConfig> {
        let key = PrivateKeyDer::Pkcs8(KeyPair::generate().unwrap().serialize_der().into());
        let chain = vec![self.card(vehicle).certificate.der().clone()];
        let shown = CertifiedKey::new(chain, any_supported_type(&key).unwrap());
        let shown = Arc::new(SingleCertAndKey::from(shown));
        self.trusting(default_provider(), &[version]).with_client_cert_resolver(shown).into()
    }

    /// A client that trusts the gateway, and shows `card`.
    pub fn client(&self, card: Option<&Card>) -> Arc<ClientConfig> {
        self.client_with(card, default_provider(), ALL_VERSIONS)
    }

    /// One that offers only what `provider` has, in that order.
    pub fn client_with(
        &self,
        card: Option<&Card>,
        provider: CryptoProvider,
        versions: &[&'static SupportedProtocolVersion],
    ) -> Arc<ClientConfig> {
        let builder = self.trusting(provider, versions);
        let mut config = match card {
            Some(Card { certificate, intermediates, key, .. }) => {
                let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
                let chain = [&[certificate.der().clone()], &intermediates[..]].concat();
                builder.with_client_auth_cert(chain, key).unwrap()
            }
            None => builder.with_no_client_auth(),
        };
        config.alpn_protocols = vec![b"h2".into()];
        config.into()
    }
}

impl Card {
    pub fn self_signed(vehicle: &str) -> Self {
        let key = KeyPair::generate().unwrap();
        let certificate = named(vehicle).self_signed(&key).unwrap();
        Self { certificate, intermediates: Vec::new(), key, serial: 0 }
    }

    pub fn save(&self, folder: &Path, certificate: &str, key: &str) {
        fs::write(folder.join(certificate), self.certificate.pem()).unwrap();
        fs::write(folder.join(key), self.key.serialize_pem()).unwrap();
    }
}

/// Valid claims for `vehicle`, with `changes` applied. A null removes a claim.
pub fn claims(vehicle: &str, changes: Value) -> Value {
    let mut claims =
        json!({ "sub": vehicle, "iss": "maker", "aud": "pmgate", "exp": unix_seconds() + 3600 });
    let all = claims.as_object_mut().unwrap();
    all.extend(changes.as_object().cloned().unwrap_or_default());
    all.retain(|_, value| !value.is_null());
    claims
}

impl Signer {
    pub fn new() -> Self {
        Self(EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap())
    }

    pub fn key_set(&self) -> String {
        let (x, y) = self.0.public_key().as_ref()[1..].split_at(32);
        let [x, y] = [x, y].map(|it| BASE64_URL_SAFE_NO_PAD.encode(it));
        json!({ "keys": [{ "kty": "EC", "crv": "P-256", "x": x, "y": y }] }).to_string()
    }

    pub fn sign(&self, claims: &Value) -> String {
        let key = EncodingKey::from_ec_der(self.0.to_pkcs8v1().unwrap().as_ref());
        jsonwebtoken::encode(&Header::new(Algorithm::ES256), claims, &key).unwrap()
    }

    pub fn jwt(&self, vehicle: &str) -> String {
        self.sign(&claims(vehicle, Value::Null))
    }
}
