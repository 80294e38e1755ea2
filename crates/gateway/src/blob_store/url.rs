//! The address of a store: a provider, a bucket and a prefix.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use object_store::path::Path;
use thiserror::Error;
use url::Url;

use super::variables::is_name;

const FORMS: &str = "s3://bucket/prefix, gs://bucket/prefix, az://container/prefix and file:///dir";
/// With an id, a key is well within every provider's 1,024 bytes.
const LONGEST: usize = 800;

/// A store's URL. It holds no secret, since each reference in Kafka begins with it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StoreUrl {
    pub(super) provider: Provider,
    pub(super) bucket: String,
    pub(super) prefix: Path,
    /// Without a slash at its end.
    text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Provider {
    Amazon,
    Google,
    Azure,
    Folder,
}

/// Why a text is no [`StoreUrl`]. The message continues a sentence that begins with the text.
#[derive(Debug, Error)]
pub enum StoreUrlError {
    /// It names no provider, or no bucket.
    #[error("is none of {FORMS}")]
    UnknownForm,
    /// A `file` URL has a host.
    #[error("needs three slashes and a whole path: file:///dir")]
    RelativeFolder,
    /// It has credentials, a port, a query or a fragment.
    #[error(
        "has more than a bucket and a prefix; credentials and the endpoint come from variables \
         such as AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL"
    )]
    ExtraParts,
    /// No object's name can begin with its path.
    #[error("has a bad prefix: {0}")]
    BadPrefix(object_store::path::Error),
    /// It leaves too little room for an object's name.
    #[error("is longer than {LONGEST} bytes")]
    TooLong,
}

impl FromStr for StoreUrl {
    type Err = StoreUrlError;

    fn from_str(text: &str) -> Result<Self, StoreUrlError> {
        let url = Url::parse(text)
            .ok()
            .filter(|_| text.contains(":/"))
            .ok_or(StoreUrlError::UnknownForm)?;
        let (provider, bucket) = match (url.scheme(), url.host_str().unwrap_or_default()) {
            ("file", "") => (Provider::Folder, ""),
            ("file", _) => return Err(StoreUrlError::RelativeFolder),
            (_, bucket) if !is_name(bucket) => return Err(StoreUrlError::UnknownForm),
            ("s3", bucket) => (Provider::Amazon, bucket),
            ("gs", bucket) => (Provider::Google, bucket),
            // The second is its name for bakdata's deserializer.
            ("az" | "abs", bucket) => (Provider::Azure, bucket),
            _ => return Err(StoreUrlError::UnknownForm),
        };
        let has_more = !url.username().is_empty() || url.password().is_some();
        if has_more || url.port().or(url.query().or(url.fragment()).map(|_| 0)).is_some() {
            return Err(StoreUrlError::ExtraParts);
        }
        let path = url.path().trim_end_matches('/');
        let prefix = Path::from_url_path(path).map_err(StoreUrlError::BadPrefix)?;
        let text = format!("{}://{bucket}{path}", url.scheme());
        if text.len() > LONGEST {
            return Err(StoreUrlError::TooLong);
        }
        Ok(Self { provider, bucket: bucket.to_owned(), prefix, text })
    }
}

impl StoreUrl {
    /// Its path, if it is a folder.
    pub(crate) fn folder(&self) -> Option<PathBuf> {
        (self.provider == Provider::Folder).then(|| format!("/{}", self.prefix).into())
    }
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_url_takes_a_bucket_and_a_prefix_and_nothing_else() {
        let parts = |text: &str| {
            text.parse().map(|url: StoreUrl| [url.to_string(), url.bucket, url.prefix.into()])
        };
        assert_eq!(parts("S3://fleet/a/b/").unwrap(), ["s3://fleet/a/b", "fleet", "a/b"]);
        assert_eq!(parts("abs://fleet").unwrap(), ["abs://fleet", "fleet", ""]);
        assert_eq!(parts("file:///my blobs").unwrap(), ["file:///my%20blobs", "", "my blobs"]);
        let wrong = [
            "/dir",
            "file:dir",
            "file://dir",
            "s3:///a",
            "s3://é",
            "s3://k:s@b",
            "s3://b:9",
            "s3://b?x",
            "s3://b/a//c",
            "https://b",
        ];
        for text in wrong {
            assert!(parts(text).is_err(), "{text}");
        }
    }
}
