//! Starts staging on a machine that has lost its power, and checks the promises.

use std::io::Read;

use fastrand::Rng;

use super::disk::start;
use super::world::{Machine, State, Told};
use crate::staging::folder::Section;
use crate::staging::upload::EXTENSION;
use crate::staging::{Staging, Uploads};

pub(super) const VEHICLE: &str = "car";
pub(super) const STREAM: &str = "can";

fn ensure(holds: bool, otherwise: impl FnOnce() -> String) -> Result<(), String> {
    holds.then_some(()).ok_or_else(otherwise)
}

fn starts_with(staging: &Staging, file: &str, bytes: &[u8]) -> bool {
    let mut found = Vec::new();
    let read = |file: Box<_>| Section(&*file, 0..bytes.len() as u64).read_to_end(&mut found);
    staging.folder.open(file).and_then(read).is_ok() && found == bytes
}

pub(super) fn check(state: State) -> Result<(), String> {
    let State { records, cursor, uploads: told, .. } = state.clone();
    let machine = Machine::new(state, Rng::with_seed(0), |_| Ok(()));
    let (staging, uploads) =
        start(&machine).map_err(|error| format!("the start fails: {error}"))?;
    staging.sweep(&[cursor], || true);
    for record in &records[cursor as usize..] {
        let is_whole = starts_with(&staging, &record.file, &record.blob);
        ensure(is_whole, || format!("the acknowledged blob in {} is lost", record.file))?;
    }
    for (id, told) in &told {
        check_upload(&staging, &uploads, id, told)
            .map_err(|breach| format!("the upload {id} {breach}"))?;
    }
    staging.sweep(&[records.len() as u64], || true);
    let files = staging.folder.list().unwrap();
    let uploading = files.iter().filter(|file| file.ends_with(EXTENSION)).count();
    let has_no_orphan = files.len() == uploading && uploading as u64 == uploads.count();
    ensure(has_no_orphan, || format!("all is delivered, and staging still has {files:?}"))
}

fn check_upload(
    staging: &Staging,
    uploads: &std::sync::Arc<Uploads>,
    id: &str,
    told: &Told,
) -> Result<(), String> {
    let open = pollster::block_on(uploads.hold(VEHICLE, STREAM, id));
    let finished = uploads.finished(VEHICLE, STREAM, id).unwrap();
    match (told.is_deleted, open, finished) {
        (Some(_), None, None) | (Some(false), ..) => Ok(()),
        (Some(true), ..) => Err("was deleted, and is back".into()),
        (None, None, None) => Err("is gone".into()),
        (None, None, Some(note)) => {
            ensure(told.id.is_none() || note.id == told.id, || "has another id".into())
        }
        (None, Some(upload), _) => {
            let offset = upload.note.offset;
            ensure(offset >= told.offset, || format!("is back at {offset} from {}", told.offset))?;
            let has_bytes =
                starts_with(staging, &format!("{id}{EXTENSION}"), &told.blob[..offset as usize]);
            ensure(has_bytes, || format!("lacks its {offset} bytes"))
        }
    }
}
