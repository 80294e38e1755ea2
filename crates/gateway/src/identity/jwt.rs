//! JWTs, checked against the public keys of a JWKS file.

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::jwk::{AlgorithmParameters, Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde::Deserialize;
use serde_json::Value;

use super::{Grant, Judgement, in_file, read_text};
use crate::settings::Jwt;

/// Seconds by which the issuer's clock may be ahead. An expiry has no such leeway.
const CLOCK_LEAD: f64 = 60.0;

pub(super) struct Keys {
    keys: Vec<Key>,
    rules: Validation,
}

struct Key {
    id: Option<String>,
    /// The only one that it may be used with, if it names one.
    algorithm: Option<Algorithm>,
    key: DecodingKey,
}

#[derive(Deserialize)]
struct KeySet {
    keys: Vec<Value>,
}

#[derive(Deserialize)]
struct Claims {
    sub: Option<String>,
    exp: Option<f64>,
    nbf: Option<f64>,
}

impl Key {
    /// `None` for one that is not a public key for signatures, which a set may well have.
    fn parse(entry: Value) -> Option<Self> {
        let algorithm = entry["alg"].as_str().map(str::parse).transpose().ok()?;
        let jwk: Jwk = serde_json::from_value(entry).ok()?;
        let is_secret = matches!(jwk.algorithm, AlgorithmParameters::OctetKey(_));
        if is_secret || jwk.common.public_key_use == Some(PublicKeyUse::Encryption) {
            return None;
        }
        Some(Self { key: DecodingKey::from_jwk(&jwk).ok()?, id: jwk.common.key_id, algorithm })
    }
}

impl Keys {
    pub(super) fn read(Jwt { keys: path, issuer, audience }: &Jwt) -> Result<Self, String> {
        let keys = read_text(path).and_then(|text| {
            let set: KeySet =
                serde_json::from_str(&text).map_err(|error| format!("not a JWKS: {error}"))?;
            let keys = Vec::from_iter(set.keys.into_iter().filter_map(Key::parse));
            let none = "it has no RSA, EC or Ed25519 public key for signatures";
            Some(keys).filter(|keys| !keys.is_empty()).ok_or(none.to_owned())
        });
        let mut rules = Validation::default();
        // The times are checked here, with their own leeway.
        (rules.validate_exp, rules.required_spec_claims) = (false, Default::default());
        if let Some(issuer) = issuer {
            rules.set_issuer(&[issuer]);
            rules.required_spec_claims.insert("iss".into());
        }
        if let Some(audience) = audience {
            rules.set_audience(&[audience]);
            rules.required_spec_claims.insert("aud".into());
        }
        Ok(Self { keys: keys.map_err(in_file("--jwks", path))?, rules })
    }

    pub(super) fn judge(&self, token: &str) -> Judgement {
        let now = crate::unix_millis() as f64 / 1000.0;
        let problem = match self.verify(token)? {
            Claims { exp: None, .. } => "has no claim `exp`",
            Claims { exp: Some(expiry), .. } if expiry <= now => "has expired",
            Claims { nbf: Some(start), .. } if start > now + CLOCK_LEAD => "is not valid yet",
            Claims { sub: None, .. } => "has no claim `sub`",
            Claims { sub: Some(vehicle), exp: Some(expiry), .. } => {
                return Ok((Grant::Vehicles(vec![vehicle]), expiry as u64));
            }
        };
        Err(format!("the JWT {problem}"))
    }

    fn verify(&self, token: &str) -> Result<Claims, String> {
        // `none` is no algorithm that this parses.
        let header = jsonwebtoken::decode_header(token)
            .map_err(|_| "the bearer token is neither a known one nor a signed JWT")?;
        if header.crit.is_some() {
            return Err("the JWT has critical extensions, of which none is supported".into());
        }
        let mut rules = self.rules.clone();
        rules.algorithms = vec![header.alg];
        let fits = |key: &&Key| {
            key.key.family().algorithms().contains(&header.alg)
                && key.algorithm.is_none_or(|only| only == header.alg)
                && (header.kid.is_none() || key.id.is_none() || key.id == header.kid)
        };
        for Key { key, .. } in self.keys.iter().filter(fits) {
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
            return Err(format!("the JWT {problem}"));
        }
        Err("the JWT is not signed by a known key".to_owned())
    }
}
