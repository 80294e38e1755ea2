//! Java's key stores and trust stores, as PEM.

use std::path::Path;
use std::sync::OnceLock;

use openssl::error::ErrorStack;
use openssl::pkcs12::{ParsedPkcs12_2, Pkcs12};
use openssl::pkey::PKey;
use openssl::provider::Provider;
use openssl::x509::X509;
use thiserror::Error;

const PEM_EDGE: &str = "-----";

/// Why a store cannot be used. The message follows the store's path.
#[derive(Debug, Error)]
pub(super) enum KeyStoreError {
    #[error("it is not a regular file")]
    NotAFile,
    #[error("cannot read it: {0}")]
    Io(std::io::Error),
    #[error("it is neither PKCS#12 nor PEM with a certificate")]
    UnknownFormat,
    /// Both paths are quoted for a shell.
    #[error(
        "it is a {kind} store, which only Java reads. Convert it, and name the new file: keytool \
         -importkeystore -srckeystore {path} -srcstoretype {kind} -destkeystore {converted} \
         -deststoretype PKCS12"
    )]
    OnlyForJava { kind: &'static str, path: String, converted: String },
    #[error("its password is not set")]
    NoPassword,
    #[error("its password is wrong, or it is damaged")]
    WrongPassword,
    #[error("it has no certificate")]
    NoCertificate,
    #[error("it has no private key")]
    NoKey,
    #[error("its private key is encrypted, and ssl.key.password is not set")]
    NoKeyPassword,
    #[error("ssl.key.password is wrong for its private key")]
    WrongKeyPassword,
    #[error(transparent)]
    OpenSsl(ErrorStack),
}

pub(super) enum Store {
    /// librdkafka can read the file itself.
    Pem(Vec<u8>),
    /// Both are in PEM. The key's own certificate comes first.
    Pkcs12 { certificates: String, key: Option<String> },
}

/// The content decides the type, since Java reads PKCS#12 under its default type of JKS too.
pub(super) fn read(path: &Path, password: Option<&str>) -> Result<Store, KeyStoreError> {
    // A pipe would wait for a writer, and could not be read again.
    if path.exists() && !path.is_file() {
        return Err(KeyStoreError::NotAFile);
    }
    let bytes = std::fs::read(path).map_err(KeyStoreError::Io)?;
    refuse_jks(path, &bytes)?;
    let Ok(sealed) = Pkcs12::from_der(&bytes) else {
        return match X509::stack_from_pem(&bytes) {
            Ok(certificates) if !certificates.is_empty() => Ok(Store::Pem(bytes)),
            _ => Err(KeyStoreError::UnknownFormat),
        };
    };
    let Some(ParsedPkcs12_2 { pkey, cert, ca }) = open(&sealed, password.unwrap_or_default())
    else {
        return Err(match password {
            Some(_) => KeyStoreError::WrongPassword,
            None => KeyStoreError::NoPassword,
        });
    };
    let text = |pem: Result<Vec<u8>, ErrorStack>| {
        pem.map(|pem| String::from_utf8_lossy(&pem).into_owned()).map_err(KeyStoreError::OpenSsl)
    };
    let certificates = cert.into_iter().chain(ca.into_iter().flatten());
    let certificates: String =
        certificates.map(|it| text(it.to_pem())).collect::<Result<_, _>>()?;
    if certificates.is_empty() {
        return Err(KeyStoreError::NoCertificate);
    }
    let key = pkey.map(|key| text(key.private_key_to_pem_pkcs8())).transpose()?;
    Ok(Store::Pkcs12 { certificates, key })
}

fn open(sealed: &Pkcs12, password: &str) -> Option<ParsedPkcs12_2> {
    // The crate would panic at it.
    if password.contains('\0') {
        return None;
    }
    allow_old_stores();
    sealed.parse2(password).ok()
}

/// Java 8 and OpenSSL 1 seal certificates with RC2. TLS offers no further cipher for this.
fn allow_old_stores() {
    static LEGACY: OnceLock<Option<Provider>> = OnceLock::new();
    LEGACY.get_or_init(|| Provider::try_load(None, "legacy", true).ok());
}

/// Whether `pem` has a private key that `password` opens.
pub(super) fn check_key(pem: &[u8], password: Option<&str>) -> Result<(), KeyStoreError> {
    let phrase = password.filter(|it| !it.contains('\0')).unwrap_or_default();
    if PKey::private_key_from_pem_passphrase(pem, phrase.as_bytes()).is_ok() {
        return Ok(());
    }
    Err(match (String::from_utf8_lossy(pem).contains("ENCRYPTED"), password) {
        (true, Some(_)) => KeyStoreError::WrongKeyPassword,
        (true, None) => KeyStoreError::NoKeyPassword,
        (false, _) => KeyStoreError::NoKey,
    })
}

/// Refuses a store that only Java reads. librdkafka says what else is wrong with it.
pub(super) fn prepare_for_librdkafka(path: &Path) -> Result<(), KeyStoreError> {
    allow_old_stores();
    let bytes = path.is_file().then(|| std::fs::read(path).ok()).flatten();
    refuse_jks(path, &bytes.unwrap_or_default())
}

fn refuse_jks(path: &Path, bytes: &[u8]) -> Result<(), KeyStoreError> {
    let kind = match bytes.first_chunk().copied().map(u32::from_be_bytes) {
        Some(0xFEED_FEED) => "JKS",
        Some(0xCECE_CECE) => "JCEKS",
        _ => return Ok(()),
    };
    let is_misnamed = path.extension().is_some_and(|it| it == "p12");
    let converted = path.with_extension(if is_misnamed { "converted.p12" } else { "p12" });
    let [path, converted] = [path, &converted].map(|it| {
        let text = it.to_string_lossy();
        shlex::try_quote(&text).map_or_else(|_| text.to_string(), Into::into)
    });
    Err(KeyStoreError::OnlyForJava { kind, path, converted })
}

/// Gives PEM its lines back, which a value on continued lines has lost.
pub(super) fn rewrap(pem: &str) -> Option<String> {
    let pieces = Vec::from_iter(pem.split(PEM_EDGE));
    let (blocks @ [_, ..], [rest]) = pieces.as_chunks() else { return None };
    if !rest.trim().is_empty() {
        return None;
    }
    let mut wrapped = String::new();
    for [_, begin, body, end] in blocks {
        let body = Vec::from_iter(body.chars().filter(|it| !it.is_whitespace()));
        let lines = String::from_iter(body.chunks(64).flat_map(|line| line.iter().chain(&['\n'])));
        wrapped += &format!("{PEM_EDGE}{begin}{PEM_EDGE}\n{lines}{PEM_EDGE}{end}{PEM_EDGE}\n");
    }
    Some(wrapped)
}
