//! Writes blobs to `VEHICLE/ID-FILENAME` in a folder, fetching and checking those that are stored.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Context;
use futures_util::TryStreamExt;
use gateway::blob_store::{BlobStore, StoreUrl};
use gateway::envelope::Summary;
use gateway::hashing::Hasher;

use super::blob::{Blob, Content};

/// With an id, a name stays within the 255 bytes of a file system.
const LONGEST_NAME: usize = 180;
const LONGEST_ID: usize = 64;

pub(crate) struct Files {
    folder: PathBuf,
    /// Where the operator says that the objects are, whatever their URIs.
    given: Option<StoreUrl>,
    latest: Option<BlobStore>,
}

/// Why a blob was not written.
pub(crate) enum Failure {
    /// Others may still be had.
    Fetch(anyhow::Error),
    Write(anyhow::Error),
}

/// A client's text as one harmless part of a path. If it is too long it keeps its end.
fn plain(text: &str, longest: usize) -> String {
    let text = &text[text.ceil_char_boundary(text.len().saturating_sub(longest))..];
    let is_plain = |(at, c): (usize, char)| c.is_alphanumeric() || (at > 0 && ".-".contains(c));
    let name =
        String::from_iter(text.char_indices().map(|it| if is_plain(it) { it.1 } else { '_' }));
    if name.is_empty() { "_".to_owned() } else { name }
}

impl Files {
    pub(crate) fn new(folder: &Path, given: Option<&StoreUrl>) -> anyhow::Result<Self> {
        fs::create_dir_all(folder).with_context(|| format!("cannot make {}", folder.display()))?;
        Ok(Self { folder: folder.to_owned(), given: given.cloned(), latest: None })
    }

    pub(crate) async fn write(&mut self, blob: &Blob<'_>) -> Result<PathBuf, Failure> {
        let folder = self.folder.join(plain(&blob.vehicle, LONGEST_NAME));
        let id = plain(&blob.id, LONGEST_ID);
        let path = folder.join(match &blob.filename {
            Some(name) => format!("{id}-{}", plain(name, LONGEST_NAME)),
            None => format!("{id}.blob"),
        });
        if path.metadata().is_ok_and(|found| found.len() == blob.size()) {
            return Ok(path);
        }
        let unwritable = |error| {
            Failure::Write(
                anyhow::Error::new(error).context(format!("cannot write {}", path.display())),
            )
        };
        let mut as_any_file = tempfile::Builder::new();
        as_any_file.permissions(Permissions::from_mode(0o666));
        let draft = fs::create_dir_all(&folder).and_then(|()| as_any_file.tempfile_in(&folder));
        let mut draft = draft.map_err(unwritable)?;
        match &blob.content {
            Content::Inline(bytes) => draft.write_all(bytes).map_err(unwritable)?,
            Content::Stored(uri, summary) => {
                let fetched = self.fetch(uri, summary, &mut draft).await;
                let context = || format!("cannot fetch the blob {:?} from {uri:?}", blob.id);
                fetched.with_context(context).map_err(Failure::Fetch)?.map_err(unwritable)?;
            }
        }
        draft
            .as_file()
            .set_modified(UNIX_EPOCH + Duration::from_millis(blob.time))
            .map_err(unwritable)?;
        draft.persist(&path).map_err(|failure| unwritable(failure.error))?;
        Ok(path)
    }

    /// The inner error is that of `out`.
    async fn fetch(
        &mut self,
        uri: &str,
        summary: &Summary,
        out: &mut impl Write,
    ) -> anyhow::Result<std::io::Result<()>> {
        let (store, name) = uri.rsplit_once('/').context("that is no URI")?;
        let url = match &self.given {
            Some(given) => given.clone(),
            None => store.parse().map_err(|problem| anyhow::anyhow!("its store {problem}"))?,
        };
        let store = match self.latest.take().filter(|store| *store.url() == url) {
            Some(store) => store,
            None => BlobStore::open(&url)?,
        };
        let mut pieces = pin!(self.latest.insert(store).fetch(name).await?);
        let mut hasher = Hasher::default();
        while hasher.size() <= summary.size
            && let Some(piece) = pieces.try_next().await?
        {
            hasher.update(&piece);
            if let Err(error) = out.write_all(&piece) {
                return Ok(Err(error));
            }
        }
        hasher.check(summary).context("the object is damaged").map(Ok)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_file_name_leaves_its_folder_hides_or_passes_for_a_flag() {
        let names =
            ["../../etc", "..", "", "-rf", "LOG/é 1.mf4", "a\n\0\u{202e}b", "0123456789.mf4"];
        let plain = ["_._.._etc", "_.", "_", "_rf", "LOG_é_1.mf4", "a___b", "23456789.mf4"];
        assert_eq!(names.map(|name| super::plain(name, 12)), plain);
    }
}
