//! A simulated fleet, for `load` and `demo`.

mod access;
mod exchange;
mod grpc;
mod link;
mod mqtt;
mod plan;
mod stream;
mod tally;
mod target;
mod window;
mod workload;

use std::sync::Arc;

use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use access::{Access, Flags as AccessFlags};
use link::Link;
pub(crate) use plan::Plan;
pub(crate) use tally::Tally;
pub(crate) use target::Target;
use window::Window;
use workload::{REQUEST_TIMEOUT, Workload};

/// A fleet under way.
pub(crate) struct Fleet {
    /// They share one stop and one tally.
    workloads: Vec<Arc<Workload>>,
    connections: TaskTracker,
}

impl Fleet {
    /// The connections take the plans in turn, which differ only in their targets and access.
    pub(crate) fn start<const N: usize>(plans: [Plan; N]) -> Self {
        let start = Instant::now();
        let stop = CancellationToken::new();
        let tally = Arc::default();
        let workload =
            |plan| Workload { plan, start, stop: stop.clone(), tally: Arc::clone(&tally) };
        let workloads = Vec::from(plans.map(workload).map(Arc::new));
        let connections = TaskTracker::new();
        for (number, workload) in (0..workloads[0].plan.connections).zip(workloads.iter().cycle()) {
            connections.spawn(drive(Arc::clone(workload), number));
        }
        connections.close();
        Self { workloads, connections }
    }

    /// What has happened since the last call.
    pub(crate) fn take_tally(&self) -> Tally {
        std::mem::take(&mut self.workloads[0].tally())
    }

    /// Lets the requests under way finish, and starts no more.
    pub(crate) fn stop(&self) {
        self.workloads[0].stop.cancel();
    }

    pub(crate) async fn finished(&self) {
        self.connections.wait().await;
    }
}

async fn drive(workload: Arc<Workload>, connection: u64) {
    let Plan { count, connections, .. } = workload.plan;
    let blobs = (connection..count.unwrap_or(u64::MAX)).step_by(connections as usize);
    if workload.plan.access.is_pipelined() {
        Window::new(&workload, blobs).drive(connection).await;
    } else {
        post_one_at_a_time(&workload, blobs).await;
    }
}

async fn post_one_at_a_time(workload: &Workload, blobs: impl Iterator<Item = u64>) {
    let Workload { plan, stop, .. } = workload;
    let mut link = Link::new(workload);
    stop.run_until_cancelled(timeout(REQUEST_TIMEOUT, link.connect_ahead())).await;
    for blob in blobs {
        let mut due = workload.due(blob);
        // One that is on time counts from the wake-up, since the timer is a millisecond coarse.
        if let Some(due) = due.take_if(|due| *due > Instant::now()) {
            stop.run_until_cancelled(sleep_until(due)).await;
        }
        let due = due.unwrap_or_else(Instant::now);
        loop {
            if stop.is_cancelled() {
                return;
            }
            let answer = timeout(REQUEST_TIMEOUT, link.post(plan.blob(blob))).await;
            let wait = match answer.unwrap_or_else(|_| Err(workload::no_answer())) {
                Ok(answer) if answer.status.is_success() => {
                    break workload.tally().accept(plan.content.len(), due.elapsed());
                }
                failure => workload.count_failure(failure),
            };
            let Some(wait) = wait else { break };
            stop.run_until_cancelled(sleep(wait)).await;
        }
    }
}
