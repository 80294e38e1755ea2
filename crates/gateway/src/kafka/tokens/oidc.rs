//! OAuth's client credentials grant (RFC 6749, section 4.4).

use std::collections::BTreeMap;
use std::ffi::CString;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::prelude::*;
use reqwest::{Client, StatusCode};
use serde_json::Value;
use url::Url;
use url::form_urlencoded::Serializer;

use super::error::FetchError;
use super::token::{Token, sasl_text};
use crate::issuer;
use crate::util::files::read_text;
use crate::util::text::printable;

const UNSTATED_LIFE: Duration = Duration::from_secs(300);
/// A token that is said to live longer is renewed all the same.
const LONGEST_LIFE: Duration = Duration::from_secs(7 * 86_400);

#[derive(Clone, PartialEq)]
pub(crate) struct Oidc {
    pub(super) url: Url,
    client_id: String,
    secret: String,
    /// The optional fields of the request.
    form: Vec<(&'static str, String)>,
    extensions: Vec<CString>,
    authorities: Authorities,
}

#[derive(Clone, PartialEq)]
enum Authorities {
    OfTheSystem,
    File(PathBuf),
    Pem(String),
}

impl Oidc {
    pub(super) fn of(properties: &BTreeMap<String, String>) -> Result<Self, Vec<String>> {
        let given =
            |name: &str| properties.get(name).map(|it| it.trim()).filter(|it| !it.is_empty());
        let option = |name| given(&format!("sasl.oauthbearer.{name}"));
        let mut problems = Vec::new();
        let mut note =
            |name, problem: &str| problems.push(format!("sasl.oauthbearer.{name} {problem}"));
        for (name, only) in [("method", "oidc"), ("grant.type", "client_credentials")] {
            if option(name).is_some_and(|it| !it.eq_ignore_ascii_case(only)) {
                note(name, &format!("can only be {only}"));
            }
        }
        let [url, client_id, secret] =
            ["token.endpoint.url", "client.id", "client.secret"].map(|name| {
                let value = option(name);
                if value.is_none() {
                    note(name, "is not set");
                }
                value
            });
        let url = url.and_then(|it| {
            issuer::parse_url(it).map_err(|it| note("token.endpoint.url", &it.to_string())).ok()
        });
        let extensions = parse_extensions(option("extensions").unwrap_or_default());
        let extensions = extensions.map_err(|problem| note("extensions", problem)).ok();
        let authorities = match (given("https.ca.pem"), given("https.ca.location")) {
            (Some(pem), _) => Authorities::Pem(pem.to_owned()),
            (None, None | Some("probe")) => Authorities::OfTheSystem,
            (None, Some(path)) => Authorities::File(path.into()),
        };
        let (Some(url), Some(client_id), Some(secret), Some(extensions), []) =
            (url, client_id, secret, extensions, &problems[..])
        else {
            return Err(problems);
        };
        let client_id = client_id.into();
        let secret = secret.into();
        let field = |name| Some((name, option(name)?.to_owned()));
        let form = ["scope", "audience"].into_iter().filter_map(field).collect();
        let oidc = Self { url, client_id, secret, form, extensions, authorities };
        if oidc.authorities != Authorities::OfTheSystem {
            oidc.client().map_err(|problem| vec![problem.to_string()])?;
        }
        Ok(oidc)
    }

    fn client(&self) -> Result<Client, FetchError> {
        match &self.authorities {
            Authorities::OfTheSystem => Ok(issuer::client(&self.url, None)?),
            Authorities::Pem(pem) => {
                issuer::client(&self.url, Some(pem.as_bytes())).map_err(FetchError::CaPem)
            }
            Authorities::File(path) => {
                let pem = read_text(path)
                    .map_err(|cause| FetchError::CaFileUnreadable { path: path.clone(), cause })?;
                issuer::client(&self.url, Some(pem.as_bytes()))
                    .map_err(|cause| FetchError::CaFile { path: path.clone(), cause })
            }
        }
    }

    pub(super) async fn fetch(&self) -> Result<Token, FetchError> {
        let form = Serializer::new(String::new())
            .append_pair("grant_type", "client_credentials")
            .extend_pairs(&self.form)
            .finish();
        let request = self.client()?.post(self.url.clone()).body(form);
        let request = request.header("content-type", "application/x-www-form-urlencoded");
        let asked_at = SystemTime::now();
        let (status, body) =
            issuer::send(request.basic_auth(&self.client_id, Some(&self.secret))).await?;
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        if !status.is_success() {
            return Err(self.refusal(status, &answer));
        }
        let value = answer["access_token"].as_str().filter(|it| !it.is_empty());
        let value = value.ok_or(FetchError::NoAccessToken)?;
        Ok(Token {
            value: sasl_text(value).ok_or(FetchError::Unprintable)?,
            expiry: expiry_of(value, &answer["expires_in"], asked_at),
            extensions: self.extensions.clone(),
        })
    }

    /// Some issuers quote the request.
    fn refusal(&self, status: StatusCode, answer: &Value) -> FetchError {
        let basic = BASE64_STANDARD_NO_PAD.encode(format!("{}:{}", self.client_id, self.secret));
        let hide = |text: &str| text.replace(&basic, "(hidden)").replace(&self.secret, "(hidden)");
        let said = ["error", "error_description"].into_iter().filter_map(|it| answer[it].as_str());
        let said = said.map(|text| format!(": {}", printable(&hide(text))));
        FetchError::Refused { status, details: said.collect() }
    }
}

/// The earlier of what the answer and the token say. An issuer with a cache repeats its `expires_in`.
fn expiry_of(token: &str, expires_in: &Value, asked_at: SystemTime) -> SystemTime {
    // Some issuers put a number in quotes.
    let seconds = |value: &Value| {
        let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
        Duration::try_from_secs_f64(number).ok().filter(|it| !it.is_zero())
    };
    let jwt = jsonwebtoken::dangerous::insecure_decode::<Value>(token).ok();
    let by_token = jwt.and_then(|jwt| UNIX_EPOCH.checked_add(seconds(&jwt.claims["exp"])?));
    let by_answer = seconds(expires_in).and_then(|life| asked_at.checked_add(life));
    let stated = by_token.into_iter().chain(by_answer).min();
    stated.unwrap_or(asked_at + UNSTATED_LIFE).min(asked_at + LONGEST_LIFE)
}

fn parse_extensions(list: &str) -> Result<Vec<CString>, &'static str> {
    let mut parsed = Vec::new();
    for pair in list.split(',').filter(|pair| !pair.trim().is_empty()) {
        let (key, value) = pair.split_once('=').ok_or("is not KEY=VALUE pairs apart by commas")?;
        let key = key.trim();
        if key.is_empty() || key == "auth" || !key.bytes().all(|it| it.is_ascii_alphabetic()) {
            return Err("has a key that is `auth`, or is not of letters alone");
        }
        for text in [key, value.trim()] {
            parsed.push(sasl_text(text).ok_or("has a value that is not printable ASCII")?);
        }
    }
    Ok(parsed)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_lives_until_the_earliest_time_that_is_stated() {
        let asked_at = UNIX_EPOCH + Duration::from_secs(1000);
        let part = |json: Value| BASE64_URL_SAFE_NO_PAD.encode(json.to_string());
        let jwt = format!("{}.{}.c2ln", part(json!({"alg": "RS256"})), part(json!({"exp": 1060})));
        for (token, expires_in, life) in [
            (&jwt[..], json!(3600), 60),
            (&jwt, json!("30"), 30),
            (&jwt, json!(null), 60),
            ("opaque", json!(3600), 3600),
            ("opaque", json!(0), 300),
            ("opaque", json!(-1), 300),
            ("opaque", json!(1e15), 7 * 86_400),
        ] {
            let expiry = expiry_of(token, &expires_in, asked_at);
            assert_eq!(expiry, asked_at + Duration::from_secs(life), "{token}, {expires_in}");
        }
    }
}
