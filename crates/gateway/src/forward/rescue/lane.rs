//! The thread that steps the dispatcher of one rescued lane.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use pmlog::Tally;
use tokio_util::sync::CancellationToken;

use super::Rescuer;
use super::assignment::Assignment;
use super::backlog::ReplicaBacklog;
use crate::forward::client::Brokers;
use crate::forward::dispatch::ports::{Mailbox, Trouble};
use crate::forward::dispatch::{
    Delivered, Destination, Dispatcher, Egress, ExactlyOnce, Input, Notice,
};
use crate::forward::uploader::Uploader;
use crate::replica::store::Folder;
use crate::util::{kill_point, lock, unix_millis};

/// Kafka fences in favour of the latest caller. So after a failed transaction a rescuer rests, and an
/// origin that lives, or another rescuer, gets through.
const FIRST_REST: Duration = Duration::from_secs(2);
const LONGEST_REST: Duration = Duration::from_secs(60);
const LONGEST_WAIT: Duration = Duration::from_millis(100);
/// How long a lane that stops waits for the reports on what is in flight.
const LAST_REPORTS: Duration = Duration::from_millis(500);

type RescueDispatcher<'a> = Dispatcher<'a, ReplicaBacklog<'a>, Brokers>;

pub(super) struct RescuedLane<'a> {
    pub rescuer: &'a Rescuer,
    pub folder: &'a Folder,
    pub egress: &'a Egress<Brokers>,
    pub uploader: &'a Arc<Uploader>,
    pub is_exactly_once: bool,
    pub may_be_made: bool,
    pub lane: &'a Assignment,
}

struct ThreadWaker(Thread);

impl Wake for ThreadWaker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

impl RescuedLane<'_> {
    pub(super) fn run(self, stop: &CancellationToken) {
        let waker = Waker::from(Arc::new(ThreadWaker(thread::current())));
        let backlog = ReplicaBacklog::new(
            self.rescuer,
            self.folder,
            self.lane,
            Arc::clone(self.uploader),
            waker.clone(),
        );
        let mode = self
            .is_exactly_once
            .then(|| ExactlyOnce::of(&self.folder.log, &self.lane.topic, usize::MAX));
        let mailbox = Mailbox::new(waker);
        let mut dispatcher = Dispatcher::new(
            backlog,
            self.egress,
            self.lane.number,
            mailbox,
            Delivered::default(),
            mode,
            Instant::now(),
        );

        let mut rest = FIRST_REST;
        let mut rests_until = Instant::now();
        while !dispatcher.backlog.is_done() && !stop.is_cancelled() {
            let (has_delivered, has_failed) =
                self.step(&mut dispatcher, Instant::now() < rests_until);
            if has_delivered {
                rest = FIRST_REST;
            }
            if has_failed && self.is_exactly_once {
                rests_until = Instant::now() + rest.mul_f64(1.0 + fastrand::f64());
                rest = LONGEST_REST.min(2 * rest);
            }
        }
        let deadline = Instant::now() + LAST_REPORTS;
        self.step(&mut dispatcher, true);
        while !dispatcher.has_stopped() && Instant::now() < deadline {
            self.step(&mut dispatcher, true);
        }
        lock(&self.lane.feedback).trouble = None;
    }

    /// Steps and sleeps. Returns whether it has delivered blobs, and whether a producer has failed.
    fn step(&self, dispatcher: &mut RescueDispatcher<'_>, is_stopping: bool) -> (bool, bool) {
        let Assignment { topic, redirected_to, feedback, .. } = self.lane;
        let topic = redirected_to.as_ref().unwrap_or(topic);
        let output = dispatcher.step(Input {
            now: Instant::now(),
            unix_millis: unix_millis(),
            destination: Destination {
                topic,
                is_redirect: redirected_to.is_some(),
                may_be_made: self.may_be_made,
            },
            is_paused: false,
            is_priority: false,
            is_stopping,
        });
        let mut delivered = Tally::default();
        for delivery in &output.deliveries {
            delivered = delivered + Tally { records: 1, bytes: delivery.len };
            if let Some(name) = &delivery.name {
                self.rescuer.trace.delivered(
                    name,
                    delivery.len,
                    topic,
                    (delivery.partition, delivery.offset),
                );
            }
        }
        if delivered.records > 0 {
            kill_point("rescue-delivered");
            let mut status = lock(&self.rescuer.status);
            status.delivered = status.delivered + delivered;
        }
        let mut has_failed = false;
        for notice in output.notices {
            match notice {
                Notice::Progress => lock(feedback).trouble = None,
                Notice::Trouble(Trouble::Passing(error) | Trouble::NeedsOperator(error)) => {
                    lock(feedback).trouble = Some(format!("cannot deliver to {topic}: {error}"));
                }
                Notice::Restart => has_failed = true,
                Notice::Warning(warning) => tracing::warn!("rescuing blobs for {topic}: {warning}"),
            }
        }
        if !output.wait.is_zero() && !dispatcher.backlog.is_done() {
            thread::park_timeout(output.wait.min(LONGEST_WAIT));
        }
        (delivered.records > 0, has_failed)
    }
}
