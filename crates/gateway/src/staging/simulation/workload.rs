//! One seed's story: vehicles post and resume, the lane delivers, and the gateway ends at any step.

use std::sync::Arc;

use fastrand::Rng;

use super::check::{STREAM, VEHICLE, check};
use super::disk::start;
use super::world::{Machine, Record, Site, State, Told};
use crate::envelope::{Envelope, Payload};
use crate::staging::{Draft, Held, Name, Reserved, Staging, StagingError, Terms, Uploads};
use crate::util::unix_millis;

type Outcome = Result<(), StagingError>;

/// One run of the gateway.
struct Run<'a> {
    machine: &'a Machine,
    staging: Arc<Staging>,
    uploads: Arc<Uploads>,
    random: &'a mut Rng,
}

pub(super) fn play(seed: u64, left_out: Option<Site>) -> Machine {
    // The names of files come from it.
    fastrand::seed(seed);
    let mut random = Rng::with_seed(seed);
    let machine = Machine::new(State::default(), random.fork(), check);
    machine.lock().left_out = left_out;
    machine.lock().failure_odds = [0, 0, 6][random.usize(..3)];
    for _ in 0..6 {
        machine.lock().steps_left = Some(random.u32(..70));
        let Ok((staging, uploads)) = start(&machine) else { continue };
        let mut run = Run { machine: &machine, staging, uploads, random: &mut random };
        while machine.lock().steps_left.is_some() {
            // A refusal promises nothing.
            let _ = run.act();
        }
        let mut world = machine.lock();
        world.state = world.aftermath.take().unwrap();
        if world.violation.is_some() {
            break;
        }
    }
    machine
}

impl Run<'_> {
    fn act(&mut self) -> Outcome {
        let known = Vec::from_iter(self.machine.lock().state.uploads.clone());
        let upload = self.random.choice(
            known.into_iter().filter(|(_, it)| it.is_deleted.is_none()).collect::<Vec<_>>(),
        );
        match (self.random.u8(..12), upload) {
            (0, _) => self.post(),
            (1..3, _) => self.deliver(),
            (3..5, _) => self.sweep(),
            (5, Some((id, _))) => self.delete(&id),
            (7.., Some((id, told))) => self.resume(&id, &told),
            _ => self.create(),
        }
    }

    fn blob(&mut self) -> Vec<u8> {
        (0..self.random.usize(8..24)).map(|_| self.random.u8(1..)).collect()
    }

    fn post(&mut self) -> Outcome {
        let blob = self.blob();
        let mut draft = Reserved::new(&self.staging, None)?.create()?;
        blob.chunks(12).try_for_each(|piece| draft.write(&[piece]))?;
        self.append(draft, blob, None).map(drop)
    }

    /// Returns the blob's position. The log stores an upload's blob once, by its key.
    fn append(
        &mut self,
        draft: Draft,
        blob: Vec<u8>,
        upload: Option<String>,
    ) -> Result<u64, StagingError> {
        let sealed = draft.seal(0, Envelope { vehicle: VEHICLE, ..Envelope::default() })?;
        let Payload::Staged(_, file) = sealed.payload() else { unreachable!() };
        let record = Record { file: file.to_owned(), blob, upload };
        let is_first = |other: &Record| record.upload.is_some() && other.upload == record.upload;
        let first = self.machine.lock().state.records.iter().position(is_first);
        Ok(first.unwrap_or_else(|| {
            let position = self.machine.lock().state.records.len();
            sealed.keep(position as u64);
            self.machine.change(|state| state.records.push(record));
            position
        }) as u64)
    }

    fn deliver(&mut self) -> Outcome {
        self.machine.change(|state| {
            if let Some(record) = state.records.get(state.cursor as usize) {
                self.staging.note_record(Name::parse(&record.file).unwrap(), state.cursor);
                state.cursor += 1;
            }
        });
        Ok(())
    }

    fn sweep(&mut self) -> Outcome {
        let cursor = self.machine.lock().state.cursor;
        self.staging.sweep(&[cursor], || {
            self.machine.sync(|state| state.checkpoint = state.cursor).is_ok()
        });
        self.uploads.retry_finishes();
        Ok(self.uploads.prune_notes(unix_millis())?)
    }

    fn tell(&self, id: &str, change: impl FnOnce(&mut Told)) {
        self.machine.change(|state| change(state.uploads.entry(id.to_owned()).or_default()));
    }

    fn create(&mut self) -> Outcome {
        let blob = self.blob();
        let terms = Terms {
            vehicle: VEHICLE.into(),
            stream: STREAM.into(),
            length: blob.len() as u64,
            ..Terms::default()
        };
        let mut upload = self.uploads.admit(terms, unix_millis())?;
        if let Err(error) = upload.create() {
            upload.discard_file();
            return Err(error);
        }
        self.tell(&upload.id, |told| told.blob = blob);
        Ok(())
    }

    fn hold(&self, id: &str) -> Option<Held> {
        pollster::block_on(self.uploads.hold(VEHICLE, STREAM, id))
    }

    /// A `HEAD`, and perhaps a `PATCH`.
    fn resume(&mut self, id: &str, Told { blob, .. }: &Told) -> Outcome {
        let Some(mut upload) = self.hold(id) else {
            let note = self.uploads.finished(VEHICLE, STREAM, id)?;
            self.tell(id, |told| told.id = note.and_then(|note| note.id));
            return Ok(());
        };
        if !upload.is_complete() && self.random.u8(..4) > 0 {
            upload.resume()?;
            let rest = &blob[upload.note.offset as usize..];
            let saved = if self.random.u8(..4) == 0 {
                // They fail their checksum.
                upload.write(&[&vec![0; rest.len()]])
            } else {
                upload
                    .write(&[&rest[..rest.len().min(self.random.usize(1..20))]])
                    .and_then(|()| upload.save(unix_millis()))
            };
            upload.suspend();
            saved?;
        }
        if upload.note.id.is_some() {
            self.tell(id, |told| told.id.clone_from(&upload.note.id));
        } else if upload.is_complete() {
            let position =
                self.append(upload.draft()?, blob.clone(), Some(id.to_owned()))?.to_string();
            // The answer goes out even if this fails.
            let _ = upload.finish(position.clone(), unix_millis());
            self.tell(id, |told| (told.offset, told.id) = (blob.len() as u64, Some(position)));
        } else {
            upload.confirm()?;
            self.tell(id, |told| told.offset = upload.note.offset);
        }
        Ok(())
    }

    fn delete(&mut self, id: &str) -> Outcome {
        self.tell(id, |told| told.is_deleted = Some(false));
        match self.hold(id) {
            Some(mut upload) => upload.end()?,
            None => self.uploads.forget(id)?,
        }
        self.tell(id, |told| told.is_deleted = Some(true));
        Ok(())
    }
}
