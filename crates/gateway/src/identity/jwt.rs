//! JWTs, checked against the public keys of a JWKS.

use std::sync::Arc;

use base64::prelude::*;
use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Algorithm, Header, Validation};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::denial::{Fault, Flaw, NO_KEYS};
use super::jwks::{Key, KeySet};
use super::naming;
use super::remote_keys::RemoteKeys;
use super::verdict::Judgement;
use crate::settings::{Claim, Jwt, Naming};
use crate::util::text::printable;

/// Seconds by which the issuer's clock may be ahead. An expiry has no such leeway.
const CLOCK_LEAD: f64 = 60.0;

pub(super) struct Keys {
    holder: Holder,
    rules: Validation,
    naming: Vec<Naming<Claim>>,
}

pub(super) enum Holder {
    File(KeySet),
    Issuer(Arc<RemoteKeys>),
}

#[derive(Deserialize)]
struct Claims {
    exp: Option<f64>,
    nbf: Option<f64>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

impl Keys {
    pub(super) fn new(holder: Holder, settings: &Jwt) -> Self {
        let Jwt { issuer, audience, naming, .. } = settings;
        let mut rules = Validation::default();
        // The times are checked here, with their own leeway.
        rules.required_spec_claims.clear();
        rules.validate_exp = false;
        if let Some(issuer) = issuer {
            rules.set_issuer(&[issuer]);
            rules.required_spec_claims.insert("iss".into());
        }
        if let Some(audience) = audience {
            rules.set_audience(&[audience]);
            rules.required_spec_claims.insert("aud".into());
        }
        Self { holder, rules, naming: naming.clone() }
    }

    pub(super) fn remote(&self) -> Option<&Arc<RemoteKeys>> {
        match &self.holder {
            Holder::File(_) => None,
            Holder::Issuer(remote) => Some(remote),
        }
    }

    pub(super) fn judge(&self, token: &str) -> Judgement {
        let now = crate::util::unix_millis() as f64 / 1000.0;
        let header = jsonwebtoken::decode_header(token).map_err(|_| flaw_of_the_header(token))?;
        let claims = match &self.holder {
            Holder::File(set) => self.verify(token, &header, set)?,
            Holder::Issuer(remote) => {
                let set = remote.set.load_full().ok_or_else(|| Fault::NoKeys.because(NO_KEYS))?;
                match self.verify(token, &header, &set) {
                    Err(_) if remote.cannot_judge(token) => {
                        return Err(Fault::NoKeys.because(NO_KEYS));
                    }
                    verified => verified?,
                }
            }
        };
        let problem = match claims {
            Claims { exp: None, .. } => "has no claim `exp`",
            Claims { exp: Some(expiry), .. } if expiry <= now => {
                return Err(Fault::Expired.because("the JWT has expired"));
            }
            Claims { nbf: Some(start), .. } if start > now + CLOCK_LEAD => "is not valid yet",
            Claims { others, exp: Some(expiry), .. } => {
                return Ok((naming::by_claims(&others, &self.naming)?, expiry as u64));
            }
        };
        Err(format!("the JWT {problem}").into())
    }

    fn verify(&self, token: &str, header: &Header, set: &KeySet) -> Result<Claims, Flaw> {
        if header.crit.is_some() {
            return Err(Fault::Invalid
                .because("the JWT has critical extensions, of which none is supported"));
        }
        let mut rules = self.rules.clone();
        rules.algorithms = vec![header.alg];
        let fits = |key: &&Key| {
            key.algorithms.contains(&header.alg)
                && (header.kid.is_none() || key.id.is_none() || key.id == header.kid)
        };
        for Key { key, .. } in set.keys.iter().filter(fits) {
            let problem = match jsonwebtoken::decode(token, key, &rules)
                .map_err(|it| it.into_kind())
            {
                Ok(token) => return Ok(token.claims),
                Err(ErrorKind::InvalidIssuer) => "is from another issuer (--jwt-issuer)".to_owned(),
                Err(ErrorKind::InvalidAudience) => {
                    "is for another audience (--jwt-audience)".to_owned()
                }
                Err(ErrorKind::MissingRequiredClaim(claim)) => format!("has no claim `{claim}`"),
                Err(ErrorKind::Json(_) | ErrorKind::InvalidClaimFormat(_)) => {
                    "has a claim of the wrong type".to_owned()
                }
                Err(_) => continue,
            };
            return Err(format!("the JWT {problem}").into());
        }
        let problem = match set.unused.iter().find(|(id, _)| Some(id) == header.kid.as_ref()) {
            Some((id, reason)) => {
                format!("the JWT names the key {id:?}, which is not used: {reason}")
            }
            None => "the JWT is not signed by a known key".to_owned(),
        };
        Err(problem.into())
    }
}

/// What a bearer token says of itself, proven or not. Nothing of another kind of token is shown.
pub(super) fn describe(token: &str, keys: Option<&Keys>) -> String {
    let Ok(jwt) = jsonwebtoken::dangerous::insecure_decode(token) else {
        return "token".to_owned();
    };
    let subject = Claim("sub".to_owned());
    let claims = keys.iter().flat_map(|it| &it.naming).map(|rule| &rule.field).chain([&subject]);
    match claims.flat_map(|claim| naming::texts_of(&jwt.claims, claim)).next() {
        Some(vehicle) => format!("JWT of \"{}\"", printable(&vehicle)),
        None => "JWT".to_owned(),
    }
}

/// Why jsonwebtoken could not read the header of `token`.
fn flaw_of_the_header(token: &str) -> String {
    let header = token.split_once('.').and_then(|it| BASE64_URL_SAFE_NO_PAD.decode(it.0).ok());
    let header: Value = header.and_then(|it| serde_json::from_slice(&it).ok()).unwrap_or_default();
    match header["alg"].as_str() {
        None | Some("none") => "the bearer token is neither a known one nor a signed JWT".into(),
        Some(name) if name.parse::<Algorithm>().is_ok() => "the JWT is malformed".into(),
        Some(name) => format!("the JWT is signed with {}, which is not supported", printable(name)),
    }
}
