//! Makes each kind of request once, for `pmgate doctor`.

use object_store::ObjectStoreExt;
use object_store::path::Path;

use super::bucket::{Bucket, SHORT_REQUEST};
use crate::blob_store::{StoreError, within};

const CONTENT: &[u8] = b"Written by `pmgate doctor`. It can be deleted.\n";

pub(crate) enum Shortcoming {
    /// With what could not be done.
    Cannot(&'static str, StoreError),
    IgnoresConditions,
}

async fn attempt<T>(
    what: &'static str,
    request: impl Future<Output = object_store::Result<T>>,
) -> Result<T, Shortcoming> {
    within(SHORT_REQUEST, request).await.map_err(|error| Shortcoming::Cannot(what, error))
}

impl Bucket {
    pub(crate) async fn probe(&self) -> Result<(), Shortcoming> {
        let name = format!("{:016x}", fastrand::u64(..));
        let path = self.path("doctor", &name);
        attempt("put an object", self.objects().put(&path, CONTENT.into())).await?;
        let used = self.use_probe(&path, &name).await;
        let deleted = attempt("delete an object", self.objects().delete(&path)).await;
        deleted.and(used)
    }

    async fn use_probe(&self, path: &Path, name: &str) -> Result<(), Shortcoming> {
        let wrong = |what, problem: &str| Shortcoming::Cannot(what, StoreError(problem.to_owned()));
        let in_parts = async {
            let mut upload = self.objects().put_multipart(path).await?;
            upload.put_part(CONTENT.into()).await?;
            upload.complete().await
        };
        // A new bucket may have to be given its disks first.
        let in_parts = self.with_timeout(in_parts).await;
        in_parts.map_err(|error| Shortcoming::Cannot("put an object in parts", error))?;
        if attempt("read an object", self.get(path)).await?.as_deref() != Some(CONTENT) {
            return Err(wrong("read an object", "it did not come back as it was put"));
        }
        let folder = path.parts().take(path.parts_count() - 1).collect();
        let listed =
            self.list(&folder).await.map_err(|error| Shortcoming::Cannot("list objects", error))?;
        if !listed.iter().any(|(listed, _)| listed == name) {
            return Err(wrong("list objects", "the listing lacks one that was just put"));
        }
        let replacing = self.create(path, CONTENT.into());
        match attempt("make a conditional put", replacing).await? {
            true => Err(Shortcoming::IgnoresConditions),
            false => Ok(()),
        }
    }
}
