//! A client of the replica store, and the logs that are in it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use futures_util::StreamExt;
use object_store::path::Path;
use object_store::{Error, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, PutPayload};
use tokio::time::timeout;

use crate::blob_store::{AdaptiveTimeout, BlobStore, StoreError, StoreUrl, within};

pub(super) const HEARTBEATS: &str = "logs";
pub(super) const CLAIMS: &str = "claims";
pub(super) const BLOBS: &str = "blobs";
pub(super) const DAMAGED: &str = "damaged";
/// For a request that carries no blob.
pub(super) const SHORT_REQUEST: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Bucket {
    store: BlobStore,
    timeout: Arc<AdaptiveTimeout>,
    /// Counts the heartbeats and claims that the store has taken.
    pub(super) notes_written: Arc<AtomicU64>,
}

/// Changes whenever its object is written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    /// By the store's clock.
    pub time: SystemTime,
    tag: Option<String>,
}

impl Stamp {
    pub(super) fn of(object: ObjectMeta) -> Self {
        Self { time: object.last_modified.into(), tag: object.e_tag }
    }
}

/// `None` if the object is not there.
pub(super) fn if_found<T>(answer: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match answer {
        Err(Error::NotFound { .. }) => Ok(None),
        answer => answer.map(Some),
    }
}

impl Bucket {
    pub(crate) fn new(store: BlobStore) -> Self {
        Self { store, timeout: Arc::default(), notes_written: Arc::default() }
    }

    pub(crate) fn url(&self) -> &StoreUrl {
        self.store.url()
    }

    pub(crate) fn is_log_id(text: &str) -> bool {
        text.len() == 32 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    }

    pub(super) fn objects(&self) -> &Arc<dyn ObjectStore> {
        &self.store.objects
    }

    pub(super) fn path(&self, kind: &str, log: &str) -> Path {
        self.store.path_of(kind).join(log)
    }

    /// The logs that may have objects with blobs.
    pub(crate) async fn logs_with_blobs(&self) -> Result<Vec<String>, StoreError> {
        let prefix = self.store.path_of(BLOBS);
        let listed = self.with_timeout(self.objects().list_with_delimiter(Some(&prefix))).await?;
        let names = listed.common_prefixes.iter().filter_map(Path::filename);
        Ok(names.filter(|name| Self::is_log_id(name)).map(str::to_owned).collect())
    }

    /// Each log's last sign of life.
    pub(crate) async fn heartbeats(&self) -> Result<BTreeMap<String, Stamp>, StoreError> {
        let listed = self.list(&self.store.path_of(HEARTBEATS)).await?.into_iter();
        let of_logs = listed.filter(|(name, _)| Self::is_log_id(name));
        Ok(of_logs.map(|(name, object)| (name, Stamp::of(object))).collect())
    }

    /// The objects in a folder, by their names.
    pub(super) async fn list(
        &self,
        folder: &Path,
    ) -> Result<Vec<(String, ObjectMeta)>, StoreError> {
        let mut listing = self.objects().list(Some(folder));
        let mut objects = Vec::new();
        while let Some(object) =
            within(SHORT_REQUEST, async { listing.next().await.transpose() }).await?
        {
            let is_child = object.location.parts_count() == folder.parts_count() + 1;
            let name = object.location.filename().filter(|_| is_child).map(str::to_owned);
            objects.extend(name.map(|name| (name, object)));
        }
        Ok(objects)
    }

    pub(super) async fn get(&self, path: &Path) -> object_store::Result<Option<Bytes>> {
        if_found(async { self.objects().get(path).await?.bytes().await }.await)
    }

    /// A conditional put. `false` if the object was there already.
    pub(super) async fn create(
        &self,
        path: &Path,
        content: PutPayload,
    ) -> object_store::Result<bool> {
        match self.objects().put_opts(path, content, PutMode::Create.into()).await {
            Err(Error::AlreadyExists { .. } | Error::Precondition { .. }) => Ok(false),
            created => created.map(|_| true),
        }
    }

    /// For a request whose time depends on the link. The next gets longer only if notes have got through
    /// meanwhile. Otherwise a long outage would be followed by as long a wait for a request that it swallowed.
    pub(super) async fn with_timeout<T>(
        &self,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T, StoreError> {
        let began = Instant::now();
        let limit = self.timeout.limit();
        let notes_before = self.notes_written.load(Ordering::Relaxed);
        let Ok(answer) = timeout(limit, request).await else {
            if self.notes_written.load(Ordering::Relaxed) > notes_before {
                self.timeout.note_timeout(limit);
            }
            return Err(StoreError::silent_for(limit));
        };
        let answer = answer?;
        self.timeout.note_answer(began.elapsed());
        Ok(answer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_slow_link_earns_more_time_and_an_outage_does_not() {
        let bucket = Bucket::new(BlobStore::open(&"file:///unused".parse().unwrap()).unwrap());
        let first = bucket.timeout.limit();
        bucket.with_timeout::<()>(std::future::pending()).await.unwrap_err();
        assert_eq!(bucket.timeout.limit(), first);

        let beside_a_heartbeat = async {
            bucket.notes_written.fetch_add(1, Ordering::Relaxed);
            std::future::pending().await
        };
        bucket.with_timeout::<()>(beside_a_heartbeat).await.unwrap_err();
        assert_eq!(bucket.timeout.limit(), 2 * first);
    }
}
