//! Whether the gateway can write to the blob store, and consumers with its rights could read.

use std::sync::mpsc;
use std::time::Duration;

use object_store::ObjectStoreExt;

use super::Findings;
use super::Level::{Fail, Warn};
use crate::blob_store::{BlobStore, StoreError, within};
use crate::settings::Settings;
use crate::util::background;

const CHECK: &str = "blob store";
const TIMEOUT: Duration = Duration::from_secs(10);
const CONTENT: &[u8] = b"Written by `pmgate doctor`. It can be deleted.\n";

enum Fault {
    Write(StoreError),
    Read(String),
    Delete(StoreError),
}

pub(super) fn examine(settings: &Settings, findings: &mut Findings) {
    let remedy = "Check the URL, the provider's variables, and that the bucket exists and may be written to.";
    let store = match settings.open_blob_store() {
        Ok(Some(store)) => store,
        Ok(None) => return,
        Err(problem) => return findings.flag(Fail, CHECK, problem, remedy),
    };
    let name = format!("pmgate-doctor-{:016x}", fastrand::u64(..));
    let url = store.url().clone();
    let uri = store.uri_of(&name);
    let (sender, outcome) = mpsc::sync_channel(1);
    background::spawn(async move { _ = sender.send(probe(&store, &name).await) });
    match outcome.recv().expect("the probe ends") {
        Ok(()) => findings.ok(CHECK, format!("{url} takes objects, and gives them back")),
        Err(Fault::Write(error)) => {
            findings.flag(Fail, CHECK, format!("cannot write to {url}: {error}"), remedy)
        }
        Err(Fault::Read(error)) => {
            let remedy =
                "A restart may upload a blob again, and `pmgate consume` needs other credentials.";
            findings.flag(
                Warn,
                CHECK,
                format!("can write to {url}, but not read: {error}"),
                remedy,
            );
        }
        // The gateway needs no such right.
        Err(Fault::Delete(error)) => {
            findings.ok(CHECK, format!("{url} takes objects, and keeps the probe {uri}: {error}"));
        }
    }
}

async fn probe(store: &BlobStore, name: &str) -> Result<(), Fault> {
    let objects = &store.objects;
    let path = store.path_of(name);
    within(TIMEOUT, objects.put(&path, CONTENT.into())).await.map_err(Fault::Write)?;
    let read = within(TIMEOUT, async { objects.get(&path).await?.bytes().await }).await;
    let deleted = within(TIMEOUT, objects.delete(&path)).await;
    if read.map_err(|error| Fault::Read(error.to_string()))? != CONTENT {
        return Err(Fault::Read("other bytes came back".to_owned()));
    }
    deleted.map_err(Fault::Delete)
}
