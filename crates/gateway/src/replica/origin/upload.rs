//! One segment on its way to the store, with the large blobs that its records name.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use pmlog::{Excerpt, ExcerptName, Tally};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinSet;

use super::Origin;
use super::inventory::Uncopied;
use crate::blob_store::{PART, StoreError};
use crate::envelope::{Envelope, Payload, Summary};
use crate::replica::store::{self, Object, Parts};
use crate::staging::StagedFile;
use crate::util::{kill_point, lock};

const STAGED_AT_ONCE: usize = 4;

pub(super) struct Upload {
    excerpt: Excerpt,
    pub first: Option<Uncopied>,
    /// The lane's, after the last undamaged record.
    pub tally: Option<Tally>,
    pub memory: Option<OwnedSemaphorePermit>,
    /// Of the requests that may wait for its records.
    confirmation_ids: Vec<u64>,
    staged: Vec<Staged>,
    parts: Option<Parts>,
}

struct Staged {
    ordinal: u64,
    file: String,
    summary: Summary,
    confirmation_id: Option<u64>,
}

enum Failure {
    Store(StoreError),
    File(io::Error),
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl Upload {
    /// It checks every record, so that no request hears of a copy which is damaged.
    pub(super) fn of(excerpt: Excerpt) -> Self {
        let mut tally = None;
        let mut confirmation_ids = Vec::new();
        let mut staged = Vec::new();
        let mut first = None;
        let mut offset = 0;
        while let Some(record) = excerpt.read(&mut offset) {
            tally = Some(record.tally());
            let envelope = record.meta().and_then(|meta| Envelope::decode(meta).ok());
            first.get_or_insert(Uncopied {
                before: record.before(),
                accepted: envelope.as_ref().map(|it| it.time),
            });
            match envelope {
                Some(Envelope {
                    payload: Payload::Staged(summary, file), confirmation_id, ..
                }) => {
                    staged.push(Staged {
                        ordinal: record.ordinal(),
                        file: file.to_owned(),
                        summary,
                        confirmation_id,
                    });
                }
                envelope => confirmation_ids.extend(envelope.and_then(|it| it.confirmation_id)),
            }
        }
        Self { excerpt, first, tally, memory: None, confirmation_ids, staged, parts: None }
    }

    pub(super) fn name(&self) -> ExcerptName {
        self.excerpt.name()
    }

    /// Sends all that can go before the segment may appear. Only parts can, so a segment that
    /// `follows_another` goes in parts whatever its size.
    pub(super) async fn send(
        mut self,
        origin: Arc<Origin>,
        follows_another: bool,
    ) -> Result<Self, StoreError> {
        let lane = self.name().lane();
        let staged = stream::iter(std::mem::take(&mut self.staged));
        let copies = staged.map(|blob| blob.copy(&origin, lane)).buffer_unordered(STAGED_AT_ONCE);
        self.confirmation_ids.extend(copies.try_collect::<Vec<_>>().await?.into_iter().flatten());

        let mut rest = self.excerpt.bytes().clone();
        if follows_another || rest.len() > PART {
            let mut parts = origin.folder.put_in_parts(&Object::Segment(self.name())).await?;
            let mut sending = JoinSet::new();
            while !rest.is_empty() {
                sending.spawn(parts.send(rest.split_to(PART.min(rest.len()))));
            }
            sending.join_all().await.into_iter().collect::<Result<(), _>>()?;
            self.parts = Some(parts);
        }
        Ok(self)
    }

    /// Makes the segment appear, and tells those who wait for it.
    pub(super) async fn commit(self, origin: &Origin) -> Result<(), StoreError> {
        let name = self.name();
        let object = Object::Segment(name);
        match self.parts {
            Some(parts) => parts.complete().await?,
            None => origin.folder.put(&object, self.excerpt.bytes().clone().into()).await?,
        }
        kill_point("replica-put");
        origin.inventory.note_put(name.lane(), object, name.size(), self.tally);
        self.confirmation_ids
            .into_iter()
            .for_each(|confirmation_id| origin.confirmations.note_copied(confirmation_id));
        Ok(())
    }
}

impl Staged {
    /// Returns the blob's confirmation id if the store has the blob. A file that is delivered or
    /// lost holds up nothing.
    async fn copy(self, origin: &Origin, lane: usize) -> Result<Option<u64>, StoreError> {
        let object = Object::Staged { lane, ordinal: self.ordinal };
        if lock(&origin.inventory.state).lane(lane).stored.has_object(object.clone()) {
            return Ok(self.confirmation_id);
        }
        match self.put(origin, &object).await {
            Ok(()) => {
                origin.inventory.note_put(lane, object, self.summary.size, None);
                Ok(self.confirmation_id)
            }
            Err(Failure::File(error)) if StagedFile::is_loss(&error) => Ok(None),
            Err(Failure::File(error)) => {
                Err(StoreError(format!("cannot read the staged file {}: {error}", self.file)))
            }
            Err(Failure::Store(error)) => Err(error),
        }
    }

    async fn put(&self, origin: &Origin, object: &Object) -> Result<(), Failure> {
        let folder = origin.staging_dir.clone();
        let name = self.file.clone();
        let summary = self.summary;
        let opened = store::on_disk(move || StagedFile::open(&folder, &name, summary)).await;
        let mut file = opened.map_err(Failure::File)?;
        if summary.size <= PART as u64 {
            let (_, whole, _memory) = read_part(origin, file, summary.size).await?;
            return Ok(origin.folder.put(object, whole.into()).await?);
        }
        let mut parts = origin.folder.put_in_parts(object).await?;
        let mut sending = JoinSet::new();
        for start in (0..summary.size).step_by(PART) {
            let (rest, part, memory) =
                read_part(origin, file, (summary.size - start).min(PART as u64)).await?;
            file = rest;
            let part = parts.send(part);
            sending.spawn(async move { part.await.map(|()| drop(memory)) });
            while let Some(sent) = sending.try_join_next() {
                sent.expect("a part's task is neither aborted nor panics")?;
            }
        }
        sending.join_all().await.into_iter().collect::<Result<(), _>>()?;
        Ok(parts.complete().await?)
    }
}

/// The read of the last part fails if the file is damaged.
async fn read_part(
    origin: &Origin,
    mut file: StagedFile,
    len: u64,
) -> Result<(StagedFile, Bytes, OwnedSemaphorePermit), Failure> {
    let memory = Arc::clone(&origin.staged_parts).acquire_owned().await;
    let memory = memory.expect("the semaphore is never closed");
    let read = store::on_disk(move || {
        let mut part = vec![0; len as usize];
        file.read_exact(&mut part).map(|()| (file, part.into(), memory))
    });
    read.await.map_err(Failure::File)
}
