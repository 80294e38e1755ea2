//! The objects with one log's blobs.

use std::ops::Range;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt, PutPayload};

use super::bucket::{BLOBS, Bucket, DAMAGED, SHORT_REQUEST, if_found};
use super::{Object, RUNTIME};
use crate::blob_store::{StoreError, within};

#[derive(Clone)]
pub(crate) struct Folder {
    pub bucket: Bucket,
    /// The log's id.
    pub log: String,
}

/// An object that is sent in parts, and appears only on [`complete`](Self::complete).
pub(crate) struct Parts {
    bucket: Bucket,
    upload: Option<Box<dyn MultipartUpload>>,
}

impl Folder {
    fn path(&self, object: &Object) -> Path {
        self.bucket.path(BLOBS, &self.log).join(object.to_string())
    }

    /// With their sizes. What the gateway has not named is left out.
    pub(crate) async fn list(&self) -> Result<Vec<(Object, u64)>, StoreError> {
        let listed = self.bucket.list(&self.bucket.path(BLOBS, &self.log)).await?.into_iter();
        Ok(listed.filter_map(|(name, found)| Some((Object::parse(&name)?, found.size))).collect())
    }

    pub(crate) async fn put(&self, object: &Object, content: PutPayload) -> Result<(), StoreError> {
        self.bucket
            .with_timeout(self.bucket.objects().put(&self.path(object), content))
            .await
            .map(drop)
    }

    pub(crate) async fn put_in_parts(&self, object: &Object) -> Result<Parts, StoreError> {
        let path = self.path(object);
        let upload = self.bucket.with_timeout(self.bucket.objects().put_multipart(&path)).await?;
        Ok(Parts { bucket: self.bucket.clone(), upload: Some(upload) })
    }

    /// `None` if the object is not there.
    pub(crate) async fn get(&self, object: &Object) -> Result<Option<Bytes>, StoreError> {
        self.bucket.with_timeout(self.bucket.get(&self.path(object))).await
    }

    /// Likewise.
    pub(crate) async fn size_of(&self, object: &Object) -> Result<Option<u64>, StoreError> {
        let head = async { if_found(self.bucket.objects().head(&self.path(object)).await) };
        Ok(within(SHORT_REQUEST, head).await?.map(|found| found.size))
    }

    pub(crate) async fn get_range(
        &self,
        object: &Object,
        range: Range<u64>,
    ) -> Result<Bytes, StoreError> {
        self.bucket.with_timeout(self.bucket.objects().get_range(&self.path(object), range)).await
    }

    /// Gives an object to another log.
    pub(crate) async fn move_to(&self, other: &Self, object: &Object) -> Result<(), StoreError> {
        let from = self.path(object);
        let to = other.path(object);
        self.bucket
            .with_timeout(async { if_found(self.bucket.objects().copy(&from, &to).await) })
            .await?;
        self.delete(std::slice::from_ref(object)).await
    }

    /// Keeps a copy of a damaged object where nothing deletes it, and says where.
    pub(crate) async fn set_aside(&self, object: &Object) -> Result<String, StoreError> {
        let to = self.bucket.path(DAMAGED, &self.log).join(object.to_string());
        self.bucket.with_timeout(self.bucket.objects().copy(&self.path(object), &to)).await?;
        Ok(format!("{}/{DAMAGED}/{}/", self.bucket.url(), self.log))
    }

    /// One that is gone already is no error.
    pub(crate) async fn delete(&self, objects: &[Object]) -> Result<(), StoreError> {
        let paths = Vec::from_iter(objects.iter().map(|object| Ok(self.path(object))));
        let mut deleted = self.bucket.objects().delete_stream(stream::iter(paths).boxed());
        while self
            .bucket
            .with_timeout(async { deleted.next().await.map(if_found).transpose() })
            .await?
            .is_some()
        {}
        Ok(())
    }
}

impl Parts {
    fn upload(&mut self) -> &mut dyn MultipartUpload {
        &mut **self.upload.as_mut().expect("only its end takes the upload")
    }

    /// Parts are joined in the order of these calls, and may be sent at once.
    pub(crate) fn send(
        &mut self,
        part: Bytes,
    ) -> impl Future<Output = Result<(), StoreError>> + use<> {
        let bucket = self.bucket.clone();
        let sending = self.upload().put_part(part.into());
        async move { bucket.with_timeout(sending).await }
    }

    pub(crate) async fn complete(mut self) -> Result<(), StoreError> {
        self.bucket.clone().with_timeout(self.upload().complete()).await?;
        self.upload = None;
        Ok(())
    }
}

impl Drop for Parts {
    /// If this fails, the bucket's lifecycle rule removes the parts.
    fn drop(&mut self) {
        if let Some(mut upload) = self.upload.take() {
            RUNTIME.spawn(async move { within(SHORT_REQUEST, upload.abort()).await });
        }
    }
}
