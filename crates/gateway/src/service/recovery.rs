//! Going on once a failed disk takes writes again.
//!
//! A recovery can bring back blobs that the failure refused. So a recovery and the end of a drain
//! exclude each other, and no recovery runs after a drain has ended.

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::sleep;

use crate::parts::Parts;

const INTERVAL: Duration = Duration::from_secs(1);
/// After so many a drain ends all the same, since a dead disk must not keep a gateway in service.
const ATTEMPTS_IN_A_DRAIN: u32 = 10;

/// Runs for as long as the gateway does.
pub(super) async fn run(parts: Weak<Parts>) {
    while let Some(parts) = parts.upgrade() {
        if parts.log.status().failure.is_some() {
            let _ = spawn_blocking(move || recover(&parts)).await;
        } else {
            drop(parts);
        }
        sleep(INTERVAL).await;
    }
}

/// Makes one attempt to end the log's failure. It blocks on the disk.
fn recover(Parts { log, parked, forwarder, drain, .. }: &Parts) {
    let _recovering = drain.recovering.blocking_lock();
    // The first error has been logged, and the status shows it.
    if drain.done.is_cancelled() || log.recover().is_err() {
        return;
    }
    tracing::info!("the log's disk takes writes again");
    if let Err(error) = parked.finish_replays(log).and_then(|()| forwarder.start_new_lanes()) {
        tracing::warn!("cannot finish the replays that the failure cut off: {error}");
    }
}

/// Ends the drain if the log is empty and a checkpoint has saved the empty state. Otherwise gives
/// the recovery a turn, and returns false.
pub(super) async fn end_drain(parts: &Parts, is_empty: impl Fn() -> bool, attempt: u32) -> bool {
    let no_recovery = parts.drain.recovering.lock().await;
    if is_empty() {
        let log = Arc::clone(&parts.log);
        let saved = spawn_blocking(move || log.checkpoint()).await;
        if matches!(saved, Ok(Ok(()))) || attempt >= ATTEMPTS_IN_A_DRAIN {
            parts.drain.done.cancel();
            return true;
        }
    }
    drop(no_recovery);
    sleep(INTERVAL).await;
    false
}
