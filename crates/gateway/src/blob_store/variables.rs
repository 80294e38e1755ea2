//! The provider's variables, checked before its client sees them. The client takes any text, and
//! panics at its first request over one that fits no URL or header.

use std::str::FromStr;

use axum::http::Uri;
use thiserror::Error;

/// The names of those that hold a path or JSON have one of these.
const OF_FILES: [&str; 4] = ["FILE", "PATH", "CREDENTIALS", "SERVICE_ACCOUNT"];
const OF_URLS: [&str; 4] = ["ENDPOINT", "_URL", "FULL_URI", "AUTHORITY_HOST"];
/// These become a part of a host's name or of a URL's path.
const OF_NAMES: [&str; 3] = ["REGION", "ACCOUNT_NAME", "TENANT_ID"];

/// The value is not shown, since it may be a secret.
#[derive(Debug, PartialEq, Error)]
#[error("{name} {problem}")]
pub(super) struct InvalidVariable {
    name: String,
    problem: &'static str,
}

/// Those that begin with `prefix` and are a `Key` of the client's, without the spaces and line ends
/// that a secret's file often has.
pub(super) fn settings<Key: FromStr>(
    variables: impl Iterator<Item = (String, String)>,
    prefix: &str,
) -> Result<Vec<(Key, String)>, InvalidVariable> {
    let known =
        variables.filter(|(name, _)| name.starts_with(prefix)).filter_map(|(name, value)| {
            let key = name.to_ascii_lowercase().parse().ok()?;

            let checked =
                check(&name, value.trim()).map_err(|problem| InvalidVariable { name, problem });
            Some(checked.map(|()| (key, value.trim().to_owned())))
        });
    known.collect()
}

pub(super) fn is_name(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it))
}

fn is_url(text: &str) -> bool {
    let is_web = |uri: Uri| matches!(uri.scheme_str(), Some("http" | "https"));
    text.is_ascii() && text.parse().is_ok_and(is_web) && url::Url::parse(text).is_ok()
}

fn check(name: &str, value: &str) -> Result<(), &'static str> {
    let is_among = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    // A switch, and a proxy, which may be of another scheme and is checked by the client.
    let needs_url = is_among(&OF_URLS) && !is_among(&["_USE_", "PROXY"]);
    if needs_url && !is_url(value) {
        Err("is not a URL such as https://store.example:9000")
    } else if is_among(&OF_NAMES) && !is_name(value) {
        Err("is not a name of letters, digits, '.', '_' and '-'")
    } else if !is_among(&OF_FILES)
        && !name.contains("PROXY")
        && !value.bytes().all(|it| (b' '..=b'~').contains(&it))
    {
        Err("has a character that is not printable ASCII")
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use object_store::aws::AmazonS3ConfigKey;

    use super::*;

    #[test]
    fn a_store_variable_is_trimmed_or_refused_without_showing_its_value() {
        let read = |name: &str, value: &str| {
            let found =
                settings::<AmazonS3ConfigKey>([(name.into(), value.into())].into_iter(), "AWS_");
            found.map(|found| found.into_iter().next().map(|(_, value)| value))
        };
        assert_eq!(read("AWS_ACCESS_KEY_ID", "key\r\n"), Ok(Some("key".into())));
        assert_eq!(read("AWS_ENDPOINT_URL", "http://[::1]:9 "), Ok(Some("http://[::1]:9".into())));
        assert_eq!(read("AWS_WEB_IDENTITY_TOKEN_FILE", "/é"), Ok(Some("/é".into())));
        assert_eq!(read("AWS_PAGER", "é"), Ok(None));
        let wrong = [
            ("AWS_ENDPOINT_URL", "localhost:9000"),
            ("AWS_ENDPOINT_URL", ""),
            ("AWS_ENDPOINT_URL_S3", "http://a b"),
            ("AWS_ENDPOINT", "http://host:port"),
            ("AWS_REGION", "eu west"),
            ("AWS_SESSION_TOKEN", "hunter\n2"),
        ];
        for (name, value) in wrong {
            let problem = read(name, value).unwrap_err();
            let problem = problem.to_string();
            assert!(problem.starts_with(name) && !problem.contains("hunter"), "{problem}");
        }
    }
}
