//! One attempt to put one blob into the store. The object appears only if all of its bytes were right.

use std::io::{self, Read};
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use object_store::{MultipartUpload, ObjectStoreExt};
use tokio::sync::OwnedSemaphorePermit;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::{Job, Source, Uploader};
use crate::blob_store::{BlobStore, PART, StoreError};
use crate::envelope::Summary;
use crate::forward::dispatch::ports::Position;
use crate::hashing::Hasher;
use crate::replica::store::{Folder, Object};
use crate::staging::{STAGING_DIR, StagedFile};
use crate::util::{background, kill_point};

/// Of one blob, so that a huge one leaves memory for others.
const PARTS_AT_ONCE: usize = 4;
/// A request that has no answer by then shows in the status.
const SLOW: Duration = Duration::from_secs(10);

pub(super) enum Failure {
    Store(StoreError),
    /// With the staged file's name.
    File(String, io::Error),
    Replica(StoreError),
    /// The replica's object is missing or damaged.
    Lost(String),
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

pub(super) struct Attempt<'a> {
    pub uploader: &'a Arc<Uploader>,
    pub store: &'a BlobStore,
    pub job: &'a Job,
}

/// What is still to be sent.
enum Rest {
    Staged(String, Option<Box<StagedFile>>),
    /// With the hash of what has been read.
    Replica(Box<(Folder, Object, Summary, Hasher)>),
    Memory(Bytes),
}

impl Rest {
    async fn take(&mut self, len: usize) -> Result<Bytes, Failure> {
        let (name, slot) = match self {
            Self::Memory(bytes) => return Ok(bytes.split_to(len)),
            Self::Replica(copy) => {
                let (folder, object, summary, hasher) = &mut **copy;
                let range = hasher.size()..hasher.size() + len as u64;
                let is_last = range.end == summary.size;
                let part = folder.get_range(object, range).await.map_err(Failure::Replica)?;
                hasher.update(&part);
                if is_last && hasher.check(summary).is_err() {
                    return Err(Failure::Lost(format!("the object {object} is damaged")));
                }
                return Ok(part);
            }
            Self::Staged(name, slot) => (name, slot),
        };
        let mut file = slot.take().expect("nothing is read after a failure");
        let read = background::run(move || {
            let mut part = vec![0; len];
            file.read_exact(&mut part).map(|()| (file, part))
        });
        let (file, part) = read.await.map_err(|error| Failure::File(name.clone(), error))?;
        *slot = Some(file);
        Ok(part.into())
    }
}

impl Attempt<'_> {
    pub(super) async fn run(&self) -> Result<Summary, Failure> {
        let summary = match &self.job.source {
            Source::Staged(_, summary) | Source::Replica(.., summary) => *summary,
            Source::Memory(bytes) => {
                let bytes = bytes.clone();
                background::run(move || Hasher::of(&bytes)).await
            }
        };
        let Self { store, job, .. } = *self;
        let path = store.path_of(&job.id);
        let is_multipart = summary.size > PART as u64;
        if is_multipart && self.is_stored(summary.size).await? {
            return Ok(summary);
        }
        let mut rest = self.open().await?;
        if !is_multipart {
            let (whole, _memory) = self.next_part(&mut rest, summary.size).await?;
            self.request(store.objects.put(&path, whole.into())).await?;
            return Ok(summary);
        }
        let mut upload = self.request(store.objects.put_multipart(&path)).await?;
        let sent = self.send_parts(&mut *upload, rest, summary.size).await;
        if sent.is_err() {
            // If this fails too, the bucket's lifecycle rule removes the parts.
            let _ = timeout(SLOW, upload.abort()).await;
        }
        sent.map(|()| summary)
    }

    /// Whether an earlier run has done the work. The gateway may lack the right to ask.
    async fn is_stored(&self, size: u64) -> Result<bool, StoreError> {
        use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
        if !self.store.finds_only_durable_objects() {
            return Ok(false);
        }
        let path = self.store.path_of(&self.job.id);
        let asking = async {
            match self.store.objects.head(&path).await {
                Err(NotFound { .. } | PermissionDenied { .. } | Unauthenticated { .. }) => {
                    Ok(false)
                }
                found => found.map(|object| object.size == size),
            }
        };
        self.request(asking).await
    }

    async fn open(&self) -> Result<Rest, Failure> {
        let store = self.store.clone();
        let id = self.job.id.clone();
        background::run(move || store.remove_drafts(&id)).await;
        let (name, summary) = match &self.job.source {
            Source::Memory(bytes) => return Ok(Rest::Memory(bytes.clone())),
            Source::Replica(folder, object, summary) => {
                return match folder.size_of(object).await.map_err(Failure::Replica)? {
                    Some(size) if size == summary.size => Ok(Rest::Replica(Box::new((
                        folder.clone(),
                        object.clone(),
                        *summary,
                        Hasher::default(),
                    )))),
                    Some(_) => Err(Failure::Lost(format!("the object {object} is cut off"))),
                    None => Err(Failure::Lost(format!("the object {object} is missing"))),
                };
            }
            Source::Staged(name, summary) => (name.clone(), *summary),
        };
        let folder = self.uploader.home().state_dir.join(STAGING_DIR);
        background::run(move || match StagedFile::open(&folder, &name, summary) {
            Ok(file) => Ok(Rest::Staged(name, Some(Box::new(file)))),
            Err(error) => Err(Failure::File(name, error)),
        })
        .await
    }

    async fn next_part(
        &self,
        rest: &mut Rest,
        len: u64,
    ) -> Result<(Bytes, OwnedSemaphorePermit), Failure> {
        let memory = Arc::clone(&self.uploader.memory).acquire_many_owned(len as u32).await;
        let part = rest.take(len as usize).await?;
        self.uploader.pay(len, self.job.is_priority).await;
        Ok((part, memory.expect("the semaphore is never closed")))
    }

    async fn send_parts(
        &self,
        upload: &mut dyn MultipartUpload,
        mut rest: Rest,
        size: u64,
    ) -> Result<(), Failure> {
        let mut parts = JoinSet::new();
        let mut left = size;
        loop {
            if left > 0 && parts.len() < PARTS_AT_ONCE {
                let (part, memory) = self.next_part(&mut rest, left.min(PART as u64)).await?;
                left -= part.len() as u64;
                let sending = upload.put_part(part.into());
                let uploader = Arc::clone(self.uploader);
                let position = self.job.position;
                parts.spawn(async move {
                    let _memory = memory;
                    request(&uploader, position, sending).await
                });
            } else if let Some(sent) = parts.join_next().await {
                sent.expect("a part's task is neither aborted nor panics")?;
                self.uploader.end_trouble(self.job.position);
                kill_point("store-part");
            } else {
                return Ok(self.request(upload.complete()).await.map(drop)?);
            }
        }
    }

    async fn request<T>(
        &self,
        call: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T, StoreError> {
        request(self.uploader, self.job.position, call).await
    }
}

async fn request<T>(
    uploader: &Uploader,
    position: Position,
    call: impl Future<Output = object_store::Result<T>>,
) -> Result<T, StoreError> {
    let began = Instant::now();
    let limit = uploader.timeout.limit();
    let mut call = pin!(call);
    let mut answer = timeout(SLOW, &mut call).await;
    if answer.is_err() {
        uploader.note_trouble(position, StoreError::silent_for(SLOW).to_string());
        answer = timeout(limit - SLOW, call).await;
    }
    let Ok(answer) = answer else {
        uploader.timeout.note_timeout(limit);
        return Err(StoreError::silent_for(limit));
    };
    let answer = answer?;
    uploader.timeout.note_answer(began.elapsed());
    Ok(answer)
}
