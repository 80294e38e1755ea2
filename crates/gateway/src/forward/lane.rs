//! The thread of one topic. It gives its dispatcher the time and the operator's orders, and carries
//! out what each step has decided.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use pmlog::{Cursor, Record};

use super::backlog::LogBacklog;
use super::client::Brokers;
use super::condition::LaneState;
use super::context::LaneContext;
use super::control::Control;
use super::dispatch::ports::{Delivery, Mailbox, Trouble};
use super::dispatch::{Destination, Dispatcher, Egress, ExactlyOnce, Input, Notice, Output};
use super::hints::Hints;
use super::order::{Rewind, RewindError, Rewound};
use super::rewind::{self, Repeats};
use crate::confirmations::KafkaLocation;
use crate::util::lock;

const IDLE_WAIT: Duration = Duration::from_secs(1);
/// How often a lane looks at loans that the ring wants back, and at an abort while it stops.
const SHORT_WAIT: Duration = Duration::from_millis(10);
/// How long a lane that stops waits for the reports on what is in flight.
const LAST_REPORTS: Duration = Duration::from_millis(700);
/// How long a lane that is to move its cursor back may take to hear the outcome of what it has sent.
const QUIESCE_TIMEOUT: Duration = Duration::from_secs(5);
const HINTS_INTERVAL: Duration = Duration::from_secs(1);

type LaneDispatcher<'a> = Dispatcher<'a, LogBacklog, Brokers>;

pub(super) struct Lane {
    /// Its place among the log's lanes.
    pub number: usize,
    pub name: String,
    pub context: Arc<LaneContext>,
    pub control: Arc<Control>,
    pub hints: Hints,
}

impl Lane {
    pub(super) fn run(mut self, cursor: Cursor, repeats: Repeats, egress: &Egress<Brokers>) {
        self.control.thread.get_or_init(thread::current);
        let context = Arc::clone(&self.context);
        let control = Arc::clone(&self.control);
        let mut backlog =
            LogBacklog::new(self.name.clone(), cursor, repeats, context, Arc::clone(&control));
        // A lane that no stream leads to needs no Kafka unless it has a backlog or gets a replay.
        while !self.control.is_routed()
            && backlog.is_empty()
            && !self.control.is_stopping()
            && !self.control.rewind.is_waiting()
        {
            self.sleep(IDLE_WAIT);
        }
        fail::fail_point!("lane-starting");

        let mailbox = Mailbox::new(Arc::clone(&self.control).into());
        let delivered = self.hints.delivered();
        control.set_delivered(delivered.clone());
        let mode = self.exactly_once();
        let mut dispatcher =
            Dispatcher::new(backlog, egress, self.number, mailbox, delivered, mode, Instant::now());
        let mut hints_due = Instant::now();
        while !self.control.is_stopping() {
            control.rewind.execute(|order| self.move_back(&mut dispatcher, &order));
            let wait = self.step(&mut dispatcher, false);
            if Instant::now() >= hints_due {
                let is_ahead = dispatcher.is_far_ahead_of_cursor();
                self.save_hints(&dispatcher, is_ahead);
                dispatcher.backlog.repeats.end_if_passed(&self.context.log, &control);
                hints_due = Instant::now() + HINTS_INTERVAL;
            }
            self.sleep(wait);
        }
        self.stop(&mut dispatcher);
    }

    fn exactly_once(&self) -> Option<ExactlyOnce> {
        let status = self.context.progress_topic.as_ref().map(|_| self.context.log.status())?;
        Some(ExactlyOnce::of(&status.id.to_string(), &self.name, status.capacity as usize))
    }

    fn stop(&mut self, dispatcher: &mut LaneDispatcher<'_>) {
        self.quiesce(dispatcher, LAST_REPORTS);
        // The loans end with this thread, so no producer may send from them later.
        dispatcher.recall(|_| true);
        self.save_hints(dispatcher, true);
    }

    /// Sends nothing more, and returns whether all that was in flight is reported on in time.
    fn quiesce(&mut self, dispatcher: &mut LaneDispatcher<'_>, timeout: Duration) -> bool {
        let deadline = Instant::now() + timeout;
        self.step(dispatcher, true);
        while !dispatcher.has_stopped() && Instant::now() < deadline {
            self.sleep(SHORT_WAIT);
            self.step(dispatcher, true);
        }
        dispatcher.has_stopped()
    }

    fn move_back(
        &mut self,
        dispatcher: &mut LaneDispatcher<'_>,
        order: &Rewind,
    ) -> Result<Rewound, RewindError> {
        if !self.quiesce(dispatcher, LAST_REPORTS) {
            dispatcher.recall(|_| true);
            if !self.quiesce(dispatcher, QUIESCE_TIMEOUT - LAST_REPORTS) {
                return Err(RewindError::InTransaction);
            }
        }
        dispatcher.forget_progress();
        dispatcher.backlog.exceptions = Default::default();
        self.control.set_delivered(Default::default());
        let LogBacklog { cursor, repeats, .. } = &mut dispatcher.backlog;
        rewind::carry_out(order, cursor, repeats, &mut self.hints, &self.context, &self.control)
    }

    fn sleep(&self, longest: Duration) {
        self.control.set_heartbeat_deadline(longest);
        if !longest.is_zero() {
            thread::park_timeout(longest);
        }
    }

    /// Returns how long the lane may sleep.
    fn step(&mut self, dispatcher: &mut LaneDispatcher<'_>, is_stopping: bool) -> Duration {
        dispatcher.backlog.give_up_spill_if_ordered(self.number);
        let redirect = self.control.redirect();
        let topic = redirect.as_ref().unwrap_or(&self.name);
        let is_new = || !lock(&self.context.known_topics).contains(topic);
        let may_be_made = self.context.settings.load().may_make_topics.unwrap_or_else(is_new);
        let Output { deliveries, notices, send_status, wait } = dispatcher.step(Input {
            now: Instant::now(),
            unix_millis: crate::util::unix_millis(),
            destination: Destination { topic, is_redirect: *topic != self.name, may_be_made },
            is_paused: self.control.is_paused(),
            is_priority: self.control.is_priority(),
            is_stopping,
        });
        self.announce(dispatcher.topic(), &deliveries);
        notices.into_iter().for_each(|notice| self.tell(dispatcher.topic(), notice));
        if let Some(send_status) = send_status {
            self.control.note_send_status(send_status);
        }
        if self.end_recalled_loans(dispatcher) { wait.min(SHORT_WAIT) } else { wait }
    }

    /// Kafka has these blobs for good.
    fn announce(&mut self, topic: &str, deliveries: &[Delivery]) {
        if deliveries.is_empty() {
            return;
        }
        if !self.hints.topics().contains(topic) {
            lock(&self.context.known_topics).insert(topic.to_owned());
            self.hints.add_topic(topic);
            self.hints.save();
        }
        self.control.note_deliveries(deliveries, crate::util::unix_millis());
        for &Delivery { ref name, confirmation_id, len, partition, offset, .. } in deliveries {
            if let Some(name) = name {
                self.context.trace.delivered(name, len, topic, (partition, offset));
            }
            if let Some(confirmation_id) = confirmation_id {
                let delivered =
                    KafkaLocation { topic: topic.to_owned(), partition: partition as i32, offset };
                self.context.confirmations.note_delivered(confirmation_id, delivered);
            }
        }
    }

    fn tell(&self, topic: &str, notice: Notice) {
        match notice {
            Notice::Progress => self.control.note_progress(topic),
            Notice::Trouble(Trouble::Passing(error)) => {
                self.control.note_trouble(topic, LaneState::Retrying, error);
            }
            Notice::Trouble(Trouble::NeedsOperator(error)) => {
                self.control.note_trouble(topic, LaneState::Held, error);
            }
            Notice::Restart => self.control.note_restart(),
            Notice::Warning(warning) => tracing::warn!("forwarding to {topic}: {warning}"),
        }
    }

    /// Returns whether the ring still waits for a loan.
    fn end_recalled_loans(&self, dispatcher: &mut LaneDispatcher<'_>) -> bool {
        if !dispatcher.backlog.is_recalled() {
            dispatcher.backlog.lending.note_no_recall();
            return false;
        }
        let is_urgent = dispatcher.backlog.lending.note_recall(&self.context.log, Instant::now());
        dispatcher.visit_waiting(LogBacklog::detach);
        if is_urgent && dispatcher.backlog.is_recalled() {
            dispatcher.recall(Record::is_in_ring);
        }
        true
    }

    fn save_hints(&mut self, dispatcher: &LaneDispatcher<'_>, with_progress: bool) {
        if let Some(delivered) = with_progress.then(|| dispatcher.progress()).flatten() {
            self.control.set_delivered(delivered.clone());
            self.hints.set_delivered(delivered, dispatcher.backlog.latest, &self.context.log);
        }
        self.hints.save();
    }
}
