//! Makes the blob of an upload that has all its bytes.
//!
//! The record is appended under a key, and only then is the upload noted as finished. So a finish
//! that is cut off between the two is made again as a duplicate, with the first id.

use std::net::SocketAddr;
use std::sync::Arc;

use base64::prelude::*;

use super::answers::Progress;
use super::head;
use super::transfer::Session;
use crate::ingest::admit::{Admitted, Submission};
use crate::ingest::headers::check_characters;
use crate::ingest::receipt::{Ack, Durable};
use crate::ingest::{BOOKKEEPING, Ingest, Refusal, Via};
use crate::staging::Terms;
use crate::util::{background, kill_point, unix_millis};

/// An upload of up to this size does not queue behind larger ones to be checked.
const QUICKLY_READ: u64 = 16 << 20;

impl Ingest {
    /// The head of the blob that an upload is to become.
    pub(super) fn blob_of(
        &self,
        terms: &Terms,
        peer: Option<SocketAddr>,
    ) -> Result<Admitted, Refusal> {
        let metadata = head::metadata(terms.metadata.as_deref().unwrap_or_default())?;
        let file_type = metadata.get("filetype").filter(|it| !it.is_empty());
        let file_type = file_type.map(|it| String::from_utf8_lossy(it));
        file_type.iter().try_for_each(|it| check_characters("filetype", it))?;
        let decode = |value| BASE64_STANDARD.decode(value).unwrap_or_default();
        let headers =
            Vec::from_iter(terms.headers.iter().map(|(name, it)| (&name[..], decode(it))));
        let headers = headers.iter().map(|(name, value)| (*name, &value[..]));
        let submission = Submission {
            vehicle: Vec::new(),
            stream: &terms.stream,
            declared_len: Some(terms.length),
            headers: headers.chain(file_type.as_ref().map(|it| ("content-type", it.as_bytes()))),
            ack: Ack::default(),
        };
        let mut blob = self.describe(Via::Http, peer, terms.vehicle.clone(), submission)?;
        // A second copy is awaited by each answer that tells of the finish, not only by the first.
        blob.ack = Ack { kafka: terms.wait_for_kafka, replicated: false };
        blob.metadata.set_filename(metadata.get("filename").map_or(&[], |name| name));
        Ok(blob)
    }

    /// Finishes the uploads that an earlier run left complete, while the log still has their keys.
    pub(crate) async fn finish_uploads(self: Arc<Self>) {
        for mut held in self.uploads.complete() {
            held.note.terms.wait_for_kafka = false;
            let id = held.id.clone();
            if let Err(refusal) = Session::new(&self, held, None).progress().await {
                tracing::warn!("cannot finish the upload {id} yet: {refusal}");
            }
        }
    }
}

impl<'a> Session<'a> {
    /// What the vehicle can be told. An upload that is complete is finished first.
    pub(super) async fn progress(self) -> Result<Progress, Refusal> {
        self.finish_if_complete(true).await
    }

    /// The same for a new upload, which nobody can come back to after a refusal.
    pub(super) async fn first_progress(self) -> Result<Progress, Refusal> {
        self.finish_if_complete(false).await
    }

    async fn finish_if_complete(mut self, is_known: bool) -> Result<Progress, Refusal> {
        if self.upload().note.id.is_some() {
            return Ok(self.upload().note.clone().into());
        } else if !self.is_complete() {
            self.on_disk(|upload| upload.confirm()).await?;
            return Ok(self.upload().note.clone().into());
        }
        // A refusal here follows from the settings, which may change again.
        let peer = self.peer;
        let blob = self.ingest.blob_of(&self.upload().note.terms, peer)?;
        let durable = match self.append(blob).await {
            Err(refusal) if !is_known || refusal.retry_after().is_none() => {
                self.on_disk(|upload| Ok(upload.end()?)).await?;
                return Err(refusal);
            }
            durable => durable?,
        };
        kill_point("upload-appended");
        let id = durable.receipt.id.to_string();
        // The blob is durable all the same, and staging tries the note again.
        let _ = self.on_disk(|upload| Ok(upload.finish(id, unix_millis())?)).await;
        let note = self.upload().note.clone();
        drop(self);
        kill_point("upload-finished");
        Ok(Progress { note, kafka: durable.confirmed().await?.kafka })
    }

    async fn append(&mut self, mut blob: Admitted) -> Result<Durable<'a>, Refusal> {
        let ingest = self.ingest;
        let mut charge = ingest.budget.open_with(blob.route.is_priority);
        charge.overdraw(BOOKKEEPING);
        if self.charge.take().is_none() {
            // After the charge, so that a drain either waits for this blob or is seen here.
            ingest.check_not_draining()?;
        }
        // A vehicle's key starts with its id, which has no control character.
        let own_key = [b"\0upload ", self.upload().id.as_bytes()].concat();
        blob.metadata.key.get_or_insert(own_key);
        let is_long = self.upload().note.offset > QUICKLY_READ;
        let turn = if is_long { Some(background::turn_for_long_work().await) } else { None };
        let draft = self.on_disk(|upload| upload.draft()).await?;
        drop(turn);
        let blob = ingest.prepare_file(blob, Box::new(draft), charge).await?;
        ingest.append_prepared(blob).await?.durable().await
    }
}
