//! Threads of low priority for the work that grows with a blob's size: writing, hashing and
//! uploading large files. Other vehicles' small blobs get a core first.

use std::panic::resume_unwind;
use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

const NICENESS: i32 = 10;
const MOST_BLOCKING: usize = 64;

/// Made at its first use, so a gateway without large blobs has none of these threads.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    Builder::new_multi_thread()
        .thread_name("background")
        .worker_threads(std::thread::available_parallelism().map_or(1, usize::from).min(4))
        .max_blocking_threads(MOST_BLOCKING)
        // On Linux this is the thread's own. A refusal costs only latency.
        .on_thread_start(|| _ = rustix::process::setpriority_process(None, NICENESS))
        .enable_all()
        .build()
        .expect("the system has threads left")
});

/// Work on a whole file leaves most threads to the steps of others.
static LONG_WORK: Semaphore = Semaphore::const_new(MOST_BLOCKING / 8);

pub(crate) fn spawn(task: impl Future<Output = ()> + Send + 'static) {
    RUNTIME.spawn(task);
}

/// Runs a step that waits for a disk. Once begun, it ends even if the caller is cancelled.
pub(crate) async fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    RUNTIME.spawn_blocking(work).await.unwrap_or_else(|error| resume_unwind(error.into_panic()))
}

/// To be held over work that reads a whole file.
pub(crate) async fn turn_for_long_work() -> impl Send {
    LONG_WORK.acquire().await
}

/// Like [`run`], for work that reads a whole file.
pub(crate) async fn run_long<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let turn = turn_for_long_work().await;
    run(move || {
        let _turn = turn;
        work()
    })
    .await
}
