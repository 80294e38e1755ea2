//! A dispatcher's regular look at what is overdue, and at what it should tell the operator.

use std::time::Duration;

use super::ports::{Backlog, Cluster, Producer, Reach};
use super::{Dispatcher, Input, Limit, SendStatus};
use crate::util::lock;

const INTERVAL: Duration = Duration::from_millis(100);
/// The client retries many errors without a word. After this long, the status says so.
const SILENCE: Duration = Duration::from_secs(10);
/// A lane that has had a confirmation within this time is not in trouble, whatever a client says.
const RECENT: Duration = Duration::from_secs(2);
/// A batch that takes this long shows that the link is the limit, even while the window has room.
const SLOW: Duration = Duration::from_secs(1);

impl<B: Backlog, C: Cluster<Producer: Producer<Record = B::Record>>> Dispatcher<'_, B, C> {
    pub(super) fn watch(&mut self, input: Input<'_>) {
        if let Some(due) = self.watched_at.map(|at| at + INTERVAL).filter(|&due| self.now < due) {
            // Or the status would miss this step until the next one.
            return self.wake_in(due - self.now);
        }
        self.watched_at = Some(self.now);
        let overdue = self.find_overdue();
        let reach = self.egress.cluster.reach();
        self.watch_transactions(&reach);

        let partitions = self.sorter.iter().flat_map(|sorter| &sorter.partitions);
        let is_moving = partitions.clone().flat_map(|it| &it.flights).any(|it| !it.is_overdue)
            && overdue.is_none();
        let leaderless = partitions.enumerate().find(|(_, it)| it.leader.is_none());
        let leaderless = leaderless.map(|(number, _)| format!("partition {number} has no leader"));
        let has_blobs = self.has_blobs();
        if !is_moving && self.confirmed_at.is_none_or(|at| self.now - at > RECENT) {
            match (&reach, overdue.flatten().or(leaderless)) {
                (Reach::Down(reason), _) => self.note_trouble(reason.clone()),
                (_, Some(reason)) if has_blobs => self.note_trouble(reason),
                (Reach::Up, _) if !has_blobs && self.is_ready() => self.note_progress(),
                (Reach::Up | Reach::Unknown, _) => {}
            }
        }
        self.output.send_status = Some(self.send_status(input.is_paused, &reach));
    }

    /// Whether a lane with nothing to send could send if it had.
    fn is_ready(&self) -> bool {
        self.transactions.as_ref().is_none_or(|it| self.sorter.is_none() || it.spec().is_some())
    }

    /// Marks the batches that are overdue. If there are any, returns what there is to say about them.
    fn find_overdue(&mut self) -> Option<Option<String>> {
        let mut pool = lock(&self.egress.pool);
        pool.watch(self.now);
        let mut longest = None;
        for (number, partition) in
            self.sorter.iter_mut().flat_map(|it| &mut it.partitions).enumerate()
        {
            for flight in &mut partition.flights {
                let silence = pool.overdue_for(flight.id, self.now);
                flight.is_overdue = silence.is_some();
                longest = longest.max(silence.map(|silence| (silence, number, flight.producer)));
            }
        }
        let (silence, number, producer) = longest?;
        let unexplained =
            format!("partition {number} has confirmed nothing for {} s", silence.as_secs());
        Some(pool.last_error(producer).or((silence > SILENCE).then_some(unexplained)))
    }

    fn watch_transactions(&mut self, reach: &Reach) {
        let Some(transactions) = &mut self.transactions else { return };
        let Some(producer) = transactions.producer() else { return };
        if !self.must_rewind || transactions.is_committing() {
            // A producer that has failed on a batch is explained by that batch's report.
            if let Some(cause) =
                transactions.find_failure(self.now).filter(|_| self.flights.is_empty())
            {
                return self.fail(producer, cause);
            }
        }
        // Or each idle lane would keep knocking at the brokers.
        self.must_rewind |= matches!(reach, Reach::Down(_))
            && transactions.spec().is_some()
            && transactions.open_since().is_none();
    }

    fn send_status(&self, is_paused: bool, reach: &Reach) -> SendStatus {
        let next = self.unsorted.front().map(|blob| blob.accepted);
        let mut send_status = SendStatus {
            in_flight_bytes: self.in_flight_bytes,
            oldest: next,
            ..SendStatus::default()
        };
        let is_cut_off = matches!(reach, Reach::Down(_)) && !is_paused && self.has_blobs();
        let Some(sorter) = &self.sorter else {
            return SendStatus { limit: is_cut_off.then_some(Limit::Link), ..send_status };
        };
        let turn = self.begin_turn();
        send_status.oldest = sorter.oldest().or(next);
        send_status.round_trip = turn.known_delay();
        if is_paused || !self.has_blobs() {
            return send_status;
        }
        let partitions = sorter.partitions.iter();
        let stuck = partitions.clone().position(|it| {
            let has_backlog = it.queue.load().records > 0 || sorter.passes.count() > 1;
            it.is_stuck(self.now) && !it.awaits_store && (has_backlog || !it.flights.is_empty())
        });
        let is_link_silent = partitions.clone().all(|it| turn.is_silent(it));
        let mut flights = partitions.clone().flat_map(|it| &it.flights);
        let is_slow = flights.any(|it| self.now - it.sent_at > SLOW + self.tuning.linger);
        let fullest = || (0..).zip(partitions.clone()).max_by_key(|(_, it)| it.queue.load().bytes);
        (send_status.limit, send_status.partition) = match self
            .holdups
            .limit(turn.is_throttled(), self.now)
        {
            _ if is_link_silent || (is_cut_off && self.in_flight_bytes == 0) => {
                (Some(Limit::Link), None)
            }
            _ if stuck.is_some() => (Some(Limit::Partition), stuck),
            None | Some(Limit::Link | Limit::Partition) if self.storing.is_slow(self.now) => {
                (Some(Limit::Store), None)
            }
            None | Some(Limit::Partition) if is_slow => (Some(Limit::Link), None),
            Some(Limit::Partition) => (Some(Limit::Partition), fullest().map(|(number, _)| number)),
            limit => (limit, None),
        };
        send_status
    }
}
