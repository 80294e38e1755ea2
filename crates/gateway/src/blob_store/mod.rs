//! The object store for blobs that are too large for Kafka, and how a record refers to one.

mod timeout;
mod url;
mod variables;

use std::error::Error;
use std::iter::successors;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig};
use thiserror::Error;
use tokio::time::timeout;

pub(crate) use self::timeout::AdaptiveTimeout;
use self::url::Provider;
pub use self::url::{StoreUrl, StoreUrlError};

/// The header that is 1 if a record's value is a URI, and 0 if it is the blob.
pub const IS_STORED: &str = "__large.message.backed.value";
/// The header with a stored blob's size.
pub const SIZE: &str = "pmgate-size";
/// The header with its hash.
pub const SHA256: &str = "pmgate-sha256";

/// S3 takes 10,000 parts, so this is enough for the largest blob.
pub(crate) const PART: usize = 8 << 20;

/// The client's own limit is on a whole request, whatever its size. Callers have better ones.
const NO_TIMEOUT: &str = "24h";
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const LONGEST_MESSAGE: usize = 600;

/// A client of one store. It makes no request until it is asked to.
#[derive(Clone)]
pub struct BlobStore {
    url: StoreUrl,
    pub(crate) objects: Arc<dyn ObjectStore>,
}

/// Why a store did not do as it was asked, in a line without secrets.
#[derive(Clone, Debug, Error)]
#[error("{0}")]
pub struct StoreError(pub(crate) String);

impl StoreError {
    pub(crate) fn silent_for(time: Duration) -> Self {
        Self(format!("the store has not answered for {} s", time.as_secs()))
    }
}

impl From<object_store::Error> for StoreError {
    fn from(error: object_store::Error) -> Self {
        let first: &dyn Error = &error;
        let cause = successors(Some(first), |&it| it.source()).last().unwrap_or(first).to_string();
        let mut text = error.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
        // The query of a request can hold its signature.
        let words = text.split_whitespace().map(|word| match word.split_once('?') {
            Some((url, _)) if url.contains("://") => url,
            _ => word,
        });
        Self(Vec::from_iter(words).join(" ").chars().take(LONGEST_MESSAGE).collect())
    }
}

impl BlobStore {
    /// Takes credentials and the endpoint from the provider's usual variables.
    ///
    /// # Errors
    /// If those are malformed, contradict each other, or lack what the provider needs.
    pub fn open(url: &StoreUrl) -> Result<Self, StoreError> {
        // A few seconds in all: then the status tells, and the caller begins again.
        let retry = RetryConfig { max_retries: 4, ..RetryConfig::default() };
        let limit = ClientConfigKey::Timeout;
        // The three builders have the same methods, and no trait.
        macro_rules! client {
            ($builder:ty, $key:ty, $prefix:literal, $with_bucket:ident) => {{
                let given = variables::settings::<$key>(environment(), $prefix)
                    .map_err(|invalid| StoreError(invalid.to_string()))?;
                let given =
                    given.into_iter().chain([(<$key>::Client(limit), NO_TIMEOUT.to_owned())]);
                let builder = given
                    .fold(<$builder>::from_env(), |it, (key, value)| it.with_config(key, value));
                Arc::new(builder.$with_bucket(&url.bucket).with_retry(retry).build()?)
            }};
        }
        let objects: Arc<dyn ObjectStore> = match url.provider {
            Provider::Amazon => {
                client!(AmazonS3Builder, AmazonS3ConfigKey, "AWS_", with_bucket_name)
            }
            Provider::Google => {
                client!(GoogleCloudStorageBuilder, GoogleConfigKey, "GOOGLE_", with_bucket_name)
            }
            Provider::Azure => {
                client!(MicrosoftAzureBuilder, AzureConfigKey, "AZURE_", with_container_name)
            }
            // The staged file is deleted on the strength of this copy.
            Provider::Folder => Arc::new(LocalFileSystem::new().with_fsync(true)),
        };
        Ok(Self { url: url.clone(), objects })
    }

    /// Where it is.
    pub fn url(&self) -> &StoreUrl {
        &self.url
    }

    /// What a record has as its value for the object `name`.
    pub(crate) fn uri_of(&self, name: &str) -> String {
        format!("{}/{name}", self.url)
    }

    pub(crate) fn path_of(&self, name: &str) -> Path {
        self.url.prefix.clone().join(name)
    }

    /// In a folder, a kill can leave an object whose name was never synced.
    pub(crate) fn finds_only_durable_objects(&self) -> bool {
        self.url.provider != Provider::Folder
    }

    /// Deletes what a killed gateway has left of the object `name` in a folder, which has no
    /// lifecycle rule for that. It blocks.
    pub(crate) fn remove_drafts(&self, name: &str) {
        if self.url.provider == Provider::Folder {
            let remove = |number| std::fs::remove_file(format!("/{}#{number}", self.path_of(name)));
            let _ = (1..).try_for_each(remove);
        }
    }

    /// The bytes of the object `name`.
    ///
    /// # Errors
    /// If the store refuses, or falls silent.
    pub async fn fetch(
        &self,
        name: &str,
    ) -> Result<impl Stream<Item = Result<Bytes, StoreError>> + use<>, StoreError> {
        let pieces = within(LONGEST_SILENCE, self.objects.get(&self.path_of(name))).await?;
        Ok(futures_util::stream::try_unfold(pieces.into_stream(), async |mut pieces| {
            let piece = within(LONGEST_SILENCE, async { pieces.next().await.transpose() }).await?;
            Ok(piece.map(|piece| (piece, pieces)))
        }))
    }
}

fn environment() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os().filter_map(|(name, it)| name.into_string().ok().zip(it.into_string().ok()))
}

pub(crate) async fn within<T>(
    limit: Duration,
    request: impl Future<Output = object_store::Result<T>>,
) -> Result<T, StoreError> {
    Ok(timeout(limit, request).await.map_err(|_| StoreError::silent_for(limit))??)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_error_is_one_line_without_the_signature_of_its_request() {
        let source = "PUT https://host/blob?sig=secret failed:\n<?xml?>".into();
        let error = StoreError::from(object_store::Error::Generic { store: "Azure", source });
        assert_eq!(error.to_string(), "Generic Azure error: PUT https://host/blob failed: <?xml?>");
    }
}
