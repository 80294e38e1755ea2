//! Takes one request's bytes into an upload, and saves them however the request ends.

use std::net::SocketAddr;
use std::time::Duration;

use axum::body::Body;
use axum::http::Version;
use bytes::Bytes;
use tokio::time::{Instant, sleep_until};

use super::answers::Rejection;
use super::head::{Checksum, Chunk};
use crate::ingest::budget::Charge;
use crate::ingest::incoming::Incoming;
use crate::ingest::{Ingest, Refusal};
use crate::staging::{Held, StagingError};
use crate::util::{background, unix_millis};

/// What a crash can cost a long request.
const UNSAVED_BYTES: u64 = 16 << 20;
const UNSAVED_TIME: Duration = Duration::from_secs(2);

/// An upload that a request holds, and lends to a thread for each step that blocks.
pub(super) struct Session<'a> {
    pub ingest: &'a Ingest,
    held: Option<Held>,
    /// `None` for an upload that a start finishes.
    pub peer: Option<SocketAddr>,
    /// Kept from the last bytes to the finish, so that a drain waits for that too.
    pub charge: Option<Charge<'a>>,
}

impl<'a> Session<'a> {
    pub(super) fn new(ingest: &'a Ingest, held: Held, peer: Option<SocketAddr>) -> Self {
        Self { ingest, peer, held: Some(held), charge: None }
    }

    pub(super) fn upload(&mut self) -> &mut Held {
        self.held.as_mut().expect("no step is cancelled")
    }

    pub(super) fn is_complete(&self) -> bool {
        self.held.as_ref().is_some_and(|upload| upload.is_complete())
    }

    /// Ends an upload whose vehicle will never learn its location.
    pub(super) fn abandon(&mut self) {
        self.upload().discard_file();
    }

    /// Runs `step` on a thread. An upload that turns out damaged is ended.
    pub(super) async fn on_disk<T: Send + 'static>(
        &mut self,
        step: impl FnOnce(&mut Held) -> Result<T, StagingError> + Send + 'static,
    ) -> Result<T, Refusal> {
        let mut held = self.held.take().expect("no step is cancelled");
        let (held, outcome) = background::run(move || {
            let outcome = step(&mut held);
            if let Err(StagingError::Damaged) = outcome {
                tracing::warn!(
                    "the upload {} is damaged, so its vehicle must begin again",
                    held.id
                );
                // If this fails, the next request finds the damage again.
                let _ = held.end();
            }
            (held, outcome)
        })
        .await;
        self.held = Some(held);
        outcome.map_err(|error| self.ingest.failed(error))
    }

    pub(super) async fn receive(
        &mut self,
        chunk: Chunk,
        body: &mut Body,
        version: Version,
    ) -> Result<(), Rejection> {
        let Chunk { declared_len, mut checksum } = chunk;
        self.check_fits(declared_len.unwrap_or(0))?;
        let is_priority = self.ingest.rules.load().is_priority(&self.upload().note.terms.stream);
        let charge = Incoming::charge(self.ingest, version < Version::HTTP_2, is_priority)?;
        self.ingest.check_not_draining()?;
        self.on_disk(|upload| upload.resume()).await?;
        let mut incoming = Incoming::new(self.ingest.limits(), body, charge);
        let received = self.copy(&mut incoming, &mut checksum).await;
        self.charge = Some(incoming.charge);
        let (received, is_kept) = match (received, checksum) {
            (Ok(()), Some(checksum)) => {
                let checked = checksum.check();
                let is_kept = checked.is_ok();
                (checked, is_kept)
            }
            (Err(refusal), Some(_)) | (Err(refusal @ Refusal::Invalid(_)), None) => {
                (Err(refusal.into()), false)
            }
            (received, None) => (received.map_err(Rejection::from), true),
        };
        let saved = self.on_disk(move |upload| {
            let saved = if is_kept { upload.save(unix_millis()) } else { Ok(()) };
            upload.suspend();
            saved
        });
        received.and(saved.await.map_err(Rejection::from))
    }

    fn check_fits(&mut self, len: u64) -> Result<(), Refusal> {
        let upload = self.upload();
        let length = upload.note.terms.length;
        if len > length - upload.note.offset - upload.unsaved_bytes() {
            return Err(Refusal::Invalid(format!(
                "the bytes go beyond the upload's length of {length}"
            )));
        }
        Ok(())
    }

    async fn copy(
        &mut self,
        incoming: &mut Incoming<'_, '_>,
        checksum: &mut Option<Checksum>,
    ) -> Result<(), Refusal> {
        // Bytes under a checksum count only once all have come.
        let saves = checksum.is_none();
        let mut saves_at = Instant::now() + UNSAVED_TIME;
        loop {
            let upload = self.upload();
            let unsaved = if saves { upload.unsaved_bytes() } else { 0 };
            let parts: Vec<Bytes> = tokio::select! {
                biased;
                Ok(()) = upload.wanted.changed() => {
                    return Err(Refusal::WrongOffset("a later request has taken the upload over".into()));
                }
                () = sleep_until(saves_at), if unsaved > 0 => Vec::new(),
                parts = incoming.step() => match parts? {
                    parts if parts.is_empty() => return Ok(()),
                    parts => parts,
                },
            };
            self.check_fits(parts.iter().map(|part| part.len() as u64).sum())?;
            let is_due = parts.is_empty() || unsaved >= UNSAVED_BYTES;
            let mut context = checksum.as_ref().map(|it| it.context.clone());
            let step = self.on_disk(move |upload| {
                upload.write(&Vec::from_iter(parts.iter().map(|part| &part[..])))?;
                if let Some(context) = &mut context {
                    parts.iter().for_each(|part| context.update(part));
                }
                if is_due {
                    upload.save(unix_millis())?;
                }
                Ok(context)
            });
            if let (Some(context), Some(checksum)) =
                (incoming.during(step).await?, checksum.as_mut())
            {
                checksum.context = context;
            }
            if is_due {
                saves_at = Instant::now() + UNSAVED_TIME;
            }
        }
    }
}
