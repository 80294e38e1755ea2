//! Keeps the store's parked blobs in step with those of the state directory.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::sync::Arc;

use pmlog::Position;

use super::Origin;
use crate::blob_store::StoreError;
use crate::envelope::Envelope;
use crate::parked::Fate;
use crate::replica::store::{self, Object};
use crate::util::lock;

#[derive(Default)]
pub(super) struct ParkedCopies {
    /// In the store and not here: a rescuer has parked them, or brought them from another log.
    only_in_store: BTreeSet<String>,
    /// Dropped or replayed, each with a position after the record of its replay.
    leaving: BTreeMap<String, Position>,
}

impl ParkedCopies {
    pub(super) fn note_listing(&mut self, origin: &Origin, listed: BTreeSet<String>) {
        self.only_in_store = origin.parked.copies.note_listing(listed);
        self.only_in_store.retain(|id| !self.leaving.contains_key(id));
    }

    /// A file that cannot be read holds up no other.
    pub(super) async fn copy(&self, origin: &Origin) -> Result<(), StoreError> {
        let mut outcome = Ok(());
        for id in origin.parked.copies.uncopied() {
            let parked = Arc::clone(&origin.parked);
            let name = id.clone();
            let read = store::on_disk(move || {
                parked.file_of(&name).map(|file| (file, parked.metadata(&name)))
            });
            let (file, metadata) = match read.await {
                Ok(read) => read,
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                Err(error) => {
                    outcome = Err(StoreError(format!("cannot read the parked blob {id}: {error}")));
                    continue;
                }
            };
            let size = file.len() as u64;
            origin.folder.put(&Object::Parked(id.clone()), file.into()).await?;
            origin.parked.copies.note_copied(&id);
            let mut state = lock(&origin.inventory.state);
            state.written_bytes += size;
            state.parked_bytes.insert(id, size);
            drop(state);
            if let Some(confirmation_id) = metadata.ok().and_then(|(metadata, _)| {
                Envelope::decode(&metadata.envelope).ok()?.confirmation_id
            }) {
                origin.confirmations.note_copied(confirmation_id);
            }
        }
        outcome
    }

    pub(super) async fn reconcile(&mut self, origin: &Origin) -> Result<(), StoreError> {
        let gone = origin.parked.copies.take_gone();
        if gone.is_empty() && self.only_in_store.is_empty() && self.leaving.is_empty() {
            return Ok(());
        }
        let status = origin.log.status();
        let has_news = !gone.is_empty() || !self.only_in_store.is_empty();
        self.leaving.extend(gone.into_iter().map(|id| (id, status.end)));
        if has_news {
            self.look_up_fates(origin, status.end).await?;
        }
        // Until Kafka has a replayed blob, it may be parked again, and need this copy once more.
        let passed = status.lanes.iter().map(|lane| lane.cursor).min().unwrap_or(status.end);
        self.leaving.retain(|id, _| !origin.parked.copies.is_parked(id));
        let ids = self.leaving.iter().filter(|(_, end)| **end <= passed).map(|(id, _)| id.clone());
        let ids = Vec::from_iter(ids);
        origin.folder.delete(&Vec::from_iter(ids.iter().cloned().map(Object::Parked))).await?;
        for id in ids {
            lock(&origin.inventory.state).parked_bytes.remove(&id);
            self.leaving.remove(&id);
        }
        self.adopt(origin).await
    }

    /// A blob that is only in the store may have left here before a crash, and one that was dropped
    /// can go at once.
    async fn look_up_fates(&mut self, origin: &Origin, end: Position) -> Result<(), StoreError> {
        let parked = Arc::clone(&origin.parked);
        let fates = store::on_disk(move || parked.fates()).await;
        let fates =
            fates.map_err(|error| StoreError(format!("cannot list the parked blobs: {error}")))?;
        let left = self.only_in_store.extract_if(.., |id| fates.latest(id).is_some());
        self.leaving.extend(left.map(|id| (id, end)));
        for (id, end) in &mut self.leaving {
            if fates.latest(id) == Some(Fate::Dropped) {
                *end = Position::default();
            }
        }
        Ok(())
    }

    /// Parks here the blobs that are only in the store, where an operator can replay or drop them.
    async fn adopt(&mut self, origin: &Origin) -> Result<(), StoreError> {
        while let Some(id) = self.only_in_store.first().cloned() {
            if let Some(file) = origin.folder.get(&Object::Parked(id.clone())).await? {
                let parked = Arc::clone(&origin.parked);
                let name = id.clone();
                let adopting = store::on_disk(move || {
                    parked.adopt(&name, &file).map(|()| parked.blob(&name).err())
                });
                let damage = adopting.await.map_err(|error| {
                    StoreError(format!("cannot park the rescued blob {id}: {error}"))
                })?;
                origin.parked.copies.note_copied(&id);
                match damage {
                    None => {
                        tracing::warn!("parked the rescued blob {id}. See `pmgate parked list`")
                    }
                    Some(error) => tracing::error!(
                        "the rescued blob {id} is parked, but was damaged in the store: {error}"
                    ),
                }
            }
            self.only_in_store.remove(&id);
        }
        Ok(())
    }
}
