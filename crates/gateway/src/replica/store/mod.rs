//! The replica store: what lies where, and the requests for it.
//!
//! ```text
//! logs/LOG                       the origin's heartbeat
//! claims/LOG/TERM                a rescuer's claim, with what it has delivered
//! blobs/LOG/….seg                consecutive records of a lane, in the format of the spill
//! blobs/LOG/LANE-ORDINAL.staged  the large blob that the record with this ordinal names
//! blobs/LOG/ID.parked            the file of a parked blob
//! damaged/LOG/….seg              a segment in which a rescuer has found damage
//! ```
//!
//! Invariants, which the model in `crates/rescue-model` checks:
//! - A lane's segments appear in order, so a gap among them is never an upload that is under way.
//! - A large blob's object appears before the segment with its record.
//! - An object is deleted only after a heartbeat or a claim has said that the object is needed no
//!   more. So whoever misses an object, and reads the heartbeat and the claims afterwards, knows
//!   whether its records are lost.

mod bucket;
mod fetcher;
mod folder;
mod notes;
mod object;
mod probe;
mod segments;

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};
use tokio_util::task::AbortOnDropHandle;

pub(crate) use bucket::{Bucket, Stamp};
pub(crate) use fetcher::{Fetch, Fetcher};
pub(crate) use folder::{Folder, Parts};
pub(crate) use notes::{Claim, HEARTBEAT_INTERVAL, Heartbeat, LaneNote, Notes, Rescued};
pub(crate) use object::Object;
pub(crate) use probe::Shortcoming;
pub(crate) use segments::Segments;

/// Signing and encrypting a part would hold up the threads that serve requests, and on those of low
/// priority a busy gateway would fall behind. It is made at its first use.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .thread_name("replica")
        .worker_threads(std::thread::available_parallelism().map_or(1, usize::from).clamp(2, 8))
        .enable_all()
        .build()
        .expect("the system has threads left")
});

pub(crate) fn spawn<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> AbortOnDropHandle<T> {
    AbortOnDropHandle::new(RUNTIME.spawn(task))
}

/// For a thread that belongs to no runtime.
pub(crate) fn block_on<T>(task: impl Future<Output = T>) -> T {
    RUNTIME.block_on(task)
}

/// Runs a step that waits for a disk.
pub(crate) async fn on_disk<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let done = RUNTIME.spawn_blocking(work).await;
    done.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
