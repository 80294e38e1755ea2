//! The settings by which the gateway and the vehicles know each other.

use std::path::Path;

use super::sources::Sources;
use super::{Credentials, InvalidValue, Jwt, KeyPair, KeySource, SettingsError, parse};
use crate::issuer;

/// In the state directory.
const KEPT_KEYS: &str = "jwks.json";

pub(super) fn resolve(
    sources: &Sources,
    state_dir: &Path,
    warnings: &mut Vec<String>,
) -> Result<Credentials, SettingsError> {
    for (key, needed) in [
        ("tls_cert", "tls_key"),
        ("tls_key", "tls_cert"),
        ("tls_ticket_keys", "tls_cert"),
        ("tls_client_ca", "tls_cert"),
        ("tls_crl", "tls_client_ca"),
        ("tls_identity", "tls_client_ca"),
        ("jwt_claim", "jwks"),
        ("jwt_issuer", "jwks"),
        ("jwt_audience", "jwks"),
    ] {
        if sources.optional(needed, parse::words)?.is_none() && sources.is_given(key) {
            let refuse = |_: &str| {
                Err::<(), _>(InvalidValue::new(format!("needs --{} too", needed.replace('_', "-"))))
            };
            sources.optional(key, refuse)?;
            sources.list(key, refuse)?;
        }
    }
    let crl = sources.path("tls_crl")?;
    let crl_required = sources.optional("tls_crl_required", |text| match parse::switch(text)? {
        true if crl.is_none() => Err(InvalidValue::new("needs --tls-crl too")),
        required => Ok(required),
    })?;
    Ok(Credentials {
        tls: sources
            .path("tls_cert")?
            .zip(sources.path("tls_key")?)
            .map(|(cert, key)| KeyPair { cert, key }),
        ticket_keys: sources.path("tls_ticket_keys")?,
        client_ca: sources.path("tls_client_ca")?,
        crl,
        crl_required: crl_required.unwrap_or(false),
        naming: sources.list("tls_identity", str::parse)?,
        jwt: jwt(sources, state_dir, warnings)?,
        tokens: sources.path("tokens")?,
        admin_tokens: sources.path("admin_tokens")?,
        allow_anonymous: sources.optional("allow_anonymous", parse::switch)?.unwrap_or(false),
    })
}

fn jwt(
    sources: &Sources,
    state_dir: &Path,
    warnings: &mut Vec<String>,
) -> Result<Option<Jwt>, SettingsError> {
    let keys = match (sources.optional("jwks", parse::words)?, sources.path("jwks")?) {
        (Some(text), _) if text.contains("://") => {
            let url =
                issuer::parse_url(&text).map_err(|it| SettingsError(format!("--jwks {it}")))?;
            if issuer::is_exposed(&url) {
                let risk = "--jwks is in clear text, so whoever can change its answer can post for any vehicle";
                warnings.push(risk.to_owned());
            }
            KeySource::Url { url, kept_at: state_dir.join(KEPT_KEYS) }
        }
        (_, Some(path)) => KeySource::File(path),
        (_, None) => return Ok(None),
    };
    let issuer = sources.optional("jwt_issuer", parse::words)?;
    if issuer.is_none() {
        warnings
            .push("without --jwt-issuer, a JWT of any issuer with a key in --jwks is taken".into());
    }
    let naming = sources.list("jwt_claim", str::parse)?;
    Ok(Some(Jwt {
        keys,
        naming,
        issuer,
        audience: sources.optional("jwt_audience", parse::words)?,
    }))
}
